"""Everything that is measured of one function at one point, kept so that both modes share the evaluations."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from . import precision
from .estimates import Estimate, estimate
from .formats import DOUBLE, Mask, Vector, finite, largest
from .function import Function, block_max
from .plateaus import COLUMNS
from .precision import Precision
from .quotients import LONG_STEP, STEP, Quotients
from .steps import Sampler
from .tolerances import ENTRY_TOLERANCE, RELATIVE_TOLERANCE

LEAST_UNCERTAINTY = 16  # No slope counts as known better than this many roundings in a plain quotient allow.
SHARP_MARGIN = 4  # The short steps suffice if their error estimate is this many times within the goal.
NARROW_GOAL = 16  # A narrow dtype cannot reach the tolerance, so its goal is this many square roots of its epsilon.
HIDDEN_KINK_RANGE = 4  # At a kink that only all entries together show, one may have this many times their slope.


def key(array: Vector | Mask) -> int:
    return hash(array.tobytes())


class Differences:
    def __init__(self, f: Function) -> None:
        self.f = f
        self.first = Quotients(f, f.relative)
        self.step = STEP * (f.epsilon / DOUBLE) ** (1 / 3)  # A plain central difference is best at about this step.
        self._quotients: dict[tuple[int, bool], Quotients] = {}
        self._estimates: dict[tuple[int, bool], Estimate] = {}  # The flag says that the longest steps took part.
        self._narrowed: dict[int, tuple[Estimate, Precision] | None] = {}
        self._sampler: Sampler | None = None  # Only the latest is kept, since its table can be large.

    def quotients(self, direction: Vector, one_sided: bool = False) -> Quotients:
        """They start at the step that the first direction needed in order to avoid the kinks around the point."""
        quotients = Quotients(self.f, direction, one_sided, self.first.latest)
        if self.f.x.size + self.f.y.size > COLUMNS:  # Those of a large function would fill the memory.
            return quotients
        return self._quotients.setdefault((key(direction), one_sided), quotients)

    @cached_property
    def terms(self) -> Vector:
        """The size of each output's terms, as moving every input shows it."""
        return self.f.terms(self.first.slope(self.step))

    @cached_property
    def precision(self) -> Precision:
        return precision.apparent(self.f)

    @cached_property
    def whole(self) -> Estimate:
        """The estimate along all the entries at once, where a kink shows that no entry shows alone."""
        return self.estimate(self.f.relative)

    @cached_property
    def uncertainty(self) -> Vector:
        """For each output, the error that its slopes are known to within. Its inverse weights the outputs alike."""
        return np.asarray(finite(self.whole.error) + LEAST_UNCERTAINTY * self.f.output_epsilon / self.step * self.terms)

    @cached_property
    def narrow_everywhere(self) -> Precision | None:
        return precision.everywhere(self.f, self.precision)

    def narrowed(self, direction: Vector) -> tuple[Estimate, Precision] | None:
        """The estimate that allows for float32 arithmetic inside, if a probe shows any."""
        if (name := key(direction)) not in self._narrowed:
            outcome = None
            if narrow := self.narrow_everywhere or precision.around(self.f, self.precision, direction):
                outcome = estimate(self.f, self._along(direction, narrow).sequence(), narrow, self.terms), narrow
            self._narrowed[name] = outcome
        return self._narrowed[name]

    def estimate(self, direction: Vector, long: bool = False) -> Estimate:
        """From the short steps if they leave nothing open, since a function may misbehave far from its point."""
        name = key(direction)
        if (name, True) not in self._estimates and (name, long) not in self._estimates:
            sampler = self._along(direction, self.precision)
            limits = [np.inf] if long else sampler.limits
            for limit in limits:
                slopes = estimate(self.f, sampler.sequence(limit), self.precision, self.terms)
                self._estimates[name, limit == np.inf] = slopes
                if limit == np.inf or self._is_sharp(slopes, sampler):
                    break
        return self._estimates.get((name, True)) or self._estimates[name, False]

    def _along(self, direction: Vector, assuming: Precision) -> Sampler:
        sampler, old = Sampler(self.f, direction, float(assuming.epsilon.min())), self._sampler
        if old is None or old.dense != sampler.dense or not np.array_equal(old.direction, direction):
            self._sampler = old = sampler
        return old

    def _is_sharp(self, slopes: Estimate, sampler: Sampler) -> bool:
        """Whether longer steps have nothing to add to this estimate."""
        f = self.f
        still = ~slopes.moves & ~f.left_out
        if not slopes.moves.any() or slopes.on_level.any() or slopes.other:
            return False
        if still.any() and (sampler.reach > 1 or (still & self.first.guarded).any()):
            return False
        # A slope that is clear of its error, but not by much, gains from longer steps however small it is.
        vague = slopes.error > max(ENTRY_TOLERANCE, f.epsilon**0.25) * slopes.size
        if (slopes.moves & (slopes.size > slopes.error) & vague).any():
            return False
        goal = max(RELATIVE_TOLERANCE, NARROW_GOAL * f.epsilon**0.5) * block_max(finite(slopes.size), f.outputs)
        return bool((SHARP_MARGIN * block_max(np.where(slopes.moves, slopes.error, 0.0), f.outputs) <= goal).all())

    def coupling(self, direction: Vector, alone: Estimate) -> Vector:
        """For each output, a bound on its slopes if it has a kink that this direction alone does not show, else zero.

        The median of three equal numbers is flat in each of them, and yet has no derivative. What shows this is that
        directional derivatives do not add up: D(u + v) differs from D(u) + D(v) by more than their error estimates.
        """
        f, bound = self.f, np.zeros(self.f.y.size)
        # The least of several |x| at zero ignores each entry on both sides, while all of them together bend it.
        hidden = ~alone.moves & self.whole.usable & ~self.whole.smooth
        bound[hidden] = HIDDEN_KINK_RANGE * self.whole.size[hidden]
        # Entries that move together may tie again, so the other direction differs from this one in every entry.
        others = LONG_STEP * f.relative
        if np.count_nonzero(direction) == 1:
            others = others * (direction == 0)
        if not others.any():
            return bound
        for aside in (others, -others):
            if self._adds_up(aside, direction):
                continue
            base, both = self.estimate(aside), self.estimate(aside + direction)
            gaps = np.maximum(np.abs(both.left - base.left - alone.left), np.abs(both.right - base.right - alone.right))
            sure = base.converged & both.converged & ~base.on_level & ~both.on_level & (base.moves | both.moves)
            coupled = sure & (gaps > 2 * (base.error + both.error + alone.error) + 2 * ENTRY_TOLERANCE * both.size)
            bound = np.where(coupled, np.maximum(bound, 2 * np.maximum(base.size, both.size) / LONG_STEP), bound)
        return bound

    def _adds_up(self, one: Vector, other: Vector) -> bool:
        """Whether plain differences already show that the slopes along two directions add up, on both sides."""
        for step in (self.step, -self.step):
            both, *alone = (self.f.change(direction, step) for direction in (one + other, one, other))
            if not (np.abs(both - sum(alone)) <= ENTRY_TOLERANCE * np.abs(both)).all():
                return False
        return True

    def widened(self, direction: Vector, alone: Estimate) -> Estimate:
        """The estimate with a range of slopes wherever `coupling` finds a kink."""
        bound = self.coupling(direction, alone)
        low, high = np.minimum(alone.left, alone.right), np.maximum(alone.left, alone.right)
        flat = low == high
        low = np.where((bound > 0) & (flat | (low < -alone.error)), np.minimum(low, -bound), low)
        high = np.where((bound > 0) & (flat | (high > alone.error)), np.maximum(high, bound), high)
        return replace(alone, left=low, right=high, other=None) if largest(bound) else alone
