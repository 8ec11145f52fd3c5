"""Judges one rule at its recorded calls, each of which goes through `examine`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._errors import UsageError, quote
from .._evaluator import Options
from .._examine.calls import examined
from .._examine.options import budget, paths
from .._examine.recorded import case_of, copies
from .._record.model import DEFINED_AT
from .._results import Level, Result, Status
from .._watching import Copy, Log, Unrecordable
from .declarations import require_arguments
from .looks import with_looks
from .rows import MISTAKE, NOT_CHECKED, settled

BUDGET = 60.0  # Unless the user says otherwise, one rule may take so many seconds for all its calls.
Keywords = Mapping[str, Any]  # These are options of `check`.


@dataclass(frozen=True)
class Request:
    level: Level = Level.STANDARD
    seed: int = 0
    strict: bool = False
    budget: float = BUDGET
    accuracy: float = 0.0
    order: int | None = None
    declared: Callable[[str], Keywords] = lambda name: {}  # It gives the options that are declared for a rule.
    replay: Callable[[str], str] = lambda test: ""  # It gives the command that audits a test's calls again.

    def keywords(self, name: str) -> dict[str, Any]:
        """The options of `check` for the rule of that name. What is declared for it overrides the audit's own."""
        common = {"level": self.level, "seed": self.seed, "strict": self.strict, "budget": self.budget}
        return {**common, "accuracy": self.accuracy or None, "order": self.order, **self.declared(name)}


def skipped(name: str, backend: str, reason: str) -> Result:
    return Result(name, backend, "rule", "reverse", Status.SKIPPED, reason=reason)


def judge(log: Log, request: Request) -> list[Result]:
    """The rule's row. A mistake in what is declared for it is an error there, and costs no other rule its row."""
    try:
        return _judged(log, request)
    except UsageError as error:
        details: dict[str, Any] = {"reason": f"In the options for {log.rule.name}: {error}", "raised": MISTAKE}
        return [Result(log.rule.name, log.rule.backend, "rule", "primal", Status.ERROR, **details)]


def _judged(log: Log, request: Request) -> list[Result]:
    rule, left_out, keywords = log.rule, dict(log.left_out), request.keywords(log.rule.name)
    deadline = time.monotonic() + (budget(keywords["budget"]) or BUDGET)
    results: list[Result] = []
    calls = list(copies(log))
    for copy, is_first in calls:
        if (left := deadline - time.monotonic()) <= 0:
            left_out[f"over the budget of {keywords['budget']:g} s for one rule"] = None
            break
        share = left if copy is calls[-1][0] else left / 2  # One call that cannot be decided must not take it all.
        try:
            found = _examined(log, copy, {**(keywords if is_first else _briefly(keywords)), "budget": share})
            called_in, replay = copy.test and f"Called in {copy.test}.", request.replay(copy.test)
            results += (_traceable(result, called_in, replay) for result in found)
        except Unrecordable as error:
            left_out[str(error)] = None
        except UsageError:
            raise
        except Exception as error:  # One rule's trouble must not cost the others their results.
            results.append(Result(rule.name, rule.backend, "rule", "primal", Status.ERROR, reason=quote(error)))
    place = f"{DEFINED_AT} {rule.place()}." if rule.place() else ""
    if not results:
        why = "; ".join(left_out) or "no call returned, or none ran"
        return [skipped(rule.name, rule.backend, f"{NOT_CHECKED} {why}. {place}".strip())]
    results = [_traceable(result, place, result.replay or request.replay("")) for result in settled(_distinct(results))]
    return results + [skipped(rule.name, rule.backend, f"{NOT_CHECKED} {why}.") for why in left_out]


def _briefly(keywords: Keywords) -> Keywords:
    """For a call that differs from one already checked in its values alone, which the first derivative shows."""
    return {**keywords, "level": Level.QUICK, "order": 1, "require": (), "explore": False}


def _examined(log: Log, copy: Copy, keywords: Keywords) -> list[Result]:
    deadline = time.monotonic() + keywords["budget"]
    with copy.open() as call:
        case = case_of(log, call, Options(budget=keywords["budget"]))
        require_arguments(keywords, case.names, case.kwargs)
        mutates = (*case.mutates, *paths(keywords.get("mutates"), case.names, "mutates"))
        given = {"backend": log.rule.backend, "wrt": case.wrt, **keywords, "mutates": mutates}
        return with_looks(examined(replace(case, looks_inside=False), given), deadline)


def _traceable(result: Result, note: str, replay: str) -> Result:
    """Only what the user has to look into says where it comes from, and how to see it again."""
    is_trouble = result.status.failed or result.unverified
    return replace(result, notes=(*result.notes, *filter(None, [note])), replay=replay) if is_trouble else result


def _distinct(results: list[Result]) -> list[Result]:
    """The first of the calls that had the same outcome stands for them all."""
    merged: dict[tuple[object, ...], Result] = {}
    for result in results:
        failure = result.raised, result.looks, result.declaration
        outcome = result.check, result.mode, result.dtype, result.status, *failure
        key = (*outcome, result.differentiated, result.unverified, result.waivers, bool(result.warnings))
        if (first := merged.get(key)) is None:
            merged[key] = result
            continue
        resolution = max(filter(None, (first.resolution, result.resolution)), default=None)
        evaluations = first.evaluations + result.evaluations
        merged[key] = replace(first, count=first.count + 1, evaluations=evaluations, resolution=resolution)
    return list(merged.values())
