"""The coverage matrix that every format shows: spec by check, for each backend and subject."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ruletest._results.record import Record, fails_run
from ruletest._results.record.model import check_order, result_order
from ruletest._results.result import Result, Status
from ruletest._results.wording import UNVERIFIED, counted, one_line, status_word

MARKS = {
    Status.PASS: "pass",
    Status.FAIL: "FAIL",
    Status.ERROR: "ERROR",
    Status.KNOWN: "known",
    Status.INCONCLUSIVE: "?",
    Status.SKIPPED: "-",
}
MEANINGS = {
    Status.PASS: "ran and could have failed",
    Status.FAIL: "the rule is wrong, or raises",
    Status.ERROR: "could not be checked",
    Status.KNOWN: "a listed known failure",
    Status.INCONCLUSIVE: "the numbers cannot decide",
    Status.SKIPPED: "not offered, or vacuous here",
}
RESTORE_CAVEAT = "restore tests the rule on an engine's storage, not that engine's AD."
PARTIAL_WARNING = "This report is partial: some checks did not run."
_NUMBER = re.compile(r"-?\b\d+(\.\d+)?(e[-+]?\d+)?")

# The totals of a table keep "passed" apart from everything that was not tested.
TOTALS = {
    "passed": (Status.PASS,),
    "failed": (Status.FAIL, Status.ERROR),
    "known": (Status.KNOWN,),
    "not tested": (Status.INCONCLUSIVE, Status.SKIPPED),
}


@dataclass(frozen=True)
class Cell:
    """The results of one check of one subject, worst first."""

    results: tuple[Result, ...]

    @property
    def unverified(self) -> bool:
        """Whether the worst that the cell holds is an unverified first derivative."""
        return status_word(self.results[0]) == UNVERIFIED

    @property
    def status(self) -> Status:
        """A pass in one argument does not make up for another argument that is unverified."""
        return Status.INCONCLUSIVE if self.unverified else self.results[0].status


@dataclass(frozen=True)
class Table:
    """One backend and subject."""

    backend: str
    subject: str
    rows: Mapping[str, Mapping[str, Cell]]  # The keys are the spec and then the check, root causes first.

    @property
    def title(self) -> str:
        return one_line(f"{self.backend} / {self.subject}")

    @cached_property
    def checks(self) -> list[str]:
        return sorted({check for row in self.rows.values() for check in row}, key=check_order)

    def cells(self) -> Iterator[Cell]:
        return (cell for row in self.rows.values() for cell in row.values())

    def tally(self) -> Counter[Status]:
        """How many cells have each status."""
        return Counter(cell.status for cell in self.cells())

    def column_totals(self) -> dict[str, list[int]]:
        """The rows under the table."""
        columns = [
            totals(Counter(row[check].status for row in self.rows.values() if check in row)) for check in self.checks
        ]
        rows = {name: [column[name] for column in columns] for name in TOTALS}
        return {name: counts for name, counts in rows.items() if name != "known" or any(counts)}


def tables(record: Record) -> list[Table]:
    """The record's tables, in an order that does not depend on the order of the run."""
    grouped: dict[tuple[str, str], dict[str, dict[str, list[Result]]]] = {}
    for result in sorted(record.results, key=_order):
        rows = grouped.setdefault((result.backend, result.subject), {})
        rows.setdefault(result.spec, {}).setdefault(result.check, []).append(result)
    return [
        Table(*key, {spec: {check: _cell(in_cell) for check, in_cell in row.items()} for spec, row in rows.items()})
        for key, rows in grouped.items()
    ]


def _cell(results: list[Result]) -> Cell:
    """A skipped cell leads with its commonest reason, and not with that of some odd example."""
    if all(result.status is Status.SKIPPED and not result.unverified for result in results):
        examples = Counter[str]()
        for result in results:
            examples[result.reason] += result.count
        results.sort(key=lambda result: -examples[result.reason])
    return Cell(tuple(results))


def _order(result: Result) -> tuple[object, ...]:
    table = result.backend != "numpy", result.backend, result.subject != "rule", result.subject
    return table, result.spec, result_order(result)


def seconds(record: Record) -> dict[tuple[str, str, str], float]:
    """The time of each spec, backend and subject, where the record has it."""
    totals: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    for item in record.items:
        totals[item.spec, item.backend, item.subject] += item.seconds
    return dict(totals)


def subjects(matrix: Iterable[Table]) -> list[list[Result]]:
    """The results of each subject. The subjects of one spec stand together, since they often share a fault."""
    rows = (row.values() for table in matrix for row in table.rows.values())
    by_row = ([result for cell in cells for result in cell.results] for cells in rows)
    return sorted(by_row, key=lambda results: results[0].spec)


def failing_subjects(matrix: Iterable[Table]) -> list[list[Result]]:
    """The results of each subject that has a failure or an unverified first derivative."""
    return [results for results in subjects(matrix) if any(map(fails_run, results))]


def warnings_of(results: Iterable[Result]) -> dict[str, Result]:
    """Each distinct warning, with the first result that gives it. One that became a failure is reported as that.

    Every example of a spec gives a warning with its own numbers, so warnings that differ only in those count as one.
    """
    by_wording: dict[str, tuple[str, Result]] = {}
    for result in results:
        if result.status.failed or result.status is Status.KNOWN:
            continue
        for warning in result.warnings:
            by_wording.setdefault(_NUMBER.sub("0", warning), (warning, result))
    return dict(by_wording.values())


def tally(matrix: Iterable[Table]) -> Counter[Status]:
    return sum((table.tally() for table in matrix), Counter())


def totals(counts: Counter[Status]) -> dict[str, int]:
    return {name: sum(counts[status] for status in statuses) for name, statuses in TOTALS.items()}


def summary(matrix: Sequence[Table]) -> str:
    """The whole run in a sentence, with another line each for warnings and for unverified derivatives."""
    if not matrix:
        return "Nothing was checked."
    counts = tally(matrix)
    parts = [f"{number:,} {name}" for name, number in totals(counts).items() if number or name != "known"]
    untested = ", ".join(f"{counts[status]:,} {status}" for status in TOTALS["not tested"] if counts[status])
    specs = len({spec for table in matrix for spec in table.rows})
    scope = f"{counted(specs, 'spec')}, {counted(counts.total(), 'cell')}"
    lines = [f"{scope}: {', '.join(parts)}{f' ({untested})' if untested else ''}."]
    by_subject = subjects(matrix)
    if warned := [len(warnings) for warnings in map(warnings_of, by_subject) if warnings]:
        lines.append(f"{counted(sum(warned), 'warning')}, in {counted(len(warned), 'subject')}.")
    if unverified := sum(any(result.unverified for result in results) for results in by_subject):
        lines.append(f"Not a pass: a first derivative is unverified in {counted(unverified, 'subject')}.")
    return "\n".join(lines)


def outcome(record: Record) -> str:
    """A heading that never calls a run passed which was cut short, tested nothing or left a derivative unverified."""
    statuses = {result.status for result in record.results}
    if any(status.failed for status in statuses):
        return "failed"
    if any(result.unverified for result in record.results):
        return UNVERIFIED
    if record.partial:
        return "partial"
    if Status.PASS in statuses:
        return "passed"
    return "only known failures" if Status.KNOWN in statuses else "nothing was checked"


def environment(record: Record) -> dict[str, str]:
    """The environment as printable names and values."""
    return {one_line(str(name)): _flat(value) for name, value in record.environment.items() if value is not None}


def _flat(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{one_line(str(name))} {_flat(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_flat, value))
    return one_line(str(value))
