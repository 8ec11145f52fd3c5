"""An audit's results, rule by rule: how those of several calls or processes join, and what they add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._results.record.model import AUDIT, NEVER_CALLED, NOT_CHECKED
from .._results.record.triage import rules_behind
from .._results.result import EVERY_ARGUMENT, QUICK_CHECKS, Result, Status
from .._results.wording import counted
from .._support.errors import UsageError
from .declarations import Declarations

MISTAKE = "UsageError"  # A rule whose declaration cannot be carried out has an error that raised this.


def by_rule(results: Iterable[Result]) -> list[list[Result]]:
    """One process may have called a rule that another did not."""
    grouped: dict[tuple[str, str], dict[Result, None]] = {}
    for result in results:
        grouped.setdefault((result.spec, result.backend), {})[result] = None
    every = (list(grouped[key]) for key in sorted(grouped))
    rows = [settled([r for r in row if not r.reason.startswith(NEVER_CALLED)] or row[:1]) for row in every]
    return _with_looks_of_causes(rows)


def _with_looks_of_causes(rows: list[list[Result]]) -> list[list[Result]]:
    """A model's failure looks intended if it is blamed only on rules whose wrong gradients all do."""
    wrong = {row[0].spec: [r.looks for r in row if r.status is Status.FAIL and r.check == "reverse"] for row in rows}

    def like_causes(result: Result) -> Result:
        looks = [look for name in rules_behind(result) for look in wrong.get(name) or [""]]
        return replace(result, looks=looks[0]) if looks and all(looks) else result

    return [list(map(like_causes, row)) for row in rows]


def settled(row: list[Result]) -> list[Result]:
    """A first derivative is unverified only if no call verified it, and a failure makes that beside the point.

    A known failure does so only if it is one of the first derivative.
    """
    verified = {path for result in row for path in result.differentiated}
    verified |= {EVERY_ARGUMENT} if verified else set()
    failed = any(r.status.failed or (r.status is Status.KNOWN and r.check in QUICK_CHECKS) for r in row)
    return [replace(r, unverified=tuple(p for p in r.unverified if p not in verified and not failed)) for r in row]


def outcome(row: list[Result]) -> str:
    statuses = {result.status for result in row}
    if any(status.failed for status in statuses):
        return "failed"
    if any(result.unverified for result in row):
        return "unverified"
    if Status.KNOWN in statuses:
        return "known to fail"
    if Status.PASS in statuses:
        return "passed"
    return "never called" if row[0].reason.startswith(NEVER_CALLED) else "not checked"


def require_sound(declarations: Declarations, results: Iterable[Result]) -> None:
    """Raise `UsageError` for the mistakes in declarations that could not show until the program had run."""
    unusable = (result.reason for result in results if result.raised == MISTAKE and result.status is not Status.FAIL)
    if mistakes := list(declarations.mistakes()) or list(unusable):
        raise UsageError("\n".join(mistakes))


def notices(rows: list[list[Result]], declarations: Declarations) -> Iterator[str]:
    """The counts, and what the table's marks do not tell apart."""
    counts = Counter(map(outcome, rows))
    called = len(rows) - counts["never called"]
    others = "".join(
        f", {counts[word]} {word}" for word in ("known to fail", "unverified", "not checked") if counts[word]
    )
    defined = f"{counted(len(rows), 'rule')} defined"
    yield f"{AUDIT} {defined}, {called} called, {counts['passed']} passed, {counts['failed']} failed{others}."
    if names := [row[0].spec for row in rows if outcome(row) == "never called"]:
        yield f"Never called: {', '.join(names)}."
    yield from declarations.notices([row[0].spec for row in rows])
    for row in rows:
        for reason in (result.reason for result in row if result.reason.startswith(NOT_CHECKED)):
            which = "its calls" if all(r.reason.startswith(NOT_CHECKED) for r in row) else "some calls"
            yield f"{row[0].spec}: {which} were not checked:{reason.removeprefix(NOT_CHECKED)}"
