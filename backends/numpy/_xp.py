"""`xp` on plain NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

import array_api_compat.numpy as base
import numpy as np

from ruletest._backend.protocol import Array

from .._portable.dtypes import Function
from .._portable.namespace import assemble

__all__ = ["xp"]


def _scipy_linalg() -> Any:
    return import_module("scipy.linalg")  # The import is slow, so it waits for the first use.


def _accumulate(operation: np.ufunc, x: Array, /, *, axis: int = -1) -> Array:
    return operation.accumulate(x, axis=axis)


def pad(x: Array, widths: Sequence[tuple[int, int]], /, *, value: complex = 0) -> Array:
    return np.pad(x, widths, constant_values=np.asarray(value)) if x.ndim else x


def scatter_add(x: Array, indices: Array, values: Array, /, *, axis: int = 0) -> Array:
    total = np.array(x, dtype=np.result_type(x, values))
    leading: tuple[Any, ...] = (slice(None),) * range(total.ndim)[axis]
    np.add.at(total, (*leading, indices), values)
    return total


def solve_triangular(a: Array, b: Array, /, *, lower: bool = False, unit_diagonal: bool = False) -> Array:
    def solve(matrix: Array, right: Array) -> Array:
        return _scipy_linalg().solve_triangular(
            matrix, right, lower=lower, unit_diagonal=unit_diagonal, check_finite=False
        )

    signature = "(n,n),(n)->(n)" if b.ndim == 1 else "(n,n),(n,k)->(n,k)"
    if a.size == 0 or b.size == 0:
        return a @ b  # The result is empty, and this product has its shape.
    return np.vectorize(solve, signature=signature, otypes=[a.dtype])(a, b)


def lu(a: Array, /) -> tuple[Array, Array, Array]:
    permutation, lower, upper = _scipy_linalg().lu(a, check_finite=False)
    return permutation.astype(a.dtype), lower, upper


def eig(a: Array, /) -> tuple[Array, Array]:
    """Complex even where the spectrum happens to be real, as on the other engines."""
    dtype = np.result_type(a, np.complex64)
    values, vectors = np.linalg.eig(a)
    return values.astype(dtype), vectors.astype(dtype)


OWN: dict[str, Function] = {
    "clip": lambda x, /, min=None, max=None: np.clip(x, min, max),
    "cumulative_logsumexp": partial(_accumulate, np.logaddexp),
    "cumulative_max": partial(_accumulate, np.maximum),
    "cumulative_min": partial(_accumulate, np.minimum),
    "pad": pad,
    "scatter_add": scatter_add,
    "stop_gradient": lambda x, /: x,
    "linalg.eig": eig,
    "linalg.eigvals": lambda a, /: np.linalg.eigvals(a).astype(np.result_type(a, np.complex64)),
    "linalg.expm": lambda a, /: _scipy_linalg().expm(a),
    "linalg.lu": lu,
    "linalg.solve_triangular": solve_triangular,
}

xp = assemble(base, OWN, {}, lambda function, arrays: function(*arrays))
