"""Sends k tangents or cotangents through a linear map, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._backend import Array, Backend
from .._errors import UsageError
from .value import Seeds, zeros


def select(seeds: Seeds, lanes: int | slice) -> Seeds:
    return [None if seed is None else seed[lanes, ...] for seed in seeds]


class Lanes:
    def __init__(self, backend: Backend, width: int | None) -> None:
        if width is not None and (not isinstance(width, int) or width < 1):
            raise UsageError(f"width must be a positive integer, or None for all at once, not {width!r}.")
        self.backend, self.width = backend, width

    def count(self, seeds: Seeds, noun: str) -> int:
        """The length of the chunk axis."""
        lengths = sorted({int(seed.shape[0]) for seed in seeds if seed is not None})
        if not lengths:
            raise UsageError(f"A stacked {noun} needs at least one array, whose leading axis gives the count.")
        if len(lengths) > 1:
            raise UsageError(f"The arrays of a stacked {noun} need one leading length, but have {lengths}.")
        return lengths[0]

    def stack(self, rows: Sequence[Seeds], arrays: Sequence[Array]) -> Seeds:
        """One stacked seed for each array, from a row of seeds for each lane."""
        return [self._stacked([row[i] for row in rows]) for i in range(len(arrays))]

    def _stacked(self, column: Seeds) -> Array | None:
        like = next((seed for seed in column if seed is not None), None)
        if like is None:
            return None
        return self.backend.xp.stack([zeros(self.backend, like) if seed is None else seed for seed in column])

    def map(self, linear: Callable[..., Seeds], seeds: Seeds, count: int) -> Seeds:
        if count == 0:
            return linear([None] * len(seeds))
        if "chunks" not in self.backend.modes:
            rows = [linear(select(seeds, lane)) for lane in range(count)]
            return self.stack(rows, rows[0])
        if self.width is None or count <= self.width:
            return linear(seeds, chunked=True)
        starts = range(0, count, self.width)
        chunks = [linear(select(seeds, slice(at, min(at + self.width, count))), chunked=True) for at in starts]
        return [None if column[0] is None else self.backend.xp.concat(column) for column in zip(*chunks, strict=True)]
