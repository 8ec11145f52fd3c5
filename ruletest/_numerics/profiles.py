"""Where the error of an array lies: its norms as a whole and by rows and columns, and its projection on the truth.

The functions that take `xp` run where the arrays are, in any array API namespace, and give only small results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import is_lazy_array

from .formats import FORMATS, Table, Vector

Array = Any
# This calls `statistic(xp, *arrays)` where the arrays are, and brings its results to the host.
Reduce = Callable[..., list[Vector]]

MOST_GROUPS = 2**16  # Beyond this many rows, neighbours are pooled, so that what leaves a device stays small.
SLAB = 2**17  # This many entries of float64, and what is computed from them, stay in a processor's cache.
MOST_SLABS = 32  # Each costs a GPU a dozen launches.
GRID = (32, 64)  # A heat map has at most this many rows and columns.


@dataclass(frozen=True)
class Family:
    """A partition of an array's entries: its slices along an axis, or with None its rows over all leading axes."""

    axis: int | None
    length: int

    @property
    def width(self) -> int:
        """The count of neighbouring slices in a group."""
        return -(-self.length // MOST_GROUPS)


def families(shape: Sequence[int]) -> list[Family]:
    rows = [Family(None, math.prod(shape[:-1]))] if len(shape) > 2 else []
    return [*(Family(axis, length) for axis, length in enumerate(shape)), *rows]


@dataclass(frozen=True)
class Profile:
    """An array of errors beside the true array. Each list has the norm of the whole, then the largest magnitude,
    and then the norms of the groups of each family."""

    shape: tuple[int, ...]
    error: list[Vector]
    true: list[Vector]
    bias: float  # This is <e, t> / <t, t>, in which random rounding averages out.
    bias_error: float  # This is the standard error of the bias.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def counts(self) -> list[int]:
        """How many entries each norm is taken over."""
        return [self.size, 1, *(self.size // family.length * family.width for family in families(self.shape))]

    @property
    def error_norm(self) -> float:
        return float(self.error[0][0])

    @property
    def true_norm(self) -> float:
        return float(self.true[0][0])

    @property
    def error_peak(self) -> float:
        return float(self.error[1][0])

    @property
    def true_peak(self) -> float:
        return float(self.true[1][0])

    def scaled(self, factor: float) -> Profile:
        """The profile of a multiple of the error."""
        error = [factor * norms for norms in self.error]
        return replace(self, error=error, bias=factor * self.bias, bias_error=factor * self.bias_error)


def profile(reduce: Reduce, got: Array, true: Array, dtype: str) -> Profile:
    """A result that is NaN or infinite where the truth is known has an infinite error there."""
    shape, known = tuple(true.shape), math.prod(true.shape)
    if not known:
        return Profile(shape, [np.zeros(1)] * 2, [np.zeros(1)] * 2, 0.0, 0.0)
    sums = reduce(_sums, got, true)
    half = (len(sums) - 2) // 2
    if not (np.isfinite(sums[0]) & (sums[half + 1] < range_limit(dtype) ** 2)).all():
        *sums, count = reduce(_sums_where_known, got, true, range_limit(dtype))
        known = int(count[0])
    error, size = ([np.sqrt(squares) for squares in part] for part in (sums[:half], sums[half:-2]))
    products, squares = sums[-2:]
    if not (total := float(squares.sum())) or not np.isfinite(error[0][0]):
        return Profile(shape, error, size, 0.0, 0.0)
    bias = float(products.sum()) / total
    # The entries of a row often share a rounded factor, so the rows are what is taken to be independent.
    by_rows = float(np.linalg.norm(products - bias * squares)) / total
    by_entries = math.sqrt(max(float(sums[0][0]) / total - bias**2, 0.0) / max(known, 1))
    return Profile(shape, error, size, bias, max(by_rows, by_entries))


def heat(reduce: Reduce, got: Array, true: Array, dtype: str) -> tuple[Table, Table, list[float]]:
    """The norms of the error and of the truth in each cell of a grid. Then the worst entry's index and two values."""
    error, size, *worst = reduce(_cells, got, true, range_limit(dtype))
    shape = [min(most, length) for most, length in zip(GRID, _as_matrix(true.shape), strict=True)]
    return np.sqrt(error).reshape(shape), np.sqrt(size).reshape(shape), [float(each[0]) for each in worst]


def range_limit(dtype: str) -> float:
    """A true result above this may overflow on its way, without a fault."""
    return 2.0 ** min(FORMATS[dtype].highest - 2, FORMATS["float32"].highest)


def _as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def _pooled(xp: Any, values: Array) -> Array:
    values = xp.reshape(values, (-1,))
    if (width := -(-values.shape[0] // MOST_GROUPS)) == 1:
        return values
    padded = xp.concat([values, xp.zeros_like(values[: -values.shape[0] % width])])
    return xp.sum(xp.reshape(padded, (-1, width)), axis=1)


def slabs(xp: Any, *arrays: Array) -> Iterator[list[Array]]:
    """Arrays of one shape as matrices, in blocks of rows, so that no wide copy of a whole array is made.

    An engine that compiles the statistic fuses its passes itself, and gets one block.
    """
    rows, columns = _as_matrix(arrays[0].shape)
    matrices = [xp.reshape(array, (rows, columns)) for array in arrays]
    count = 1 if is_lazy_array(arrays[0]) else min(MOST_SLABS, rows * columns // SLAB + 1)
    height = -(-rows // count)
    for start in range(0, rows, height):
        yield [matrix[start : start + height] for matrix in matrices]


def _squares(xp: Any, shape: Sequence[int], blocks: Sequence[Sequence[Array]]) -> tuple[list[Array], Array]:
    """The squares of a profile's norms, and those of the units that count as independent: rows, or else entries."""
    by_rows, by_columns, peaks = zip(*blocks, strict=True)
    rows, columns, leading = xp.reshape(xp.concat(by_rows), shape[:-1]), sum(by_columns), tuple(range(len(shape) - 1))
    if len(leading) > 1:
        slices = [*(xp.sum(rows, axis=(*leading[:axis], *leading[axis + 1 :])) for axis in leading), columns, rows]
    elif leading:
        slices = [rows, columns]
    elif shape:
        slices = [columns]
    else:
        slices = []
    norms = [xp.sum(rows), xp.max(xp.stack(peaks)), *(_pooled(xp, each) for each in slices)]
    return norms, _pooled(xp, rows if leading else columns)


def _of_error(xp: Any, shape: Sequence[int], blocks: Iterable[Sequence[Array]]) -> list[Array]:
    """Each block has the errors of some rows, and their truth."""

    def sums(squares: Array) -> tuple[Array, ...]:
        return xp.sum(squares, axis=1), xp.sum(squares, axis=0), xp.max(squares)

    by_block = [(sums(e * e), sums(t * t), xp.sum(e * t, axis=1 if len(shape) > 1 else 0)) for e, t in blocks]
    errors, truths, products = zip(*by_block, strict=True)
    size, units = _squares(xp, shape, truths)
    return [*_squares(xp, shape, errors)[0], *size, _pooled(xp, xp.concat(products)), units]


def _sums(xp: Any, got: Array, true: Array) -> list[Array]:
    wide = ([xp.astype(part, xp.float64, copy=False) for part in pair] for pair in slabs(xp, got, true))
    return _of_error(xp, true.shape, ((ours - theirs, theirs) for ours, theirs in wide))


def _where_known(xp: Any, got: Array, true: Array, limit: float) -> tuple[Array, Array]:
    got, true = xp.astype(got, xp.float64), xp.astype(true, xp.float64)
    known = xp.abs(true) < limit
    error = xp.where(xp.isfinite(got), got - true, math.inf)
    return xp.where(known, error, 0.0), xp.where(known, true, 0.0)


def _sums_where_known(xp: Any, got: Array, true: Array, limit: float) -> list[Array]:
    sums = _of_error(xp, true.shape, (_where_known(xp, ours, theirs, limit) for ours, theirs in slabs(xp, got, true)))
    return [*sums, sum(xp.sum(xp.abs(xp.astype(part, xp.float64)) < limit) for (part,) in slabs(xp, true))]


def _cells(xp: Any, got: Array, true: Array, limit: float) -> list[Array]:
    error, known_true = _where_known(xp, got, true, limit)

    def cells(values: Array) -> Array:
        table = xp.reshape(values * values, _as_matrix(values.shape))
        for most in GRID:  # Each turn sums ranges of rows and transposes.
            length = table.shape[0]
            ends = [length * part // min(most, length) for part in range(min(most, length) + 1)]
            table = xp.stack([xp.sum(table[a:b], axis=0) for a, b in pairwise(ends)], axis=1)
        return table

    worst = xp.argmax(xp.reshape(xp.abs(error), (-1,)))
    return [cells(error), cells(known_true), worst, *(xp.reshape(each, (-1,))[worst] for each in (got, true))]
