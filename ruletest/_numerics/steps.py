"""The step sequence: the function's changes on both sides of the point, at steps that fall geometrically.

A step is a multiple of the direction, which has about the size of the entries that it moves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats import DOUBLE, SINGLE, Table, Vector, epsilon
from .function import Function
from .quotients import LONG_STEP

RATIO = {DOUBLE: 4.0, SINGLE: 2.5}  # Fewer bits leave a narrower range of steps, which must then lie closer.
UNEVEN = (1.0, 0.93, 1.07, 0.97, 1.04)  # Steps in exact ratios round alike, which would hide the noise.
MOST_STEPS = 36  # The regression in 16 bits needs this many, and no sequence of a wider dtype gains from more.
HUGE = 2**21  # Past this many outputs the steps are spaced twice as widely, to bound the memory.
FEWEST_STEPS = 8  # Fewer steps than this leave too few extrapolants to measure the noise and to find a jump.
FEWEST_PLANNED = FEWEST_STEPS + 2  # Even a narrow range of steps keeps two long ones beyond the first that are tried.
SHORTEST = {DOUBLE: 64, SINGLE: 16}  # A step of fewer roundings than this is itself rounded too coarsely.
DENSE_SHORTEST = 1 / 16  # In 16 bits, a shorter step spans too few roundings of the entries to keep a digit.
DENSE_LONGEST = 256  # In 16 bits, steps end at this many times a tiny entry, so that they still lie close together.
LEAST_REACH = 8  # A reach of at most this many times the entries' size is not worth longer steps.
OWN_SCALE = 64  # Steps of up to this many times a tiny entry still show how the function varies on its scale.
SPARSE = 1 / 8  # A change in less than this share of the outputs takes less memory when it is stored with indices.


@dataclass(frozen=True)
class StepSequence:
    """The tables have a row for each step and a column for each `live` output. The other outputs never moved."""

    steps: Vector  # They run from long to short.
    reach: float  # The function may vary on this scale, if it does not on the scale of 1.
    input_epsilon: float
    live: NDArray[np.intp]
    up: Table
    down: Table
    dense: bool  # In 16 bits the steps are many, long and close.


class Sampler:
    """Evaluates the function along a direction: first at the short steps, and at the long ones only on request."""

    def __init__(self, f: Function, direction: Vector, arithmetic: float) -> None:
        self.f, self.direction = f, direction
        moved = direction != 0
        reach = float(np.min(f.reach[moved] / np.maximum(f.scale[moved], np.abs(direction[moved]))))
        self.reach = reach if reach > LEAST_REACH else 1.0
        self.dense = max(epsilon(f.dtype), arithmetic) > SINGLE
        self.steps = self._dense_steps() if self.dense else self._steps()
        self._rows: dict[float, tuple[Any, Vector]] = {}

    def _dense_steps(self) -> Vector:
        return np.geomspace(min(self.reach, DENSE_LONGEST), DENSE_SHORTEST, MOST_STEPS * (1 if self.reach == 1 else 2))

    def _steps(self) -> Vector:
        precision = DOUBLE if self.f.epsilon == DOUBLE else SINGLE
        ratio = RATIO[precision] ** (2 if self.f.y.size > HUGE else 1)
        shortest, longest = SHORTEST[precision] * epsilon(self.f.dtype), 2 * LONG_STEP * self.reach
        count = max(FEWEST_PLANNED, round((math.log(longest) - math.log(shortest)) / math.log(ratio)) + 1)
        steps: Vector = np.geomspace(longest, shortest, count) * np.resize(UNEVEN, count)
        # For a tiny entry, the stretch between its own scale and its reach tells little.
        short = int(np.count_nonzero(steps <= OWN_SCALE))
        return steps if count <= short + MOST_STEPS // 2 else np.concatenate([steps[: MOST_STEPS // 2], steps[-short:]])

    @property
    def limits(self) -> list[float]:
        """The longest steps to try in turn: where extrapolation gains no more, the entries' size, and their reach."""
        if self.dense:
            return [np.inf]
        enough = self.f.epsilon ** (1 / 6)
        return [enough, 1.0, np.inf] if self.reach > 1 else [enough, np.inf]

    def sequence(self, limit: float = np.inf) -> StepSequence:
        steps = self.steps[-max(FEWEST_STEPS, int(np.count_nonzero(self.steps < limit))) :]
        signed = [*steps, *-steps]
        moving = np.zeros(self.f.y.size, bool)
        for step in signed:
            if step not in self._rows:
                change = self.f.change(self.direction, step)
                # One entry of a large array often moves few outputs, and then only those are stored.
                where = np.flatnonzero(change) if np.count_nonzero(change) < SPARSE * change.size else slice(None)
                self._rows[step] = where, change[where]
            where, change = self._rows[step]
            moving[where] |= change != 0
        live = np.flatnonzero(moving)
        table, whole = np.zeros((len(signed), live.size)), np.zeros(moving.size)
        for row, step in zip(table, signed, strict=True):
            where, change = self._rows[step]
            whole[live] = 0
            whole[where] = change
            row[:] = whole[live]
            self._rows[step] = live, row
        table[~np.isfinite(table)] = np.nan
        up, down = table[: steps.size], table[steps.size :]
        return StepSequence(steps, self.reach, epsilon(self.f.dtype), live, up, down, self.dense)
