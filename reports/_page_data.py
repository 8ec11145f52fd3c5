"""What the HTML page's script draws from: an index that it reads at once, and details that it reads on demand."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Any, Generic, TypeVar

from ruletest._results.record import Record, fails_run, printable, result_to_dict, triage
from ruletest._results.record.failures import clipped, gist, root_causes_first, unverified_sentence
from ruletest._results.record.model import NEVER_CALLED, check_order
from ruletest._results.result import CHECKS, QUICK_CHECKS, Level, Result, Status
from ruletest._results.wording import UNVERIFIED, one_line, variant

from . import _caveats, _coverage, _glossary
from ._coverage import Cell, Table

LINE_LENGTH = 240  # A list shows so much of a reason, which is two lines of a wide screen.
NOT_RUN = ("not-run",)
_QUALIFIED_NAME = re.compile(r"(\w[\w.]*?)(?:\.<locals>.*|(?:\.|::?)[^\W\d]\w*)")
_PLACING = ("spec", "backend", "subject", "check")  # The cell tells these, so a result's details leave them out.
_content = attrgetter(*(field.name for field in fields(Result) if field.name not in _PLACING))

T = TypeVar("T", bound=Hashable)


class Numbering(Generic[T]):
    """Gives equal values one number, so that the page holds each of them once."""

    def __init__(self) -> None:
        self.numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


@dataclass(frozen=True)
class Row:
    """One subject of one spec, on one backend."""

    spec: str
    backend: str
    subject: str
    cells: Mapping[str, Cell]
    file: str
    seconds: float | None

    @cached_property
    def results(self) -> list[Result]:
        return [result for cell in self.cells.values() for result in cell.results]

    @cached_property
    def failures(self) -> list[Result]:
        return root_causes_first(self.results)

    @cached_property
    def parts(self) -> list[tuple[triage.Consequence, Sequence[Result]]]:
        return triage.parts(self.results)

    @property
    def never_called(self) -> bool:
        return all(r.status is Status.SKIPPED and r.reason.startswith(NEVER_CALLED) for r in self.results)

    @property
    def family(self) -> str:
        """The module in a qualified name, as an audited rule has, and otherwise the name of the spec's file."""
        qualified = _QUALIFIED_NAME.fullmatch(self.spec)
        return qualified[1] if qualified else PurePosixPath(self.file).stem or "other"

    def tags(self, check: str) -> tuple[str, ...]:
        """A cell's status, and then what else it holds. Each is a key of the glossary's marks."""
        if self.never_called:
            return ("never-called",)
        if (cell := self.cells.get(check)) is None:
            return NOT_RUN
        holds = {
            UNVERIFIED if cell.unverified else str(cell.status): True,
            "warning": bool(_coverage.warnings_of(cell.results)),
            "waiver": any(result.waivers for result in cell.results),
        }
        doubt = ["inconclusive"] * any(map(_is_doubt, cell.results))
        return tuple(dict.fromkeys([*filter(holds.get, holds), *doubt]))


def rows(record: Record, matrix: Sequence[Table]) -> list[Row]:
    """The subjects of one spec stand together, since they often share a fault."""
    files = {(item.spec, item.backend, item.subject): item.file for item in reversed(record.items)}
    seconds, found = _coverage.seconds(record), []
    for table in matrix:
        for spec, cells in table.rows.items():
            key = spec, table.backend, table.subject
            found.append(Row(*key, cells, files.get(key, ""), seconds.get(key)))
    return sorted(found, key=lambda row: row.spec)


class PageData:
    def __init__(self, record: Record, matrix: Sequence[Table]) -> None:
        self.rows = rows(record, matrix)
        self.failing = [row for row in self.rows if row.failures]
        self.is_audit = record.is_audit
        self.declarations = ""
        if record.is_audit:
            self.failing.sort(key=lambda row: row.parts[0][0])
            self.declarations = triage.declarations(row.results for row in self.failing)
        ran = {check for table in matrix for check in table.checks}
        self.checks = sorted({*ran, *CHECKS}, key=check_order)
        self.left_out = [check for check in self.checks if check not in ran]  # These have no column.
        self.by_level = record.environment.get("level") == Level.QUICK and not set(self.left_out) & set(QUICK_CHECKS)
        self.tags = [[row.tags(check) for check in self.checks] for row in self.rows]
        self.used_tags = {tag for row in self.tags for tags in set(row) for tag in tags}

    def counts(self) -> Counter[str]:
        """The cells by their status, and then what is counted in other units."""
        counts = Counter(tags[0] for row in self.tags for tags in row)
        counts["never-called"] = sum(row.never_called for row in self.rows)
        for row in self.rows:
            counts["warning"] += len(_coverage.warnings_of(row.results))
            counts["waiver"] += len({waiver for result in row.results for waiver in result.waivers})
            counts["doubt"] += sum(result.count for result in row.results if _is_doubt(result))
        return counts

    def index(self) -> dict[str, Any]:
        kinds, places = Numbering[tuple[str, ...]](), {id(row): place for place, row in enumerate(self.failing)}
        listed = [
            {
                **{name: one_line(getattr(row, name)) for name in ("spec", "backend", "subject", "family", "file")},
                "seconds": row.seconds,
                **({"place": places[id(row)]} if row.failures else {}),
                "kinds": [kinds(cell) for cell in tags],
                **({"remarks": _printable(remarks)} if (remarks := list(self._remarks(row))) else {}),
            }
            for row, tags in zip(self.rows, self.tags, strict=True)
        ]
        checks = [
            [
                one_line(check),
                *_glossary.CHECKS.get(check, _glossary.ADDED_CHECK),
                Level.QUICK if check in QUICK_CHECKS else Level.STANDARD,
                check not in self.left_out,
            ]
            for check in self.checks
        ]
        glossary = {"marks": _glossary.MARKS, "subjects": _glossary.SUBJECTS}
        return {"checks": checks, "kinds": list(kinds.numbers), "rows": listed, **glossary}

    def _remarks(self, row: Row) -> Iterator[list[Any]]:
        """The lines that the page lists outside the table. Each has its kind, the column of its check and its text."""
        first_of_check: dict[str, Result] = {}
        for result in [r for _, part in row.parts for r in part] if self.is_audit else row.failures:
            first_of_check.setdefault(result.check, result)
        lead = f"{row.parts[0][0].heading}.\n" if self.is_audit and row.failures else ""
        findings = [("failure", result, lead + _headline(result)) for result in first_of_check.values()]
        for cell in row.cells.values():
            findings += [("warning", result, text) for text, result in _coverage.warnings_of(cell.results).items()]
            waivers = {waiver: result for result in cell.results for waiver in result.waivers}
            findings += [("waiver", result, _explained(text)) for text, result in waivers.items()]
            doubts = {gist(result, LINE_LENGTH): result for result in filter(_is_doubt, cell.results)}
            findings += [("inconclusive", result, text) for text, result in doubts.items()]
        if row.never_called:
            findings.append(("never-called", row.results[0], row.results[0].reason.removeprefix(NEVER_CALLED).strip()))
        return ([kind, self.checks.index(result.check), clipped(text)] for kind, result, text in findings)

    def details(self) -> dict[str, Any]:
        """Most results differ only in their cell, so each distinct one is stored once."""
        numbers = Numbering[Hashable]()
        distinct: list[dict[str, Any]] = []

        def number(result: Result) -> int:
            if (number := numbers((variant(result), _content(result)))) == len(distinct):
                hidden = (*_PLACING, "mode", "dtype", "example", "point")
                own = {
                    name: value for name, value in result_to_dict(result).items() if value != "" and name not in hidden
                }
                if result.waivers:
                    own["waivers"] = list(map(_explained, result.waivers))
                distinct.append(_printable(own | {"variant": variant(result)}))
            return number

        listed = [
            {
                "scope": _caveats.scope(row.results),
                "cells": [
                    list(map(number, row.cells[check].results)) if check in row.cells else [] for check in self.checks
                ],
            }
            for row in self.rows
        ]
        return {"rows": listed, "results": distinct}


def _is_doubt(result: Result) -> bool:
    """An inconclusive result that leaves a derivative unverified is counted among the failures instead."""
    return result.status is Status.INCONCLUSIVE and not fails_run(result)


def _headline(failure: Result) -> str:
    cause = gist(failure, LINE_LENGTH)
    return cause if failure.status.failed else f"{unverified_sentence(failure.unverified)}\n{cause}".rstrip()


def _explained(waiver: str) -> str:
    meaning = _glossary.WAIVERS.get(waiver.partition(":")[0])
    return f"{waiver}. {meaning}" if meaning else waiver


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _printable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value
