"""Difference quotients that cost two or four evaluations. They have no error estimate, so they can only pass a rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .formats import DOUBLE, Mask, Vector
from .function import Function, block_max, block_peaks

# A central difference errs by about step**2 + epsilon / step, which is least near the cube root of epsilon.
STEP = 2.0**-17
# Each of these crosses a thirtieth as many kinks as the last.
SHORTER = (2.0**-22, 2.0**-27)
# This step crosses any guard around a removable singularity, and any quantisation that could be rounding.
LONG_STEP = 2.0**-2
QUIET_STEP = 64 * STEP  # Extrapolation from this longer step removes most of the noise.
SHARP_BEND = 1 / 64  # A second difference above this share of the first means a kink, where no central quotient holds.
CURVED_BEND = 64 * STEP  # Ordinary curvature leaves a second difference of at most this share of the first.
BEND_ROUNDING = 16 * DOUBLE  # Rounding alone can leave a second difference of this share of the output.
KINK_BENDS = 64  # In a sum the bends of kinks may cancel, so their effect on a slope can be this many times larger.
PARABOLA_ROUNDING = 2**14 * DOUBLE  # Cancellation can take a bend this share of the terms away from a parabola's.
CENTRAL_ROUNDING = 16 * DOUBLE  # The values in a central quotient may be off by this share of their terms.
ONE_SIDED_ROUNDING = 4 * CENTRAL_ROUNDING  # A one-sided quotient weights its values four times as heavily.


@dataclass(frozen=True)
class Quotient:
    slope: Vector
    terms: Vector  # This is the size of what each output is computed from, as far as this direction shows it.
    rounding: float  # The values' rounding leaves at most this share of the terms in a plain quotient.
    coarseness: float  # That rounding is this many times the one at the usual step.


class Quotients:
    """The quotients along one direction, each computed when it is first asked for.

    With `one_sided`, the function is evaluated only on the side that the direction points to.
    """

    def __init__(self, f: Function, direction: Vector, one_sided: bool = False, longest: float = STEP) -> None:
        self.longest = self.latest = longest  # The second is the step of the latest quotient.
        self.f, self.direction, self.one_sided = f, direction, one_sided
        self._changes: dict[float, Vector] = {}
        self._sizes: dict[float, tuple[Vector, Vector]] = {}  # These are each block's first and second difference.

    def change(self, step: float) -> Vector:
        if step not in self._changes:
            self._changes[step] = self.f.change(self.direction, step)
        return self._changes[step]

    def slope(self, step: float) -> Vector:
        """(f(h) - f(-h)) / 2h, or on one side (4 f(h) - f(2h) - 3 f(0)) / 2h. Both have an error of the order h**2."""
        change = self.change
        difference = 4 * change(step) - change(2 * step) if self.one_sided else change(step) - change(-step)
        difference /= 2 * step
        return difference

    def _bend(self, step: float) -> Vector:
        """The second difference, f(h) - 2 f(0) + f(-h)."""
        return self.change(step) + self.change(-step)

    def _is_straight(self, step: float, share: float) -> bool:
        """Whether in each output block the second difference is at most that share of the first."""
        if step not in self._sizes:
            bend = np.abs(self._bend(step)) - BEND_ROUNDING * self.f.y_size
            self._sizes[step] = block_max(np.abs(self.change(step)), self.f.outputs), block_max(bend, self.f.outputs)
        first, second = self._sizes[step]
        return bool((second <= 2 * share * first).all())

    def _quotient(self, slope: Vector, step: float) -> Quotient:
        self.latest = step
        rounding = (ONE_SIDED_ROUNDING if self.one_sided else CENTRAL_ROUNDING) / step
        return Quotient(slope, self.f.terms(slope), rounding, STEP / step)

    def _extrapolated(self, step: float) -> Quotient:
        """(4 q(h) - q(2h)) / 3, in which the errors of the order h**2 cancel."""
        near, far = self.slope(step), self.slope(2 * step)
        return self._quotient(near + (near - far) / 3, STEP)

    def __iter__(self) -> Iterator[Quotient]:
        """The cheapest quotient first. No central one is given for a step over which the function bends sharply."""
        if self.f.epsilon > DOUBLE:
            return
        usual = self.longest == STEP
        if usual and (self.one_sided or self._is_straight(STEP, SHARP_BEND)):
            yield self._quotient(self.slope(STEP), STEP)
        if usual and self.one_sided:
            yield self._extrapolated(QUIET_STEP)
        # More bend than ordinary curvature gives means that the step has crossed a kink, as in a network of ReLUs.
        if curved := usual and not self.one_sided and self._is_straight(STEP, CURVED_BEND):
            yield self._extrapolated(STEP)  # This removes the truncation error.
        # Shorter steps have more rounding, so they are only for a second difference that is not that of curvature.
        if not curved or self._is_no_parabola():
            for step in SHORTER:
                if step <= self.longest and (self.one_sided or self._avoids_kinks(step)):
                    yield self._quotient(self.slope(step), step)
        if curved:
            yield self._extrapolated(QUIET_STEP)

    def _avoids_kinks(self, step: float) -> bool:
        """Whether a short step is straight, and differs from the usual one only by what the kinks between explain.

        A kink moves a central quotient by half of the bend that it causes. A short step that has another slope
        although nothing bends lies inside a guard.
        """
        if not self._is_straight(step, SHARP_BEND) or self.longest < STEP:
            return self._is_straight(step, SHARP_BEND)
        explained = KINK_BENDS * block_peaks(np.abs(self._bend(STEP)), self.f.outputs) / STEP
        rounding = CENTRAL_ROUNDING / step * self.f.terms(self.slope(step))
        return not (np.abs(self.slope(step) - self.slope(STEP)) > explained + rounding).any()

    def _is_no_parabola(self) -> bool:
        """Whether the second difference fails to grow fourfold when the step doubles, as that of curvature does."""
        departure = np.abs(self._bend(2 * STEP) - 4 * self._bend(STEP))
        return bool((departure > PARABOLA_ROUNDING * self.f.terms(self.slope(STEP))).any())

    @cached_property
    def guarded(self) -> Mask:
        """The outputs that short steps leave as they are, but long steps move on both sides, as inside a guard."""
        f = self.f
        still: Mask = (self.change(STEP) == 0) & ~f.left_out
        for sign in (1, -1):
            if still.any():
                still &= f.change(np.where(self.direction != 0, f.direction(f.reach), 0.0), sign * LONG_STEP) != 0
        return still
