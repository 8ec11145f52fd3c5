"""Adds what the search for causes finds to an examination. No exception in the search changes a verdict."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._checks import Target
from ..._driver import Examination, isolated
from ..._errors import InternalError, quote
from ..._evaluator import MODES
from ..._guard import DeviceLost, OutOfTime, Raised, watching_device
from ..._numerics.formats import DOUBLE, epsilon
from ..._references._explanation import without_advice
from ..._results import Result, Status, Verdict
from ..._suspects import Declaration, Kind
from .alone import Alone
from .conviction import Conviction
from .gap import Gap
from .lineup import Lineup

LONGEST_ALONE = 30.0  # Once a function has failed, its parts are judged alone for no more than so many seconds.
STOP_GRADIENTS = "stop_gradients"  # This is the name of the waiver.


def with_causes(found: Examination, deadline: float) -> Examination:
    """A failure leads with its causes. A pass lists the declared cuts that it rests on, unless a rule inside fails."""
    if (target := found.target) is None or target.backend.rules_applied is not None:
        return found
    with isolated(target.case, target.own.runtime):
        if found.verdict is Verdict.FAIL:
            return _explained(found, target, min(deadline, time.monotonic() + LONGEST_ALONE))
        found = _with_rules_alone(found, target, deadline)
        return _with_declared_cuts(found, target) if found.verdict is not Verdict.FAIL else found


def _conviction(target: Target, results: Sequence[Result], deadline: float) -> Conviction:
    is_forward = all(result.mode == "forward" for result in results)
    alone = Alone(target, "forward" if is_forward else "reverse", deadline)
    return Conviction(Lineup(target, target.case.stop_gradients), alone)


def _ended_by(search: Callable[[], object]) -> str:
    """Run a search, and say what ended it early."""
    try:
        with watching_device():
            search()
    except OutOfTime:
        return "the budget ran out"
    except (Raised, DeviceLost, InternalError) as error:
        return str(error)
    except MemoryError as error:
        return quote(error)
    return ""


def _words(conviction: Conviction, ended: str) -> list[str]:
    lines = [*(line for cause in conviction.causes for line in cause.lines()), *conviction.remarks]
    return [*lines, f"The search for the cause ended early: {ended}."] if ended else lines


def _changed(found: Examination, changes: dict[int, Result]) -> Examination:
    """The results go by their ids."""
    return replace(found, results=[changes.get(id(result), result) for result in found.results])


def _explained(found: Examination, target: Target, deadline: float) -> Examination:
    failures = [result for result in found.results if result.status is Status.FAIL and not result.warnings]
    if not failures or target.case.surrogate:
        return found
    conviction, ids = _conviction(target, failures, deadline), list(map(id, failures))
    lines = _words(conviction, _ended_by(lambda: conviction.explain(failures)))
    if conviction.is_inside:  # A fault inside looks small from outside, and must not be declared away.
        failures = [replace(failure, reason=without_advice(failure.reason)) for failure in failures]
    leads = conviction.causes or len(target.own.inputs) > 1
    reason = "\n".join([*lines, failures[0].reason] if leads else [failures[0].reason, *lines])
    return _changed(found, dict(zip(ids, [replace(failures[0], reason=reason), *failures[1:]], strict=True)))


def _with_rules_alone(found: Examination, target: Target, deadline: float) -> Examination:
    """A first derivative that passed fails if a rule inside is wrong by itself in the caller's dtypes."""
    passed = [result for result in found.results if result.check in MODES and result.status is Status.PASS]
    inside = target.survey.inside
    if not passed or not inside.has_inner_rules or max(epsilon(target.dtype), epsilon(inside.narrowest)) == DOUBLE:
        return found
    conviction, modes = _conviction(target, passed, deadline), [result.check for result in passed]
    try:
        failures = {failure.check: failure for failure in reversed(conviction.in_own_dtype(modes))}
    except InternalError as error:
        failures = {result.check: replace(result, status=Status.ERROR, reason=f"{error}.") for result in passed}
    except (OutOfTime, MemoryError):
        return found
    else:
        lines = _words(conviction, _ended_by(lambda: conviction.name_in_own_dtype(modes))) if failures else []
        failures = {check: replace(each, reason="\n".join(lines)) for check, each in failures.items()}
    changes = {
        id(result): replace(
            result,
            status=failure.status,
            reason=failure.reason,
            evidence=failure.evidence,
            resolution=None,
            differentiated=(),
        )
        for result in passed
        if (failure := failures.get(result.check))
    }
    return _changed(found, changes)


def _with_declared_cuts(found: Examination, target: Target) -> Examination:
    passed = [result for result in found.results if result.check in MODES and result.status is Status.PASS]
    if not passed or not (declared := target.case.stop_gradients):
        return found
    lineup = Lineup(target, Declaration())
    conviction = Conviction(lineup, Alone(target, "reverse", 0.0))

    def search() -> None:
        gap = Gap.open(lineup)
        lineup.watch()
        conviction.declared_cuts([cut for cut in lineup.events(Kind.CUT) if declared.covers(cut)], gap)

    ended = _ended_by(search)
    waivers = [f"{STOP_GRADIENTS}: {cause.suspects[0].what}{cause.place()}" for cause in conviction.causes]
    if ended or len(conviction.remarks) > 1:
        waivers.append(f"{STOP_GRADIENTS}: there may be more cuts than are listed" + (f", since {ended}" * bool(ended)))
    idle = [name for name in declared.names if not any(cut.is_inside(name) for cut in lineup.events(Kind.CUT))]
    warnings = [f"stop_gradients= names {name!r}, in which nothing is cut." for name in idle if not ended]
    last = passed[-1]
    changed = replace(last, waivers=(*last.waivers, *waivers), notes=(*last.notes, *warnings))
    return _changed(found, {id(last): changed})
