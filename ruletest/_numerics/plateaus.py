"""Finds where the quotients of a step sequence converge, which they can do twice.

The short plateau is the slope of the function as it is computed. A long plateau beyond a sudden jump is the slope of
the function that the computed one quantises, or that a guard stands in for.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .formats import SINGLE, Mask, Table, Vector
from .regression import fit
from .richardson import ERROR_MARGIN, POOLED, Extrapolant, Tableau, extrapolate, from_short
from .steps import StepSequence

SMOOTH_POWER = 5  # A smooth function leaves its tangent as the square of the step, or at worst as the fourth power.
COLUMNS = 2**12  # This many outputs are read at once, so that the tables stay in the cache.
LEAST_JUMP = 64  # However close two steps are, a departure from the line must grow this many times to be a jump.
CONVERGED_ERROR = 0.1  # Quotients have converged if their error estimate is within this share of their size.
SLOPED_ERROR = 0.1  # A slope is clear of zero if its error estimate is within this share of it.
CLEAR_STEP = 16 * SINGLE  # Steps of this length or more are clear of the quantisation of float32 arithmetic.
EXCESS_NOISE = 64  # Short steps that are this many times noisier than long ones suffer from a cancellation.
PAST_OWN_SCALE = 16  # A function that is still straight at this many times an entry's size varies on a larger scale.
SIDE_NOISE = 1 / 4  # A central difference has at least this share of the noise that the one-sided ones show.
STRAIGHT = 1 / 4  # An output is nearly linear while it departs from its line by at most this share of its change.


class Columns:
    """A dataclass of arrays with an entry for each output."""

    def _each(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]  # type: ignore[arg-type]

    def where(self, chosen: Mask, other: Self) -> Self:
        """This one where chosen, and the other elsewhere."""
        return type(self)(*(np.where(chosen, a, b) for a, b in zip(self._each(), other._each(), strict=True)))

    @classmethod
    def joined(cls, pieces: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(piece._each() for piece in pieces), strict=True)))


@dataclass(frozen=True)
class Plateau(Columns):
    """`left` and `right` are the one-sided slopes at a kink. Elsewhere both are the slope."""

    left: Vector
    right: Vector
    error: Vector
    side_error: Vector  # This is the error estimate of the one-sided slopes.
    noise: Vector
    converged: Mask  # The error is small on the output's own scale.

    @property
    def value(self) -> Vector:
        return self.left / 2 + self.right / 2

    @property
    def sloped(self) -> Mask:
        """Whether there is one slope, and it is clear of zero."""
        return self.converged & np.equal(self.left, self.right) & (self.error <= SLOPED_ERROR * np.abs(self.value))


@dataclass(frozen=True)
class Jump(Columns):
    """Where an output first leaves, all at once, the line that it follows at the shortest steps."""

    step: Vector  # This is infinite if it never does.
    disturbance: Vector  # The quotient changes by this much there.
    still: Mask  # The output is bitwise constant until then.
    straight: Mask  # The output is nearly linear until then, as a function that merely grows fast is not.
    scale: Vector  # The function varies on this scale, against which a quantisation is coarse or fine.


def find(sequence: StepSequence, noise: Vector, epsilon: Vector) -> tuple[Plateau, Plateau, Jump]:
    """The short plateau, the long one and the jump between them, for the live outputs, given their least noise."""
    pieces = (slice(start, start + COLUMNS) for start in range(0, max(sequence.live.size, 1), COLUMNS))
    shorts, longs, jumps = zip(*(_find(sequence, noise, epsilon, piece) for piece in pieces), strict=True)
    return Plateau.joined(list(shorts)), Plateau.joined(list(longs)), Jump.joined(list(jumps))


def _find(sequence: StepSequence, noise: Vector, epsilon: Vector, columns: slice) -> tuple[Plateau, Plateau, Jump]:
    steps, live = sequence.steps, sequence.live[columns]
    up, down = sequence.up[:, columns], sequence.down[:, columns]
    change = np.fmax(np.abs(up), np.abs(down))
    quotient = change / steps[:, None]
    floor = noise[live] + epsilon[live] * change + sequence.input_epsilon * quotient
    sides = _tableaus(sequence, up, down, floor, steps.size)
    overall = np.nan_to_num(quotient[np.argmax(~np.isnan(up + down), axis=0), np.arange(live.size)])
    short = _plateau(overall, *(side.consistent() for side in sides))
    if sequence.dense:
        never, nowhere = np.full(live.size, np.inf), np.zeros(live.size, bool)
        return short, short, Jump(step=never, disturbance=never, still=nowhere, straight=nowhere, scale=never)

    clear = steps >= CLEAR_STEP
    outer = int(np.count_nonzero(clear))
    if POOLED + 2 < outer < steps.size and (short.noise > EXCESS_NOISE * floor[outer]).any():
        # Beside a removable singularity, cancellation makes noise that dies away as the step grows.
        far = _plateau(overall, *(side.consistent() for side in _tableaus(sequence, up, down, floor, outer)))
        agrees = np.abs(far.value - short.value) <= short.error
        short = far.where(far.converged & agrees & (far.noise * EXCESS_NOISE < short.noise), short)
    jump = _jump(steps, up, down, floor)
    jumps = np.isfinite(jump.step)
    beyond = steps[2:, None] >= np.where(jumps, jump.step, 0.0)
    long = _plateau(overall, *(side.within(beyond & clear[2:, None]).best() for side in sides))
    if not jumps.any():
        return short, long, jump
    if not long.converged.all():
        nearer = _plateau(overall, *(side.within(beyond).best() for side in sides))
        long = nearer.where(nearer.converged & ~long.converged & jumps, long)
    if (without_slope := jumps & ~long.sloped).any():
        # Steps far beyond the function's own scale converge too, to nothing, as those of log(x) do from a tiny x.
        local = _plateau(overall, *(side.within(beyond).consistent() for side in sides))
        long = local.where(without_slope & local.sloped, long)
    return short, long, replace(jump, scale=_own_scale(sequence, up, down, jump, long.value))


def _own_scale(sequence: StepSequence, up: Table, down: Table, jump: Jump, slope: Vector) -> Vector:
    """A tiny entry may be lost beside a 1, as in 1 + x, unless the function bends on the entry's own scale."""
    beyond = np.count_nonzero(sequence.steps[:, None] >= PAST_OWN_SCALE * np.maximum(1.0, jump.step), axis=0) - 1
    there, step = (beyond, np.arange(beyond.size)), sequence.steps[beyond]
    gap = np.maximum(np.abs(up[there] / step - slope), np.abs(down[there] / step + slope))
    straight = (beyond < 0) | (gap <= np.abs(slope) / 2)
    return np.where(jump.still & straight, sequence.reach, 1.0)


def _tableaus(sequence: StepSequence, up: Table, down: Table, floor: Table, count: int) -> list[Tableau]:
    """The central tableau, and those to the right and to the left, from this many of the longest steps."""
    method, steps, floor = fit if sequence.dense else extrapolate, sequence.steps[:count], floor[:count]
    right, left = method(steps, up[:count], floor, 1), method(steps, -down[:count], floor, 1)
    if not sequence.dense:  # At a stationary point both sides round alike, so that their difference looks exact.
        shown = np.minimum(right.noise[-1], left.noise[-1])
        floor = np.maximum(floor, SIDE_NOISE * np.where(np.isfinite(shown), shown, 0.0))
    return [method(steps, (up - down)[:count] / 2, floor, 2), right, left]


def _plateau(overall: Vector, centre: Extrapolant, right: Extrapolant, left: Extrapolant) -> Plateau:
    """A kink is a gap between the one-sided slopes that extrapolation does not close. Curvature leaves none."""
    side_error = np.maximum(left.error, right.error)
    apart = np.abs(right.value - left.value)
    kinked = apart > 2 * (left.error + right.error)
    # A kink that is too slight to be sure of still moves the central quotient by half of itself.
    doubt = np.maximum(apart / 2 - (left.error + right.error) / ERROR_MARGIN, 0)
    sides = np.where(kinked, left.value, centre.value), np.where(kinked, right.value, centre.value)
    error = np.where(kinked, side_error, centre.error + doubt)
    size = np.maximum(np.maximum(*map(np.abs, sides)), overall)
    return Plateau(*sides, error, side_error, centre.noise, (error <= CONVERGED_ERROR * size) & (side_error <= size))


def _jump(steps: Vector, up: Table, down: Table, floor: Table) -> Jump:
    """A change at a step h departs by |change(h) - change(h') h / h'| from the line through the next shorter step h'.

    A jump is the shortest step whose departure outgrows all the shorter ones faster than a smooth function's can.
    """
    ratios = (steps[:-1] / steps[1:])[:, None]
    departure = np.nan_to_num(np.fmax(*(np.abs(side[:-1] - side[1:] * ratios) for side in (up, down))))
    before = from_short(np.maximum, np.maximum(departure, np.nan_to_num(floor[1:]) * ratios))
    abrupt = departure[:-1] > np.maximum(ratios[:-1] ** SMOOTH_POWER, LEAST_JUMP) * before[1:]
    abrupt[-(POOLED - 2) :] = False
    row = len(abrupt) - 1 - np.argmax(abrupt[::-1], axis=0)
    jumps, columns = abrupt.any(axis=0), np.arange(up.shape[1])
    still = ~from_short(np.logical_or, (up != 0) | (down != 0))[row + 1, columns]
    disturbance = np.where(jumps, departure[row, columns] / steps[row], np.inf)
    change = np.fmax(np.abs(up), np.abs(down))[row + 1, columns]
    straight = departure[row + 1, columns] <= STRAIGHT * change + floor[row + 1, columns]
    return Jump(np.where(jumps, steps[row], np.inf), disturbance, jumps & still, jumps & straight, np.ones(jumps.size))
