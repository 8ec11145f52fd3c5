"""The table of waivers: the ways in which a right rule can fail a check, and the second run that each one earns.

A waiver changes the target, and the check must then hold. It is recorded on each result that rests on it. Finite
differences find the range of slopes at a kink as they measure, and record that under the name "kink" too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._checks import Check, Target
from .._evaluator import MODES, Evaluator, Leaf
from .._evaluator.case import TangentSpace
from .._evaluator.leaves import joined
from .._guard import OutOfTime, Raised, attempt
from .._numerics.allowance import JITTER
from .._numerics.formats import DOUBLE, Host, epsilon, largest
from .._numerics.quotients import STEP
from .._references import FiniteDifferences
from .._references.base import CHANCE, COMPILED, KINK, NARROW
from .._references.directional import MOST_RULE_INPUTS, is_large, is_network
from .._results import Result, Status

SYMMETRY_ROUNDINGS = 16  # Each product in the sum that made a symmetric entry may have left so many roundings.
MOST_ASYMMETRY = 1 / 64  # Even in 16 bits, a matrix that is further from its transpose than this is not symmetric.
ASYMMETRIC_STEP = 1 / 16  # A step of this share of a matrix shows plainly whether the function reads it.
IGNORED_ROUNDINGS = 256  # A function that ignores a step changes by at most so many roundings.
CONFINEMENT_GROWTH = 1 / 4  # In a narrower dtype, a step that shows must grow as this power of the rounding.
SURFACE_STEP = 2.0**-16  # A function on a surface tolerates rounding, and must refuse a step of this share off it.
CONFIRMATIONS = 2  # A marginal excess must recur in so many other draws.
OFF_SURFACE = (
    "The function refuses every step off the point, as one that is defined only on a surface does. "
    "Check it through a parametrisation of that surface."
)


@dataclass(frozen=True)
class Waiver:
    name: str
    applies: Callable[[Target, Check, Result], bool]
    targets: Callable[[Target], Iterator[tuple[Target, str]]]  # This gives each changed target with its reason.
    lasting: bool = False  # All the later checks get the changed target too.
    warns: bool = False


def _within(target: Target, chosen: Sequence[int], space: TangentSpace) -> tuple[Target, str]:
    own = target.own
    spaces = [space if i in chosen else old for i, old in enumerate(own.tangent_spaces)]
    return replace(target, own=replace(own, tangent_spaces=spaces)), ", ".join(own.inputs[i].path for i in chosen)


def _value_after(evaluator: Evaluator, index: int, step: Host) -> Host | Raised:
    """The value with one input moved."""
    point = [np.asarray(x + step) if i == index else x for i, x in enumerate(evaluator.point)]
    return attempt(lambda: joined(evaluator.evaluate(point)))


def _hermitian(matrix: Host) -> Any:
    return (matrix + matrix.conj().mT) / 2


def _is_hermitian(own: Evaluator, x: Host, leaf: Leaf) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < (1 if leaf.complex else 2):
        return False
    share = min(SYMMETRY_ROUNDINGS * x.shape[-1] * epsilon(leaf.dtype), MOST_ASYMMETRY)
    return own.space.largest(x - _hermitian(x)) <= share * own.space.largest(x)


def _is_for_hermitian(evaluator: Evaluator, index: int) -> bool:
    """Whether the function ignores a triangle of that input, or symmetrises it, or refuses any other."""
    step = evaluator.directions("forward")[index] * (largest(evaluator.point[index]) or 1.0) * ASYMMETRIC_STEP
    centre = joined(evaluator.value)

    def change(step: Host) -> float:
        value = _value_after(evaluator, index, step)
        return 0.0 if isinstance(value, Raised) or np.isnan(value).any() else largest(value - centre)

    least = min(map(change, (np.triu(step, 1), np.tril(step, -1), step - _hermitian(step))))
    return least <= IGNORED_ROUNDINGS * evaluator.epsilon * max(largest(centre), change(_hermitian(step)))


def _free_hermitian(target: Target) -> list[int]:
    """The inputs that are symmetric or Hermitian, and have no tangent space yet."""
    own = target.own
    if target.case.spaces is not None:
        return []
    pairs = enumerate(zip(own.point, own.inputs, strict=True))
    return [i for i, (x, leaf) in pairs if own.tangent_spaces[i] is None and _is_hermitian(own, x, leaf)]


def _symmetric(target: Target) -> Iterator[tuple[Target, str]]:
    """A gradient that is not symmetric would move the matrix off the symmetric ones, so it must be right there too."""
    own, chosen = target.own, _free_hermitian(target)[:MOST_RULE_INPUTS]
    if chosen and not own.refusal("reverse"):
        gradients = target.truth.widest("reverse").sample("reverse").derivative
        chosen = [i for i in chosen if _is_hermitian(own, gradients[i], replace(own.inputs[i], dtype="bfloat16"))]
    if chosen := [i for i in chosen if _is_for_hermitian(target.truth.evaluator(None).on_host, i)]:
        restricted, paths = _within(target, chosen, _hermitian)
        yield restricted, f"{paths}: symmetric, and the rule is right along symmetric directions only"


def _built_symmetric(target: Target) -> Iterator[tuple[Target, str]]:
    """A program that builds a symmetric matrix moves it symmetrically. A diagonal or constant one may be a weight."""
    matrices = {i: target.own.space.to_host(target.own.point[i]) for i in _free_hermitian(target)}
    if chosen := [i for i, x in matrices.items() if np.triu(x, 1).any() and (x != x.flat[0]).any()]:
        restricted, paths = _within(target, chosen, _hermitian)
        yield (
            restricted,
            f"The program gave a symmetric {paths}, and the rule is right along symmetric directions only.",
        )


def confined(target: Target) -> list[int]:
    """The inputs in which the function raises at a short step, to both sides and in more than one entry."""
    found: list[int] = []
    if target.case.spaces is not None or is_network(target.own) or is_large(target.own):
        return found
    wide = target.truth.evaluator(None).on_host
    with suppress(OutOfTime):  # This must not cost a failure that has been shown.
        for i, x in enumerate(wide.point):
            length = STEP * (wide.epsilon / DOUBLE) ** CONFINEMENT_GROWTH * (largest(x) or 1.0)
            ends = [length * (np.arange(x.size) == entry).reshape(x.shape) for entry in (0, x.size - 1)]
            values = (_value_after(wide, i, side * step) for step in ends for side in (1, -1))
            if x.size > 1 and wide.tangent_spaces[i] is None and all(isinstance(y, Raised) for y in values):
                found.append(i)
    return found


def _surface(target: Target) -> Iterator[tuple[Target, str]]:
    """The planes of a constant sum are the surfaces on which a straight step stays."""
    if not (chosen := confined(target)):
        return
    wide = target.truth.evaluator(None).on_host
    for axis in (-1, None):

        def space(step: Host, axis: int | None = axis) -> Host:
            return np.asarray(step - step.mean(axis, keepdims=True))

        steps = ((i, SURFACE_STEP * largest(wide.point[i]) * space(wide.directions("forward")[i])) for i in chosen)
        if all(step.any() and not isinstance(_value_after(wide, i, step), Raised) for i, step in steps):
            restricted, paths = _within(target.on_host(), chosen, space)
            yield restricted, f"{paths}: the function refuses another sum, so it was judged along steps that keep it"


def _with_other_slopes(target: Target) -> Iterator[tuple[Target, str]]:
    reason = "Where the function is not smooth, the rule takes another slope in the caller's dtype than the truth does."
    yield replace(target, excuses_ties=True), reason


def _off_the_tie(target: Target) -> Iterator[tuple[Target, str]]:
    if not target.truth.differences(target.truth.evaluator(None)).is_smooth:
        for near in FiniteDifferences(target.own).neighbours[:1]:
            reason = "not smooth here, where more than one slope is valid, so a nearby point was judged instead"
            yield replace(target, own=near.evaluator), reason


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
    unseen, dtype = target.wide.hidden, max(target.dtype, "float32", key=epsilon)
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


WAIVERS = (
    Waiver("symmetric", _is_unsettled, _symmetric, lasting=True),
    Waiver("symmetric", _in_program, _built_symmetric, lasting=True, warns=True),
    Waiver("surface", _first_order, _surface, lasting=True),
    Waiver(COMPILED, _named(COMPILED), _eager),
    Waiver(CHANCE, _named(KINK), _with_other_draws),
    Waiver(KINK, _named(KINK), _with_other_slopes, warns=True),
    Waiver("tie", _between_routes, _off_the_tie),
    Waiver(CHANCE, _named(CHANCE), _redrawn),
    Waiver(NARROW, _slight_in_float64, _unseen, warns=True),
)


def with_waivers(check: Check, target: Target, run: Callable[[Target], list[Result]]) -> tuple[list[Result], Target]:
    """The check's results, and the target that the later checks get."""
    results = run(target)
    for waiver in WAIVERS:

        def is_open(result: Result, waiver: Waiver = waiver, target: Target = target) -> bool:
            return waiver.applies(target, check, result)

        if not any(map(is_open, results)):
            continue
        for changed, reason in waiver.targets(target):
            again = [_marked(result, waiver, reason) for result in run(changed)]
            if waiver.lasting:
                results, target = again, changed
                break
            taken = {(r.mode, r.dtype): r for r in again if r.status is Status.PASS or _overrules(waiver, r)}
            results = [taken.get((r.mode, r.dtype), r) if is_open(r) else r for r in results]
            if not any(map(is_open, results)):
                break
    if any(_first_order(target, check, result) for result in results) and confined(target):
        doubt = {"status": Status.INCONCLUSIVE, "reason": OFF_SURFACE, "evidence": None, "differentiated": ()}
        results = [replace(r, **doubt) if _is_unsettled(target, check, r) else r for r in results]  # type: ignore[arg-type]
    return [replace(result, waivers=()) if result.status.failed else result for result in results], target


def _overrules(waiver: Waiver, again: Result) -> bool:
    """Whether a second run that is no pass replaces the first. It does where the first was at a misleading place."""
    return waiver.name in ("tie", COMPILED) or (waiver.name in (KINK, CHANCE) and again.status is Status.INCONCLUSIVE)


def _marked(result: Result, waiver: Waiver, reason: str) -> Result:
    if result.status is Status.SKIPPED:
        return result
    if result.status.failed:
        return replace(result, notes=(*result.notes, reason))
    words = {"warnings": (*result.warnings, reason)} if waiver.warns else {"notes": (*result.notes, reason)}
    return replace(result, waivers=(*result.waivers, waiver.name), **words)  # type: ignore[arg-type]
