"""What the user reads, in a terminal and in a notebook."""

import pickle
import re
from enum import StrEnum
from xml.etree import ElementTree

import numpy as np
import pytest

import ruletest


def softplus(x):
    return np.logaddexp(0, x)


def logistic(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture
def failed(x):
    return ruletest.examine(softplus, (x,), grad=lambda x: logistic(x) / 2)


def test_a_failure_gives_the_entry_both_values_the_bar_and_the_cause(x, failed):
    lines = str(failed).splitlines()
    assert lines[0].split()[:4] == ["FAIL", "softplus", "numpy", "reverse"]
    found = re.fullmatch(r"  d out\[(\d)\] / d x\[\1\]:  rule (\S+)   finite differences (\S+) \+- (\S+)", lines[1])
    entry, rule, true, bar = map(float, found.groups())
    assert true == pytest.approx(logistic(x[int(entry)]), abs=bar + 1e-10) and bar < 1e-7
    assert rule == pytest.approx(true / 2)
    assert "missing factor of 2" in lines[2]


def test_check_raises_an_assertion_error_with_the_report(x, failed):
    with pytest.raises(AssertionError) as raised:
        ruletest.check(softplus, (x,), grad=lambda x: logistic(x) / 2)
    assert isinstance(raised.value.report.verdict, StrEnum) and raised.value.report.verdict == "fail"
    assert str(failed) in str(raised.value)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_every_failing_check_is_reported_the_root_cause_first(x):
    report = ruletest.examine(np.sin, (x,), jvp=lambda x, t: np.cos(x) * t, vjp=lambda x, g: np.cos(x) * np.abs(g))
    assert [failure.check for failure in report.failures][:3] == ["reverse", "adjoint", "linearity"]


def test_a_pass_is_a_few_lines_with_its_resolution_and_what_it_left_untested(x):
    report = ruletest.check(softplus, (x,), grad=logistic)
    text = str(report)
    assert text.startswith("PASS  softplus  numpy") and repr(report) == text
    assert re.search(r"pass +reverse.*: resolution 3e-07", text)
    assert re.search(r"skipped +forward: there is no JVP", text)
    assert text.count("skipped") == 1 and len(text.splitlines()) <= 6
    assert all(result.reason for result in report.results if result.status == "skipped")
    assert max(map(len, text.splitlines())) <= 120 and text.isascii()
    assert report.evaluations > 2 and report.failures == ()


def test_a_check_that_was_asked_for_says_why_it_cannot_apply(x):
    report = ruletest.examine(softplus, (x,), grad=logistic, only=["reverse", "compiled"])
    assert "skipped  compiled: numpy has no compiler" in str(report)


def test_a_failure_has_no_resolution(failed):
    assert failed.resolution is None


def test_a_failed_report_is_not_true(x, failed):
    """`assert gradcheck(...)` is the habit, and `assert examine(...)` must not pass for a wrong rule."""
    assert ruletest.check(softplus, (x,), grad=logistic)
    assert not failed


def test_a_notebook_gets_the_explanation_and_a_table(failed):
    page = ElementTree.fromstring(failed._repr_html_())
    assert "missing factor of 2" in page.find("pre").text
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert rows[0][0] == "fail" and "reverse" in rows[0][1]


def test_the_text_of_an_exception_stays_text(x):
    def broken(x):
        raise ValueError("<b>bold</b> & \x1b[31mred")

    report = ruletest.examine(broken, (x,), grad=np.cos)
    assert "\x1b" not in str(report)
    assert "<b>bold</b> &" in ElementTree.fromstring(report._repr_html_()).find("pre").text


def test_nothing_is_printed(x, capfd):
    ruletest.examine(np.log, (x,), grad=np.log)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("rules", "ending"),
    [
        ({"vjp": lambda x, w: w}, "Wrong in every training step."),
        ({"vjp": lambda x, w: 2 * w, "jvp": lambda x, v: v}, "Wrong only in forward mode."),
    ],
)
def test_a_failure_ends_with_its_consequence(rules, ending):
    assert str(ruletest.examine(lambda x: 2 * x, (np.ones(2),), level="quick", **rules)).endswith(f"\n{ending}")
