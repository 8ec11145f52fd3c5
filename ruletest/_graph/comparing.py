"""Compares two graphs in structure, overlap and value."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import algebra, memory
from .graph import Graph
from .matching import correspond


def first_difference(graph: Graph, other: Graph, tolerance: float) -> str | None:
    match = correspond(graph, other, statics=True, absent=_Zeros(graph, other).is_zero)
    if match.difference:
        return match.difference
    paired = sorted(~mine for mine in match.pairs if mine < 0)
    mine, theirs = [graph.leaves[i] for i in paired], [other.at(match.pairs[~i]) for i in paired]
    for index, left, right in zip(paired, mine, theirs, strict=True):
        if difference := _entries(left, right, tolerance):
            return graph.path(index) + difference
    first, second = _overlap(mine), _overlap(theirs)
    for group in sorted(first.keys() | second.keys()):
        if group not in first or group not in second or not np.array_equal(first[group], second[group]):
            names = " and ".join(graph.path(paired[member]) for member in group[:3])
            return f"{names} do not overlap in the same way in the two values"
    return None


class _Zeros:
    """Tells whether a part of either graph is all zeros, and so equal to an absent field."""

    def __init__(self, *graphs: Graph) -> None:
        self.graphs = graphs
        self.nonzero: dict[int, set[int]] = {}

    def is_zero(self, side: int, reference: int) -> bool:
        if side not in self.nonzero:
            graph = self.graphs[side]
            nonzero = [
                i for i, leaf in enumerate(graph.leaves) if not algebra.is_inexact(leaf) or algebra.host(leaf).any()
            ]
            self.nonzero[side] = graph.above_leaves(nonzero) | {~index for index in nonzero}
        return reference not in self.nonzero[side]


def _entries(left: Any, right: Any, tolerance: float) -> str | None:
    one, other = algebra.host(left), algebra.host(right)
    if one.shape != other.shape:
        return f" has shape {one.shape} in one and {other.shape} in the other"
    dtypes = [
        str(host.dtype) if type(leaf) in (float, complex) else algebra.dtype_of(leaf)
        for leaf, host in ((left, one), (right, other))
    ]
    if dtypes[0] != dtypes[1]:
        return f" has dtype {dtypes[0]} in one and {dtypes[1]} in the other"
    wrong = one != other
    if not wrong.any():
        return None
    if algebra.is_inexact(left):
        sizes = np.abs([one, other])
        with np.errstate(invalid="ignore", over="ignore"):
            close = np.abs(one - other) <= tolerance * sizes[np.isfinite(sizes)].max(initial=0)
        wrong = wrong & ~close & ~(np.isnan(one) & np.isnan(other))
    if not wrong.any():
        return None
    entry = np.unravel_index(np.argmax(wrong), one.shape)
    where = f"[{', '.join(map(str, entry))}]" if entry else ""
    return f"{where} is {one[entry]} in one and {other[entry]} in the other"


def _overlap(leaves: list[Any]) -> dict[tuple[int, ...], Any]:
    """For each group of overlapping leaves, the first entry that shares each entry's address."""
    patterns = {}
    for group in memory.overlaps(leaves):
        addresses = [place.addresses().ravel() for index in group if (place := memory.extent(leaves[index]))]
        _, first, inverse = np.unique(np.concatenate(addresses), return_index=True, return_inverse=True)
        patterns[tuple(group)] = first[inverse]
    return patterns
