"""Every format tells of unverified derivatives, warnings, waivers and what a pass covered."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ruletest import Result, Status
from ruletest._results.record import Record
from ruletest._runner.output import render

FORMATS = ("terminal", "markdown", "junit", "html")
PASS = Result("solve", "torch", "rule", "reverse", Status.PASS, differentiated=("a",), computed_in="float32 on cuda:0")
QUALIFIED = replace(PASS, warnings=("The gradient is NaN at the kink.",), waivers=("kink: a",))
DOUBT = Result("solve", "torch", "rule", "reverse", Status.INCONCLUSIVE, reason="Too noisy.", unverified=("b",))


@pytest.mark.parametrize("name", FORMATS)
def test_a_pass_says_what_it_rests_on(name):
    text = render(Record({}, (QUALIFIED,)), name)
    assert "The gradient is NaN at the kink." in text
    assert "Differentiated in a, in float32 on cuda:0. Waivers: kink: a." in text


@pytest.mark.parametrize("status", [Status.INCONCLUSIVE, Status.SKIPPED, Status.PASS])
def test_a_pass_in_one_argument_does_not_hide_an_unverified_one(status):
    record = Record({}, (PASS, replace(DOUBT, status=status)))
    texts = {name: render(record, name) for name in FORMATS}
    for text in texts.values():
        assert "verified the first derivative in b.\n  Cause: Too noisy." in text
    assert "0 passed" in texts["terminal"]
    assert texts["terminal"].endswith("Not a pass: a first derivative is unverified in 1 subject.\n")
    assert texts["markdown"].startswith("# ruletest: unverified\n")
    assert "<title>ruletest: unverified</title>" in texts["html"]
    root = ElementTree.fromstring(texts["junit"].encode())
    assert (root.get("failures"), root.find(".//failure").get("type")) == ("1", "unverified")


def test_a_failure_outranks_an_unverified_derivative_in_the_title(failure):
    assert render(Record({}, (DOUBT, failure)), "markdown").startswith("# ruletest: failed\n")


def test_a_warning_that_became_a_failure_is_told_once():
    strict = replace(QUALIFIED, status=Status.FAIL, reason=QUALIFIED.warnings[0])
    assert render(Record({}, (strict,))).count(strict.reason) == 1


def test_a_large_run_counts_what_it_does_not_list(large):
    caveats = {name: getattr(QUALIFIED, name) for name in ("warnings", "waivers", "differentiated", "computed_in")}
    record = Record({}, tuple(replace(result, **caveats) for result in large.results if result.check == "reverse"))
    terminal, markdown = render(record), render(record, "markdown")
    assert terminal.count(QUALIFIED.warnings[0]) == 10
    assert "1,340 more subjects with warnings" in terminal
    assert terminal.count("Differentiated") == 1
    for text in (terminal, markdown):
        assert "1,350 warnings, in 1,350 subjects." in text
        assert "1,350 paths of 1,350 subjects, in float32 on cuda:0.\nWaivers: kink (1,350 subjects)." in text
    assert "Left out for length" in markdown


def test_warnings_that_differ_only_in_their_numbers_count_as_one():
    text = render(Record({}, (replace(PASS, warnings=("x1[0] is -3e-27.", "x1[2] is 0.5.", "x2[0] is 1.")),)))
    assert "  x1[0] is -3e-27.\n  x2[0] is 1.\n" in text
    assert "2 warnings, in 1 subject." in text


def test_the_time_of_each_item_is_in_junit_and_markdown(record):
    root = ElementTree.fromstring(render(record, "junit").encode())
    assert [suite.get("time") for suite in root] == ["3.000", "1.750"]
    cases = root.findall(".//testcase[@classname='torch.rule.softplus']")
    assert sum(float(case.get("time")) for case in cases) == 1.5
    assert "3.00 s  exp  jax  native\n    1.50 s  softplus  torch  rule" in render(record, "markdown")
