"""The gap between the slope that a gradient claims and the true one, along one direction, with suspects set aside.

Holding a value changes the true slope, which costs two calls. Mending changes the gradient, for a backward pass.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ..._backend.guard import attempt
from ..._backend.suspects import Kind, Treatment
from ..._function import Directions, Evaluator, Stored
from ..._function.evaluator import in_float64, where_finite
from ..._function.widening import widenings
from ..._numerics.formats import DOUBLE, Vector
from ..._numerics.tolerances import RELATIVE_TOLERANCE
from ..._truth.sketch import Steps, products
from ..._truth.truth import SAME_FUNCTION, same_value
from .lineup import Aside, Lineup

STEPS = (2.0**-26, 2.0**-31)  # The first balances curvature against rounding. The second is for when that meets a kink.
ROUNDINGS = 16  # A value may be off by so many roundings of its terms.
BENDS = 4  # A kink moves a central quotient by half of the second difference, but those of several may cancel.
KINKED = 256  # A second difference of so many times the rounding is worth a shorter step.
LEAN = 4  # Each input's slope leans towards its gradient by so many times what random signs give.


@dataclass(frozen=True)
class Measured:
    value: float
    error: float

    def __sub__(self, other: Measured) -> Measured:
        return Measured(self.value - other.value, self.error + other.error)

    @property
    def is_zero(self) -> bool:
        return abs(self.value) <= self.error


class Gap:
    """The methods raise `Raised` where the function does not run with those suspects set aside."""

    def __init__(self, lineup: Lineup, wide: Evaluator, way: int) -> None:
        self.lineup, self.wide, self.space, self._way = lineup, wide, wide.space, way
        self.weights, self._gradient = wide.sample("reverse").directions, wide.sample("reverse").derivative
        self._guide = self._gradient  # The direction is made for this gradient.
        self._claims: dict[frozenset[object], Vector] = {}
        self._slopes: dict[tuple[object, ...], Measured] = {}

    @classmethod
    def open(cls, lineup: Lineup) -> Gap | None:
        """List the suspects. None unless the function has a gradient in float64, and keeps its value when watched."""
        truth = lineup.target.held.truth
        if truth.own.refusal("reverse") or (wide := truth.widest("reverse")).epsilon > DOUBLE:
            return None
        for way, watched in enumerate(_ways(lineup, {}, wide is truth.own)):
            if watched and attempt(lambda watched=watched: same_value(watched, wide, SAME_FUNCTION)) is True:  # type: ignore[misc]
                return cls(lineup, wide, way)
        return None

    def beyond(self, mended: Aside) -> Gap:
        """For what lies behind these cuts. A direction cannot give an input its share while that has no gradient."""
        if self._shares.all():
            return self
        other = Gap(self.lineup, self.wide, self._way)
        other._guide = self.gradient(mended)
        return other

    def _evaluator(self, aside: Aside) -> Evaluator:
        is_own = self.wide is self.lineup.target.held.own
        evaluator = next(islice(_ways(self.lineup, aside, is_own), self._way, None))
        assert evaluator
        return evaluator

    def gradient(self, aside: Aside) -> list[Stored]:
        changes = _of_gradient(aside)
        return self._evaluator(changes).derive("reverse", self.weights) if changes else self._gradient

    @cached_property
    def _direction(self) -> list[Stored]:
        """Every input has about the same share. A wrong factor could vanish under random signs, so it leans."""
        space, steps = self.space, Steps(self.wide)
        slopes = [g if space.is_finite(g) else space.apply(where_finite, g, g) for g in self._guide]
        direction = steps.balanced(slopes, steps.share_goals(slopes)[0])
        for i, (drawn, slope, leaf) in enumerate(zip(direction, slopes, self.wide.inputs, strict=True)):
            total, norm = np.concatenate(space.reduce(_sizes, drawn, slope)) if leaf.size else (0.0, 0.0)
            if total and not leaf.complex:
                direction[i] = space.apply(_leaning, drawn, slope, float(min(LEAN * norm / total, 1 / 2)))
        return direction

    @cached_property
    def _shares(self) -> Vector:
        return np.nan_to_num(products(self.space, self._guide, self._direction).norms, posinf=0.0)

    @property
    def excused(self) -> float:
        """The gap that the declared accuracy allows, or that the caller's dtype cannot show."""
        return LEAN * max(self.wide.accuracy, self.wide.hidden) * float(self._shares.sum())

    def measure(self, aside: Aside, inputs: Sequence[int] | None = None) -> Measured:
        """The gap along the direction, or along its part in some inputs."""
        chosen = tuple(range(len(self.wide.inputs)) if inputs is None else inputs)
        held = {suspect: how for suspect, how in aside.items() if how is Treatment.HOLD}
        if (changes := frozenset(_of_gradient(aside).items())) not in self._claims:
            self._claims[changes] = products(self.space, self.gradient(aside), self._direction).sums
        if (key := (frozenset(held), chosen)) not in self._slopes:
            is_plain = not held and self.lineup.declared == self.lineup.target.case.stop_gradients
            self._slopes[key] = self._slope(self.wide if is_plain else self._evaluator(held), chosen)
        tolerated = LEAN * RELATIVE_TOLERANCE * float(self._shares[list(chosen)].sum())
        return Measured(float(self._claims[changes][list(chosen)].sum()), tolerated) - self._slopes[key]

    def _slope(self, evaluator: Evaluator, inputs: Sequence[int]) -> Measured:
        """A central difference. Its second difference shows both a kink within the step and the noise."""
        moving = set(inputs)
        direction = [v if i in moving else None for i, v in enumerate(self._direction)]
        terms = np.nan_to_num(products(self.space, self._finite(self.wide.value), self.weights).norms)
        rounding = ROUNDINGS * DOUBLE * math.hypot(*terms, *self._shares)
        slopes = []
        for step in STEPS:
            ahead, behind = (self._change(evaluator, direction, side * step) for side in (1, -1))
            slopes.append(Measured((ahead - behind) / (2 * step), (rounding + BENDS * abs(ahead + behind)) / step))
            if abs(ahead + behind) <= KINKED * rounding:
                break
        return min(slopes, key=lambda slope: slope.error)

    def _finite(self, arrays: Sequence[Stored]) -> list[Stored]:
        return [self.space.apply(where_finite, *pair) for pair in zip(arrays, self.wide.value, strict=True)]

    def _change(self, evaluator: Evaluator, direction: Directions, step: float) -> float:
        space, pairs = self.space, enumerate(zip(self.wide.point, direction, strict=True))
        point = (x if v is None else space.apply(_moved, x, self.wide.project(i, v), step) for i, (x, v) in pairs)
        values = zip(evaluator.evaluate(point), self.wide.value, strict=True)
        changes = self._finite([space.apply(_moved, after, before, -1.0) for after, before in values])
        return float(products(space, changes, self.weights).sums.sum())

    def last_wrong(self, aside: Aside) -> int | None:
        """Of the inputs whose gradient is wrong, that which the function starts to use last."""
        used = self.lineup.findings.used
        order = [*reversed(used), *(i for i in range(len(self.wide.inputs)) if i not in used)]
        end = bisect_left(range(len(order)), True, key=lambda end: not self.measure(aside, order[: end + 1]).is_zero)
        return order[end] if end < len(order) else None

    def relative(self, aside: Aside, index: int) -> float:
        """A rough relative error of one input's gradient, since it comes from one direction."""
        gap, claimed = self.measure(aside, [index]), self._claims[frozenset(_of_gradient(aside).items())][index]
        return abs(gap.value) / max(abs(claimed - gap.value), abs(claimed), gap.error)


def _of_gradient(aside: Aside) -> Aside:
    """A cut has no derivative, whether or not it is held."""
    return {suspect: how for suspect, how in aside.items() if (suspect.kind, how) != (Kind.CUT, Treatment.HOLD)}


def _ways(lineup: Lineup, aside: Aside, is_own: bool) -> Iterator[Evaluator | None]:
    """The function with those suspects aside, in each way that may be the truth's."""
    target = lineup.following(aside)
    if is_own:
        yield replace(target.own, known_value=None)
        return
    own, function = lineup.target.held.own, target.function
    for each in widenings(function, own, lambda retype: function.flat(retype=retype), "float64"):
        yield each if isinstance(each, Evaluator) else None


def _sizes(xp: Any, direction: Stored, gradient: Stored) -> list[Stored]:
    terms = xp.abs(direction * gradient)
    return [xp.sum(terms), xp.sqrt(xp.sum(terms * terms))]


def _leaning(xp: Any, direction: Stored, gradient: Stored, share: float) -> Stored:
    return direction + xp.astype(xp.sign(gradient), direction.dtype) * xp.abs(direction) * share


def _moved(xp: Any, x: Stored, direction: Stored, step: float) -> Stored:
    return in_float64(xp, direction) * step + x
