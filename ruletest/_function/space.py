"""Where the checker keeps points, directions and results, and its arithmetic on them, one array at a time.

Small arrays are NumPy's, in float64. Large ones, and those on an accelerator, stay with their engine in their own
dtypes, and only statistics come back. No verdict may depend on which it is.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backend.protocol import Array, Backend
from .._numerics import formats
from .._numerics.formats import Host, Vector, epsilon
from .leaves import Leaf

Stored = Any  # This is an array as a space keeps it.


class Space(ABC):
    xp: Any  # This array API namespace computes with stored arrays.

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def stored(self, array: Array, copy: bool = True) -> Stored:
        """The values of an array of the engine. Without `copy`, a later write to that array may change them."""

    @abstractmethod
    def fresh(self, values: Stored, leaf: Leaf) -> Array:
        """A new array of the engine, with the leaf's dtype, strides and device."""

    @abstractmethod
    def to_host(self, values: Stored) -> Host:
        """As a NumPy array in float64."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], leaf: Leaf) -> Stored: ...

    @abstractmethod
    def random(self, leaf: Leaf, rng: np.random.Generator, dtype: str) -> Stored:
        """Random signs and magnitudes from 1/2 to 1, exact in that dtype."""

    @abstractmethod
    def rounded(self, values: Stored, dtype: str) -> Stored: ...

    @abstractmethod
    def apply(self, formula: Callable[..., Stored], *arrays: Any) -> Stored:
        """`formula(xp, *arrays)`, with float64 available. An engine may compile it, so it cannot branch on values."""

    @abstractmethod
    def reduce(self, statistic: Callable[..., list[Stored]], *arrays: Any) -> list[Vector]:
        """Like `apply`, for small results, which come to the host as float64 vectors."""

    @abstractmethod
    def largest(self, values: Stored) -> float:
        """The largest finite magnitude."""

    @abstractmethod
    def is_finite(self, values: Stored) -> bool: ...

    @abstractmethod
    def same_bits(self, one: Stored, other: Stored) -> bool: ...

    def uniform(self, leaf: Leaf, rng: np.random.Generator) -> Stored:
        """Uniform numbers between -1 and 1."""
        return leaf.shaped(rng.uniform(-1, 1, leaf.size))

    def ends(self, values: Stored) -> tuple[float, float]:
        """The least and the greatest entry of a real array that is not empty."""
        low, high = self.reduce(_ends, values)
        return float(low[0]), float(high[0])


class HostSpace(Space):
    xp = np

    def stored(self, array: Array, copy: bool = True) -> Host:
        return formats.wide_copy(self.backend.to_host(array))

    def fresh(self, values: Host, leaf: Leaf) -> Array:
        return self.backend.from_host(leaf.laid(np.asarray(values)), leaf.dtype, leaf.like)

    def to_host(self, values: Host) -> Host:
        return np.asarray(values)

    def zeros(self, shape: tuple[int, ...], leaf: Leaf) -> Host:
        return np.zeros(shape)

    def random(self, leaf: Leaf, rng: np.random.Generator, dtype: str) -> Host:
        return formats.rounded(leaf.shaped(formats.random_direction(rng, leaf.size)), dtype)

    def rounded(self, values: Host, dtype: str) -> Host:
        return formats.rounded(np.asarray(values), dtype)

    def apply(self, formula: Callable[..., Host], *arrays: Any) -> Host:
        return np.asarray(formula(np, *arrays))

    def reduce(self, statistic: Callable[..., list[Host]], *arrays: Any) -> list[Vector]:
        return [np.asarray(each, np.float64).reshape(-1) for each in statistic(np, *arrays)]

    def largest(self, values: Host) -> float:
        return formats.largest(np.asarray(values))

    def is_finite(self, values: Host) -> bool:
        return bool(np.isfinite(values).all())

    def same_bits(self, one: Host, other: Host) -> bool:
        return formats.same_bits(np.asarray(one), np.asarray(other))


class DeviceSpace(Space):
    """It holds real arrays only."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        assert backend.device
        self.device, self.xp = backend.device, backend.device.xp

    def stored(self, array: Array, copy: bool = True) -> Array:
        return self.device.copy(array, self.backend.dtype(array)) if copy else self.device.detached(array)

    def fresh(self, values: Array, leaf: Leaf) -> Array:
        return self.device.copy(values, leaf.dtype, leaf.strides if values.shape == leaf.shape else None, leaf.like)

    def to_host(self, values: Array) -> Host:
        return formats.wide_copy(self.backend.to_host(values))

    def zeros(self, shape: tuple[int, ...], leaf: Leaf) -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, leaf.dtype), device=getattr(leaf.like, "device", None))

    def random(self, leaf: Leaf, rng: np.random.Generator, dtype: str) -> Array:
        return self.device.direction(int(rng.integers(2**31)), leaf.shape, dtype, leaf.like)

    def uniform(self, leaf: Leaf, rng: np.random.Generator) -> Array:
        return self.apply(_closed_gap, self.random(leaf, rng, "float32"))

    def rounded(self, values: Array, dtype: str) -> Array:
        return values if epsilon(self.backend.dtype(values)) >= epsilon(dtype) else self.device.copy(values, dtype)

    def apply(self, formula: Callable[..., Array], *arrays: Any) -> Array:
        return self.device.apply(formula, *arrays)

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[Vector]:
        return self.device.reduce(statistic, *arrays)

    def largest(self, values: Array) -> float:
        if 0 in values.shape:
            return 0.0
        low, high = self.ends(values)
        return max(high, -low) if math.isfinite(high - low) else float(self.reduce(_largest_finite, values)[0][0])

    def is_finite(self, values: Array) -> bool:
        return 0 in values.shape or all(map(math.isfinite, self.ends(values)))

    def same_bits(self, one: Array, other: Array) -> bool:
        return self.device.same_bits(one, other)


def space_for(backend: Backend, arrays: Sequence[Any]) -> Space:
    """The space for a function that has these among its arguments and results."""
    owned = [array for array in arrays if backend.owns(array)]
    if backend.device is None or any(formats.is_complex(backend.dtype(array)) for array in owned):
        return HostSpace(backend)
    large = sum(math.prod(array.shape) for array in owned) > backend.device.most_host_entries
    # Compiling each statistic for an accelerator takes far longer than fetching a small array from it.
    stays = not backend.compiles_each_shape and any(map(backend.device.is_accelerator, owned))
    return DeviceSpace(backend) if large or stays else HostSpace(backend)


def _ends(xp: Any, values: Stored) -> list[Stored]:
    return [xp.min(values), xp.max(values)]


def _largest_finite(xp: Any, values: Array) -> list[Array]:
    return [xp.max(xp.where(xp.isfinite(values), xp.abs(values), 0))]


def _closed_gap(xp: Any, direction: Array) -> Array:
    """A direction has no entries between -1/2 and 1/2, and this stretches the rest over them."""
    return 2 * direction - xp.sign(direction)
