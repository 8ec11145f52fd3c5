"""What `examine` returns, as a terminal and a notebook show it."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape

from .._support.errors import shortened
from .record import describe, printable, skips
from .record.failures import unverified_sentence
from .record.model import WORST_FIRST
from .record.triage import consequence
from .result import Result, Status, Verdict, is_undecided_check
from .wording import listed, wrapped

REMARK_LENGTH = 95  # With the name of a check, this fills a line. `results` has the full text.


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of one examination. `str(report)` explains it."""

    name: str
    backend: str
    verdict: Verdict
    results: tuple[Result, ...]
    unverified: tuple[str, ...] = ()  # No mode verified the first derivative in these arguments.

    @property
    def failures(self) -> tuple[Result, ...]:
        """The root cause first."""
        return tuple(result for result in self.results if result.status.failed)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The ways in which the rule is fragile, although its numbers are right here."""
        return tuple(dict.fromkeys(warning for result in self.results for warning in result.warnings))

    @property
    def differentiated(self) -> tuple[str, ...]:
        """The paths in which the first derivative was verified."""
        return tuple(dict.fromkeys(path for result in self.results for path in result.differentiated))

    @property
    def evaluations(self) -> int:
        """The calls of the function and its rules."""
        return sum(result.evaluations for result in self.results)

    @property
    def resolution(self) -> float | None:
        """Of a pass: an estimate of the least relative error in a first derivative that would have shown."""
        first = [result.resolution for result in self.results if result.check in ("forward", "reverse")]
        return max(filter(None, first), default=None) if self.verdict is Verdict.PASS else None

    def __bool__(self) -> bool:
        """So that `assert examine(...)` means what it seems to."""
        return self.verdict is Verdict.PASS

    def _headline(self) -> str:
        return printable(f"{self.verdict.upper()}  {self.name}  {self.backend}")

    def _explanations(self) -> list[str]:
        if self.verdict is not Verdict.INCONCLUSIVE:
            lenient = (warning for r in self.results if not r.status.failed for warning in r.warnings)
            return [*map(describe, self.failures), *(printable(f"Warning: {w}") for w in dict.fromkeys(lenient))]
        first = [result for result in self.results if result.check in ("forward", "reverse")]
        unsure = [result for result in self.results if result.status is Status.INCONCLUSIVE]
        doubts = [describe(result) for result in unsure or first if result.status is not Status.PASS]
        if any(map(is_undecided_check, self.unverified)):
            doubts.append(unverified_sentence(self.unverified))
        elif self.unverified:
            doubts.append(f"No mode verified the first derivative in {listed(self.unverified)}.")
        return doubts or ["No check could run."]

    def _rows(self) -> list[tuple[str, str, str]]:
        """A status, the checks that have it, and a remark. Checks share a row where they have the same to say."""
        shown = [result for result in self.results if result.status is not Status.SKIPPED or result.notes]
        rows: dict[tuple[Status, str], list[Result]] = {}
        for result in [*shown, *skips.worth_telling(self.results)]:
            rows.setdefault((result.status, _remark(result)), []).append(result)
        ordered = sorted(rows, key=lambda row: (WORST_FIRST.index(row[0]), bool(row[1])))
        return [(str(status), self._checks(rows[status, remark]), remark) for status, remark in ordered]

    def _checks(self, row: list[Result]) -> str:
        """The modes of a check are named only where its other modes have another status."""
        names = []
        for check in dict.fromkeys(result.check for result in row):
            modes = dict.fromkeys(r.mode for r in row if r.check == check and r.mode not in ("", check))
            others = {r.status for r in self.results if r.check == check} - {row[0].status}
            is_partial = others if row[0].status is Status.SKIPPED else others - {Status.SKIPPED}
            names.append(f"{check} ({', '.join(modes)})" if modes and is_partial else check)
        return printable(", ".join(names))

    def _coverage(self) -> list[str]:
        """What a pass rests on, or when a failure bites."""
        if wrong := [consequence(result) for result in self.results if result.status is Status.FAIL]:
            return [f"{heading}." for urgency, heading in sorted(set(wrong)) if urgency is min(wrong).urgency]
        if self.verdict is not Verdict.PASS or not (paths := self.differentiated):
            return []
        where = dict.fromkeys(result.computed_in for result in self.results if result.differentiated)
        lists = {
            "Waivers": [waiver for result in self.results for waiver in result.waivers],
            "Undecided": [result.check for result in self.results if result.status is Status.INCONCLUSIVE],
        }
        more = (f" {title}: {'; '.join(dict.fromkeys(words))}." for title, words in lists.items() if words)
        return [printable(f"Differentiated in {listed(paths)}, in {' and '.join(where)}.{''.join(more)}")]

    def __str__(self) -> str:
        lines = []
        for status, checks, remark in self._rows():
            text = f"{checks}: {shortened(remark, REMARK_LENGTH)}" if remark else checks
            lines.append(wrapped(text, f"  {status:<8} ", " " * 11))
        return "\n\n".join([*self._explanations(), "\n".join([self._headline(), *lines, *self._coverage()])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left">{}</td>'
        rows = ("".join(cell.format(escape(text)) for text in row) for row in self._rows())
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        blocks = "".join(f"<pre>{escape(text)}</pre>" for text in (*self._explanations(), *self._coverage()))
        return f"<div><b>{escape(self._headline())}</b>{blocks}<table>{table}</table></div>"


def _remark(result: Result) -> str:
    """A failure needs none, because it is explained above the rows."""
    remarks = [] if result.status.failed else [result.reason.partition("\n")[0], *result.notes]
    if result.resolution and result.check in ("forward", "reverse", "higher-order"):
        remarks.insert(0, f"resolution {result.resolution:.0e}")
    return printable("; ".join(filter(None, remarks)))


class CheckFailed(AssertionError):
    """Raised by `check` unless the verdict is "pass"."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"\n{self.report}"
