"""SciPy's sparse arrays, as containers whose one leaf is the vector of their stored entries."""

from __future__ import annotations

import copy
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .nodes import Node

# These formats keep their entries in one array, `data`. The others keep them in Python lists or in a dict.
WITH_DATA = ("bsr", "coo", "csc", "csr", "dia")


def is_sparse(value: object) -> bool:
    library = sys.modules.get("scipy.sparse")
    return isinstance(value, Pending) or (library is not None and library.issparse(value))


@dataclass(frozen=True, eq=False)
class Pending:
    """A matrix without a `data` array, while its entries are being traced and so cannot be put into it."""

    pattern: Any
    data: Any


class Sparse(Node):
    """The pattern is constant, explicit zeros and repeated places included."""

    __slots__ = ("pattern",)

    def __init__(self, source: Any) -> None:
        self.pattern = source.pattern if isinstance(source, Pending) else source
        has_data = isinstance(source, Pending) or source.format in WITH_DATA
        super().__init__(source, [(source if has_data else source.tocoo()).data])

    def key(self, position: int) -> str:
        return "data"

    def label(self, position: int) -> str:
        return ".data"

    def finish(self, empty: None, children: list[Any]) -> Any:
        [data], pattern = children, self.pattern
        if data is None:  # This is the tangent of a matrix of integers.
            return None
        if pattern.format not in WITH_DATA:
            if not isinstance(data, np.ndarray):
                return Pending(pattern, data)
            return _with_data(pattern.tocoo(), data).asformat(pattern.format)
        made = _with_data(pattern, data)
        # SciPy sorts and sums entries in place whenever it needs to, which is no write by the function.
        if isinstance(data, np.ndarray) and not getattr(made, "has_canonical_format", True):
            made.data = data.copy()
        return made

    def entries(self, tangent: Any) -> Any:
        """What a tangent has at the stored places. It is a dense or sparse matrix, or else those entries already."""
        if isinstance(tangent, Pending):
            return tangent.data
        if getattr(tangent, "shape", None) != self.pattern.shape or not (is_sparse(tangent) or tangent.ndim):
            return tangent
        places, inside = self._places()
        if not is_sparse(tangent):
            return np.where(inside, np.asarray(tangent)[places], 0)
        given = tangent.tocoo(copy=True)
        given.sum_duplicates()
        by_index = dict(zip(np.ravel_multi_index(given.coords, given.shape).tolist(), given.data, strict=True))
        wanted = np.ravel_multi_index(places, given.shape)
        entries = np.array([by_index.get(place, 0) for place in wanted.ravel().tolist()], given.dtype)
        return np.where(inside, entries.reshape(wanted.shape), 0)

    def _places(self) -> tuple[tuple[Any, ...], Any]:
        """The coordinates of each entry of `data`, and whether it is in the matrix, as a diagonal's padding is not."""
        pattern = self.pattern if self.pattern.format in WITH_DATA else self.pattern.tocoo()
        shape, size = pattern.data.shape, pattern.data.size
        listed = _with_data(pattern, np.arange(1, size + 1).reshape(shape)).tocoo()
        places, inside = np.zeros((listed.ndim, size), np.intp), np.zeros(size, bool)
        places[:, listed.data - 1], inside[listed.data - 1] = listed.coords, True
        return tuple(places.reshape((listed.ndim, *shape))), inside.reshape(shape)


def _with_data(matrix: Any, data: Any) -> Any:
    """A copy around that very array, which may be a traced one that no constructor would take."""
    return copy.deepcopy(matrix, {id(matrix.data): data})
