"""The table of waivers: the ways in which a right rule can fail a check, and the second run that each one earns.

A waiver changes the target, and the check must then hold. It is recorded on each result that rests on it. Finite
differences find the range of slopes at a kink as they measure, and record that under the name "kink" too.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from copy import copy
from dataclasses import dataclass, replace
from math import isfinite

from .._checks import Check, Target
from .._function import MODES
from .._function.widening import hiding
from .._numerics.allowance import JITTER
from .._results.result import Result, Status
from .._truth import FiniteDifferences
from .._truth.base import CHANCE, COMPILED, KINK, NARROW, OTHER_FUNCTION
from . import subspaces
from .opening import open_target

CONFIRMATIONS = 2  # A marginal excess must recur in so many other draws.


@dataclass(frozen=True)
class Waiver:
    name: str
    applies: Callable[[Target, Check, Result], bool]
    targets: Callable[[Target], Iterator[tuple[Target, str]]]  # This gives each changed target with its reason.
    lasting: bool = False  # All the later checks get the changed target too.
    warns: bool = False
    accepted: Collection[Status] = (Status.PASS,)  # A second result with such a status replaces the first.
    doubt: Callable[[Target], str] = lambda target: ""  # This says why what is left open is no failure, if it is not.


def _with_other_slopes(target: Target) -> Iterator[tuple[Target, str]]:
    reason = "Where the function is not smooth, the rule takes another slope in the caller's dtype than the truth does."
    yield replace(target, excuses_ties=True), reason


def _off_the_tie(target: Target) -> Iterator[tuple[Target, str]]:
    if target.truth.differences(target.truth.evaluator(None)).is_smooth:
        return
    if neighbours := FiniteDifferences(target.own).neighbours:
        reason = "not smooth here, where more than one slope is valid, so a nearby point was judged instead"
        yield replace(target, own=neighbours[0].evaluator), reason


def _off_the_zeros(target: Target) -> Iterator[tuple[Target, str]]:
    """The chain rule need not give a valid slope where kinks meet, whatever the rules that it joins."""
    for near, _ in _off_the_tie(target):
        yield near, "Kinks meet at these zeros, and there the rule gives no valid slope. Beside them it is right."


def _centred(target: Target) -> Iterator[tuple[Target, str]]:
    if case := target.case.centred():
        reason = "steps so close to a special point measure only rounding, so they were taken from that point"
        yield open_target(case, target.own.runtime)[0], reason


def _each_route_alone(target: Target) -> Iterator[tuple[Target, str]]:
    reason = "another way of calling it computes another function, which was differenced on its own"
    yield replace(target, routes_differ=True), reason


def _along_other_directions(target: Target) -> Iterator[tuple[Target, str]]:
    """Among the many inputs that are explored, one comparison could fail by chance."""
    yield (
        replace(target, own=replace(target.own, seed=target.own.seed + 1)),
        "an error did not recur in other directions",
    )


def _redrawn(target: Target) -> Iterator[tuple[Target, str]]:
    """Among thousands of rows, rounding has its outliers. Unlike a fault, they do not come with every draw."""
    own = target.own
    for turn in range(1, 1 + CONFIRMATIONS):
        other = replace(own, seed=own.seed + turn, known_value=None)
        # A loss has no cotangent worth drawing, and a value has none at all, so the point moves by its last bits.
        moved = other.jittered(other.rng(CHANCE), JITTER * own.arithmetic.unit)
        yield replace(target, own=moved), "a marginal error did not recur with other roundings"


def _with_other_draws(target: Target) -> Iterator[tuple[Target, str]]:
    """The rounding of a random number can flip a mask, and then the truth is another function's. That seldom recurs."""
    if target.own.runtime.draws and not target.function.exposed:
        function = copy(target.function)
        function.skipped_calls = 1
        own = replace(target.own, f=function.flat(), known_value=None, jit=None)
        yield replace(target, function=function, own=own), "an error did not recur with other random numbers"


def _eager(target: Target) -> Iterator[tuple[Target, str]]:
    yield (
        replace(target, own=replace(target.own, jit=None)),
        "compiled code gives another derivative, so it ran eagerly",
    )


def _unseen(target: Target) -> Iterator[tuple[Target, str]]:
    unseen, dtype = target.wide.hidden, hiding(target.own)
    reason = f"In float64 the rule is off, but by less than {unseen:.0e}, which {dtype} does not show."
    yield replace(target, own=replace(target.own, unseen=unseen)), reason


def _is_unsettled(target: Target, check: Check, result: Result) -> bool:
    return result.status in (Status.FAIL, Status.INCONCLUSIVE) and not result.raised


def _is_wrong(result: Result) -> bool:
    return result.status is Status.FAIL and result.evidence is not None


def _first_order(target: Target, check: Check, result: Result) -> bool:
    return check.name in MODES and _is_unsettled(target, check, result)


def _in_program(target: Target, check: Check, result: Result) -> bool:
    return target.case.built_symmetric and result.status is Status.FAIL and not result.raised


def _failed(target: Target, check: Check, result: Result) -> bool:
    return result.status.failed


def _at_made_zeros(target: Target, check: Check, result: Result) -> bool:
    evidence = result.evidence if target.case.has_made_zeros and result.status is Status.FAIL else None
    return evidence is not None and isfinite(evidence.got or 0.0)


def _explored(target: Target, check: Check, result: Result) -> bool:
    return target.case.is_explored and result.status is Status.FAIL


def _between_routes(target: Target, check: Check, result: Result) -> bool:
    return check.compares_routes and _is_wrong(result) and bool(result.mode)


def _slight_in_float64(target: Target, check: Check, result: Result) -> bool:
    """Finite differences say when an error is slight. Of the other checks, only a few run the widened function."""
    if check.name in (*MODES, "higher-order"):
        is_open = NARROW in result.waivers or (check.name in MODES and result.status is Status.INCONCLUSIVE)
    else:
        is_open = check.name in ("primal", "adjoint", "graph") and _is_wrong(result)
    return is_open and not result.raised and target.wide is not target.own


def _named(name: str) -> Callable[[Target, Check, Result], bool]:
    return lambda target, check, result: result.status is Status.FAIL and name in result.waivers


NO_FAILURE = (Status.PASS, Status.INCONCLUSIVE)
ANY = tuple(Status)  # The first run was at a misleading place, so even a failure is better told by the second.

WAIVERS = (
    Waiver(OTHER_FUNCTION, _named(OTHER_FUNCTION), _each_route_alone, lasting=True),
    Waiver("symmetric", _is_unsettled, subspaces.symmetric, lasting=True),
    Waiver("symmetric", _in_program, subspaces.built_symmetric, lasting=True, warns=True),
    Waiver("surface", _first_order, subspaces.surface, lasting=True, doubt=subspaces.off_surface),
    Waiver(COMPILED, _named(COMPILED), _eager, accepted=ANY),
    Waiver(CHANCE, _named(KINK), _with_other_draws, accepted=NO_FAILURE),
    Waiver(KINK, _named(KINK), _with_other_slopes, warns=True, accepted=NO_FAILURE),
    Waiver("tie", _between_routes, _off_the_tie, accepted=ANY),
    Waiver(CHANCE, _named(CHANCE), _redrawn, accepted=NO_FAILURE),
    Waiver(NARROW, _slight_in_float64, _unseen, warns=True),
    Waiver("centred", _failed, _centred, lasting=True),
    Waiver(KINK, _at_made_zeros, _off_the_zeros, warns=True, accepted=NO_FAILURE),
    Waiver(CHANCE, _explored, _along_other_directions, accepted=NO_FAILURE),
)


def with_waivers(check: Check, target: Target, run: Callable[[Target], list[Result]]) -> tuple[list[Result], Target]:
    """The check's results, and the target that the later checks get."""
    results = run(target)
    for waiver in WAIVERS:
        if any(waiver.applies(target, check, result) for result in results):
            results, target = _tried(waiver, check, target, results, run)
    return [replace(result, waivers=()) if result.status.failed else result for result in results], target


def _tried(
    waiver: Waiver, check: Check, target: Target, results: list[Result], run: Callable[[Target], list[Result]]
) -> tuple[list[Result], Target]:
    def is_open(result: Result) -> bool:
        return waiver.applies(target, check, result)

    for changed, reason in waiver.targets(target):
        again = [_marked(result, waiver, reason) for result in run(changed)]
        if waiver.lasting:
            return again, changed
        taken = {(r.mode, r.dtype): r for r in again if r.status in waiver.accepted}
        results = [taken.get((r.mode, r.dtype), r) if is_open(r) else r for r in results]
        if not any(map(is_open, results)):
            return results, target
    if doubt := waiver.doubt(target):
        results = [_undecided(result, doubt) if is_open(result) else result for result in results]
    return results, target


def _undecided(result: Result, doubt: str) -> Result:
    return replace(result, status=Status.INCONCLUSIVE, reason=doubt, evidence=None, differentiated=())


def _marked(result: Result, waiver: Waiver, reason: str) -> Result:
    if result.status is Status.SKIPPED:
        return result
    if result.status.failed:
        return replace(result, notes=(*result.notes, reason))
    words = {"warnings": (*result.warnings, reason)} if waiver.warns else {"notes": (*result.notes, reason)}
    return replace(result, waivers=tuple(dict.fromkeys((*result.waivers, waiver.name))), **words)  # type: ignore[arg-type]
