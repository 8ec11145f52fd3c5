"""Sums, products, extremes and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ruletest._backend.protocol import Array
from ruletest._rules.tape import Lanes, Primitive, apply, concrete

from .define import conj, linear
from .namespace import operation

Axes = int | tuple[int, ...] | None


def trailing(x: Array, axis: Axes) -> tuple[int, ...]:
    """The axes counted from the end, where a leading chunk axis does not move them."""
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return tuple(axis - x.ndim for axis in axes)


def _kept(x: Array, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis - x.ndim in axes else length for axis, length in enumerate(x.shape))


def _typed(x: Array, dtype: Any) -> Array:
    return x if dtype is None else x.astype(dtype)


@operation("sum")
def total(x: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    axes, shape = trailing(x, axis), x.shape

    def add_up(a: Array, lanes: Lanes = ()) -> Array:
        return a.sum(axis=axes, keepdims=keepdims)

    def repeat(t: Array, lanes: Lanes) -> Array:
        return np.broadcast_to(t.reshape(lanes + _kept(x, axes)), lanes + shape).copy()

    return linear("sum", _typed(x, dtype), add_up, add_up, repeat)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[axis] for axis in trailing(x, axis))


@operation("mean")
def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return total(x, axis, keepdims=keepdims) / _count(x, axis)


@operation("var")
def var(x: Array, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Array:
    centred = x - mean(x, axis, keepdims=True)
    return total((centred * conj(centred)).real, axis, keepdims=keepdims) / max(_count(x, axis) - correction - ddof, 0)


@operation("std")
def std(x: Array, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Array:
    return np.sqrt(var(x, axis, correction=correction, ddof=ddof, keepdims=keepdims))


def _register_extreme(name: str, primal: Callable[..., Array]) -> None:
    @operation(name)
    def extreme(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        axes, values = trailing(x, axis), concrete(x)
        hits = values == primal(values, axis=axes, keepdims=True)
        # Tied entries share the derivative evenly, so that their shares add up to one.
        weights = (hits / hits.sum(axis=axes, keepdims=True)).astype(x.dtype)
        primitive = Primitive(
            name,
            lambda xs: [primal(xs[0], axis=axes, keepdims=True)],
            lambda xs, ys, tangents, lanes: [np.sum(tangents[0] * weights, axis=axes, keepdims=True)],
            lambda xs, ys, cotangents, lanes, wanted: [cotangents[0] * weights],
        )
        result = apply(primitive, (x,))[0]
        return result if keepdims else np.squeeze(result, axes)


_register_extreme("max", np.max)
_register_extreme("min", np.min)


@operation("prod")
def prod(x: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """By halving, with no division, so that every order of derivative is right at zeros."""
    axes = trailing(x, axis)
    rest = tuple(length for axis, length in enumerate(x.shape) if axis - x.ndim not in axes)
    rows = np.moveaxis(_typed(x, dtype), axes, range(len(axes))).reshape((_count(x, axes), *rest))
    while len(rows) != 1:
        if len(rows) % 2 or not len(rows):
            rows = np.concatenate([rows, np.ones((1, *rest), rows.dtype)])
        else:
            rows = rows[::2] * rows[1::2]
    return rows.reshape(_kept(x, axes) if keepdims else rest)


def _along(x: Array, axis: int | None, dtype: Any, initial: int | None) -> tuple[Array, int]:
    """The array to run along, led by the initial value if there is one, and the axis counted from the end."""
    x = _typed(x.reshape(-1) if axis is None else x, dtype)
    last = normalize_axis_index(axis or 0, x.ndim) - x.ndim
    if initial is not None:
        x = np.concatenate([np.full(_kept(x, (last,)), initial, x.dtype), x], last)
    return x, last


@operation("cumulative_sum", "cumsum")
def cumulative_sum(x: Array, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Array:
    x, last = _along(x, axis, dtype, 0 if include_initial else None)
    return linear(
        "cumulative_sum",
        x,
        lambda a: np.cumsum(a, last),
        lambda t, lanes: np.cumsum(t, last),
        lambda t, lanes: np.flip(np.cumsum(np.flip(t, last), last), last),
    )


def _scan(combine: np.ufunc, x: Array, axis: int) -> Array:
    """By doubling the reach, which like `prod` does not divide."""
    rows, reach = np.moveaxis(x, axis, 0), 1
    while reach < len(rows):
        rows = np.concatenate([rows[:reach], combine(rows[reach:], rows[:-reach])])
        reach *= 2
    return np.moveaxis(rows, 0, axis)


@operation("cumulative_prod", "cumprod")
def cumulative_prod(x: Array, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Array:
    return _scan(np.multiply, *_along(x, axis, dtype, 1 if include_initial else None))


@operation("cumulative_logsumexp")
def cumulative_logsumexp(x: Array, *, axis: int = -1) -> Array:
    return _scan(np.logaddexp, x, axis)
