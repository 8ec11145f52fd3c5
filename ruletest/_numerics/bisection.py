"""Finds the entry that a sum comes from, in a number of evaluations that grows with the logarithm of the size."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .formats import Vector


def restricted(vector: Vector, entries: NDArray[np.intp] | slice | int) -> Vector:
    """The vector with zeros in all the other entries."""
    part = np.zeros(vector.size)
    part[entries] = vector[entries]
    return part


def bisect(vector: Vector, additive: Callable[[Vector], float]) -> int:
    """Follow the half of the vector that holds more of an additive quantity, down to one entry."""
    entries = np.flatnonzero(vector)
    total = additive(vector) if entries.size > 1 else 0.0
    while entries.size > 1:
        first, second = entries[: entries.size // 2], entries[entries.size // 2 :]
        found = additive(restricted(vector, first))
        entries, total = (second, total - found) if abs(total - found) > abs(found) else (first, found)
    return int(entries[0])
