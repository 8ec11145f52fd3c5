"""The one comparison of two computed results, whose allowance grows with their measured noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .formats import FORMATS, Mask, Vector, epsilon, largest
from .tolerances import ROUNDINGS

Noise = Callable[[], Sequence[Vector]]


@dataclass(frozen=True)
class Difference:
    """The worst entry of a block that differs by more than is allowed."""

    block: int
    index: int
    got: float
    expected: float
    allowance: float
    scale: float
    wrong: Mask


def together(*sources: Noise) -> Noise:
    """The noise of a difference of results."""
    return lambda: [np.asarray(sum(parts)) for parts in zip(*(source() for source in sources), strict=True)]


def difference(
    got: Sequence[Vector], expected: Sequence[Vector], dtypes: Sequence[str], tolerance: float, noise: Noise
) -> Difference | float:
    """The first difference, or else the resolution, which is infinite if there was nothing finite to compare.

    Each block is held to its own largest entry. The noise is measured only if the tolerance alone does not settle it.
    """
    measured: Sequence[Vector] | None = None
    resolutions = []
    for block, (ours, theirs, dtype) in enumerate(zip(got, expected, dtypes, strict=True)):
        gaps, scale = np.abs(ours - theirs), largest(theirs)
        if not gaps.size:
            continue
        if not gaps.max() <= tolerance * scale:
            comparable = np.isfinite(theirs)
            if not comparable.any():
                continue
            gaps = np.where(comparable, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf), 0.0)
        if gaps.max() <= tolerance * scale:
            resolutions.append(tolerance)
            continue
        measured = noise() if measured is None else measured
        underflow = ROUNDINGS * epsilon(dtype) * 2.0 ** FORMATS[dtype].lowest  # Subnormal numbers are evenly spaced.
        allowed = tolerance * scale + measured[block] + underflow + np.zeros(gaps.size)
        if (wrong := gaps > allowed).any():
            worst = int(np.argmax(np.where(wrong, gaps, -1)))
            return Difference(
                block, worst, float(ours[worst]), float(theirs[worst]), float(allowed[worst]), scale, wrong
            )
        # A block that is nothing but rounding beside another has no scale of its own to be judged on.
        if scale > allowed.max() or scale > tolerance * max(map(largest, expected)):
            resolutions.append(float(allowed.max()) / scale)
    return max(resolutions, default=np.inf)
