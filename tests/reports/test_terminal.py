import io
import itertools
import sys
import unicodedata
from dataclasses import replace

import pytest

from ruletest import Result, Status
from ruletest._record import Record
from ruletest._results import CHECKS
from ruletest.reports.terminal import MARKS, RENDERER


def words(text):
    return [line.split() for line in text.splitlines()]


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)


def test_the_table_separates_passed_from_not_tested(record):
    text = RENDERER.render(record)
    table = [row for row in words(text.split("torch / rule\n")[1].split("\n\n")[0]) if len(row) > 1]
    assert table == [
        ["spec", "reverse", "adjoint", "restore"],
        ["exp", "pass", ".", "-"],
        ["softplus", "FAIL", "ERROR", "."],
        ["passed", "1", "0", "0"],
        ["failed", "1", "1", "0"],
        ["not", "tested", "0", "0", "1"],
    ]
    assert "not that engine's AD" in text
    assert text.endswith("2 specs, 7 cells: 2 passed, 2 failed, 1 known, 2 not tested (1 inconclusive, 1 skipped).\n")


def test_a_cell_shows_its_worst_result():
    for worse, better in itertools.combinations(("error", "fail", "known", "pass", "inconclusive", "skipped"), 2):
        results = tuple(Result("f", "jax", "rule", "primal", Status(status)) for status in (better, worse))
        assert ["f", MARKS[Status(worse)]] in words(RENDERER.render(Record({}, results)))


def test_failures_follow_the_table_with_the_root_cause_first(record):
    text = RENDERER.render(record)
    assert text.index("not tested") < text.index("FAIL  softplus  torch  reverse") < text.index("ERROR  softplus")
    assert "0.5 times" in text
    assert "0.5 times" not in RENDERER.render(record, failures=False)


@pytest.mark.parametrize("checks", [CHECKS, CHECKS[:3], (*CHECKS, "a-later-check", "and-another")])
@pytest.mark.parametrize("status", [Status.KNOWN, Status.SKIPPED])
def test_long_names_fit_120_columns_and_lose_nothing(checks, status):
    names = ["a" * 130 + "_ends_differently", "微分" * 20, "1e3"]
    text = RENDERER.render(Record({}, tuple(Result(n, "jax", "rule", c, status) for n in names for c in checks)))
    assert max(map(columns, text.splitlines())) <= 120
    first_column = "".join(row[row[0] == ">"] for row in words(text) if row)
    assert all(name in first_column for name in names)
    assert sum(
        row.count(MARKS[status]) for row in words(text.split("pass: ran")[0]) if row[:1] != ["known"]
    ) == 3 * len(checks)


def test_the_built_in_checks_fit_one_table():
    text = RENDERER.render(Record({}, tuple(Result("softplus", "jax", "rule", c, Status.KNOWN) for c in CHECKS)))
    assert ["softplus", *["known"] * len(CHECKS)] in words(text)


def test_the_order_of_the_run_does_not_matter(record):
    assert RENDERER.render(replace(record, results=record.results[::-1])) == RENDERER.render(record)


def test_many_failing_subjects_get_a_line_each(failure):
    text = RENDERER.render(Record({}, tuple(replace(failure, spec=f"f{i:03}") for i in range(100))))
    assert text.count("0.5 times") == 20
    assert "FAIL  f099  torch  rule: reverse" in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
def test_any_terminal_gets_only_text(hostile, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    text = RENDERER.render(hostile)
    assert text.encode(encoding).decode(encoding).replace("\n", "").isprintable()
    assert r"\x1b[31m" in text
