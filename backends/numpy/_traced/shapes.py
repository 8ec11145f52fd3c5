"""Operations that only move entries about."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from ruletest._backend.protocol import Array
from ruletest._rules.tape import Lanes, Primitive, apply, concrete
from ruletest._support.errors import Unsupported

from .._xp import xp as plain
from .define import Arrays, Tangents, align, array, cast, collect, linear
from .namespace import OPERATIONS, has_tracer, operation


@operation("reshape")
def reshape(x: Array, shape: Any, *, copy: bool | None = None) -> Array:
    before, after = x.shape, np.broadcast_to(False, x.shape).reshape(shape).shape
    return linear(
        "reshape",
        x,
        lambda a: a.reshape(after),
        lambda t, lanes: t.reshape(lanes + after),
        lambda t, lanes: t.reshape(lanes + before),
    )


@operation("permute_dims")
def permute_dims(x: Array, axes: Sequence[int] | None = None) -> Array:
    order = tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim)

    def permuted(t: Array, lanes: Lanes, order: Sequence[int]) -> Array:
        return t.transpose((*range(len(lanes)), *(axis + len(lanes) for axis in order)))

    return linear(
        "permute_dims",
        x,
        lambda a: a.transpose(order),
        lambda t, lanes: permuted(t, lanes, order),
        lambda t, lanes: permuted(t, lanes, [order.index(axis) for axis in range(len(order))]),
    )


@operation("broadcast_to")
def broadcast_to(x: Array, shape: Any) -> Array:
    after = np.broadcast_shapes(shape)
    return linear(
        "broadcast_to",
        x,
        lambda a: np.broadcast_to(a, after),
        lambda t, lanes: np.broadcast_to(align(t, lanes, len(after)), lanes + after),
        lambda t, lanes: collect(t, x, lanes),
    )


def gather(name: str, x: Array, select: Callable[[Array], Array]) -> Array:
    """Apply any function that picks entries. Run on their positions, it tells where each result came from."""
    shape = x.shape

    def positions() -> NDArray[np.intp]:
        return np.asarray(select(np.arange(math.prod(shape)).reshape(shape)))

    return linear(
        name,
        x,
        select,
        lambda t, lanes: _pick(t, positions(), lanes) if lanes else gather(name, t, select),
        lambda t, lanes: _scatter(t, positions(), lanes, shape),
    )


def _pick(x: Array, positions: NDArray[np.intp], outer: tuple[int, ...]) -> Array:
    """The entries at row-major positions within the axes that follow `outer`."""
    return x.reshape((*outer, math.prod(x.shape[len(outer) :])))[..., positions]


def _scatter(x: Array, positions: NDArray[np.intp], outer: tuple[int, ...], inner: tuple[int, ...]) -> Array:
    """The adjoint of `_pick`: repeated positions add up."""

    def primal(values: Array) -> Array:
        total = np.zeros((*outer, math.prod(inner)), values.dtype)
        index: Any = (..., positions) if outer else positions
        np.add.at(total, index, values)
        return total.reshape(outer + inner)

    return linear(
        "scatter",
        x,
        primal,
        lambda t, lanes: _scatter(t, positions, lanes + outer, inner),
        lambda t, lanes: _pick(t, positions, lanes + outer),
    )


@operation("getitem")
def getitem(x: Array, index: Any) -> Array:
    if has_tracer((index,)):
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return gather("indexing", x, lambda a: a[index])


def _register_gather(name: str, function: Callable[..., Array]) -> None:
    @operation(name)
    def traced(x: Array, /, *args: Any, **kwargs: Any) -> Array:
        if has_tracer((args, tuple(kwargs.values()))):
            raise Unsupported(f"the NumPy engine differentiates only the first argument of {name}")
        return gather(name, x, lambda a: function(a, *args, **kwargs))


def _register_reshape(name: str) -> None:
    @operation(name)
    def traced(x: Array, /, *args: Any, axis: Any = None) -> Array:
        axes = args if axis is None else (axis,)
        return reshape(x, getattr(np, name)(np.broadcast_to(False, x.shape), *axes).shape)


for _name in ("diagonal", "flip", "moveaxis", "ravel", "repeat", "roll", "take", "tile"):
    _register_gather(_name, getattr(np, _name))
_register_gather("take_along_axis", lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis))
_register_gather("linalg.diagonal", np.linalg.diagonal)
_register_gather("fft.fftshift", np.fft.fftshift)
_register_gather("fft.ifftshift", np.fft.ifftshift)
for _name in ("atleast_1d", "atleast_2d", "squeeze"):
    _register_reshape(_name)


@operation("expand_dims")
def expand_dims(x: Array, axis: Any = 0) -> Array:
    return reshape(x, np.expand_dims(np.broadcast_to(False, x.shape), axis).shape)


@operation("swapaxes")
def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return permute_dims(x, order)


@operation("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


@operation("broadcast_arrays")
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(x, shape) for x in arrays)


@operation("concat")
def concat(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    parts = [array(x) if axis is not None else array(x).reshape(-1) for x in arrays]
    # The axis is counted from the end, because a chunk adds an axis in front.
    last = normalize_axis_index(axis or 0, parts[0].ndim) - parts[0].ndim

    def push(xs: Arrays, ys: Arrays, tangents: Tangents, lanes: Lanes) -> Tangents:
        filled = [np.zeros(lanes + x.shape, ys[0].dtype) if t is None else t for x, t in zip(xs, tangents, strict=True)]
        return [concat(filled, last)]

    def pull(xs: Arrays, ys: Arrays, cotangents: Tangents, lanes: Lanes, wanted: Sequence[bool]) -> Tangents:
        whole: Array = cotangents[0]
        bounds = itertools.pairwise(itertools.accumulate((x.shape[last] for x in xs), initial=0))
        trailing = (slice(None),) * (-last - 1)
        return [
            cast(whole[..., start:stop, *trailing], x.dtype) if want else None
            for x, (start, stop), want in zip(xs, bounds, wanted, strict=True)
        ]

    return apply(Primitive("concat", lambda xs: [np.concatenate(xs, last)], push, pull), parts)[0]


@operation("stack")
def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return concat([expand_dims(array(x), axis) for x in arrays], axis)


@operation("unstack")
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@operation("tril")
def tril(x: Array, k: int = 0) -> Array:
    return np.where(np.tri(x.shape[-2], x.shape[-1], k=k, dtype=bool), x, 0)


@operation("triu")
def triu(x: Array, k: int = 0) -> Array:
    return np.where(np.tri(x.shape[-2], x.shape[-1], k=k - 1, dtype=bool), 0, x)


@operation("diag")
def diag(x: Array) -> Array:
    return np.where(np.eye(len(x), dtype=bool), x, 0) if x.ndim == 1 else OPERATIONS["diagonal"](x)


@operation("sort")
def sort(x: Array, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return np.take_along_axis(x, plain.argsort(concrete(x), axis=axis, descending=descending, stable=True), axis)


@operation("diff")
def diff(x: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None) -> Array:
    x = np.moveaxis(concat([part for part in (prepend, x, append) if part is not None], axis), axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


@operation("pad")
def pad(x: Array, widths: Sequence[tuple[int, int]], *, value: Array = 0) -> Array:
    if not x.ndim:
        return x
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        margins = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after)]
        left, right = (np.broadcast_to(array(value).astype(x.dtype), margin) for margin in margins)
        x = np.concatenate([left, x, right], axis)
    return x


@operation("scatter_add")
def scatter_add(x: Array, indices: Array, values: Array, *, axis: int = 0) -> Array:
    positions = np.asarray(np.take(np.arange(x.size).reshape(x.shape), indices, axis))
    return x + _scatter(np.broadcast_to(values, positions.shape), positions, (), x.shape)


def _register_running(name: str, extreme: np.ufunc) -> None:
    @operation(name)
    def running(x: Array, *, axis: int = -1) -> Array:
        values = np.moveaxis(concrete(x), axis, -1)
        records = np.where(values == extreme.accumulate(values, -1), np.arange(values.shape[-1]), 0)
        return np.take_along_axis(x, np.moveaxis(np.maximum.accumulate(records, -1), -1, axis), axis)


_register_running("cumulative_max", np.maximum)
_register_running("cumulative_min", np.minimum)
