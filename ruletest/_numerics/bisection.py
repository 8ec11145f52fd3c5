"""The searches by halving, whose counts of evaluations grow with the logarithm of the size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from .formats import Vector

Indices = NDArray[np.intp]


def restricted(vector: Vector, entries: Indices | slice | int) -> Vector:
    """The vector with zeros in all the other entries."""
    part = np.zeros(vector.size)
    part[entries] = vector[entries]
    return part


def source_of(count: int, total: float, part: Callable[[slice], float]) -> tuple[int, float, list[tuple[slice, float]]]:
    """Follow the half with more of an additive quantity. Gives the last index, its share, and the other halves."""
    span, spared = slice(0, count), []
    while span.stop - span.start > 1:
        middle = (span.start + span.stop) // 2
        first = part(slice(span.start, middle))
        halves = (slice(span.start, middle), first), (slice(middle, span.stop), total - first)
        (span, total), other = halves[::-1] if abs(total - first) > abs(first) else halves
        spared.append(other)
    return span.start, total, spared


def bisect(vector: Vector, additive: Callable[[Vector], float]) -> int:
    """The entry of a vector that most of an additive quantity comes from."""
    entries = np.flatnonzero(vector)
    total = additive(vector) if entries.size > 1 else 0.0
    return int(entries[source_of(entries.size, total, lambda span: additive(restricted(vector, entries[span])))[0]])


def heaviest(entries: Indices, weight: Callable[[Indices], float]) -> int:
    """Follow the heavier half down to one entry. The weights need not add up, so both halves are weighed."""
    while entries.size > 1:
        entries = max(np.array_split(entries, 2), key=weight)
    return int(entries[0])


def unsettled(members: Indices, probe: Callable[[Indices], Indices], most: float = math.inf) -> Iterator[Indices]:
    """Probe ever smaller groups, where a probe gives the members that it leaves open. Yields what stays open.

    A group that is left open as a whole is halved, until it has one member or there have been `most` probes.
    """
    pending, probed = [members] if members.size else [], 0
    while pending:
        group = pending.pop()
        left, probed = probe(group), probed + 1
        if 0 < left.size < group.size:
            pending.append(left)
        elif left.size > 1 and probed + len(pending) < most:
            pending += np.array_split(left, 2)
        elif left.size:
            yield left
