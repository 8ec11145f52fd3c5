"""The floating arrays among a function's arguments and results, and their values as flat real vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._graph.memory import extent
from .._numerics.formats import Host, Vector, is_complex, reals

Strides = tuple[int, ...]  # These count items.


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Strides:
    """Those of an array without gaps, whose axes lie in memory in that order, the slowest first."""
    lengths = [shape[axis] for axis in order]
    return tuple(math.prod(lengths[list(order).index(axis) + 1 :]) for axis in range(len(shape)))


def strides_like(array: Any, shape: Sequence[int] | None = None) -> Strides | None:
    """Dense strides with the array's order of axes, unless that is the usual one. By default they are for its shape."""
    if (place := extent(array)) is None or 0 in place.strides:
        return None
    order = sorted(range(len(place.shape)), key=lambda axis: -abs(place.strides[axis]))
    long = [axis for axis in order if place.shape[axis] > 1]
    shape = place.shape if shape is None else shape
    return None if long == sorted(long) or len(shape) != len(order) else dense_strides(shape, order)


def strides_of(array: Any) -> Strides | None:
    """The array's own, if it has memory."""
    place = extent(array)
    return tuple(step // place.itemsize for step in place.strides) if place else None


def laid(host: Host, strides: Strides | None) -> Host:
    """The same values with those strides."""
    if strides is None or not host.size:
        return host
    reaches = [step * (length - 1) for step, length in zip(strides, host.shape, strict=True)]
    memory, start = np.zeros(1 + sum(map(abs, reaches)), host.dtype), -sum(min(reach, 0) for reach in reaches)
    array: Host = np.ndarray(
        host.shape, host.dtype, memory, start * host.itemsize, np.multiply(strides, host.itemsize).tolist()
    )
    array[...] = host
    return array


def customary_bounds(least: float, greatest: float) -> tuple[float, float]:
    """What an array with that range may be meant for: probabilities, sizes or any numbers. Kernels assert those."""
    if least < 0:
        return -math.inf, math.inf
    return 0.0, 1.0 if greatest <= 1 else math.inf


def keeps_custom(given: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether the other range of entries lies within the customary bounds of the given one."""
    low, high = customary_bounds(*given)
    return not (other[0] < low or other[1] > high)


@dataclass(frozen=True, eq=False)
class Leaf:
    """A floating array among the arguments or results."""

    name: Callable[[], str]  # A path costs a walk, and most are never printed.
    shape: tuple[int, ...]
    dtype: str
    like: Any = None  # New arrays go on this one's device.
    strides: Strides | None = None  # New arrays have these, and by default are contiguous.
    bounds: tuple[float, float] | None = None  # The function is never called with an entry outside these.
    view: Callable[[Any], Any] = lambda array: array  # Each new array of the engine passes through this.

    @property
    def path(self) -> str:
        return self.name()

    @property
    def complex(self) -> bool:
        return is_complex(self.dtype)

    @cached_property
    def size(self) -> int:
        """The count of real numbers."""
        return math.prod(self.shape) * (2 if self.complex else 1)

    def shaped(self, vector: Vector) -> Host:
        """The inverse of `reals`."""
        if not self.complex:
            return vector.reshape(self.shape)
        # Pairs may start at an odd place in a longer vector. NumPy reads those, but an engine's vector loads crash.
        return vector.copy().view(np.complex128).reshape(self.shape)

    def laid(self, host: Host) -> Host:
        """The same values with the leaf's strides, unless they are a chunk of such arrays."""
        return laid(host, self.strides if host.shape == self.shape else None)

    def admits(self, least: float, greatest: float) -> bool:
        return self.bounds is None or not (least < self.bounds[0] or greatest > self.bounds[1])

    def entry(self, index: int) -> str:
        """The name of an entry of `reals`, as in `x[2, 0]` or `Im z[1]`."""
        part = ("Re ", "Im ")[index % 2] if self.complex else ""
        place = np.unravel_index(index // 2 if self.complex else index, self.shape) if self.shape else ()
        return f"{part}{self.path}" + (f"[{', '.join(map(str, place))}]" if place else "")


def joined(hosts: Sequence[Host]) -> Vector:
    """The arrays as one real vector."""
    return reals(hosts[0]) if len(hosts) == 1 else np.concatenate([reals(host) for host in hosts])


def spans(leaves: Sequence[Leaf]) -> list[slice]:
    """Where each leaf lies in the joined vector."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(leaf.size for leaf in leaves)])]


def split(vector: Vector, leaves: Sequence[Leaf]) -> list[Host]:
    return [leaf.shaped(vector[span]) for leaf, span in zip(leaves, spans(leaves), strict=True)]
