"""Under the defaults, every wrong PyTorch rule fails and no right one does. The labels are model-labelled."""

import pytest

import ruletest

from ._labels import labelled

pytestmark = pytest.mark.slow

pytest.importorskip("torch")


@pytest.mark.parametrize("build", labelled("torch", "wrong"))
def test_a_wrong_rule_fails(build):
    report = ruletest.examine(*build())
    assert report.verdict == "fail", str(report)


@pytest.mark.parametrize("build", labelled("torch", "right"))
def test_a_right_rule_does_not_fail(build):
    report = ruletest.examine(*build())
    assert report.verdict != "fail", str(report)
