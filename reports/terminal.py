"""The coverage tables, the failures and a summary, as plain text."""

from __future__ import annotations

import sys
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from tabulate import simple_separated_format, tabulate

from ruletest._record import Record, printable, triage
from ruletest._record.failures import explain, gist, mention
from ruletest._record.wording import counted, headline, one_line, status_word
from ruletest._results import Result, Status

from . import _caveats, _coverage
from ._coverage import Table

WIDTH = 120
NARROWEST_NAME = 24  # Below this width, wrapped spec names are harder to read than a second table.
SUBJECTS_IN_FULL = 20  # These fill a few screens. The other failing subjects get a line each.
LISTED = 10  # This many warnings, inconclusive cells or passes are enough to see a pattern.

MARKS = {
    Status.PASS: "pass",
    Status.FAIL: "FAIL",
    Status.ERROR: "ERROR",
    Status.KNOWN: "known",
    Status.INCONCLUSIVE: "?",
    Status.SKIPPED: "-",
}
NOT_RUN = "."
SHORT_NAMES = {
    "primal": "prim",
    "mutation": "mut",
    "forward": "fwd",
    "reverse": "rev",
    "adjoint": "adj",
    "linearity": "lin",
    "chunks": "chunk",
    "restore": "rest",
    "accumulate": "accum",
    "layout": "lay",
    "repeat": "rep",
    "training": "train",
    "precision": "prec",
    "higher-order": "high",
    "compiled": "comp",
}
_MARK_WIDTH = max(map(len, MARKS.values()))


class TerminalRenderer:
    filename = None

    def render(self, record: Record, *, failures: bool = True) -> str:
        """Text that standard output can encode. Leave out the failures where pytest has shown them already."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        matrix = _coverage.tables(record)
        sections = [*_coverage_sections(matrix, encoding), *_scope(matrix), *_inconclusive(matrix, failures)]
        sections += _first_few(_caveats.warnings(matrix), "more subject", " with warnings. See report.html")
        failing = _coverage.failing_subjects(matrix) if failures else []
        if record.is_audit:
            sections[:0] = triage.text(failing, SUBJECTS_IN_FULL)
        else:
            sections += _failure_sections(failing)
        if len(matrix) > 1:
            sections.append(_overview(matrix))
        closing = [f"Notice: {notice}".replace("\n", "\n  ") for notice in record.notices]
        if record.is_audit and failing:
            closing.append(triage.most_urgent(failing))
        if record.partial:
            closing.append(_coverage.PARTIAL_WARNING)
        sections.append("\n".join([*closing, _coverage.summary(matrix)]))
        return printable("\n\n".join(sections) + "\n", encoding)


def _coverage_sections(matrix: Sequence[Table], encoding: str) -> Iterator[str]:
    shortened: dict[str, str] = {}
    for table in matrix:
        names = {spec: printable(one_line(spec), encoding) for spec in table.rows}
        longest = max(map(_width, [*names.values(), *_coverage.TOTALS]))
        headings = {check: printable(one_line(check), encoding) for check in table.checks}
        if longest + sum(map(_column_width, headings.values())) > WIDTH:
            short = {check: SHORT_NAMES[check] for check in table.checks if check in SHORT_NAMES}
            headings |= short
            shortened |= short
        for part in _side_by_side(headings):
            yield f"{table.title}\n{_grid(table, names, part)}"
    if matrix:
        yield _legend(shortened, restore=any("restore" in table.checks for table in matrix))


def _column_width(heading: str) -> int:
    return max(_width(heading), _MARK_WIDTH) + 1


def _side_by_side(headings: dict[str, str]) -> Iterator[dict[str, str]]:
    """The columns, in as few tables as fit."""
    part: dict[str, str] = {}
    for check, heading in headings.items():
        if part and NARROWEST_NAME + sum(map(_column_width, [*part.values(), heading])) > WIDTH:
            yield part
            part = {}
        part[check] = heading
    yield part


def _grid(table: Table, names: dict[str, str], headings: dict[str, str]) -> str:
    marks = {
        spec: [MARKS[cells[check].status] if check in cells else NOT_RUN for check in headings]
        for spec, cells in table.rows.items()
    }
    totals = {name: [*map(str, counts)] for name, counts in table.column_totals(headings).items()}
    columns = zip(headings.values(), *marks.values(), *totals.values(), strict=True)
    room = max(WIDTH - sum(max(map(_width, column)) + 1 for column in columns), NARROWEST_NAME)
    # The headings go in as a row, since tabulate pads a real header by more than the checks can spare.
    rows = [list(headings.values()), *marks.values(), *totals.values()]
    laid_out = tabulate(rows, tablefmt=simple_separated_format(" "), disable_numparse=True).split("\n")
    # The names are set beside it, since it measures East Asian characters only if wcwidth is installed.
    labels = [_fold(label, room) for label in ("spec", *names.values(), *totals)]
    indent = max(_width(first) for first, *_ in labels) + 1
    lines = []
    for (first, *rest), line in zip(labels, laid_out, strict=True):
        lines += [f"{first}{' ' * (indent - _width(first))}{line}".rstrip(), *rest]
    rule = "-" * max(map(_width, lines))
    return "\n".join([lines[0], rule, *lines[1 : -len(totals)], rule, *lines[-len(totals) :]])


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _fold(name: str, room: int) -> list[str]:
    """The whole name over several lines: names often differ only where a shortened one would be cut."""
    pieces = [""]
    for character in name:
        if _width(pieces[-1] + character) > room:
            pieces.append("> ")
        pieces[-1] += character
    return pieces


def _legend(shortened: dict[str, str], *, restore: bool) -> str:
    def entries(*statuses: Status) -> str:
        return "   ".join(f"{MARKS[status]}: {_coverage.MEANINGS[status]}" for status in statuses)

    untested = (f"{MARKS[status]} {status} ({_coverage.MEANINGS[status]})" for status in _coverage.TOTALS["not tested"])
    lines = [
        entries(Status.PASS, Status.FAIL, Status.ERROR),
        entries(Status.KNOWN),
        f"Not tested:  {'   '.join(untested)}   {NOT_RUN} not run",
    ]
    lines += textwrap.wrap(
        "  ".join(f"{short}={check}" for check, short in shortened.items()), WIDTH, break_on_hyphens=False
    )
    return "\n".join([*lines, _coverage.RESTORE_CAVEAT] if restore else lines)


def _scope(matrix: Sequence[Table]) -> Iterator[str]:
    lines = _caveats.scopes(matrix)
    if lines := lines if len(lines) <= LISTED else _caveats.scope_of_run(matrix):
        yield "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines)


def _inconclusive(matrix: Sequence[Table], failures: bool) -> Iterator[str]:
    """The unverified cells are left out where the failures follow, since those explain them in full."""
    cells = (cell for table in matrix for cell in table.cells() if cell.status is Status.INCONCLUSIVE)
    found = (cell.results[0] for cell in cells if not (failures and cell.unverified))
    return _first_few([f"{headline(r, status_word(r))}\n  {gist(r)}" for r in found], "more inconclusive cell")


def _first_few(entries: Sequence[str], noun: str, ending: str = "") -> Iterator[str]:
    rest = [f"... and {counted(len(entries) - LISTED, noun)}{ending}."] if len(entries) > LISTED else []
    if entries:
        yield "\n".join([*entries[:LISTED], *rest])


def _failure_sections(rows: Sequence[Sequence[Result]]) -> Iterator[str]:
    yield from map(explain, rows[:SUBJECTS_IN_FULL])
    if rest := rows[SUBJECTS_IN_FULL:]:
        heading = f"{counted(len(rest), 'more subject')} failed. Select one with -k, or see report.html:"
        yield "\n".join([heading, *map(mention, rest)])


def _overview(matrix: Sequence[Table]) -> str:
    rows = [[table.title, len(table.rows), *_coverage.totals(table.tally()).values()] for table in matrix]
    return tabulate(rows, headers=["", "specs", *_coverage.TOTALS])


RENDERER = TerminalRenderer()
