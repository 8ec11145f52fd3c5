"""Sliding windows as a gather, and their adjoint as a scatter: what convolution and pooling are made of."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ruletest.formulas import XP, Array


@dataclass(frozen=True)
class Windows:
    """Windows over the last axes of an array, which have the lengths `space`."""

    space: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def grid(self) -> tuple[int, ...]:
        """How many windows there are along each axis."""
        spans = (self.dilation * (size - 1) + 1 for size in self.kernel)
        return tuple(
            (n + 2 * self.padding - span) // self.stride + 1 for n, span in zip(self.space, spans, strict=True)
        )

    @cached_property
    def table(self) -> NDArray[np.intp]:
        """The flat position of each (tap, window). Padding is one extra position at the end."""
        rank, size = len(self.space), math.prod(self.space)
        positions = np.pad(np.arange(size).reshape(self.space), self.padding, constant_values=size)
        taps, corners = np.indices(self.kernel).reshape(rank, -1, 1), np.indices(self.grid).reshape(rank, 1, -1)
        return np.asarray(positions[tuple(self.dilation * taps + self.stride * corners)])

    def gather(self, xp: XP, x: Array, fill: float = 0.0) -> Array:
        """(..., *space) to (..., taps, windows)."""
        flat = xp.reshape(x, (*x.shape[: -len(self.space)], math.prod(self.space)))
        if self.padding:
            flat = xp.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(0, 1)], value=fill)
        return xp.take(flat, xp.asarray(self.table), axis=-1)

    def scatter(self, xp: XP, patches: Array) -> Array:
        """The adjoint of `gather`: overlapping windows add up."""
        batch = patches.shape[:-2]
        zeros = xp.zeros((*batch, math.prod(self.space) + 1), dtype=patches.dtype)
        flat = xp.scatter_add(zeros, xp.asarray(self.table), patches, axis=-1)
        return xp.reshape(flat[..., :-1], (*batch, *self.space))

    def arrange(self, xp: XP, v: Array) -> Array:
        """(..., windows) to (..., *grid)."""
        return xp.reshape(v, (*v.shape[:-1], *self.grid))

    def flatten(self, xp: XP, v: Array) -> Array:
        """(..., *grid) to (..., windows)."""
        return xp.reshape(v, (*v.shape[: -len(self.space)], math.prod(self.grid)))
