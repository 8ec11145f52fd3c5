"""Richardson extrapolation of difference quotients, with an error estimate that is measured and not assumed.

If q(t) = slope + c t**p + ..., two neighbouring steps give the extrapolant q(t2) + (q(t2) - q(t1)) / ((t1/t2)**p - 1).
The difference between neighbouring extrapolants shows truncation and noise alike. It is converted to the noise in the
values that would explain it, and a step's noise covers that of all shorter steps, since noise does not go away when
the step grows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .formats import Mask, Table, Vector

POOLED = 4  # This many of the shortest steps share their samples of the noise, since one alone can be small by chance.
ERROR_MARGIN = 4  # A few samples of the noise can understate it, so an error estimate is this many times wider.


@dataclass(frozen=True)
class Extrapolant:
    """For each output: a slope, its error estimate, and the noise in the values that it came from."""

    value: Vector
    error: Vector
    noise: Vector


@dataclass(frozen=True)
class Tableau:
    """Extrapolants in rows, from the longest steps to the shortest."""

    values: Table
    errors: Table
    noise: Table

    def _pick(self, errors: Table) -> Extrapolant:
        best = np.argmin(errors, axis=0), np.arange(errors.shape[1])
        return Extrapolant(self.values[best], errors[best], self.noise[best])

    def consistent(self) -> Extrapolant:
        """The best extrapolant that none from shorter steps contradicts."""
        low = from_short(np.maximum, self.values - self.errors)
        high = from_short(np.minimum, self.values + self.errors)
        contradiction = np.maximum(low - self.values, self.values - high)
        return self._pick(np.where(contradiction > self.errors, np.inf, self.errors))

    def best(self) -> Extrapolant:
        """The extrapolant with the least error estimate, whatever the others say."""
        return self._pick(self.errors)

    def within(self, allowed: Mask) -> Tableau:
        """The tableau with nothing known of the other rows."""
        return replace(self, errors=np.where(allowed, self.errors, np.inf))


def from_short(ufunc: Any, table: Table) -> Table:
    """Accumulate from the shortest step, which is the last row."""
    accumulated: Table = ufunc.accumulate(table[::-1], axis=0)[::-1]
    return accumulated


def extrapolate(steps: Vector, changes: Table, floor: Table, power: int) -> Tableau:
    """`changes / steps` approach the slope with an error in `steps**power`, and have at least the noise `floor`."""
    t = steps[:, None]
    correction = 1 / ((t[:-1] / t[1:]) ** power - 1)
    quotients = changes / t
    extrapolants = quotients[1:] + (quotients[1:] - quotients[:-1]) * correction
    # These are the weights of the longer and the shorter step's change in each extrapolant, times the shorter step.
    longer, shorter = correction * t[1:] / t[:-1], 1 + correction
    shrink = t[2:] / t[1:-1]
    spread = np.sqrt((longer[:-1] * shrink) ** 2 + (shorter[:-1] * shrink + longer[1:]) ** 2 + shorter[1:] ** 2)
    residuals = np.abs(extrapolants[:-1] - extrapolants[1:]) * (t[2:] / spread)
    lost = np.isnan(residuals)
    residuals[-POOLED:] = np.fmax.reduce(residuals[-POOLED:], axis=0)
    residuals[lost] = np.inf
    noise = np.fmax(from_short(np.maximum, residuals), floor[2:])
    errors = noise * (ERROR_MARGIN * np.hypot(longer[1:], shorter[1:]) / t[2:])
    return Tableau(np.where(lost, 0.0, extrapolants[1:]), errors, noise)
