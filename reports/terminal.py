"""What failed, then what qualifies the passes, then a summary, as plain text."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Iterator, Sequence

from ruletest._results.record import Record, fails_run, printable, skips, triage
from ruletest._results.record.failures import explain, gist
from ruletest._results.record.model import NEVER_CALLED, NOT_CHECKED, check_order
from ruletest._results.result import Result, Status
from ruletest._results.wording import WIDTH, counted, headline, listed, one_line, status_word, wrapped

from . import _caveats, _coverage
from ._coverage import MARKS, Cell, Table

WIDEST_LABEL = 60  # A longer one gets a line of its own, so that it does not squeeze the columns.
SUBJECTS_IN_FULL = 20  # These fill a few screens. The other failing subjects have only their row in the table.
LISTED = 10  # This many warnings, inconclusive cells or passes are enough to see a pattern.
NOT_RUN = "."

Rows = dict[str, dict[str, Cell]]  # The keys are a subject's label and then the check.


class TerminalRenderer:
    filename = None

    def render(self, record: Record, *, failures: bool = True) -> str:
        """Text that standard output can encode. Leave out the failures where pytest has shown them already."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        matrix = _coverage.tables(record)
        failing = _coverage.failing_subjects(matrix) if failures else []
        if record.is_audit:
            sections = list(triage.text(failing, SUBJECTS_IN_FULL))
        else:
            sections = [*map(explain, failing[:SUBJECTS_IN_FULL]), *_failure_table(matrix, encoding)]
            if len(failing) > SUBJECTS_IN_FULL:
                sections.append(f"The first {SUBJECTS_IN_FULL} are explained above. Use -k, or see report.html.")
        sections.append(_first_few(_caveats.warnings(matrix), "more subject", " with warnings. See report.html"))
        sections.append(_inconclusive(matrix, failures))
        closing = [*map(wrapped, _covered(matrix)), _skipped(matrix)]
        closing += (f"Notice: {notice}".replace("\n", "\n  ") for notice in record.notices)
        if record.is_audit:
            closing.append(triage.most_urgent(failing))
        if record.partial:
            closing.append(_coverage.PARTIAL_WARNING)
        sections.append("\n".join(filter(None, [*closing, _coverage.summary(matrix)])))
        return printable("\n\n".join(filter(None, sections)) + "\n", encoding)


def _failure_table(matrix: Sequence[Table], encoding: str) -> Iterator[str]:
    """A row for each subject that fails the run, and a column for each check that one of them fails."""
    rows: Rows = {}
    failed: set[str] = set()
    for table in matrix:
        for spec, cells in table.rows.items():
            if checks := {check for check, cell in cells.items() if fails_run(cell.results[0])}:
                rows[printable(f"{one_line(spec)}  {table.title}", encoding)] = dict(cells)
                failed |= checks
    if rows:
        indent = min(max(map(_width, rows)), WIDEST_LABEL)
        grids = (_grid(rows, part, indent) for part in _side_by_side(sorted(failed, key=check_order), WIDTH - indent))
        yield "\n".join([*grids, _legend(rows, failed)])


def _column_width(check: str) -> int:
    return max(map(_width, [one_line(check), *MARKS.values()])) + len("  ")


def _side_by_side(checks: Sequence[str], room: int) -> Iterator[list[str]]:
    """The columns, in as few tables as fit."""
    part: list[str] = []
    for check in checks:
        if part and sum(map(_column_width, [*part, check])) > room:
            yield part
            part = []
        part.append(check)
    yield part


def _grid(rows: Rows, checks: Sequence[str], indent: int) -> str:
    def line(label: str, entries: Sequence[str]) -> str:
        start = _padded(label, indent) if _width(label) <= indent else f"{label}\n{' ' * indent}"
        columns = (_padded(f"  {entry}", _column_width(check)) for check, entry in zip(checks, entries, strict=True))
        return (start + "".join(columns)).rstrip()

    lines = [line("", list(map(one_line, checks)))]
    for label, cells in sorted(rows.items()):
        lines.append(line(label, [MARKS[cells[check].status] if check in cells else NOT_RUN for check in checks]))
    return "\n".join(lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _legend(rows: Rows, checks: set[str]) -> str:
    shown = {cells[check].status if check in cells else None for cells in rows.values() for check in checks}
    entries = [f"{mark}: {_coverage.MEANINGS[status]}" for status, mark in MARKS.items() if status in shown]
    if None in shown:
        entries.append(f"{NOT_RUN}: not run")
    legend = wrapped("   ".join(entries))
    return f"{legend}\n{_coverage.RESTORE_CAVEAT}" if "restore" in checks else legend


def _inconclusive(matrix: Sequence[Table], failures: bool) -> str:
    """The unverified cells are left out where the failures are shown, since those explain them in full."""
    cells = (cell for table in matrix for cell in table.cells() if cell.status is Status.INCONCLUSIVE)
    results = (cell.results[0] for cell in cells if not (failures and cell.unverified))
    return _first_few([f"{headline(r, status_word(r))}\n  {gist(r)}" for r in results], "more inconclusive cell")


def _covered(matrix: Sequence[Table]) -> Iterator[str]:
    """What the passes rest on, and which failures were known."""
    scopes = _caveats.scopes(matrix)
    if len(scopes) <= LISTED:
        yield from scopes
    else:
        passes = (f"{table.tally()[Status.PASS]:,} on {table.title}" for table in matrix)
        yield from (f"Passed: {', '.join(passes)}.", *_caveats.scope_of_run(matrix))
    if known := [cell.results[0].spec for table in matrix for cell in table.cells() if cell.status is Status.KNOWN]:
        yield f"Known to fail: {listed(known)}."


def _skipped(matrix: Sequence[Table]) -> str:
    """A line for each reason why a whole cell was skipped, the commonest first."""
    by_reason: dict[str, list[Result]] = {}
    for table in matrix:
        for cells in table.rows.values():
            for skip in skips.worth_telling([cell.results[0] for cell in cells.values()]):
                # An audit has notices for the rules that it did not check.
                if not skip.unverified and not skip.reason.startswith((NEVER_CALLED, NOT_CHECKED)):
                    by_reason.setdefault(gist(skip), []).append(skip)
    lines = []
    for reason, alike in sorted(by_reason.items(), key=lambda entry: -len(entry[1])):
        specs = {skip.spec for skip in alike}
        where = one_line(alike[0].spec) if len(specs) == 1 else counted(len(specs), "spec")
        checks, backends = listed(skip.check for skip in alike), listed(skip.backend for skip in alike)
        lines.append(wrapped(f"Skipped {checks} for {where} on {backends}: {reason}"))
    return _first_few(lines, "more reason", " to skip. See report.html")


def _first_few(entries: Sequence[str], noun: str, ending: str = "") -> str:
    rest = [f"... and {counted(len(entries) - LISTED, noun)}{ending}."] if len(entries) > LISTED else []
    return "\n".join([*entries[:LISTED], *rest])


RENDERER = TerminalRenderer()
