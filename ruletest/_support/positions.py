"""Flat lists in which only some positions take part, as when only some inputs of a function are differentiated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Result = TypeVar("Result")


def substituted(items: Sequence[T], positions: Iterable[int], others: Iterable[T]) -> list[T]:
    """A copy of the items, with the others at those positions."""
    result = list(items)
    for position, other in zip(positions, others, strict=True):
        result[position] = other
    return result


def scattered(count: int, positions: Iterable[int], items: Iterable[T]) -> list[T | None]:
    """A list of that length, with the items at those positions and None at the rest."""
    return substituted([None] * count, positions, items)


def restricted(f: Callable[[list[T]], Result], xs: Sequence[T], chosen: Collection[int]) -> Callable[..., Result]:
    """`f` as a function of the chosen inputs alone, each a separate argument. The others stay as they are in `xs`."""
    return lambda *values: f(substituted(xs, chosen, values))
