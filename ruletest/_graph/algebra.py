"""Arithmetic on the leaves of tangents, with each piece of memory counted once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import registry
from . import memory, nodes
from .gathering import Gathered, Misfit
from .graph import Graph

if TYPE_CHECKING:
    from numpy.typing import NDArray


def dtype_of(leaf: Any) -> str:
    backend = registry.owner(leaf)
    return type(leaf).__name__ if backend is None else backend.dtype(leaf)


def shape_of(leaf: Any) -> tuple[int, ...]:
    return tuple(getattr(leaf, "shape", ()))


def is_complex(leaf: Any) -> bool:
    return isinstance(leaf, complex) or dtype_of(leaf).startswith("complex")


def is_inexact(leaf: Any) -> bool:
    return dtype_of(leaf).startswith(("float", "bfloat", "complex"))


def host(leaf: Any) -> NDArray[Any]:
    backend = registry.owner(leaf)
    return np.asarray(leaf) if backend is None else backend.to_host(leaf)


def from_host(values: NDArray[Any], like: Any) -> Any:
    backend = registry.owner(like)
    if backend is None or isinstance(like, np.generic):
        return type(like)(values[()])
    return backend.from_host(values, backend.dtype(like), like=like)


def conform(value: Any, like: Any) -> Any:
    """The result of arithmetic in the leaf's dtype. NumPy's turns a 0-d array into a scalar, which cannot be shared."""
    if isinstance(value, np.ndarray | np.generic | float | complex):
        if isinstance(like, np.ndarray):
            return np.asarray(value, like.dtype)
        if isinstance(like, np.generic | float | complex):
            kind: Any = type(like)
            return kind(value)
    backend = registry.owner(value)
    if backend is None or backend is not registry.owner(like) or value.dtype == like.dtype:
        return value
    return backend.xp.astype(value, like.dtype)


def zero_like(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf)
    backend = registry.owner(leaf)
    return type(leaf)(0) if backend is None or isinstance(leaf, np.generic) else backend.xp.zeros_like(leaf)


def differentiable(graph: Graph) -> list[bool]:
    """Which leaves have a tangent: the floating ones, except a module's own numbers, such as a dropout rate."""
    answers = [is_inexact(leaf) for leaf in graph.leaves]
    for node in graph.nodes:
        if type(node) is nodes.Object and any(map(node.holds_members, node.links)):
            for child in node.links.values():
                if child < 0 and type(graph.leaves[~child]) is float:
                    answers[~child] = False
    return answers


def totals(graph: Graph, gathered: Gathered, *, whole: bool = False) -> list[Any]:
    """What a tangent adds to each leaf, or None. Views of one piece of memory all get the sum of what it was given.

    With `whole`, a piece of memory that was given two tangents is a `Misfit`.
    """
    if whole and gathered.splits:
        raise Misfit(f"{gathered.splits[0]}. A tangent mirrors its primal's sharing.")
    for index, parts in enumerate(gathered.parts):
        for part in parts:
            _check_fit(graph, index, part)
    sums = [reduce(add, parts) if parts else None for parts in gathered.parts]
    for group in inexact_overlaps(graph.leaves):
        if any(gathered.parts[index] for index in group):
            for index, total in zip(group, _group_totals(graph, group, gathered, whole), strict=True):
                sums[index] = total
    return sums


def inexact_overlaps(leaves: Sequence[Any]) -> list[list[int]]:
    return memory.overlaps([leaf if is_inexact(leaf) else None for leaf in leaves])


def _check_fit(graph: Graph, index: int, part: Any) -> None:
    leaf = graph.leaves[index]
    if shape_of(part) != shape_of(leaf):
        problem = f"has shape {shape_of(leaf)}, but its tangent has shape {shape_of(part)}"
    elif type(part) is type(leaf) and getattr(part, "dtype", None) == getattr(leaf, "dtype", None) and is_inexact(leaf):
        return
    elif not is_inexact(leaf):
        problem = f"is of dtype {dtype_of(leaf)}, so it can have no tangent"
    elif is_complex(part) and not is_complex(leaf):
        problem = "is real, but its tangent is complex"
    elif (mine := registry.owner(leaf)) and (theirs := registry.owner(part)) and mine is not theirs:
        problem = f"is an array of {mine.name}, but its tangent is one of {theirs.name}"
    else:
        return
    raise Misfit(f"{graph.path(index)} {problem}.")


def _components(values: NDArray[Any]) -> NDArray[np.float64]:
    """The real numbers of an array, flat. A complex entry is two, since a real view may overlap either."""
    wide = np.complex128 if np.iscomplexobj(values) else np.float64
    return np.array(values, wide, order="C").reshape(-1).view(np.float64)


def _cells(leaf: Any) -> NDArray[np.int64] | None:
    """The address of each of `_components`."""
    if (place := memory.extent(leaf)) is None:
        return None
    offsets = [0, place.itemsize // 2] if is_complex(leaf) else [0]
    return (place.addresses().reshape(-1, 1) + offsets).reshape(-1)


def _group_cells(graph: Graph, group: list[int]) -> list[NDArray[np.int64]]:
    leaves = [graph.leaves[index] for index in group]
    if len({place.itemsize // (1 + is_complex(leaf)) for leaf in leaves if (place := memory.extent(leaf))}) > 1:
        names = " and ".join(f"{graph.path(index)} ({dtype_of(graph.leaves[index])})" for index in group[:3])
        raise Misfit(f"{names} read the same memory in different precisions, so it has no one tangent.")
    return [cells for leaf in leaves if (cells := _cells(leaf)) is not None]


def _group_totals(graph: Graph, group: list[int], gathered: Gathered, whole: bool) -> list[Any]:
    """Each distinct pair of a cell of the group and a cell of the tangent counts once.

    Only the addresses are worked out on the host, so that the engine can differentiate through the sums.
    """
    leaves, cells = [graph.leaves[index] for index in group], _group_cells(graph, group)
    backend = registry.owner(leaves[0])
    assert backend is not None
    xp = backend.xp
    targets, sources, amounts = [], [], []
    for index, leaf, mine in zip(group, leaves, cells, strict=True):
        for part in gathered.parts[index]:
            theirs = _cells(part) if is_complex(part) == is_complex(leaf) else None
            targets.append(mine)
            sources.append(np.full_like(mine, -len(targets)) if theirs is None else theirs)
            value = conform(part, leaf) if backend.owns(part) else from_host(np.asarray(part), leaf)
            amounts.append(xp.stack([xp.real(value), xp.imag(value)], axis=-1) if is_complex(leaf) else value)
    pairs, first = np.unique([np.concatenate(targets), np.concatenate(sources)], axis=1, return_index=True)
    if whole and len(np.unique(pairs[0])) < len(first):
        names = " and ".join(graph.path(index) for index in group[:3])
        raise Misfit(f"{names} overlap in memory, but their tangents do not overlap in the same way.")

    def indices(values: NDArray[Any]) -> Any:
        return backend.from_host(values, "int64", like=leaves[0])

    known = np.unique(np.concatenate(cells))
    counted = xp.take(xp.concat([xp.reshape(amount, (-1,)) for amount in amounts]), indices(first))
    zeros = backend.from_host(np.zeros(len(known)), backend.dtype(counted), like=leaves[0])
    sums = xp.scatter_add(zeros, indices(np.searchsorted(known, pairs[0])), counted)
    flat = [xp.take(sums, indices(np.searchsorted(known, mine))) for mine in cells]
    return [
        xp.reshape(values[::2] + 1j * values[1::2] if is_complex(leaf) else values, shape_of(leaf))
        for leaf, values in zip(leaves, flat, strict=True)
    ]


def shares(leaves: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """For an engine, which adds up the cotangents of views: where those overlap as the views do, all but one get 0."""
    result = list(cotangents)
    for group in memory.overlaps([None if w is None else leaf for leaf, w in zip(leaves, cotangents, strict=True)]):
        own = [cotangents[index] for index in group]
        for index, value in zip(group, _once([leaves[index] for index in group], own, own), strict=True):
            result[index] = value
    return result


def _once(targets: Sequence[Any], sources: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The values, with a zero wherever a pair of a target's and its source's addresses has come up before."""
    cells = {}
    for index, (target, source) in enumerate(zip(targets, sources, strict=True)):
        if (mine := memory.extent(target)) and (theirs := memory.extent(source)) and mine.shape == theirs.shape:
            cells[index] = np.stack([mine.addresses().ravel(), theirs.addresses().ravel()])
    result = list(values)
    if len(cells) > 1:
        pairs = np.concatenate(list(cells.values()), axis=1)
        keep = np.zeros(pairs.shape[1])
        keep[np.unique(pairs, axis=1, return_index=True)[1]] = 1
        for index, mask in zip(cells, np.split(keep, np.cumsum([c.shape[1] for c in cells.values()])), strict=False):
            if not mask.all():
                result[index] = values[index] * from_host(mask.reshape(shape_of(targets[index])), targets[index])
    return result


def pair(graph: Graph, others: Sequence[Any]) -> float:
    """Re<leaves, others> in float64, where `others` agree wherever the leaves overlap."""
    products = {
        index: _components(host(leaf)) * _components(host(other).astype(complex if is_complex(leaf) else float))
        for index, (leaf, other) in enumerate(zip(graph.leaves, others, strict=True))
        if other is not None
    }
    for group in inexact_overlaps(graph.leaves):
        if group[0] in products:
            _, first = np.unique(np.concatenate(_group_cells(graph, group)), return_index=True)
            products[group[0]] = np.concatenate([products.pop(index) for index in group])[first]
    sums = [float(values.sum()) for values in products.values()]
    return math.fsum(sums) if all(map(math.isfinite, sums)) else sum(sums)


def store(leaves: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Write each value (None: no change) into its leaf. Where a leaf cannot be written, the value replaces it."""
    stored = list(leaves)
    groups = memory.overlaps([None if value is None else leaf for leaf, value in zip(leaves, values, strict=True)])
    grouped = {index for group in groups for index in group}
    for index, (leaf, value) in enumerate(zip(leaves, values, strict=True)):
        if value is not None and not _written(leaf, value, index in grouped):
            stored[index] = value
    for group in groups:
        if any(stored[index] is not leaves[index] for index in group):
            views = [leaves[index] for index in group]
            fresh = memory.lay_out(views, [values[index] for index in group])
            # Traced values have no memory to share. Separate arrays are contributions, so each entry goes to one.
            for index, value in zip(
                group, fresh if memory.overlaps(fresh) else _once(views, views, fresh), strict=True
            ):
                stored[index] = value
    return stored


def _written(leaf: Any, value: Any, overlaps: bool) -> bool:
    place = memory.extent(leaf)
    if place is None or memory.extent(value) is None or (place.is_broadcast and not overlaps):
        return False
    try:
        memory.write(leaf, value)
    except (ValueError, RuntimeError):  # The array is read-only, or is a leaf of the engine's own graph.
        return False
    return True
