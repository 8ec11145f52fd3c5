"""Overlapping views: which leaves share memory, and fresh arrays that share it in the same way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import registry
from .._support.errors import Unsupported

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._backend.protocol import Array, Backend

ALIGNMENT = 32  # This many bytes are a multiple of every item size, so views of several dtypes fit one buffer.


@dataclass(frozen=True)
class Extent:
    """Where an array lies, in bytes."""

    device: str
    address: int
    strides: tuple[int, ...]
    itemsize: int
    shape: tuple[int, ...]

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [stride * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.itemsize

    @property
    def is_broadcast(self) -> bool:
        return any(length > 1 and not stride for stride, length in zip(self.strides, self.shape, strict=True))

    def addresses(self) -> NDArray[np.int64]:
        """Of every entry, in the array's shape."""
        total = np.full(self.shape, self.address, np.int64)
        for grid, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True):
            total += grid * stride
        return total


def extent(leaf: Any) -> Extent | None:
    """None for what has no memory to share: a number, an immutable or empty array, a tracer."""
    if isinstance(leaf, np.ndarray):
        place: Any = ("cpu", leaf.ctypes.data, leaf.strides, leaf.itemsize)
    elif (backend := registry.owner(leaf)) is None or (place := backend.placement(leaf)) is None:
        return None
    return None if 0 in leaf.shape else Extent(place[0], place[1], place[2], place[3], tuple(leaf.shape))


def same_view(one: Any, other: Any) -> bool:
    """Whether two arrays are the same entries of the same memory."""
    return one is other or ((place := extent(one)) is not None and place == extent(other))


def overlaps(leaves: Sequence[Any]) -> list[list[int]]:
    """The groups of leaves that have memory in common. Interleaved views, such as two columns, have none."""
    if len(leaves) < 2 or all(leaf is None or (type(leaf) is np.ndarray and leaf.base is None) for leaf in leaves):
        return []
    extents = {index: place for index, leaf in enumerate(leaves) if (place := extent(leaf)) is not None}
    return sorted(group for near in _neighbourhoods(extents) for group in _touching(near, extents))


def _neighbourhoods(extents: dict[int, Extent]) -> Iterator[list[int]]:
    """Groups whose address ranges meet: the cheap half of the test."""
    near: list[int] = []
    reach = ("", 0)
    for device, (low, high), index in sorted((place.device, place.bounds, i) for i, place in extents.items()):
        if (device, low) >= reach:
            if len(near) > 1:
                yield near
            near = []
        near.append(index)
        reach = max(reach, (device, high))
    if len(near) > 1:
        yield near


def _touching(near: list[int], extents: dict[int, Extent]) -> list[list[int]]:
    if len({extents[index].address for index in near}) == 1:  # Arrays that start at one address certainly overlap.
        return [sorted(near)]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = [extents[index].addresses().ravel() for index in near]
    owners = np.repeat(np.arange(len(near)), [len(addresses) for addresses in starts])
    start = np.concatenate(starts)
    order = np.argsort(start, kind="stable")
    start, owners = start[order], owners[order]
    end = np.maximum.accumulate(start + np.array([extents[index].itemsize for index in near])[owners])
    meets = start[1:] < end[:-1]
    edges = coo_array((np.ones(meets.sum(), bool), (owners[1:][meets], owners[:-1][meets])), (len(near), len(near)))
    groups = defaultdict(list)
    for index, label in zip(near, connected_components(edges, directed=False)[1], strict=True):
        groups[label].append(index)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def lay_out(leaves: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The values, moved into views that overlap as the leaves do. Where they disagree, the later one counts.

    The values may belong to another engine, or have other dtypes. If it has no views, they stay separate.
    """
    placed = list(values)
    for group in overlaps([None if value is None else leaf for leaf, value in zip(leaves, values, strict=True)]):
        extents = [place for index in group if (place := extent(leaves[index])) is not None]
        with suppress(Unsupported):
            for index, view in zip(group, _share(extents, [values[index] for index in group]), strict=True):
                placed[index] = view
    return placed


def _share(extents: list[Extent], values: list[Array]) -> list[Array]:
    backend, sizes = registry.owner(values[0]), [place.itemsize for value in values if (place := extent(value))]
    if backend is None or len(sizes) < len(values) or any(registry.owner(value) is not backend for value in values):
        raise Unsupported("these arrays cannot be views")
    if len({size / place.itemsize for size, place in zip(sizes, extents, strict=True)}) > 1:
        raise Unsupported("the dtypes no longer fit together")
    low = min(place.bounds[0] for place in extents) // ALIGNMENT * ALIGNMENT
    span = -((low - max(place.bounds[1] for place in extents)) // ALIGNMENT) * ALIGNMENT
    memory = backend.from_host(np.zeros(span // extents[0].itemsize), backend.dtype(values[0]), like=values[0])
    views = []
    for place, value in zip(extents, values, strict=True):
        steps = [place.address - low, *place.strides]
        if any(step % place.itemsize for step in steps):
            raise Unsupported("the views are not aligned")
        offset, *strides = (step // place.itemsize for step in steps)
        views.append(view(backend, memory, backend.dtype(value), place.shape, strides, offset))
        write(views[-1], value)
    return views


def view(
    backend: Backend, memory: Array, dtype: str, shape: Sequence[int], strides: Sequence[int], offset: int
) -> Array:
    """`Backend.view`, for NumPy too."""
    if not isinstance(memory, np.ndarray):
        return backend.view(memory, dtype, shape, strides, offset)
    size = np.dtype(dtype).itemsize
    return np.ndarray(tuple(shape), dtype, memory, offset * size, [stride * size for stride in strides])


def write(target: Array, value: Array) -> None:
    """`target[...] = value`, for a broadcast target too."""
    place = extent(target)
    once = tuple(slice(None) if stride else slice(1) for stride in place.strides) if place else ()
    target[(*once, ...)] = value[(*once, ...)]


def copy_leaf(leaf: Any) -> Any:
    """A copy that the engine can differentiate through."""
    if isinstance(leaf, np.ndarray):
        return leaf.copy(order="K")
    if isinstance(leaf, np.generic) or (backend := registry.owner(leaf)) is None:
        return leaf
    return backend.xp.astype(leaf, leaf.dtype, copy=True)


def copy_leaves(leaves: Sequence[Any]) -> list[Any]:
    """Copies that overlap as the leaves do."""
    return lay_out(leaves, [copy_leaf(leaf) for leaf in leaves])
