"""Under the defaults, every wrong PyTorch rule fails and every right one passes. The labels are model-labelled."""

import pytest

import ruletest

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
