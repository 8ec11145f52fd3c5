"""Finds the known-failures entries that match no failure, as far as this run can tell."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from .._checks import checks_at
from .._results.result import Level, Result, Status
from .._support.errors import suggest
from .files import mentions_ruletest, python_files, real
from .known import Entry, raised

# These checks run some of their modes only at `deep`, so at a lower level a missing failure proves nothing.
_GROW_AT_DEEP = ("higher-order", "compiled")
_DERIVATIVE_MODE = re.compile(r"(forward|reverse)(-over-(forward|reverse))+")


def unmatched(entry: Entry, why: str) -> str:
    return f"{entry.place}: The known failure of {entry.spec} ({entry.backend}, {entry.subject}) matches nothing. {why}"


def after_run(
    entry: Entry, results: Sequence[Result], level: Level, points_at: Callable[[Level], Collection[str]]
) -> Iterator[str]:
    """Notices on an entry whose item has run. `points_at` draws the item's special points, which is slow at `deep`."""
    for point in entry.points:
        if point and not any(point in points_at(each) for each in Level):
            anywhere = {name for each in Level for name in points_at(each)}
            yield unmatched(entry, f"The spec has no point {point!r}. {suggest(point, anywhere) if anywhere else ''}")
            return
    if list(Level).index(level) < list(Level).index(entry.level):
        return

    failures = [result for result in results if result.status.failed and entry.names(result)]
    if failures and not any(map(entry.matches, failures)):
        yield _of_another_kind(entry, failures[0])
        return

    # An inconclusive result may be the listed fault still, so it keeps an entry as a failure does.
    matched = [*failures, *(r for r in results if r.status is Status.INCONCLUSIVE and entry.names(r))]
    judged = [result for result in results if entry.covers(result) and result.status is not Status.SKIPPED]
    points_run = [point for point in entry.points if not point or point in points_at(level)]
    if len(points_run) == len(entry.points):
        for check in entry.checks:
            if check in checks_at(level) and not any(result.check == check for result in matched):
                yield from _on_check(entry, check, results, level)
    # A point is stale only if every check that might fail there has run.
    if (matched or len(points_run) < len(entry.points)) and {result.check for result in judged} == set(entry.checks):
        for point in points_run:
            if not any(result.point == point for result in matched):
                yield _passes(entry, f"the point {point!r}", level)


def _on_check(entry: Entry, check: str, results: Sequence[Result], level: Level) -> Iterator[str]:
    ran = [result for result in results if result.check == check]
    statuses = {result.status for result in ran if entry.covers(result)}
    modes = {result.mode for result in ran}
    if Status.PASS in statuses:
        yield _passes(entry, f"the check {check!r}", level)
    elif statuses - {Status.SKIPPED}:
        yield unmatched(entry, f"The check {check!r} does not fail where the entry says.")
    elif entry.modes and ran and modes.isdisjoint(entry.modes):
        if level is Level.DEEP or check not in _GROW_AT_DEEP or not _DERIVATIVE_MODE.fullmatch(entry.modes[0]):
            yield unmatched(
                entry, f"The check {check!r} has no mode {entry.modes[0]!r}. {suggest(entry.modes[0], modes)}"
            )
    elif level is Level.DEEP or (check not in _GROW_AT_DEEP and not entry.dtypes):
        yield unmatched(entry, f"The check {check!r} does not run there.")


def _of_another_kind(entry: Entry, failure: Result) -> str:
    listed = f"is for {' or '.join(entry.raises)}" if entry.raises else "is for wrong numbers"
    name = raised(failure)
    change = f'give the entry raises = "{name}"' if name else "remove the entry's key raises"
    sentence = f"The entry {listed}, but the check {failure.check!r} ends in {name or 'wrong numbers'}."
    return unmatched(entry, f"{sentence} If that is the same fault, {change}.")


def _passes(entry: Entry, what: str, level: Level) -> str:
    return (
        f"{entry.place}: Stale known failure: for {entry.spec} ({entry.backend}, {entry.subject}), {what} now passes"
        f" at the {level} level. Remove it, or give the entry the level at which it fails."
    )


def mentioned_elsewhere(names: Collection[str], root: Path, loaded: Collection[Path]) -> set[str]:
    """Which names occur in Python files that this run did not load, and so may be specs that it never saw."""
    if not names:
        return set()
    mentioned: set[str] = set()
    for file in python_files(root):
        if real(file) not in loaded and mentions_ruletest(file):
            source = file.read_bytes()
            mentioned |= {name for name in names if re.search(rb"(?<!\w)%b(?!\w)" % re.escape(name.encode()), source)}
    return mentioned
