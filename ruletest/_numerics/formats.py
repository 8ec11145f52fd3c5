"""Floating-point formats, and arrays on the host, which are always float64 or complex128."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Host = NDArray[Any]
Vector = NDArray[np.floating[Any]]
Table = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


class Format(NamedTuple):
    bits: int  # The significand has this many.
    lowest: int  # The smallest normal number is two to this power.
    highest: int  # Two to this power overflows.


EIGHT_BITS = {
    "float8_e3m4": Format(5, -2, 4),
    "float8_e4m3": Format(4, -6, 8),
    "float8_e4m3fn": Format(4, -6, 9),
    "float8_e4m3fnuz": Format(4, -7, 8),
    "float8_e4m3b11fnuz": Format(4, -10, 5),
    "float8_e5m2": Format(3, -14, 16),
    "float8_e5m2fnuz": Format(3, -15, 16),
}
FORMATS = {
    "float64": Format(53, -1022, 1024),
    "float32": Format(24, -126, 128),
    "float16": Format(11, -14, 16),
    "bfloat16": Format(8, -126, 128),
    **EIGHT_BITS,
    "complex128": Format(53, -1022, 1024),
    "complex64": Format(24, -126, 128),
    "complex32": Format(11, -14, 16),
    # NumPy's long double has more bits, but the host keeps only these.
    "float128": Format(53, -1022, 1024),
    "complex256": Format(53, -1022, 1024),
}
COMPLEX_OF = {"float64": "complex128", "float32": "complex64"}


def epsilon(dtype: str) -> float:
    """The unit roundoff, which is the largest relative error of one rounding."""
    return 2.0 ** -FORMATS[dtype].bits


DOUBLE, SINGLE = epsilon("float64"), epsilon("float32")
PERIOD = 65_521  # Longer directions repeat, since drawing is slow. No stride of an array is likely to be this prime.
SQUARABLE = 1e140  # Within this factor of 1, a sum of squares loses no digit to underflow, and cannot overflow.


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
    if epsilon(dtype) == DOUBLE:
        return host
    bits, (fraction, exponent) = FORMATS[dtype].bits, np.frexp(reals(host))
    values: Host = np.ldexp(np.rint(fraction * 2.0**bits), exponent - bits).view(host.dtype).reshape(host.shape)
    return values


def finite(values: Vector) -> Vector:
    """The values, with zeros for those that are NaN or infinite."""
    return np.where(np.isfinite(values), values, 0.0)


def largest(values: Host) -> float:
    """The largest finite magnitude."""
    flat = reals(values)
    top = max(np.maximum.reduce(flat), -np.minimum.reduce(flat)) if flat.size else 0.0
    return abs(float(top)) if math.isfinite(top) else float(np.abs(finite(flat)).max())


def norms(values: Table, firsts: Sequence[int]) -> Table:
    """The Euclidean norms of the runs from these indices of the last axis, safe from overflow and underflow."""
    plain = np.sqrt(np.add.reduceat(values * values, firsts, axis=-1))
    if plain.min() > 1 / SQUARABLE and plain.max() < SQUARABLE:
        return np.asarray(plain)
    top = np.maximum.reduceat(np.abs(finite(values)), firsts, axis=-1)
    top[top == 0] = 1
    scaled = values / np.repeat(top, np.diff([*firsts, values.shape[-1]]), axis=-1)
    return np.asarray(top * np.sqrt(np.add.reduceat(scaled * scaled, firsts, axis=-1)))


def norm(values: Vector) -> float:
    return float(norms(values, [0])[0]) if values.size else 0.0


def power_of_two(size: float) -> float:
    """The least power of two above a size. Scaling by it changes no rounding."""
    return math.ldexp(1.0, min(math.frexp(size)[1], FORMATS["float64"].highest - 1))


def has_few_bits(values: Vector) -> bool:
    """Whether the values are as round as a function's own levels, or as what a cancellation leaves."""
    levels = np.ldexp(np.frexp(values)[0], FORMATS["bfloat16"].bits // 2 + 1)
    return bool((levels == np.rint(levels)).all())


def same_bits(one: Host, other: Host) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.dtype.char in "gG":  # A long double has padding, whose bits are arbitrary.
        one, other = wide_copy(one), wide_copy(other)
    ours, theirs = (np.ascontiguousarray(host).reshape(-1).view(np.uint8) for host in (one, other))
    return np.array_equal(ours, theirs)


def random_direction(rng: np.random.Generator, size: int) -> Vector:
    values = clear_of_zero(rng.random(min(size, PERIOD)))
    return values if size <= PERIOD else np.resize(values, size)


def clear_of_zero(values: Vector) -> Vector:
    """Map values from 0 to 1, in place, to both signs and magnitudes from 1/2 to 1, which cannot hide a fault."""
    values -= 0.5
    values += np.copysign(0.5, values)
    return values
