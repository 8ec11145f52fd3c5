"""Measures the rounding noise of a computed result, which includes the effect of its conditioning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from .formats import DOUBLE, SINGLE, Table, Vector, epsilon, finite, has_few_bits, largest
from .precision import MOST_NOISE, rounding_inside

Results = Sequence[Vector]
# This gives the result with each argument moved by up to the given share of itself, in the numbered random way.
Perturbed = Callable[[float, int], Results]

UNROUND = (1.37, 0.71)  # These factors change every bit of a direction.
JITTER = 4  # A move of this many roundings changes the last bits of most entries.
DOUBLE_JITTER = 32  # float64 can afford a move of this many roundings, which leaves a tie for certain.
SAMPLES = 4  # This many samples still have a range when the farthest is left out.
ZERO_SAMPLES = 12  # What rounding leaves of a zero is often exactly zero, so it takes this many samples to see.
MOST_SAMPLES = 64  # A cancellation that leaves few bits scatters rarely, so it gets up to this many samples.
ROUNDED_DIRECTION = 16 * SINGLE  # A direction rounded to float32 may leave this share of the largest entry anywhere.
POOLED_QUANTILE = 0.9  # This quantile stands for a block's noise, so that a few very noisy entries excuse no others.


def jitter(rounding: float) -> float:
    """A relative move that changes the last bits of most entries."""
    return rounding * (DOUBLE_JITTER if rounding <= DOUBLE else JITTER)


def scatter(perturbed: Perturbed, centre: Results, size: float, negligible: float, linear: bool) -> list[Vector]:
    """How far each entry moves when the arguments move by `size`. Those below `negligible` may be only rounding.

    The result at the point itself takes no part, or a rule that is wrong only at a special point would pass for a
    noisy one. `linear` says that the result is a derivative.
    """
    samples = [perturbed(size, turn) for turn in range(SAMPLES)]
    if any(block.size and largest(block) <= negligible for sample in (centre, *samples) for block in sample):
        samples += [perturbed(size, turn) for turn in range(SAMPLES, ZERO_SAMPLES)]
    while linear and len(samples) < MOST_SAMPLES and any(map(_unsampled, centre, zip(*samples, strict=True))):
        samples.append(perturbed(size, len(samples)))
    ranges = [_range(np.stack(values)) for values in zip(*samples, strict=True)]
    for most, *values in zip(ranges, centre, *samples, strict=True):
        if max(map(largest, values)) <= negligible:  # Few samples of a zero show its rounding, so every one counts.
            np.maximum(most, finite(np.ptp(values, axis=0)), out=most)

    # Narrower arithmetic may hide inside, within whose levels so small a move changes nothing.
    bounds = list(pairwise([0, *accumulate(block.size for block in centre)]))
    blocks = [slice(*ends) for ends in bounds if ends[0] < ends[1]]
    # A derivative may jump at kinks all around, which over the width of 16-bit levels would pass for noise.
    dtypes = ["float32"] if linear else list(MOST_NOISE)
    for dtype in dtypes:
        if size < epsilon(dtype) and blocks:
            inside = rounding_inside(
                lambda t: np.concatenate(perturbed(t, 0)), np.concatenate(centre), blocks, dtype, levels=False
            )
            ranges = [np.maximum(most, inside[start:stop]) for most, (start, stop) in zip(ranges, bounds, strict=True)]
    return ranges


def direction_rounding(scaled: Callable[[float], Results], centre: Results, whole: float) -> list[Vector]:
    """The noise of a linear rule that rounds its direction, and so is exact in a factor of two but in no other.

    What that leaves of a zero is small only beside `whole`, the largest entry of the derivative.
    """
    noises = []
    for block, doubled, *others in zip(centre, *map(scaled, (2, *UNROUND)), strict=True):
        gaps = finite(np.abs(np.stack(others) - block)).max(axis=0)
        limit = max(ROUNDED_DIRECTION * whole, max(MOST_NOISE.values()) * largest(block))
        is_rounding = np.array_equal(doubled, block, equal_nan=True) and largest(gaps) <= limit
        noises.append(gaps / 2 if is_rounding else np.zeros(gaps.size))
    return noises


def pooled(noise: Vector) -> Vector:
    """The noise that most entries of a block have is allowed in any, since a few samples of its own can be lucky."""
    return np.maximum(noise, np.quantile(noise, POOLED_QUANTILE)) if noise.size else noise


def _unsampled(centre: Vector, samples: Sequence[Vector]) -> bool:
    """Whether a block has the few bits that a cancellation leaves, and yet shows no scatter."""
    return bool(finite(centre).any() and has_few_bits(finite(centre)) and not _range(np.stack(samples)).any())


def _range(samples: Table) -> Vector:
    """The range of each column without its farthest sample, which may have stayed on the special point."""
    samples.sort(axis=0)
    return 2 * finite(np.fmin(samples[-2] - samples[0], samples[-1] - samples[1]))
