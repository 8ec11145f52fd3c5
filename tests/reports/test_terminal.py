import io
import itertools
import sys
import unicodedata
from dataclasses import replace

import pytest

from ruletest import Result, Status
from ruletest._results.record import Record
from ruletest._results.result import CHECKS
from ruletest.reports._coverage import MARKS
from ruletest.reports.terminal import RENDERER


def words(text):
    return [line.split() for line in text.splitlines()]


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)


def test_the_failures_lead_and_the_table_holds_only_what_failed(record):
    text = RENDERER.render(record)
    assert text.startswith("FAIL  softplus  torch  reverse") and "0.5 times" in text
    headings, row, legend = text.split("\n\n")[1].splitlines()
    assert words(f"{headings}\n{row}") == [["reverse", "adjoint"], ["softplus", "torch", "/", "rule", "FAIL", "ERROR"]]
    assert legend == "FAIL: the rule is wrong, or raises   ERROR: could not be checked"
    assert "Known to fail: exp." in text and "Too noisy." in text
    assert text.endswith("2 specs, 7 cells: 2 passed, 2 failed, 1 known, 2 not tested (1 inconclusive, 1 skipped).\n")


def test_under_pytest_the_table_stands_without_the_explanations(record):
    text = RENDERER.render(record, failures=False)
    assert "0.5 times" not in text and words(text)[0] == ["reverse", "adjoint"]


@pytest.mark.medium
def test_a_pass_is_a_few_lines(large):
    results = tuple(replace(result, differentiated=("x",)) for result in large.results)
    lines = RENDERER.render(Record({}, results)).splitlines()
    assert len(lines) <= 4 and "4,320 on jax / native" in lines[0]


def test_a_skip_is_told_if_it_leaves_something_untested_or_the_check_was_picked():
    reasons = {"forward": "there is no JVP", "higher-order": "there is no JVP", "compiled": "numpy has no compiler"}
    results = [
        Result(
            "f",
            "numpy",
            "rule",
            check,
            Status.SKIPPED if check in reasons else Status.PASS,
            reason=reasons.get(check, ""),
        )
        for check in CHECKS
    ]
    assert RENDERER.render(Record({}, tuple(results))).splitlines()[:-1] == [
        "Skipped forward for f on numpy: there is no JVP"
    ]
    picked = tuple(result for result in results if result.check in ("reverse", "compiled"))
    assert "Skipped compiled for f on numpy: numpy has no compiler" in RENDERER.render(Record({}, picked))


def test_a_cell_shows_its_worst_result(failure):
    for worse, better in itertools.combinations(("error", "fail", "known", "pass", "inconclusive", "skipped"), 2):
        results = (replace(failure, spec="f", status=Status(status)) for status in (better, worse))
        other = replace(failure, spec="f", check="adjoint")
        text = RENDERER.render(Record({}, (failure, other, *results)))
        assert ["f", "torch", "/", "rule", MARKS[Status(worse)], "FAIL"] in words(text)


@pytest.mark.parametrize("checks", [CHECKS, CHECKS[:3], (*CHECKS, "a-later-check", "and-another")])
def test_the_table_fits_120_columns_and_cuts_no_name(checks):
    names = ["a" * 80 + "_ends_differently", "微分" * 10, "1e3"]
    results = tuple(Result(name, "jax", "rule", check, Status.FAIL) for name in names for check in checks)
    text = RENDERER.render(Record({}, results), failures=False)
    assert max(map(columns, text.splitlines())) <= 120
    assert {*names, *checks} <= set(text.split())
    assert text.split().count("FAIL") == 3 * len(checks)


def test_a_long_reason_is_cut_between_words():
    doubt = Result("f", "jax", "rule", "layout", Status.INCONCLUSIVE, reason="torch.autograd.Function " * 9)
    assert set(words(RENDERER.render(Record({}, (doubt,))))[1]) == {"torch.autograd.Function", "..."}


def test_the_order_of_the_run_does_not_matter(record):
    assert RENDERER.render(replace(record, results=record.results[::-1])) == RENDERER.render(record)


def test_many_failing_subjects_get_a_line_each(failure):
    text = RENDERER.render(Record({}, tuple(replace(failure, spec=f"f{i:03}") for i in range(100))))
    assert text.count("0.5 times") == 20
    assert ["f099", "torch", "/", "rule", "FAIL"] in words(text)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
def test_any_terminal_gets_only_text(hostile, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    text = RENDERER.render(hostile)
    assert text.encode(encoding).decode(encoding).replace("\n", "").isprintable()
    assert r"\x1b[31m" in text
