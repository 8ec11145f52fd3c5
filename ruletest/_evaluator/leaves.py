"""The floating arrays among a function's arguments and results, and their values as flat real vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._numerics.formats import Host, Vector, is_complex, random_direction, reals, rounded

Layout = Callable[[Host], Host]  # This gives the same values with other strides.


def stored_as(order: tuple[int, ...]) -> Layout:
    """The dense layout whose axes lie in memory in that order, the slowest first."""

    def layout(host: Host) -> Host:
        if host.ndim != len(order):  # This is a chunk of such arrays.
            return host
        return np.ascontiguousarray(host.transpose(order)).transpose(np.argsort(order))

    return layout


def layout_of(host: Host) -> Layout | None:
    """The order of an array's axes in memory, unless it is the usual one."""
    if host.flags.c_contiguous or 0 in host.strides:
        return None
    return stored_as(tuple(sorted(range(host.ndim), key=lambda axis: -abs(host.strides[axis]))))


@dataclass(frozen=True, eq=False)
class Leaf:
    """A floating array among the arguments or results."""

    name: Callable[[], str]  # A path costs a walk, and most are never printed.
    shape: tuple[int, ...]
    dtype: str
    like: Any = None  # New arrays go on this one's device.
    layout: Layout | None = None
    view: Callable[[Any], Any] = lambda array: array  # Each new array of the engine passes through this.

    @property
    def path(self) -> str:
        return self.name()

    @property
    def complex(self) -> bool:
        return is_complex(self.dtype)

    @property
    def size(self) -> int:
        """The count of real numbers."""
        return math.prod(self.shape) * (2 if self.complex else 1)

    def shaped(self, vector: Vector) -> Host:
        """The inverse of `reals`."""
        return (vector.view(np.complex128) if self.complex else vector).reshape(self.shape)

    def laid(self, host: Host) -> Host:
        return host if self.layout is None else self.layout(host)

    def random(self, rng: np.random.Generator) -> Host:
        return rounded(self.shaped(random_direction(rng, self.size)), self.dtype)

    def entry(self, index: int) -> str:
        """The name of an entry of `reals`, as in `x[2, 0]` or `Im z[1]`."""
        part = ("Re ", "Im ")[index % 2] if self.complex else ""
        place = np.unravel_index(index // 2 if self.complex else index, self.shape) if self.shape else ()
        return f"{part}{self.path}" + (f"[{', '.join(map(str, place))}]" if place else "")


def joined(hosts: Sequence[Host]) -> Vector:
    """The arrays as one real vector."""
    return reals(hosts[0]) if len(hosts) == 1 else np.concatenate([reals(host) for host in hosts])


def spans(leaves: Sequence[Leaf]) -> list[slice]:
    """Where each leaf lies in the joined vector."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(leaf.size for leaf in leaves)])]


def split(vector: Vector, leaves: Sequence[Leaf]) -> list[Host]:
    return [leaf.shaped(vector[span]) for leaf, span in zip(leaves, spans(leaves), strict=True)]
