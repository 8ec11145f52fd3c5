"""Cuts a large call down to a smaller one of the same kind. Imports no NumPy.

Nothing says which axes of a call belong together, so every axis of one length is cut alike, and so is an option of that
value. The last axis of the largest array is cut last, since a kernel's faults mostly lie along its rows.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SHORTEST = 4  # An axis this short may hold coordinates, or queries, keys and values, and is never cut.
LARGEST_OPTION = 16  # An integer up to this may be a count of bits or an axis, and only by chance equal a length.
SPARE = 8  # Leading axes are cut until the call takes this part of its room, since a smaller call is checked sooner.

Shape = tuple[int, ...]


class Form(NamedTuple):
    shape: Shape
    itemsize: int


@dataclass(frozen=True)
class Cut:
    """The first entries of each axis are kept, so that masks and positions keep their meaning."""

    is_batch: bool = False  # The arrays go with weights that are not cut, so only their first axis can be.
    lengths: dict[int, int] = field(default_factory=dict)  # Each length of the program's gives way to a shorter one.

    def shape(self, shape: Sequence[int]) -> Shape:
        return tuple(n if axis and self.is_batch else self.lengths.get(n, n) for axis, n in enumerate(shape))

    def size(self, form: Form) -> int:
        return math.prod(self.shape(form.shape)) * form.itemsize

    def window(self, array: Any) -> Any:
        shape = self.shape(array.shape)
        return array if shape == tuple(array.shape) else array[tuple(map(slice, shape))]

    def indices(self, array: Any) -> Any:
        """An array that may hold indices into a cut axis, or offsets that end at its length, kept within that axis."""
        if self.is_batch or not str(array.dtype).endswith(("int32", "int64")) or 0 in array.shape or not self.lengths:
            return array
        if (greatest := int(array.max())) in self.lengths:
            return array.clip(max=self.lengths[greatest])
        if not (ends := [short for long, short in self.lengths.items() if short <= greatest < long]):
            return array
        return array - (array > 0) * (array - array % min(ends))  # A negative label stands for no label, and stays.

    def option(self, value: Any) -> Any:
        if isinstance(value, tuple | list) and value and all(type(item) is int for item in value):
            items = list(map(self.option, value))
            return value if items == list(value) else getattr(value, "_make", type(value))(items)
        return self.lengths.get(value, value) if type(value) is int else value

    def __str__(self) -> str:
        changes = ", ".join(f"{long:,} to {short:,}" for long, short in self.lengths.items())
        return changes and f"The call was cut down to fit the bound on memory: lengths of {changes}."


def fitting(forms: Sequence[Form], options: Collection[object], room: float, is_batch: bool) -> Cut:
    """The cut after which the arrays take no more bytes than `room`, or the nearest to that."""
    cut = Cut(is_batch)
    if sum(map(cut.size, forms)) <= room:
        return cut
    spared = {value for value in options if type(value) is int and value <= LARGEST_OPTION}
    while (size := sum(map(cut.size, forms))) > room / SPARE:
        shape = max(forms, key=cut.size).shape
        now = cut.shape(shape)
        axes = [0, *sorted(range(1, len(shape) - 1), key=lambda axis: -now[axis]), *([-1] if size > room else [])]
        axes = [a for a in axes[: 1 if is_batch else None] if shape and now[a] > SHORTEST and shape[a] not in spared]
        if not axes:
            break
        cut.lengths[shape[axes[0]]] = 1 << (now[axes[0]] - 1).bit_length() - 1  # Blocks divide a power of two.
    return cut
