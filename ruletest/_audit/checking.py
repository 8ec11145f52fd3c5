"""Checks each rule at its recorded calls, and gives the rules that nothing called a row too."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .. import _registry
from .._errors import quote
from .._evaluator import Options
from .._examine.calls import MOST_ENTRIES
from .._examine.options import selection
from .._examine.recorded import copies, examine_copy
from .._record.model import NEVER_CALLED
from .._results import Level, Result, Status
from .._watching import Log, Recorder, Unrecordable
from .definitions import Definition
from .rows import NOT_CHECKED, settled

BUDGET = 60.0  # Unless the user says otherwise, one rule may take so many seconds for all its calls.


@dataclass(frozen=True)
class Request:
    level: Level = Level.STANDARD
    seed: int = 0
    strict: bool = False
    budget: float = BUDGET
    accuracy: float = 0.0
    order: int | None = None


def rows(recorder: Recorder, defined: list[Definition], request: Request) -> Iterator[list[Result]]:
    """The results of one rule after another."""
    called = {(log.rule.name, log.rule.backend): log for log in recorder.logs.values() if log.called}
    uncalled = {(each.name, each.backend): each for each in defined if (each.name, each.backend) not in called}
    for backend, fault in recorder.faults.items():
        reason = f"{fault}. So the audit may have missed any call."
        yield [Result(f"every rule on {backend}", backend, "rule", "primal", Status.ERROR, reason=reason)]
    for each in uncalled.values():
        why = f"{NOT_CHECKED} {each.backend} could not be watched." if each.backend in recorder.faults else NEVER_CALLED
        yield [_skipped(each.name, each.backend, f"{why} Defined at {each.place}.")]
    for key in sorted(called):
        yield _checked(called[key], request)


def _skipped(name: str, backend: str, reason: str) -> Result:
    return Result(name, backend, "rule", "reverse", Status.SKIPPED, reason=reason)


def _checked(log: Log, request: Request) -> list[Result]:
    rule, left_out, deadline = log.rule, dict(log.left_out), time.monotonic() + request.budget
    thrifty = _registry.load(rule.backend).compiles_each_shape
    results: list[Result] = []
    calls = list(copies(log))
    for copy, is_first in calls:
        if (left := deadline - time.monotonic()) <= 0:
            left_out[f"over the budget of {request.budget:g} s for one rule"] = None
            break
        # A later call differs from the first of its kind in its values alone, which the first derivative shows.
        level = request.level if is_first else Level.QUICK
        share = left if copy is calls[-1][0] else left / 2  # One call that cannot be decided must not take it all.
        options = Options(
            level, request.seed, request.order, accuracy=request.accuracy, strict=request.strict, budget=share
        )
        options = replace(options, most_entries=MOST_ENTRIES[Level.QUICK if thrifty else level])
        try:
            checks = selection(level, None, (), frozenset(), request.order if is_first else 1)
            found = examine_copy(log, copy, checks, options).marked()
            results += (_traceable(result, copy.test and f"Called in {copy.test}.") for result in found)
        except Unrecordable as error:
            left_out[str(error)] = None
        except Exception as error:  # One rule's trouble must not cost the others their results.
            results.append(Result(rule.name, rule.backend, "rule", "primal", Status.ERROR, reason=quote(error)))
    place = f"Defined at {rule.place()}." if rule.place() else ""
    if not results:
        why = "; ".join(left_out) or "no call returned, or none ran"
        return [_skipped(rule.name, rule.backend, f"{NOT_CHECKED} {why}. {place}".strip())]
    results = [_traceable(result, place) for result in settled(_distinct(results))]
    return results + [_skipped(rule.name, rule.backend, f"{NOT_CHECKED} {why}.") for why in left_out]


def _traceable(result: Result, note: str) -> Result:
    """Only what the user has to look into says where it comes from."""
    is_trouble = result.status.failed or result.unverified
    return replace(result, notes=(*result.notes, note)) if note and is_trouble else result


def _distinct(results: list[Result]) -> list[Result]:
    """The first of the calls that had the same outcome stands for them all."""
    merged: dict[tuple[object, ...], Result] = {}
    for result in results:
        outcome = result.check, result.mode, result.dtype, result.status, result.raised
        key = (*outcome, result.differentiated, result.unverified, result.waivers, bool(result.warnings))
        if (first := merged.get(key)) is None:
            merged[key] = result
            continue
        resolution = max(filter(None, (first.resolution, result.resolution)), default=None)
        evaluations = first.evaluations + result.evaluations
        merged[key] = replace(first, count=first.count + 1, evaluations=evaluations, resolution=resolution)
    return list(merged.values())
