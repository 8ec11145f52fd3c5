"""One self-contained page. The summary, failures and tables are plain HTML; a script adds filters and details."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruletest._record import Record, explain, fails_run, printable, result_to_dict
from ruletest._record.wording import one_line, status_word, variant
from ruletest._results import CHECKS, Result, Status

from . import _caveats, _coverage
from ._coverage import Table

FAILURES_OPEN = 2  # More open explanations than this would push the tables off the first screens.
UNFOLDED = 10  # A list of more subjects than this starts folded, for the same reason.

MARKS = {
    Status.PASS: "pass",
    Status.FAIL: "FAIL",
    Status.ERROR: "ERROR",
    Status.KNOWN: "known",
    Status.INCONCLUSIVE: "inconcl.",
    Status.SKIPPED: "skipped",
}
_SHOWN_ELSEWHERE = ("spec", "backend", "subject", "check", "mode", "dtype", "example", "point")


class HtmlRenderer:
    filename = "report.html"

    def render(self, record: Record) -> str:
        from jinja2 import Environment, FileSystemLoader, StrictUndefined

        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {"one_line": one_line, "printable": printable, "explain": explain}
        templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        matrix = _coverage.tables(record)
        return templates.get_template("page.html.j2").render(
            record=record,
            matrix=matrix,
            coverage=_coverage,
            marks=MARKS,
            usual_checks=CHECKS,
            failures=[_failure(results, matrix) for results in _coverage.failing_subjects(matrix)],
            failures_open=FAILURES_OPEN,
            warnings=_caveats.warnings(matrix),
            scopes=_caveats.scopes(matrix),
            scope_of_run=_caveats.scope_of_run(matrix),
            unfolded=UNFOLDED,
            details=_details(matrix),
        )


def _failure(results: Sequence[Result], matrix: Sequence[Table]) -> dict[str, Any]:
    """A failing subject, with the table, row and column of each failing cell."""
    failed = sorted(filter(fails_run, results), key=lambda result: not result.status.failed)
    first = failed[0]
    number, table = next(
        (n, t) for n, t in enumerate(matrix) if (t.backend, t.subject) == (first.backend, first.subject)
    )
    row = list(table.rows).index(first.spec)
    places = {result.check: f"{number}-{row}-{table.checks.index(result.check)}" for result in failed}
    return {"first": first, "word": status_word(first), "results": failed, "places": places}


def _details(matrix: Sequence[Table]) -> dict[str, Any]:
    """What the detail view shows. Most results differ only in their cell, so each distinct one is stored once."""
    numbers: dict[str, int] = {}
    distinct: list[dict[str, Any]] = []

    def number(result: Result) -> int:
        fields = {name: value for name, value in result_to_dict(result).items() if name not in _SHOWN_ELSEWHERE}
        fields["variant"] = variant(result)
        key = json.dumps(fields)
        if key not in numbers:
            numbers[key] = len(distinct)
            distinct.append({name: _printable(value) for name, value in fields.items()})
        return numbers[key]

    cells = [
        [
            [[number(result) for result in row[check].results] if check in row else [] for check in table.checks]
            for row in table.rows.values()
        ]
        for table in matrix
    ]
    return {"cells": cells, "results": distinct}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _printable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value


RENDERER = HtmlRenderer()
