"""One difference quotient on the device, to tell whether a reference's own derivative can be taken as the truth.

A reference that shares a wrong rule with its kernel would otherwise make a pass that could not have failed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .._evaluator import Evaluator, Mode, Sample
from .._guard import Raised, attempt
from .._numerics.formats import Host
from .._numerics.profiles import slabs
from .._numerics.tolerances import COARSEST, ENTRY_TOLERANCE, MARGIN
from ._kernel_samples import scrambled

FINE = 2.0**-26  # This relative step is the best for a one-sided difference in float64.
COARSE = 2.0**-12  # This one is for a reference that computes in float32 inside, whatever it is given.


class Screen:
    """It compares <w, f(x + hv) - f(x)> / h with <g, v>, where g is the gradient for the cotangent w."""

    def __init__(self, candidate: Evaluator, truth: Evaluator) -> None:
        self._candidate, self._truth = candidate, truth
        self._line: tuple[float, float, float] | None = None

    def record(self, mode: Mode | None, sample: Sample) -> None:
        """Keep three numbers from a run of the truth that is made anyway."""
        if mode == "reverse" and self._line is None:
            pairs = zip(sample.derivative, self._direction, strict=True)
            sums = [self._candidate.reduce(_products, *pair) for pair in pairs if math.prod(pair[0].shape)]
            slope, squares = (sum(float(each[part][0]) for each in sums) for part in (0, 1))
            self._line = self._level(sample.value), slope, math.sqrt(squares)

    @cached_property
    def passes(self) -> bool:
        passes = self._line is not None and self._fits(*self._line)
        vars(self).pop("_direction", None)  # It is as large as the arguments.
        return passes

    def _fits(self, level: float, slope: float, spread: float) -> bool:
        gap = abs((self._level_at(FINE) - level) / FINE - slope)
        if gap < max(self._candidate.epsilon, ENTRY_TOLERANCE) * spread:
            return True
        if not gap > COARSEST * spread:
            return False
        # Float32 inside makes nonsense of so fine a step.
        return (
            abs((self._level_at(COARSE) - self._level_at(-COARSE)) / (2 * COARSE) - slope) < COARSEST / MARGIN * spread
        )

    @cached_property
    def _direction(self) -> list[Host]:
        """Equal entries move alike, so ties stay. So do the largest, which may lie at the edge of the domain."""
        own, xp = self._candidate, self._candidate.xp
        steps = (xp.astype(scrambled(own, x), x.dtype) for x in own.point)
        pairs = zip(own.point, steps, strict=True)
        return [xp.where(xp.abs(x) < (1 - 2 * COARSE) * own.largest(x), step, 0) for x, step in pairs]

    def _level(self, value: Sequence[Host]) -> float:
        pairs = zip(value, self._candidate.directions("reverse"), strict=True)
        return sum(float(self._candidate.reduce(_products, *pair)[0][0]) for pair in pairs if math.prod(pair[0].shape))

    def _level_at(self, step: float) -> float:
        xp = self._truth.xp
        with self._truth.setting():
            pairs = zip(self._candidate.point, self._direction, strict=True)
            point = [x + step * xp.astype(v, xp.float64) for x, v in pairs]
        value = attempt(lambda: self._truth.evaluate(point))
        return math.nan if isinstance(value, Raised) else self._level(value)


def _products(xp: Any, wide: Host, weights: Host) -> list[Any]:
    """The sum of the products and of their squares, without those that are not finite."""
    blocks = (xp.nan_to_num(a * b, nan=0.0, posinf=0.0, neginf=0.0) for a, b in slabs(xp, wide, weights))
    sums = [(xp.sum(products), xp.sum(products * products)) for products in blocks]
    return [sum(part) for part in zip(*sums, strict=True)]
