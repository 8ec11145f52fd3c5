"""A report fit for a GitHub job summary: the outcome first, then the failures and warnings, then the tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ruletest._results.record import Record, explain, printable, triage
from ruletest._results.record.failures import clipped
from ruletest._results.result import Result, Status
from ruletest._results.wording import counted, duration, one_line

from . import _caveats, _coverage
from ._coverage import Table

# Each part gets this many bytes. GitHub drops a summary of over 1 MiB whole, so together they stay below that.
OPENING_BYTES = 50_000
FAILURE_BYTES = 250_000
WARNING_BYTES = 40_000
SCOPE_BYTES = 40_000
TIME_BYTES = 20_000
TABLE_BYTES = 600_000
ENVIRONMENT_BYTES = 20_000
UNFOLDED = 10  # A list of more subjects than this would push the tables off the screen.

MARKS = {status: f"**{mark}**" if status.failed else mark for status, mark in _coverage.MARKS.items()}

# This matches words joined by single marks that mean nothing to Markdown in that position.
_HARMLESS = re.compile(r"(?!.*www\.)[^\W_]+(?:(?:[_./ -]|, | / )[^\W_]+)*", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$!:@#.]")


class MarkdownRenderer:
    filename = "report.md"

    def render(self, record: Record) -> str:
        matrix = _coverage.tables(record)
        blocks = [f"# ruletest: {_coverage.outcome(record)}", _summary(matrix)]
        if record.partial:
            blocks.append(f"**{_coverage.PARTIAL_WARNING}**")
        opening = [*_overview(matrix), *(_fenced(clipped(printable(f"Notice: {text}"))) for text in record.notices)]
        failing = _coverage.failing_subjects(matrix)
        if failing and record.is_audit:
            blocks += ["## Failures", *_within(FAILURE_BYTES, list(_triaged(failing)), "paragraph"), "## The run"]
        blocks += _within(OPENING_BYTES, opening, "notice")
        if failing and not record.is_audit:
            explained = [_fenced(explain(results)) for results in failing]
            blocks += ["## Failures", *_within(FAILURE_BYTES, explained, "failing subject")]
        if warnings := _caveats.warnings(matrix):
            blocks += ["## Warnings", _list(f"In {counted(len(warnings), 'subject')}", warnings, WARNING_BYTES)]
        if matrix:
            blocks += ["## Coverage", _legend(), *_within(TABLE_BYTES, [_table(table) for table in matrix], "table")]
        if scopes := _caveats.scopes(matrix):
            whole = _fenced(clipped("\n".join(_caveats.scope_of_run(matrix))))
            blocks += ["## What was verified", whole, _list("By subject", scopes, SCOPE_BYTES)]
        if record.items:
            blocks += ["## Time", _times(record)]
        if facts := _coverage.environment(record):
            listed = _fenced("\n".join(f"{name}: {value}" for name, value in facts.items()))
            blocks += ["## Environment", *_within(ENVIRONMENT_BYTES, [listed], "list")]
        return "\n\n".join(blocks) + "\n"


def _triaged(failing: Sequence[Sequence[Result]]) -> Iterator[str]:
    for heading, entries in triage.sections(failing):
        yield f"### {_text(heading)}"
        yield from map(_fenced, entries)
    if tables := triage.declarations(failing):
        yield from ("### Declarations", triage.TO_DECLARE, _fenced(tables))


def _within(budget: int, blocks: Sequence[str], noun: str) -> Iterator[str]:
    """The blocks that fit, and a count of those that do not."""
    left_out = 0
    for block in blocks:
        size = len(block.encode()) + len("\n\n")
        if size <= budget:
            budget -= size
            yield block
        else:
            left_out += 1
    if left_out:
        yield f"Left out for length: {counted(left_out, noun)}. See report.html."


def _text(name: str) -> str:
    """A name as text. Inside `<code>`, GitHub makes no links, mentions or emoji of it."""
    name = one_line(name)
    if not name or _HARMLESS.fullmatch(name):
        return name
    return "<code>" + _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", name) + "</code>"


def _fenced(text: str) -> str:
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{text}\n{fence}"


def _summary(matrix: Sequence[Table]) -> str:
    return _coverage.summary(matrix).replace("\n", " ")


def _folded(caption: str, content: str, *, shown: bool = False) -> str:
    return f"<details{' open' * shown}>\n<summary>{caption}</summary>\n\n{content}\n\n</details>"


def _list(caption: str, entries: Sequence[str], budget: int) -> str:
    """One entry for each subject, as far as they fit. A long list starts folded."""
    text = "\n".join(_within(budget, entries, "subject"))
    return _folded(caption, _fenced(text), shown=len(entries) <= UNFOLDED)


def _grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    # tabulate is not used, because it pads every row to the longest name, which would triple the size.
    ruling = ["---", *[":-:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, ruling, *rows))


def _overview(matrix: Sequence[Table]) -> Iterator[str]:
    if matrix:
        rows = ([_text(t.title), len(t.rows), *_coverage.totals(t.tally()).values()] for t in matrix)
        yield _grid(["backend / subject", "specs", *_coverage.TOTALS], rows)


def _times(record: Record) -> str:
    seconds = _coverage.seconds(record)
    ordered = sorted(seconds, key=seconds.__getitem__, reverse=True)
    lines = [f"{seconds[key]:8.2f} s  {one_line('  '.join(key))}" for key in ordered]
    return _list(f"{duration(sum(seconds.values()))} in all, the slowest first", lines, TIME_BYTES)


def _legend() -> str:
    def entry(status: Status) -> str:
        name = f"{status}: " if status in _coverage.TOTALS["not tested"] else ""
        return f"`{MARKS[status].strip('*')}` {name}{_coverage.MEANINGS[status]}"

    untested = _coverage.TOTALS["not tested"]
    tested = "; ".join(entry(status) for status in MARKS if status not in untested)
    return f"{tested}.\n\nNot tested: {'; '.join(map(entry, untested))}; blank: not run.\n\n{_coverage.RESTORE_CAVEAT}"


def _table(table: Table) -> str:
    rows: list[list[object]] = [
        [_text(spec), *(MARKS[cells[check].status] if check in cells else "" for check in table.checks)]
        for spec, cells in table.rows.items()
    ]
    rows += [[f"**{name}**", *counts] for name, counts in table.column_totals().items()]
    grid = _grid(["spec", *map(_text, table.checks)], rows)
    return _folded(f"{_text(table.title)}: {_summary([table])}", grid)


RENDERER = MarkdownRenderer()
