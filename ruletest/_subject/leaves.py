"""Leaves, their dtypes, and their values on the host, which are always float64 or complex128."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Host = NDArray[Any]
Vector = NDArray[np.float64]
Layout = Callable[[Host], Host]  # the same values with other strides

# The bits of the significand, and the exponents of the smallest normal number and of overflow.
FORMATS = {
    "float64": (53, -1022, 1024),
    "float32": (24, -126, 128),
    "float16": (11, -14, 16),
    "bfloat16": (8, -126, 128),
    "complex128": (53, -1022, 1024),
    "complex64": (24, -126, 128),
    "complex32": (11, -14, 16),
}
COMPLEX_OF = {"float64": "complex128", "float32": "complex64"}


def epsilon(dtype: str) -> float:
    """The largest relative error of one rounding."""
    return 2.0 ** -FORMATS[dtype][0]


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def widened(dtype: str) -> str:
    return "complex128" if is_complex(dtype) else "float64"


def wide_copy(host: Host) -> Host:
    return np.array(host, dtype=np.complex128 if host.dtype.kind == "c" else np.float64, order="C")


def reals(host: Host) -> Vector:
    """A flat view, with real and imaginary parts side by side, so that the dot product is Re<u, v>."""
    return np.ascontiguousarray(host).reshape(-1).view(np.float64)


def rounded(host: Host, dtype: str) -> Host:
    """The nearest values that have no more bits than the dtype."""
    bits = FORMATS[dtype][0]
    if bits == FORMATS["float64"][0]:
        return host
    fraction, exponent = np.frexp(reals(host))
    values: Host = np.ldexp(np.rint(fraction * 2.0**bits), exponent - bits).view(host.dtype).reshape(host.shape)
    return values


def largest(values: Host) -> float:
    """The largest finite magnitude."""
    flat = reals(values)
    top = max(flat.max(), -flat.min()) if flat.size else 0.0
    return abs(float(top)) if math.isfinite(top) else float(np.abs(flat[np.isfinite(flat)]).max(initial=0.0))


def fit_in_bits(values: Vector, bits: int) -> bool:
    """Whether no value has more significant bits than that."""
    levels = np.ldexp(np.frexp(values)[0], bits)
    return bool((levels == np.rint(levels)).all())


def same_bits(one: Host, other: Host) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    ours, theirs = (np.ascontiguousarray(host).reshape(-1).view(np.uint8) for host in (one, other))
    return np.array_equal(ours, theirs)


def stored_as(order: tuple[int, ...]) -> Layout:
    """The dense layout whose axes lie in memory in that order, the slowest first."""

    def layout(host: Host) -> Host:
        if host.ndim != len(order):  # a chunk of such arrays
            return host
        return np.ascontiguousarray(host.transpose(order)).transpose(np.argsort(order))

    return layout


def layout_of(host: Host) -> Layout | None:
    """The order of an array's axes in memory, unless it is the usual one."""
    if host.flags.c_contiguous or 0 in host.strides:
        return None
    return stored_as(tuple(sorted(range(host.ndim), key=lambda axis: -abs(host.strides[axis]))))


def direction(rng: np.random.Generator, size: int) -> Vector:
    """Random signs, and magnitudes from 1/2 to 1: no entry is small enough to hide a fault."""
    values = rng.random(size)
    values -= 0.5
    values += np.copysign(0.5, values)
    return values


@dataclass(frozen=True, eq=False)
class Leaf:
    """A floating array among the arguments or results."""

    name: Callable[[], str]  # a path costs a walk, and most are never printed
    shape: tuple[int, ...]
    dtype: str
    like: Any = None  # the caller's array, for its device
    layout: Layout | None = None

    @property
    def path(self) -> str:
        return self.name()

    @property
    def complex(self) -> bool:
        return is_complex(self.dtype)

    @property
    def size(self) -> int:
        """The count of real numbers."""
        return math.prod(self.shape) * (2 if self.complex else 1)

    def shaped(self, vector: Vector) -> Host:
        """The inverse of `reals`."""
        return (vector.view(np.complex128) if self.complex else vector).reshape(self.shape)

    def laid(self, host: Host) -> Host:
        return host if self.layout is None else self.layout(host)

    def random(self, rng: np.random.Generator) -> Host:
        return rounded(self.shaped(direction(rng, self.size)), self.dtype)

    def entry(self, index: int) -> str:
        """The name of an entry of `reals`, as in `x[2, 0]` or `Im z[1]`."""
        part = ("Re ", "Im ")[index % 2] if self.complex else ""
        place = np.unravel_index(index // 2 if self.complex else index, self.shape) if self.shape else ()
        return f"{part}{self.path}" + (f"[{', '.join(map(str, place))}]" if place else "")
