"""Slopes of a function computed in 16 bits. No three steps have digits to spare, so a polynomial is fitted to many."""

from __future__ import annotations

import numpy as np

from .formats import Table, Vector
from .richardson import ERROR_MARGIN, Tableau
from .steps import MOST_STEPS


def fit(steps: Vector, changes: Table, floor: Table, power: int) -> Tableau:
    """A least-squares fit to each of several ranges of steps. The arguments are those of `extrapolate`."""
    values, errors, noises = [], [], []
    fewest = MOST_STEPS // 3  # The residuals of a fit to fewer steps would not measure the noise.
    for first in range(0, max(1, steps.size - fewest + 1), fewest // 2 - 1):
        reach, samples = steps[first], changes[first:]
        basis = (steps[first:, None] / reach) ** (1 + power * np.arange(3))
        plain, richer = np.linalg.pinv(basis[:, :2]), np.linalg.pinv(basis)
        coefficients = plain @ samples
        scatter = np.sqrt(((samples - basis[:, :2] @ coefficients) ** 2).sum(axis=0) / (len(samples) - 2))
        noise = np.maximum(scatter, floor[-1] / np.sqrt(3) / power)  # A rounding error is uniformly distributed.
        # One more term shows what the polynomial misses. A one-sided change also carries the centre's own rounding.
        truncation = np.abs(richer[0] @ samples - coefficients[0])
        offset = abs(plain[0].sum()) * floor[-1] if power == 1 else 0.0
        values.append(coefficients[0] / reach)
        errors.append((ERROR_MARGIN * noise * np.linalg.norm(plain[0]) + truncation + offset) / reach)
        noises.append(noise)
    return Tableau(np.nan_to_num(values), np.nan_to_num(errors, nan=np.inf), np.nan_to_num(noises, nan=np.inf))
