"""Interpolation. Each result is a sum of samples, weighted by a kernel of their distance from where it is taken."""

from collections.abc import Callable

import numpy as np

from ruletest import Spec, array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array

from ._networks import indicator

Size = tuple[int, int]
SIZE = choice((5, 3), (2, 7))  # each enlarges one axis and shrinks the other
KEYS = {"cubic": -0.5, "bicubic": -0.75}  # the cubic kernel's slope at distance 1, in image libraries and in torch


def _pieces(xp: XP, t: Array) -> tuple[Array, Array, Array]:
    """Every knot belongs to the piece on its right, so that the slopes of neighbouring samples still sum to 0 there."""
    return xp.where(t < 0, -t, t), (t >= -1) & (t < 1), (t >= -2) & (t < 2)


def _kernel(xp: XP, t: Array, method: str) -> Array:
    d, inner, outer = _pieces(xp, t)
    if method not in KEYS:
        return xp.where(inner, 1 - d, 0.0)
    a = KEYS[method]
    return xp.where(inner, ((a + 2) * d - (a + 3)) * d * d + 1, xp.where(outer, a * (d - 1) * (d - 2) ** 2, 0.0))


def _kernel_slope(xp: XP, t: Array, method: str) -> Array:
    d, inner, outer = _pieces(xp, t)
    if method in KEYS:
        a = KEYS[method]
        slope = xp.where(inner, (3 * (a + 2) * d - 2 * (a + 3)) * d, xp.where(outer, a * (d - 2) * (3 * d - 4), 0.0))
    else:
        slope = -indicator(xp, inner, t)
    return xp.where(t < 0, -slope, slope)


def _interpolation(count: int, length: int, mode: str, align_corners: bool) -> Array:
    """The (count, length) matrix of one axis. Samples beyond an end repeat the last one."""
    at = np.linspace(0, length - 1, count) if align_corners else (np.arange(count) + 0.5) * length / count - 0.5
    samples = np.arange(-2, length + 2)
    return _kernel(np, at[:, None] - samples, mode) @ np.eye(length)[np.clip(samples, 0, length - 1)]


def _matrices(xp: XP, x: Array, size: Size, matrix: Callable[..., Array], *options: object) -> list[Array]:
    return [xp.asarray(matrix(m, n, *options), dtype=x.dtype) for m, n in zip(size, x.shape[-2:], strict=True)]


@spec(
    x=array("1 2 h+1 w+1"),
    size=SIZE,
    mode=choice("bilinear", "bicubic"),
    align_corners=choice(False, True),
    native={"torch": "torch.nn.functional:interpolate", "jax": None},
)
def interpolate(xp: XP, x: Array, size: Size, *, mode: str, align_corners: bool) -> Array:
    rows, columns = _matrices(xp, x, size, _interpolation, mode, align_corners)
    return rows @ x @ columns.mT


@interpolate.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    rows, columns = _matrices(xp, x.x, x.size, _interpolation, x.mode, x.align_corners)
    return rows.mT @ dy @ columns


def _antialiasing(count: int, length: int, method: str) -> Array:
    """The kernel widens when the axis shrinks, and the weights of the samples that exist sum to 1."""
    at = (np.arange(count) + 0.5) * length / count - 0.5
    weights = _kernel(np, (at[:, None] - np.arange(length)) / max(length / count, 1), method)
    return weights / weights.sum(axis=-1, keepdims=True)


@spec(
    x=array("1 2 h+1 w+1"),
    size=SIZE,
    method=choice("linear", "cubic"),
    native={
        "torch": lambda torch, x, size, method: torch.nn.functional.interpolate(
            x, size, mode=f"bi{method}", antialias=True
        ),
        "jax": lambda jax, x, size, method: jax.image.resize(x, (*x.shape[:2], *size), method),
    },
)
def resize(xp: XP, x: Array, size: Size, method: str) -> Array:
    rows, columns = _matrices(xp, x, size, _antialiasing, method)
    return rows @ x @ columns.mT


@resize.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    rows, columns = _matrices(xp, x.x, x.size, _antialiasing, x.method)
    return rows.mT @ dy @ columns


def _offsets(xp: XP, at: Array, length: int) -> Array:
    return at[:, None] - xp.arange(length, dtype=at.dtype)


def _sample(xp: XP, image: Array, rows: Array, columns: Array) -> Array:
    """rows[k] @ image @ columns[k] for each k."""
    return xp.sum((rows @ image) * columns, axis=-1)


def _state_sampling_rules(sampler: Spec) -> None:
    """For `_sample`, given the saved weights `rows` and `columns` and their slopes in the two coordinates of `at`."""

    def gradient(xp: XP, image: Array, saved: Args) -> Array:
        by_row = _sample(xp, image, saved.row_slopes, saved.columns)
        return xp.stack([by_row, _sample(xp, image, saved.rows, saved.column_slopes)], axis=-1)

    def jvp(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
        return _sample(xp, dx.image, saved.rows, saved.columns) + xp.sum(gradient(xp, x.image, saved) * dx.at, axis=-1)

    def vjp(xp: XP, x: Args, dy: Array, saved: Args) -> dict[str, Array]:
        dy = dy[..., None]
        return {"image": saved.rows.mT @ (dy * saved.columns), "at": dy * gradient(xp, x.image, saved)}

    sampler.jvp(chunked=True)(jvp)
    sampler.vjp(chunked=True)(vjp)


def _grid_offsets(xp: XP, image: Array, at: Array, align_corners: bool) -> tuple[list[Array], list[float]]:
    """For each axis, the pixels' offsets from the points, and how many pixels make a unit of the coordinate."""
    scales = [(length - align_corners) / 2 for length in image.shape]
    return [_offsets(xp, at[:, i] * scales[i] + (n - 1) / 2, n) for i, n in enumerate(image.shape)], scales


@spec(
    image=array("h+1 w+1"),
    at=array("k 2", "[-1.5, 1.5]"),
    mode=choice("bilinear", "bicubic"),
    align_corners=choice(False, True),
    native={
        "torch": lambda torch, image, at, mode, align_corners: torch.nn.functional.grid_sample(
            image[None, None], at.flip(-1)[None, None], mode, "zeros", align_corners
        )[0, 0, 0],
        "jax": None,
    },
)
def grid_sample(xp: XP, image: Array, at: Array, mode: str, align_corners: bool) -> Array:
    """The image spans [-1, 1] in both coordinates, and is 0 outside."""
    rows, columns = _grid_offsets(xp, image, at, align_corners)[0]
    return _sample(xp, image, _kernel(xp, rows, mode), _kernel(xp, columns, mode))


@grid_sample.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    (rows, columns), scales = _grid_offsets(xp, x.image, x.at, x.align_corners)
    return {
        "rows": _kernel(xp, rows, x.mode),
        "columns": _kernel(xp, columns, x.mode),
        "row_slopes": scales[0] * _kernel_slope(xp, rows, x.mode),
        "column_slopes": scales[1] * _kernel_slope(xp, columns, x.mode),
    }


def _linear_weights(xp: XP, at: Array, length: int, mode: str) -> tuple[Array, Array]:
    """The weights along one axis, and their slopes."""
    held = xp.where(at < 0, 0.0, xp.where(at < length - 1, at, length - 1.0)) if mode == "nearest" else at
    offsets = _offsets(xp, held, length)
    slopes = _kernel_slope(xp, offsets, "linear")
    if mode == "nearest":
        slopes = xp.where(((at >= 0) & (at < length - 1))[:, None], slopes, 0.0)
    return _kernel(xp, offsets, "linear"), slopes


@spec(
    image=array("h+1 w+1"),
    at=array("k 2", "[-2, 5]"),
    mode=choice("constant", "nearest"),
    native={
        "torch": None,
        "jax": lambda jax, image, at, mode: jax.scipy.ndimage.map_coordinates(image, list(at.T), 1, mode),
    },
)
def map_coordinates(xp: XP, image: Array, at: Array, mode: str) -> Array:
    """Linear interpolation at coordinates in pixels. Outside, the image is 0 or its nearest pixel."""
    rows, columns = (_linear_weights(xp, at[:, i], length, mode)[0] for i, length in enumerate(image.shape))
    return _sample(xp, image, rows, columns)


@map_coordinates.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    rows, row_slopes = _linear_weights(xp, x.at[:, 0], x.image.shape[0], x.mode)
    columns, column_slopes = _linear_weights(xp, x.at[:, 1], x.image.shape[1], x.mode)
    return {"rows": rows, "columns": columns, "row_slopes": row_slopes, "column_slopes": column_slopes}


_state_sampling_rules(grid_sample)
_state_sampling_rules(map_coordinates)


def _segments(xp: XP, x: Array, knots: Array) -> tuple[Array, Array]:
    """The weight of each knot at each x, and the slope of that weight in x."""
    along = (x[:, None] - knots[:-1]) / (knots[1:] - knots[:-1])
    inside = (along >= 0) & (along < 1)
    passed = xp.where(inside, along, indicator(xp, along >= 1, x))
    rates = xp.where(inside, 1 / (knots[1:] - knots[:-1]), 0.0)
    before, after = [(0, 0), (1, 0)], [(0, 0), (0, 1)]
    return xp.pad(passed, before, value=1) - xp.pad(passed, after), xp.pad(rates, before) - xp.pad(rates, after)


@spec(x=array("k"), knots=array("n+1"), values=array("n+1"), native={"torch": None, "jax": "jax.numpy:interp"})
def interp(xp: XP, x: Array, knots: Array, values: Array) -> Array:
    """The broken line through the knots, continued by constants."""
    return _segments(xp, x, knots)[0] @ values


interp.transform(lambda knots: {"knots": np.sort(knots)})
interp.assume(lambda knots: np.diff(knots) > 0)


@interp.save
def _(xp: XP, x: Args) -> dict[str, Array]:
    weights, slopes = _segments(xp, x.x, x.knots)
    return {"weights": weights, "slope": slopes @ x.values}


@interp.jvp(chunked=True)
def _(dx: Args, saved: Args) -> Array:
    return dx.values @ saved.weights.mT + saved.slope * (dx.x - dx.knots @ saved.weights.mT)


@interp.vjp(chunked=True)
def _(dy: Array, saved: Args) -> dict[str, Array]:
    return {"x": dy * saved.slope, "knots": -(dy * saved.slope) @ saved.weights, "values": dy @ saved.weights}
