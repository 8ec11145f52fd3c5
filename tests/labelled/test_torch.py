"""Under the defaults, every wrong PyTorch rule fails and every right one passes. The labels are model-labelled."""

import pytest

import ruletest
from ruletest._backend.protocol import Device

from ._labels import labelled

pytestmark = pytest.mark.slow

pytest.importorskip("torch")


@pytest.mark.parametrize("build", labelled("torch", "wrong"))
def test_a_wrong_rule_fails(build, as_recorded):
    report = ruletest.examine(*build())
    as_recorded(f"torch {build.__name__}", report)
    assert report.verdict == "fail", str(report)


@pytest.mark.parametrize("build", labelled("torch", "right"))
def test_a_right_rule_passes(build, as_recorded):
    report = ruletest.examine(*build())
    as_recorded(f"torch {build.__name__}", report)
    assert report.verdict == "pass", str(report)


@pytest.mark.parametrize(
    ("build", "verdict"),
    [
        pytest.param(*each.values, verdict, id=each.id)
        for label, verdict in (("right", "pass"), ("wrong", "fail"))
        for each in labelled("torch", label)
    ],
)
class TestOneVerdict:
    def test_with_the_arrays_left_on_the_device(self, build, verdict, monkeypatch):
        monkeypatch.setattr(Device, "most_host_entries", 0)
        report = ruletest.examine(*build())
        assert report.verdict == verdict, str(report)

    def test_with_itself_as_the_reference(self, build, verdict):
        """A reference that shares the rule's fault is the least helpful one."""
        fn, args = build()
        report = ruletest.examine(fn, args, reference=fn)
        assert report.verdict == verdict, str(report)
