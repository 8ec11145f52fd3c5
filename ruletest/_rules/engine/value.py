"""Converts between a value's tangent, which mirrors it, and the flat list that a backend takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from ..._backend.protocol import Array, Backend
from ..._graph import flatten, gather
from ..._support.errors import UsageError
from ..._support.positions import substituted
from ..adapter import is_floating
from ..fit import is_complex, misfit

Directions = list[Array | None]  # There is a tangent or cotangent for each array, and `None` is a zero.


def zeros(backend: Backend, like: Array, lanes: tuple[int, ...] = ()) -> Array:
    zero = backend.xp.zeros_like(like)
    # Multiplying by one turns the broadcast view into an array with its own memory.
    return backend.xp.broadcast_to(zero, (*lanes, *like.shape)) * 1 if lanes else zero


class Value:
    """A value graph, with those of its leaves that pass through the backend."""

    def __init__(self, backend: Backend, value: Any, root: str, noun: str, keep: Callable[[Array], bool]) -> None:
        self.backend, self.noun = backend, noun
        self.graph = flatten(value, root)
        self.places = [i for i, leaf in enumerate(self.graph.leaves) if keep(leaf)]
        self.arrays = [self.graph.leaves[i] for i in self.places]

    def around(self, arrays: Iterable[Array]) -> Any:
        """The value with other arrays."""
        return self.graph.rebuild(substituted(self.graph.leaves, self.places, arrays))

    def write(self, directions: Directions, lanes: tuple[int, ...] = ()) -> Any:
        """A tangent in the value's form, with zeros for what is absent and `None` for integer arrays."""
        leaves: Directions = [None] * len(self.graph.leaves)
        for place, array, direction in zip(self.places, self.arrays, directions, strict=True):
            if is_floating(self.backend, array):
                leaves[place] = zeros(self.backend, array, lanes) if direction is None else direction
        return self.graph.rebuild(leaves)

    def read(self, tangent: Any, *, stacked: bool = False) -> Directions:
        gathered = gather(self.graph, tangent)
        # Two cotangents of one array add up, but it can have only one tangent.
        if gathered.splits and self.noun == "tangent":
            raise UsageError(gathered.splits[0])
        for place, parts in enumerate(gathered.parts):
            if not is_floating(self.backend, self.graph.leaves[place]) and any(
                is_floating(self.backend, p) for p in parts
            ):
                raise UsageError(f"{self.graph.path(place)} is not a floating array, so its {self.noun} must be None.")
        directions: Directions = []
        for place, array in zip(self.places, self.arrays, strict=True):
            given = gathered.parts[place] if is_floating(self.backend, array) else []
            parts = [self._fit(part, place, stacked) for part in given]
            directions.append(reduce(operator.add, parts) if parts else None)
        return directions

    def _fit(self, direction: Any, place: int, stacked: bool) -> Array:
        backend, array = self.backend, self.graph.leaves[place]

        if isinstance(direction, int | float | complex) and not backend.owns(direction) and array.shape == ():
            direction = backend.xp.zeros_like(array) + direction
        if not backend.owns(direction):
            problem: str | None = f"is of type {type(direction).__name__}, not a {backend.name} array"
        else:
            chunk = tuple(direction.shape[:1] or (1,)) if stacked else ()
            problem = misfit(direction, (*chunk, *array.shape), complex=is_complex(array))
        if problem:
            raise UsageError(f"The {'stacked ' if stacked else ''}{self.noun} of {self.graph.path(place)} {problem}.")
        return direction if direction.dtype == array.dtype else backend.xp.astype(direction, array.dtype)
