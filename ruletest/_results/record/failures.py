"""Describes the failures of a subject, so that one fault which fails many checks and examples is read once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..._support.errors import shortened
from ..result import Result, Status, is_undecided_check
from ..wording import UNVERIFIED, counted, describe, headline, listed, one_line, variant, wrapped
from .model import fails_run, result_order

CHECKS_IN_FULL = 3  # This fits a root cause and a fault in each mode. Further failures mostly follow from those.
EXAMPLES_NAMED = 4  # About this many fit on a line.
GIST_LENGTH = 110  # With its indent, this fills a line of the terminal.
LONGEST_BLOCK = 4000  # An exception can carry megabytes, and a page of traceback has about this many characters.


def explain(results: Iterable[Result]) -> str:
    """Why one subject fails: the root cause in full, its likely consequences in brief, and what is unverified."""
    results = list(results)
    groups: dict[tuple[str, str, Status], list[Result]] = {}
    for result in _failures(results):
        groups.setdefault((result.check, result.mode, result.status), []).append(result)
    # A crash gives every check the same reason.
    by_reason: dict[str, list[list[Result]]] = {}
    for group in groups.values():
        by_reason.setdefault(group[0].reason, []).append(group)

    lines = []
    for position, ((first, *others), *alike) in enumerate(by_reason.values()):
        in_full = position < CHECKS_IN_FULL
        lines.append(clipped(describe(first)) if in_full else f"{headline(first)}\n  {gist(first)}".rstrip())
        if others:
            lines.append(_other_examples(others))
        if alike:
            lines.append(wrapped(f"The same in: {', '.join(_check_name(group[0]) for group in alike)}.", "  ", "    "))
    return "\n".join([*lines, *_unverified(results)])


def unverified_sentence(paths: Iterable[str]) -> str:
    if checks := list(filter(is_undecided_check, paths := list(paths))):
        return f"This was asked for, and could not be decided: {listed(checks)}."
    return f"No mode and no example verified the first derivative in {listed(paths)}."


def root_causes_first(results: Iterable[Result]) -> list[Result]:
    """The results of one subject that fail its run. Those that are only unverified come last."""
    return sorted(filter(fails_run, results), key=lambda r: (not r.status.failed, _depth(r), result_order(r)))


def gist(result: Result, length: int = GIST_LENGTH) -> str:
    """The start of the reason."""
    return shortened(one_line(result.reason.strip().partition("\n")[0].rstrip()), length)


def clipped(text: str) -> str:
    """Without its middle, if it is too long: the end holds the exception and the command to replay."""
    if len(text) <= LONGEST_BLOCK:
        return text
    half = LONGEST_BLOCK // 2
    return f"{text[:half]}\n  [{len(text) - 2 * half:,} more characters are in report.json]\n  {text[-half:]}"


def _failures(results: Iterable[Result]) -> list[Result]:
    failures = sorted((result for result in results if result.status.failed), key=result_order)
    return sorted(failures, key=_depth)


def _unverified(results: Sequence[Result]) -> Iterator[str]:
    """Each set of unverified paths once, with the reason from an ordinary example if there is one."""
    told: set[str] = set()
    for result in sorted(results, key=lambda result: (bool(result.point), result_order(result))):
        if paths := [path for path in result.unverified if path not in told]:
            told.update(paths)
            reason = f"{unverified_sentence(paths)}\n{result.reason and f'Cause: {result.reason}'}"
            yield clipped(describe(replace(result, reason=reason), UNVERIFIED))


def _depth(result: Result) -> int:
    """`accumulate` and `restore` fail only for a cause in memory, which every wrong derivative then follows from."""
    if result.check == "primal" or (result.check == "mutation" and not result.mode):
        return 0
    return 1 if result.check in ("accumulate", "restore") and result.status is Status.FAIL else 2


def _check_name(result: Result) -> str:
    return one_line(result.check if result.mode in ("", result.check) else f"{result.check} ({result.mode})")


def _other_examples(others: Sequence[Result]) -> str:
    names = [name for name in dict.fromkeys(map(variant, others)) if name]
    shown = "; ".join([*names[:EXAMPLES_NAMED], *(["..."] if len(names) > EXAMPLES_NAMED else [])])
    number = counted(sum(result.count for result in others), "more example")
    return wrapped(f"Also fails on {number}" + (f": {shown}" if shown else ""), "  ", "    ")
