"""Slopes of a function computed in 16 bits. No three rungs have digits to spare, so a polynomial is fitted to many."""

from __future__ import annotations

import numpy as np

from .._subject.leaves import Vector
from .extrapolation import MARGIN, Candidates
from .ladder import Table

FEWEST_RUNGS = 12  # in a fit, so that its residuals measure the noise
STRIDE = 5  # rungs between the longest steps of two fits
UNIFORM = 3**-0.5  # the typical size of a rounding, over its largest


def fits(steps: Vector, changes: Table, floor: Table, power: int) -> Candidates:
    """One candidate for each range of steps from the shortest up. The arguments are those of `windows`."""
    values, bars, noises = [], [], []
    for first in range(0, max(1, steps.size - FEWEST_RUNGS + 1), STRIDE):
        reach, samples = steps[first], changes[first:]
        basis = (steps[first:, None] / reach) ** (1 + power * np.arange(3))
        plain, richer = np.linalg.pinv(basis[:, :2]), np.linalg.pinv(basis)
        coefficients = plain @ samples
        scatter = np.sqrt(((samples - basis[:, :2] @ coefficients) ** 2).sum(axis=0) / (len(samples) - 2))
        noise = np.maximum(scatter, UNIFORM * floor[-1] / power)
        # One more term shows what the polynomial misses. A one-sided change also carries the centre's own rounding.
        truncation = np.abs(richer[0] @ samples - coefficients[0])
        offset = abs(plain[0].sum()) * floor[-1] if power == 1 else 0.0
        values.append(coefficients[0] / reach)
        bars.append((MARGIN * noise * np.linalg.norm(plain[0]) + truncation + offset) / reach)
        noises.append(noise)
    return Candidates(np.nan_to_num(values), np.nan_to_num(bars, nan=np.inf), np.nan_to_num(noises, nan=np.inf))
