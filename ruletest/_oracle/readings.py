"""Reads a ladder twice for each output: at the shortest converged steps, and at longer ones past any staircase."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .._comparison import COARSEST
from .._subject.leaves import Vector, epsilon
from .extrapolation import MARGIN, POOLED, Candidates, Estimate, from_short, windows
from .ladder import Ladder, Mask, Table
from .regression import fits

KINK_MARGIN = 2  # one-sided slopes must differ by this many times their bars
ABRUPT_POWER = 5  # a smooth function leaves its tangent as the square of the step, or at worst the fourth power
LEAST_ABRUPT = 64
SINGLE_STEP = 16 * epsilon("float32")  # of the entries' size: clear of the stairs of float32 arithmetic
CANCELLING = 64  # noise that falls by this much is no accident of sampling
BEYOND = 16  # times an entry's size, or its stair's: a step at which a function of that scale has bent
COLUMNS = 2**12  # outputs read at once, so that the tables stay in the cache


class Columns:
    """A dataclass of arrays with an entry for each output."""

    def _each(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]  # type: ignore[arg-type]

    def where(self, chosen: Mask, other: Self) -> Self:
        """This where chosen, and the other elsewhere."""
        return type(self)(*(np.where(chosen, a, b) for a, b in zip(self._each(), other._each(), strict=True)))

    @classmethod
    def joined(cls, pieces: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(piece._each() for piece in pieces), strict=True)))


@dataclass(frozen=True)
class Reading(Columns):
    """At a kink, `low` and `high` are the one-sided slopes. Elsewhere both are the slope."""

    low: Vector
    high: Vector
    bar: Vector
    side_bar: Vector  # of the one-sided slopes
    noise: Vector
    converged: Mask  # on its own scale

    @property
    def value(self) -> Vector:
        return self.low / 2 + self.high / 2

    @property
    def kinked(self) -> Mask:
        return self.low < self.high

    @property
    def sloped(self) -> Mask:
        """Whether there is one slope, clear of zero."""
        return self.converged & ~self.kinked & (self.bar <= COARSEST * np.abs(self.value))


@dataclass(frozen=True)
class Onset(Columns):
    """Where an output first leaves the line that it follows at the shortest steps all at once."""

    step: Vector  # infinite if it never does
    disturbance: Vector  # of the slope, there
    still: Mask  # whether it is bitwise constant until then
    scale: Vector  # on which the function varies, against which a stair is wide or narrow


def read(ladder: Ladder, least: Vector, rounding: Vector) -> tuple[Reading, Reading, Onset]:
    """The short reading, the long one and the onset, of the live outputs. `least`: the noise known beforehand."""
    starts = range(0, max(ladder.live.size, 1), COLUMNS)
    shorts, longs, onsets = zip(
        *(_read(ladder, least, rounding, slice(start, start + COLUMNS)) for start in starts), strict=True
    )
    return Reading.joined(list(shorts)), Reading.joined(list(longs)), Onset.joined(list(onsets))


def _read(ladder: Ladder, least: Vector, rounding: Vector, columns: slice) -> tuple[Reading, Reading, Onset]:
    steps, live = ladder.steps, ladder.live[columns]
    up, down = ladder.up[:, columns], ladder.down[:, columns]
    change = np.fmax(np.abs(up), np.abs(down))
    quotient = change / steps[:, None]
    floor = least[live] + rounding[live] * change + ladder.input_epsilon * ladder.scale * quotient
    sides = _sides(ladder, up, down, floor, steps.size)
    longest = np.argmax(~np.isnan(up + down), axis=0), np.arange(live.size)
    overall = np.nan_to_num(quotient[longest])
    short = _reading(overall, *(side.shortest() for side in sides))
    if ladder.dense:
        never = np.full(live.size, np.inf)
        return short, short, Onset(never, never, np.zeros(live.size, bool), never)

    onset = _onset(ladder, up, down, floor)
    outer = int(np.count_nonzero(steps >= SINGLE_STEP * ladder.scale))
    if POOLED + 2 < outer < steps.size and (short.noise > CANCELLING * floor[outer]).any():
        # Beside a removable singularity, cancellation makes noise that dies away as the step grows.
        far = _reading(overall, *(side.shortest() for side in _sides(ladder, up, down, floor, outer)))
        agrees = np.abs(far.value - short.value) <= short.bar
        short = far.where(far.converged & agrees & (far.noise * CANCELLING < short.noise), short)
    window_steps = steps[2:, None]
    past_onset = window_steps >= np.where(np.isfinite(onset.step), onset.step, 0.0)
    past_single = past_onset & (window_steps >= SINGLE_STEP * ladder.scale)
    long = _reading(overall, *(side.among(past_single) for side in sides))
    if not long.converged.all():
        nearer = _reading(overall, *(side.among(past_onset) for side in sides))
        long = nearer.where(nearer.converged & ~long.converged & np.isfinite(onset.step), long)
    if (astray := np.isfinite(onset.step) & ~long.sloped).any():
        # Steps far beyond the function's own scale converge too, to nothing, as those of log(x) do from a tiny x.
        local = _reading(overall, *(side.within(past_onset).shortest() for side in sides))
        long = local.where(astray & local.sloped, long)
    if onset.still.any():
        onset = replace(onset, scale=_own_scale(ladder, up, down, onset, long.value))
    return short, long, onset


def _own_scale(ladder: Ladder, up: Table, down: Table, onset: Onset, slope: Vector) -> Vector:
    """A tiny entry on a stair may be lost beside a 1, as in 1 + x, unless the function bends on the entry's scale."""
    beyond = np.count_nonzero(ladder.steps[:, None] >= BEYOND * np.maximum(ladder.scale, onset.step), axis=0) - 1
    there, step = (beyond, np.arange(beyond.size)), ladder.steps[beyond]
    gap = np.maximum(np.abs(up[there] / step - slope), np.abs(down[there] / step + slope))
    straight = (beyond < 0) | (gap <= np.abs(slope) / 2)
    return np.where(onset.still & straight, max(ladder.scale, 1.0), ladder.scale)


def _sides(ladder: Ladder, up: Table, down: Table, floor: Table, count: int) -> list[Candidates]:
    """The central estimates, and those to the right and to the left, from the longest rungs."""
    estimate, steps, floor = fits if ladder.dense else windows, ladder.steps[:count], floor[:count]
    right, left = estimate(steps, up[:count], floor, 1), estimate(steps, -down[:count], floor, 1)
    if not ladder.dense:  # at a stationary point both sides round alike, and their difference looks exact
        shown = np.minimum(right.noise[-1], left.noise[-1])
        floor = np.maximum(floor, np.where(np.isfinite(shown), shown, 0.0) / MARGIN)
    return [estimate(steps, (up - down)[:count] / 2, floor, 2), right, left]


def _reading(overall: Vector, centre: Estimate, right: Estimate, left: Estimate) -> Reading:
    side_bar = np.maximum(left.bar, right.bar)
    apart = np.abs(right.value - left.value)
    kinked = apart > KINK_MARGIN * (left.bar + right.bar)
    # A kink too slight to be sure of still moves the central quotient by half of itself.
    doubt = np.maximum(apart / 2 - (left.bar + right.bar) / 4, 0)
    low = np.where(kinked, np.minimum(left.value, right.value), centre.value)
    high = np.where(kinked, np.maximum(left.value, right.value), centre.value)
    bar = np.where(kinked, side_bar, centre.bar + doubt)
    size = np.maximum(np.maximum(np.abs(low), np.abs(high)), overall)
    return Reading(low, high, bar, side_bar, centre.noise, (bar <= COARSEST * size) & (side_bar <= size))


def _onset(ladder: Ladder, up: Table, down: Table, floor: Table) -> Onset:
    steps = ladder.steps
    ratios = (steps[:-1] / steps[1:])[:, None]
    departure = np.nan_to_num(np.fmax(*(np.abs(side[:-1] - side[1:] * ratios) for side in (up, down))))
    before = from_short(np.maximum, np.maximum(departure, np.nan_to_num(floor[1:]) * ratios))
    abrupt = departure[:-1] > np.maximum(ratios[:-1] ** ABRUPT_POWER, LEAST_ABRUPT) * before[1:]
    abrupt[-(POOLED - 2) :] = False
    rung = len(abrupt) - 1 - np.argmax(abrupt[::-1], axis=0)
    found, columns = abrupt.any(axis=0), np.arange(up.shape[1])
    still = ~from_short(np.logical_or, (up != 0) | (down != 0))[rung + 1, columns]
    disturbance = np.where(found, departure[rung, columns] / steps[rung], np.inf)
    return Onset(np.where(found, steps[rung], np.inf), disturbance, found & still, np.full(found.size, ladder.scale))
