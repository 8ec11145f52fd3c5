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
from .tolerances import DISTINCT, FEW, ROUNDINGS

RATIO = {DOUBLE: 4.0, SINGLE: 2.5}  # Fewer bits leave a narrower range of steps, which must then lie closer.
UNEVEN = (1.0, 0.93, 1.07, 0.97, 1.04)  # Steps in exact ratios round alike, which would hide the noise.
MOST_STEPS = 36  # The regression in 16 bits needs this many, and no sequence of a wider dtype gains from more.
HUGE = 2**21  # Past this many outputs the steps are spaced twice as widely, to bound the memory.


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


class Line:
    """Evaluates the function along a direction: first at the short steps, and at the long ones only on request."""

    def __init__(self, f: Function, direction: Vector, arithmetic: float) -> None:
        self.f, self.direction = f, direction
        moved = direction != 0
        reach = float(np.min(f.reach[moved] / np.maximum(f.scale[moved], np.abs(direction[moved]))))
        self.reach = reach if reach > FEW else 1.0
        self.dense = max(epsilon(f.dtype), arithmetic) > SINGLE
        self.steps = self._dense_steps() if self.dense else self._steps()
        self._rows: dict[float, tuple[Any, Vector]] = {}

    def _dense_steps(self) -> Vector:
        """In 16 bits, only the steps down to a few roundings of the entries keep a digit."""
        return np.geomspace(min(self.reach, ROUNDINGS**2), 1 / ROUNDINGS, MOST_STEPS * (1 if self.reach == 1 else 2))

    def _steps(self) -> Vector:
        wide = self.f.epsilon == DOUBLE
        ratio = RATIO[DOUBLE if wide else SINGLE] ** (2 if self.f.y.size > HUGE else 1)
        shortest, longest = (DISTINCT if wide else ROUNDINGS) * epsilon(self.f.dtype), 2 * LONG_STEP * self.reach
        count = max(FEW + 2, round((math.log(longest) - math.log(shortest)) / math.log(ratio)) + 1)
        steps: Vector = np.geomspace(longest, shortest, count) * np.resize(UNEVEN, count)
        # For a tiny entry, the stretch between its own scale and its reach tells little.
        own = int(np.count_nonzero(steps <= DISTINCT))
        return steps if count <= own + MOST_STEPS // 2 else np.concatenate([steps[: MOST_STEPS // 2], steps[-own:]])

    @property
    def limits(self) -> list[float]:
        """The longest steps to try in turn: where extrapolation gains no more, the entries' size, and their reach."""
        return [np.inf] if self.dense else [self.f.epsilon ** (1 / 6), *[1.0] * (self.reach > 1), np.inf]

    def sequence(self, limit: float = np.inf) -> StepSequence:
        steps = self.steps[-max(FEW, int(np.count_nonzero(self.steps < limit))) :]
        signed = [*steps, *-steps]
        moving = np.zeros(self.f.y.size, bool)
        for step in signed:
            if step not in self._rows:
                change = self.f.change(self.direction, step)
                # One entry of a large array often moves few outputs, and then only those are stored.
                where = np.flatnonzero(change) if np.count_nonzero(change) < change.size / FEW else slice(None)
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
