"""The table of waivers: the ways in which a right rule can fail a check, and the second run that each one earns.

A waiver changes the target, and the check must then hold. It is recorded on each result that rests on it. The waiver
named "kink" is not here, since finite differences themselves find the range of slopes at one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._checks import Check, Target
from .._evaluator import MODES, Evaluator, Leaf
from .._evaluator.case import Space
from .._evaluator.leaves import joined
from .._guard import Raised, attempt
from .._numerics.formats import DOUBLE, Host, epsilon, largest
from .._numerics.quotients import STEP
from .._numerics.tolerances import DISTINCT, FEW, MARGIN, NEARBY, ROUNDINGS
from .._numerics.yardstick import Arithmetic
from .._references import FiniteDifferences
from .._results import Result, Status

OFF_SURFACE = (
    "The function refuses every step off the point, as one that is defined only on a surface does. "
    "Check it through a parametrisation of that surface."
)


@dataclass(frozen=True)
class Waiver:
    name: str
    applies: Callable[[Check, Result], bool]
    targets: Callable[[Target], Iterator[tuple[Target, str]]]  # This gives each changed target with its reason.
    lasting: bool = False  # All the later checks get the changed target too.
    warns: bool = False


def _within(target: Target, chosen: Sequence[int], space: Callable[[int], Space]) -> tuple[Target, str]:
    own = target.own
    spaces = [space(i) if i in chosen else old for i, old in enumerate(own.spaces)]
    return replace(target, own=replace(own, spaces=spaces)), ", ".join(own.inputs[i].path for i in chosen)


def _value_after(evaluator: Evaluator, index: int, step: Host) -> Host | Raised:
    """The value with one input moved."""
    point = [np.asarray(x + step) if i == index else x for i, x in enumerate(evaluator.point)]
    return attempt(lambda: joined(evaluator.evaluate(point)))


def _hermitian(matrix: Host) -> Any:
    return (matrix + matrix.conj().mT) / 2


def _is_hermitian(own: Evaluator, x: Host, leaf: Leaf) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < (1 if leaf.complex else 2):
        return False
    # The entries may have been computed, as sums of this many products.
    share = min(ROUNDINGS * x.shape[-1] * epsilon(leaf.dtype), 1 / DISTINCT)
    return own.largest(x - _hermitian(x)) <= share * own.largest(x)


def _is_for_hermitian(evaluator: Evaluator, index: int) -> bool:
    """Whether the function ignores a triangle of that input, or symmetrises it, or refuses any other."""
    step = evaluator.directions("forward")[index] * (largest(evaluator.point[index]) or 1.0) / ROUNDINGS
    centre = joined(evaluator.value)

    def change(step: Host) -> float:
        value = _value_after(evaluator, index, step)
        return 0.0 if isinstance(value, Raised) or np.isnan(value).any() else largest(value - centre)

    least = min(map(change, (np.triu(step, 1), np.tril(step, -1), step - _hermitian(step))))
    return least <= ROUNDINGS**2 * evaluator.epsilon * max(largest(centre), change(_hermitian(step)))


def _symmetric(target: Target) -> Iterator[tuple[Target, str]]:
    own = target.own
    pairs = enumerate(zip(own.point, own.inputs, strict=True)) if target.case.spaces is None else ()
    candidates = [i for i, (x, leaf) in pairs if own.spaces[i] is None and _is_hermitian(own, x, leaf)][:FEW]
    if chosen := [
        i for i in candidates if _is_for_hermitian(target.kernel.on_host if target.kernel else target.wide, i)
    ]:
        restricted, paths = _within(target, chosen, lambda _: _hermitian)
        yield restricted, f"{paths}: symmetric, and the rule is right along symmetric directions only"


def confined(target: Target) -> list[int]:
    """The inputs in which the function raises at a short step, to both sides and in more than one entry."""
    wide, found = target.wide, []
    for i, x in enumerate(wide.point[:FEW] if target.case.spaces is None and not target.kernel else ()):
        length = STEP * (wide.epsilon / DOUBLE) ** (1 / MARGIN) * (largest(x) or 1.0)
        ends = [length * (np.arange(x.size) == entry).reshape(x.shape) for entry in (0, x.size - 1)]
        steps = (side * step for step in ends for side in (1, -1))
        if (
            x.size > 1
            and wide.spaces[i] is None
            and all(isinstance(_value_after(wide, i, step), Raised) for step in steps)
        ):
            found.append(i)
    return found


def _surface(target: Target) -> Iterator[tuple[Target, str]]:
    """The planes of a constant sum are the surfaces on which a straight step stays."""
    wide = target.wide
    for axis in (-1, None) if (chosen := confined(target)) else ():

        def space(step: Host, axis: int | None = axis) -> Host:
            return np.asarray(step - step.mean(axis, keepdims=True))

        steps = ((i, NEARBY**2 * largest(wide.point[i]) * space(wide.directions("forward")[i])) for i in chosen)
        if all(step.any() and not isinstance(_value_after(wide, i, step), Raised) for i, step in steps):
            restricted, paths = _within(target, chosen, lambda _: space)
            yield restricted, f"{paths}: the function refuses another sum, so it was judged along steps that keep it"


def _off_the_tie(target: Target) -> Iterator[tuple[Target, str]]:
    if not target.kernel and not target.differences(target.wide).is_smooth:
        for near in FiniteDifferences(target.own).neighbours[:1]:
            reason = "not smooth here, where more than one slope is valid, so a nearby point was judged instead"
            yield replace(target, own=near.evaluator), reason


def _unseen(target: Target) -> Iterator[tuple[Target, str]]:
    if epsilon(target.dtype) > DOUBLE and target.wide is not target.own:
        unseen = Arithmetic.of(target.dtype).unseen
        reason = f"In float64 the rule is off, but by less than {unseen:.0e}, which {target.dtype} does not show."
        yield replace(target, own=replace(target.own, unseen=unseen)), reason


def _unsettled(check: Check, result: Result) -> bool:
    return result.status in (Status.FAIL, Status.INCONCLUSIVE) and not result.raised


def _first_order(check: Check, result: Result) -> bool:
    return check.name in MODES and _unsettled(check, result)


def _wrong(result: Result) -> bool:
    return result.status is Status.FAIL and result.evidence is not None


WAIVERS = (
    Waiver("symmetric", _unsettled, _symmetric, lasting=True),
    Waiver("surface", _first_order, _surface, lasting=True),
    Waiver("tie", lambda check, result: check.compares_routes and _wrong(result) and bool(result.mode), _off_the_tie),
    Waiver("narrow dtype", lambda check, result: _wrong(result) or _first_order(check, result), _unseen, warns=True),
)


def with_waivers(check: Check, target: Target, run: Callable[[Target], list[Result]]) -> tuple[list[Result], Target]:
    """The check's results, and the target that the later checks get."""
    results = run(target)
    for waiver in WAIVERS:
        for changed, reason in waiver.targets(target) if any(waiver.applies(check, r) for r in results) else ():
            again = [_marked(result, waiver, reason) for result in run(changed)]
            if not waiver.lasting:
                passed = {(r.mode, r.dtype): r for r in again if r.status is Status.PASS or not waiver.warns}
                results = [passed.get((r.mode, r.dtype), r) if waiver.applies(check, r) else r for r in results]
            else:
                results, target = again, changed
                break
    if any(_first_order(check, result) for result in results) and confined(target):
        doubt = {"status": Status.INCONCLUSIVE, "reason": OFF_SURFACE, "evidence": None, "differentiated": ()}
        results = [replace(r, **doubt) if _unsettled(check, r) else r for r in results]  # type: ignore[arg-type]
    return results, target


def _marked(result: Result, waiver: Waiver, reason: str) -> Result:
    if result.status is Status.SKIPPED:
        return result
    words = {"warnings": (*result.warnings, reason)} if waiver.warns else {"notes": (*result.notes, reason)}
    return replace(result, waivers=(*result.waivers, waiver.name), **words)  # type: ignore[arg-type]
