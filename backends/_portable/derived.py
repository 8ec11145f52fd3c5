"""The part of the extension that is written once, over the rest of `xp`."""

from __future__ import annotations

import math
from typing import Any

from ruletest._backend.protocol import Array

from .dtypes import Function

Axes = int | tuple[int, ...] | None


def diag_embed(xp: Any, x: Array, /, *, offset: int = 0) -> Array:
    """Square matrices with the last axis of `x` on a diagonal: the adjoint of `linalg.diagonal`."""
    size = x.shape[-1] + abs(offset)
    rows = xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(-offset, 0), max(offset, 0))])
    # Selecting, unlike multiplying by the identity, keeps an infinite entry out of the rest of its row.
    return xp.where(xp.eye(size, k=offset, dtype=xp.bool), rows[..., None], xp.zeros((), dtype=x.dtype))


def scatter_add_along_axis(xp: Any, x: Array, indices: Array, values: Array, /, *, axis: int = -1) -> Array:
    """`x` plus the adjoint of `take_along_axis` applied to `values`. Repeated indices add up."""
    if indices.ndim != x.ndim:
        raise ValueError(f"scatter_add_along_axis needs indices with {x.ndim} axes, like x, not {indices.ndim}")
    axis = range(x.ndim)[axis]
    shape = (*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :])
    places = xp.reshape(xp.arange(math.prod(x.shape)), tuple(x.shape))
    targets = xp.take_along_axis(places, xp.broadcast_to(indices, shape), axis=axis)
    return xp.reshape(xp.scatter_add(xp.reshape(x, (math.prod(x.shape),)), targets, values), tuple(x.shape))


def lstsq(xp: Any, a: Array, b: Array, /) -> Array:
    """The least-squares solution of smallest norm. As in `solve`, `b` is a vector only if it has one axis."""
    return xp.matmul(xp.linalg.pinv(a), b)


def _peak(xp: Any, x: Array, axis: Axes) -> Array:
    """A shift that keeps `exp` in range. It cancels, so it is held constant and ties are no kinks."""
    if math.prod(x.shape) == 0:
        return xp.sum(xp.real(x), axis=axis, keepdims=True)
    peak = xp.max(xp.real(xp.stop_gradient(x)), axis=axis, keepdims=True)
    return xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))


def logsumexp(xp: Any, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    peak = _peak(xp, x, axis)
    total = xp.log(xp.sum(xp.exp(x - peak), axis=axis, keepdims=True)) + peak
    return total if keepdims else xp.squeeze(total, axis=tuple(range(x.ndim)) if axis is None else axis)


def softmax(xp: Any, x: Array, /, axis: Axes = None) -> Array:
    weights = xp.exp(x - _peak(xp, x, axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def log_softmax(xp: Any, x: Array, /, axis: Axes = None) -> Array:
    shifted = x - _peak(xp, x, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def gammasgn(xp: Any, x: Array, /) -> Array:
    """Piecewise constant, so unlike a function on the host it has a derivative: zero. NaN at the poles below 0."""
    x = xp.stop_gradient(x)
    floor = xp.floor(x)
    sign = xp.where(x < 0, 1 - 2 * xp.remainder(floor, 2), xp.copysign(1.0, x))
    return xp.where(xp.logical_or(xp.logical_and(x < 0, x == floor), xp.isnan(x)), math.nan, sign)


def multigammaln(xp: Any, a: Array, d: int, /) -> Array:
    return sum((xp.special.gammaln(a - j / 2) for j in range(d)), d * (d - 1) / 4 * math.log(math.pi))


DERIVED: dict[str, Function] = {
    "diag_embed": diag_embed,
    "scatter_add_along_axis": scatter_add_along_axis,
    "linalg.lstsq": lstsq,
    "special.gammasgn": gammasgn,
    "special.log_softmax": log_softmax,
    "special.logsumexp": logsumexp,
    "special.multigammaln": multigammaln,
    "special.softmax": softmax,
}
