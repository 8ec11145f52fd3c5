"""Pooling over the last two axes of a (channels, height, width) image."""

import math
from typing import Any

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array

from ._networks import LOW, builtins, indicator
from ._windows import Windows

IMAGE = "2 h+2 w+2"  # room for a dilated window at every size


def _windows(x: Array, size: int, stride: int, padding: int = 0, dilation: int = 1) -> Windows:
    return Windows(tuple(x.shape[-2:]), (size, size), stride, padding, dilation)


def _weighted_sums(xp: XP, windows: Windows, weights: Array, x: Array) -> Array:
    """Every pooling has a derivative of this form, with a weight for each (tap, window)."""
    return windows.arrange(xp, xp.sum(weights * windows.gather(xp, x), axis=-2))


def _spread(xp: XP, windows: Windows, weights: Array, dy: Array) -> Array:
    """The adjoint of `_weighted_sums`."""
    return windows.scatter(xp, weights * windows.flatten(xp, dy)[..., None, :])


def _mean_weights(xp: XP, windows: Windows, count_padding: bool, like: Array) -> Array:
    counted = (windows.table < math.prod(windows.space)) | count_padding
    return xp.asarray(counted / counted.sum(axis=0), dtype=like.dtype)


def _jax_avg_pool(jax: Any, x: Array, size: int, stride: int, padding: int, count_include_pad: bool) -> Array:
    def sums(v: Array) -> Array:
        widths = [(0, 0), (padding, padding), (padding, padding)]
        return jax.lax.reduce_window(v, 0.0, jax.lax.add, (1, size, size), (1, stride, stride), widths)

    return sums(x) / (size * size if count_include_pad else sums(jax.numpy.ones_like(x)))


@spec(
    x=array(IMAGE),
    size=choice(2, 3),
    stride=choice(1, 2),
    padding=choice(1, 0),
    count_include_pad=choice(False, True),
    dtypes=LOW,
    native={"torch": "torch.nn.functional:avg_pool2d", "jax": _jax_avg_pool},
)
def avg_pool2d(xp: XP, x: Array, size: int, stride: int, padding: int, *, count_include_pad: bool) -> Array:
    windows = _windows(x, size, stride, padding)
    return _weighted_sums(xp, windows, _mean_weights(xp, windows, count_include_pad, x), x)


@avg_pool2d.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    windows = _windows(x.x, x.size, x.stride, x.padding)
    return _spread(xp, windows, _mean_weights(xp, windows, x.count_include_pad, dy), dy)


@spec(
    x=array(IMAGE),
    size=2,
    stride=choice(1, 2),
    padding=choice(0, 1),
    dilation=choice(1, 2),
    dtypes=LOW,
    native={
        "torch": "torch.nn.functional:max_pool2d",
        "jax": lambda jax, x, size, stride, padding, dilation: jax.lax.reduce_window(
            x,
            -math.inf,
            jax.lax.max,
            (1, size, size),
            (1, stride, stride),
            [(0, 0), (padding, padding), (padding, padding)],
            window_dilation=(1, dilation, dilation),
        ),
    },
)
def max_pool2d(xp: XP, x: Array, size: int, stride: int, padding: int, dilation: int) -> Array:
    windows = _windows(x, size, stride, padding, dilation)
    return windows.arrange(xp, xp.max(windows.gather(xp, x, -math.inf), axis=-2))


@max_pool2d.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    windows = _windows(x.x, x.size, x.stride, x.padding, x.dilation)
    winners = indicator(xp, windows.gather(xp, x.x, -math.inf) == windows.flatten(xp, y)[..., None, :], y)
    return {"windows": windows, "weights": winners / xp.sum(winners, axis=-2, keepdims=True)}


@spec(x=array(IMAGE), p=choice(2, 4), size=2, stride=choice(1, 2), native=builtins("lp_pool2d"))
def lp_pool2d(xp: XP, x: Array, p: int, size: int, stride: int) -> Array:
    windows = _windows(x, size, stride)
    return windows.arrange(xp, xp.sum(windows.gather(xp, x) ** p, axis=-2) ** (1 / p))


@lp_pool2d.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    windows = _windows(x.x, x.size, x.stride)
    norms = windows.flatten(xp, xp.where(y == 0, 1.0, y))[..., None, :]
    return {"windows": windows, "weights": (windows.gather(xp, x.x) / norms) ** (x.p - 1)}


for pool in (max_pool2d, lp_pool2d):
    pool.jvp(chunked=True)(lambda xp, dx, saved: _weighted_sums(xp, saved.windows, saved.weights, dx.x))
    pool.vjp(chunked=True)(lambda xp, dy, saved: _spread(xp, saved.windows, saved.weights, dy))


def _bins(xp: XP, x: Array, size: tuple[int, int]) -> Array:
    """Whether each pixel is in each bin: (rows, columns, height, width). Bins are rounded outwards, and may overlap."""
    members = []
    for count, length in zip(size, x.shape[-2:], strict=True):
        bins, pixels = np.ogrid[:count, :length]
        members.append((bins * length < (pixels + 1) * count) & (pixels * count < (bins + 1) * length))
    return xp.asarray(members[0][:, None, :, None] & members[1][None, :, None, :])


def _shares(xp: XP, members: Array, like: Array) -> Array:
    weights = indicator(xp, members, like)
    return weights / xp.sum(weights, axis=(-2, -1), keepdims=True)


def _bin_sums(xp: XP, weights: Array, x: Array) -> Array:
    return xp.sum(weights * x[..., None, None, :, :], axis=(-2, -1))


def _unbin(xp: XP, weights: Array, dy: Array) -> Array:
    return xp.sum(weights * dy[..., None, None], axis=(-4, -3))


@spec(x=array(IMAGE), size=choice((3, 4), (1, 1), (7, 2)), native=builtins("adaptive_avg_pool2d"))
def adaptive_avg_pool2d(xp: XP, x: Array, size: tuple[int, int]) -> Array:
    return _bin_sums(xp, _shares(xp, _bins(xp, x, size), x), x)


adaptive_avg_pool2d.linear(chunked=True)(lambda xp, x, dy: _unbin(xp, _shares(xp, _bins(xp, x.x, x.size), dy), dy))


@spec(x=array(IMAGE), size=choice((3, 4), (1, 1), (7, 2)), native=builtins("adaptive_max_pool2d"))
def adaptive_max_pool2d(xp: XP, x: Array, size: tuple[int, int]) -> Array:
    return xp.max(xp.where(_bins(xp, x, size), x[..., None, None, :, :], -math.inf), axis=(-2, -1))


@adaptive_max_pool2d.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    winners = _bins(xp, x.x, x.size) & (x.x[..., None, None, :, :] == y[..., None, None])
    return {"weights": _shares(xp, winners, y)}


adaptive_max_pool2d.jvp(chunked=True)(lambda xp, dx, saved: _bin_sums(xp, saved.weights, dx.x))
adaptive_max_pool2d.vjp(chunked=True)(lambda xp, dy, saved: _unbin(xp, saved.weights, dy))
