"""A function between flat real vectors, at one point. This is all that finite differences see."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .bisection import restricted
from .formats import FORMATS, Mask, Vector, clear_of_zero, epsilon, finite, rounded

Blocks = Sequence[slice]  # Each is one array among the arguments or the results, and none is empty.

MEDIAN_SAMPLE = 1024  # This many entries give a median closely enough to choose a step.
GROWTH = 2.0**8  # An entry's step may grow by this factor, and a short step then still leaves it on its side of zero.


def typical(sizes: Vector) -> float:
    """The median of the sizes that are not zero, or else 1."""
    for sample in (sizes[:: max(1, sizes.size // MEDIAN_SAMPLE)], sizes):
        if (positive := sample[sample > 0]).size:
            return float(np.partition(positive, positive.size // 2)[positive.size // 2])
    return 1.0


def share_goals(norms: Vector, counts: Vector) -> Vector:
    """The share of a change that each entry of a block should have, given the norms of the blocks' present shares."""
    middle = np.sort(norms[counts > 0])[np.count_nonzero(counts) // 2] or norms.max() or 1.0
    return np.asarray(np.maximum(norms, middle) / np.sqrt(np.maximum(counts, 1)))


def length_for_share(xp: Any, scale: Any, reach: Any, slopes: Any, goal: Any) -> Any:
    """The step that gives an entry that share, between its scale and its reach. Without a slope it is the reach."""
    lengths = xp.astype(goal / xp.abs(slopes), scale.dtype, copy=False)
    return xp.maximum(xp.where(lengths < reach, lengths, reach), scale)


def starts(blocks: Blocks) -> list[int]:
    return [block.start for block in blocks]


def block_max(values: Vector, blocks: Blocks) -> Vector:
    """The largest value in each block of the last axis."""
    return np.asarray(np.maximum.reduceat(values, starts(blocks), axis=-1))


def expand(values: Vector | Mask | Sequence[float], blocks: Blocks) -> Vector:
    """Repeat a value for each block over the block's entries."""
    return np.asarray(values).repeat([block.stop - block.start for block in blocks], axis=-1)


def block_peaks(values: Vector, blocks: Blocks) -> Vector:
    """For each entry, the largest value in its block."""
    return expand(block_max(values, blocks), blocks)


def block_of(index: int, blocks: Blocks) -> int:
    return bisect_right(blocks, index, key=lambda block: block.start) - 1


@dataclass(frozen=True, eq=False)
class Function:
    """A size is the modulus of the real or complex number that an entry belongs to, or zero if that is not finite."""

    displaced: Callable[[Vector], Vector]  # This gives f(x + step), which is NaN outside the domain.
    x: Vector
    y: Vector
    x_size: Vector
    y_size: Vector
    inputs: Blocks
    outputs: Blocks
    dtype: str  # This is the narrowest among the inputs.
    output_epsilon: Vector
    complex_outputs: Blocks  # In these, each real part is followed by its imaginary part.
    tangent: Vector  # Both directions are random, with entries from 1/2 to 1 in size where the primal is finite.
    cotangent: Vector
    accuracy: float = 0.0  # The rule is declared to be off by this share of its largest entry at most.
    unseen: float = 0.0  # An error of this share is too small to show in the dtype that the function is used in.
    cancelled: float = 0.0  # If the function is itself a derivative, its slopes may carry this much rounding.
    coarsest: float = 0.1  # A resolution coarser than this has shown nothing.

    @cached_property
    def epsilon(self) -> float:
        """The unit roundoff of the narrowest dtype, in or out."""
        return max(epsilon(self.dtype), float(self.output_epsilon.max()))

    @property
    def declared(self) -> float:
        """The share by which the rule may be off, beyond the relative tolerance."""
        return max(self.accuracy, self.unseen)

    @cached_property
    def _typical(self) -> Vector:
        return expand([typical(self.x_size[block]) for block in self.inputs], self.inputs)

    @cached_property
    def scale(self) -> Vector:
        """The length to which each entry's steps are relative: its own size, or at zero that of its block."""
        least = 2.0 ** FORMATS[self.dtype].lowest / epsilon(self.dtype) ** 0.5
        return np.asarray(np.maximum(np.where(self.x_size > 0, self.x_size, self._typical), least))

    @cached_property
    def reach(self) -> Vector:
        """The length to which steps may grow, since a small entry may only be added to larger numbers."""
        return np.maximum(np.maximum(self.scale, self._typical), 1.0)

    @cached_property
    def relative(self) -> Vector:
        """A random direction that moves every entry in proportion to its scale."""
        return self.direction(self.scale)

    def direction(self, lengths: Vector) -> Vector:
        return rounded(self.tangent * lengths, self.dtype)

    def outward(self, lengths: Vector) -> Vector:
        """A direction that moves no entry towards zero, where many domains end."""
        signs = self.x + 0.0  # The sum turns a negative zero positive.
        direction: Vector = np.copysign(self.direction(lengths), signs)
        return direction

    @cached_property
    def units(self) -> Vector:
        """How far each entry moves when it moves alone.

        No seed changes this, so none changes what an entry's own steps show. The multiples of the scale are spread
        over both signs and are never 1, at which a rule that is not linear can be right.
        """
        spread = np.arange(1, self.x.size + 1) * np.sqrt(2) % 1
        return rounded(clear_of_zero(spread) * self.scale * (self.tangent != 0), self.dtype)

    def unit(self, entry: int) -> Vector:
        return restricted(self.units, entry)

    def within(self, block: int) -> Vector:
        """The relative direction, in one input block alone."""
        return restricted(self.relative, self.inputs[block])

    def change(self, direction: Vector, step: float) -> Vector:
        """f(x + step * direction) - f(x), which is zero for an output that is not finite at x."""
        change = self.displaced(step * direction)
        change -= self.y
        change[self.left_out] = 0
        return change

    def terms(self, slope: Vector) -> Vector:
        """For each output, the size of the terms that it is computed from: its own, and that of its slope."""
        return self.y_size + np.abs(finite(slope))

    def other_parts(self, values: Vector) -> Vector:
        """For each part of a complex output, the value of its other part. A real output gets zero."""
        other = np.zeros(values.size)
        for block in self.complex_outputs:
            other[block] = values[block].reshape(-1, 2)[:, ::-1].ravel()
        return other

    @cached_property
    def left_out(self) -> Mask:
        return ~np.isfinite(self.y)
