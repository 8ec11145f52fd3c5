"""Integer arrays that cut an axis into sequences, as `cu_seqlens` and the sizes of experts' groups do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._numerics.formats import Host

NAMES_A_PACKING = re.compile("offs|len|size|count|split|ptr|bound|cu_", re.IGNORECASE)
NAMES_THE_LONGEST = re.compile("max.*(len|seq)|longest", re.IGNORECASE)
LEAST_BLOCK = 4  # Labels and indices are seldom all multiples of so much by chance.

# The sequences are given by all their boundaries from 0 on, by their ends alone, or by their lengths.
Form = Literal["offsets", "ends", "lengths"]


@dataclass(frozen=True)
class Packing:
    form: Form
    axis: tuple[int, int]  # The sequences lie along this axis of this leaf.

    def lengths(self, x: Host) -> Host:
        wide = x.astype(np.int64)
        return wide if self.form == "lengths" else np.diff(wide) if self.form == "offsets" else np.diff(wide, prepend=0)

    def array(self, lengths: Host) -> Host:
        return lengths if self.form == "lengths" else np.cumsum([0, *lengths] if self.form == "offsets" else lengths)

    def count(self, size: int) -> int:
        """The count of sequences in an array of that size."""
        return size - (self.form == "offsets")

    def total(self, shapes: Mapping[int, tuple[int, ...]]) -> int:
        leaf, axis = self.axis
        return shapes[leaf][axis]

    def resized(self, x: Host, size: int, total: int) -> Host:
        """An array of that size, whose sequences fill an axis of that length in about the given proportions."""
        offsets = np.cumsum([0, *self.lengths(x)])
        places = np.linspace(0, len(offsets) - 1, self.count(size) + 1)
        moved = np.rint(np.interp(places, range(len(offsets)), offsets) * total / offsets[-1]).astype(np.int64)
        return self.array(np.diff(moved)).astype(x.dtype)

    def edited(self, edit: Callable[[Host], Host], x: Host, rng: np.random.Generator) -> Host:
        lengths = self.lengths(x)
        return self.array(edit(lengths)) if len(lengths) > 1 else x


def packing_of(x: Host, name: str, floating: Mapping[int, Host]) -> Packing | None:
    """It takes a telling name, or lengths in whole blocks, since labels too may add up to the length of an axis."""
    if x.ndim != 1 or x.dtype.kind not in "iu":
        return None
    for form in _forms(x):
        for axis, length in (((i, k), n) for i, host in floating.items() for k, n in enumerate(host.shape)):
            lengths = (packing := Packing(form, axis)).lengths(x)
            if lengths.sum() == length and (NAMES_A_PACKING.search(name) or np.gcd.reduce(lengths) >= LEAST_BLOCK):
                return packing
    return None


def _forms(x: Host) -> Iterator[Form]:
    if len(x) < 2 or x.min() < 0:
        return
    rises = (x[1:] >= x[:-1]).all() and x[0] < x[-1]
    if rises:
        yield "ends" if x[0] else "offsets"
    if x[0] or not rises:  # The starts of three equal sequences add up to their total length too.
        yield "lengths"


def _off_blocks(lengths: Host) -> Host:
    """Each sequence but the last becomes odd, and one shorter or longer by turns. So none fills a block."""
    edited = lengths.copy()
    for i, length in enumerate(lengths[:-1]):
        if length and length % 2 == 0:
            step = 1 if edited[-1] > lengths[-1] else -1
            edited[i] += step
            edited[-1] -= step
    return edited


def _with_short(length: int, lengths: Host) -> Host:
    """A sequence in the middle gives all but that much to the one before it."""
    edited, short = lengths.copy(), len(lengths) // 2
    spare = max(lengths[short] - length, 0)
    edited[short - 1 : short + 1] += spare, -spare
    return edited


EDITS: Mapping[str, Callable[[Host], Host]] = {
    "sequences of odd lengths in {}": _off_blocks,
    "a sequence of length 1 in {}": lambda lengths: _with_short(1, lengths),
    "an empty sequence in {}": lambda lengths: _with_short(0, lengths),
}
