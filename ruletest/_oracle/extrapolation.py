"""Difference quotients extrapolated to a step of zero, each with a bar that is measured, not assumed.

A window is three neighbouring rungs. Two of them give an estimate, and the third shows how far that is from
converged, through truncation and noise alike. A window's bar also covers all that shorter ones showed, since noise
does not go away when the step grows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._subject.leaves import Vector
from .ladder import Mask, Table

MARGIN = 4  # on the largest of several samples of the error
POOLED = 4  # the shortest windows share their samples, since one alone can be small by chance


@dataclass(frozen=True)
class Estimate:
    """For each output: a slope, its bar, and the noise in the values that it came from."""

    value: Vector
    bar: Vector
    noise: Vector


def from_short(ufunc: Any, table: Table) -> Table:
    """Accumulate from the shortest step, which is the last row."""
    accumulated: Table = ufunc.accumulate(table[::-1], axis=0)[::-1]
    return accumulated


def windows(steps: Vector, changes: Table, floor: Table, power: int) -> Candidates:
    """`changes / steps` approach the slope with an error in `steps**power`. `floor`: the least noise of each."""
    t = steps[:, None]
    lean = 1 / ((t[:-1] / t[1:]) ** power - 1)
    quotients = changes / t
    lines = quotients[1:] + (quotients[1:] - quotients[:-1]) * lean
    # The weights of the longer and the shorter rung in each line, over the shorter step.
    longer, shorter = lean * t[1:] / t[:-1], 1 + lean
    shrink = t[2:] / t[1:-1]
    spread = np.sqrt((longer[:-1] * shrink) ** 2 + (shorter[:-1] * shrink + longer[1:]) ** 2 + shorter[1:] ** 2)
    residuals = np.abs(lines[:-1] - lines[1:]) * (t[2:] / spread)
    lost = np.isnan(residuals)
    residuals[-POOLED:] = np.fmax.reduce(residuals[-POOLED:], axis=0)
    residuals[lost] = np.inf
    noise = np.fmax(from_short(np.maximum, residuals), floor[2:])
    bars = noise * (MARGIN * np.hypot(longer[1:], shorter[1:]) / t[2:])
    return Candidates(np.where(lost, 0.0, lines[1:]), bars, noise)


@dataclass(frozen=True)
class Candidates:
    """Estimates of each output's slope, in rows from the longest steps to the shortest."""

    values: Table
    bars: Table
    noise: Table

    def _pick(self, bars: Table) -> Estimate:
        best = np.argmin(bars, axis=0), np.arange(bars.shape[1])
        return Estimate(self.values[best], bars[best], self.noise[best])

    def shortest(self) -> Estimate:
        """The best estimate that no shorter window contradicts."""
        low = from_short(np.maximum, self.values - self.bars)
        high = from_short(np.minimum, self.values + self.bars)
        contradiction = np.maximum(low - self.values, self.values - high)
        return self._pick(np.where(contradiction > self.bars, np.inf, self.bars))

    def among(self, allowed: Mask) -> Estimate:
        """The best estimate of those windows, whatever shorter ones say."""
        return self._pick(self.within(allowed).bars)

    def within(self, allowed: Mask) -> Candidates:
        """With nothing known of the other windows."""
        return replace(self, bars=np.where(allowed, self.bars, np.inf))
