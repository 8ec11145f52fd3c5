"""In-place rules on ndarrays."""

from __future__ import annotations

import numpy as np

from ruletest._backend.protocol import Array, Storage


class NumPyStorage(Storage):
    name = "ndarray"

    def allocate(self, array: Array) -> Array:
        return np.array(array, order="K")

    def read(self, buffer: Array) -> Array:
        return np.array(buffer, order="K")

    def write(self, buffer: Array, array: Array) -> None:
        np.copyto(buffer, array, casting="no")

    def is_alias(self, one: Array, other: Array) -> bool:
        arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
        return arrays and one.__array_interface__ == other.__array_interface__

    def overlaps(self, one: Array, other: Array) -> bool:
        return one is other or np.shares_memory(one, other)
