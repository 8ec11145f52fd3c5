"""Sends k tangents or cotangents through a linear map, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._backend.protocol import Array, Backend
from ..._support.errors import UsageError
from .value import Directions, zeros


def select(directions: Directions, lanes: int | slice) -> Directions:
    return [None if direction is None else direction[lanes, ...] for direction in directions]


class Lanes:
    def __init__(self, backend: Backend, width: int | None) -> None:
        if width is not None and (not isinstance(width, int) or width < 1):
            raise UsageError(f"width must be a positive integer, or None for all at once, not {width!r}.")
        self.backend, self.width = backend, width

    def count(self, directions: Directions, noun: str) -> int:
        """The length of the chunk axis."""
        lengths = sorted({int(direction.shape[0]) for direction in directions if direction is not None})
        if not lengths:
            raise UsageError(f"A stacked {noun} needs at least one array, whose leading axis gives the count.")
        if len(lengths) > 1:
            raise UsageError(f"The arrays of a stacked {noun} need one leading length, but have {lengths}.")
        return lengths[0]

    def stack(self, rows: Sequence[Directions], arrays: Sequence[Array]) -> Directions:
        """One stacked direction for each array, from a row of directions for each lane."""
        return [self._stacked([row[i] for row in rows]) for i in range(len(arrays))]

    def _stacked(self, column: Directions) -> Array | None:
        like = next((direction for direction in column if direction is not None), None)
        if like is None:
            return None
        return self.backend.xp.stack(
            [zeros(self.backend, like) if direction is None else direction for direction in column]
        )

    def map(self, linear: Callable[..., Directions], directions: Directions, count: int) -> Directions:
        if count == 0:
            return linear([None] * len(directions))
        if "chunks" not in self.backend.modes:
            rows = [linear(select(directions, lane)) for lane in range(count)]
            return self.stack(rows, rows[0])
        if self.width is None or count <= self.width:
            return linear(directions, chunked=True)
        starts = range(0, count, self.width)
        chunks = [linear(select(directions, slice(at, min(at + self.width, count))), chunked=True) for at in starts]
        return [None if column[0] is None else self.backend.xp.concat(column) for column in zip(*chunks, strict=True)]
