"""Products of mixed dtypes, and the factorisations that the standard lacks."""

from __future__ import annotations

from typing import Any

import array_api_compat.torch as base
import array_api_compat.torch.fft as base_fft
import array_api_compat.torch.linalg as base_linalg
import torch
from torch import Tensor

from ..._portable.dtypes import Function
from ..._portable.names import TRANSFORMS
from .promotion import promote, promoted, resolved


def solve_triangular(a: Tensor, b: Tensor, /, *, lower: bool = False, unit_diagonal: bool = False) -> Any:
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], lower=lower, unit_diagonal=unit_diagonal)[..., 0]
    return resolved(torch.linalg.solve_triangular(a, b, upper=not lower, unitriangular=unit_diagonal))


def expm(a: Tensor, /) -> Any:
    """As a batch of two: for a single small matrix torch picks a short series that is good to 4e-11 only."""
    return torch.linalg.matrix_exp(torch.stack([a, a]))[0]


def _resolving(function: Function) -> Function:
    def call(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        return tuple(map(resolved, result)) if isinstance(result, tuple) else resolved(result)

    return call


def vecdot(x: Tensor, y: Tensor, /, *, axis: int = -1) -> Tensor:
    x, y = x.movedim(axis, -1), y.movedim(axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot needs axes of one length, not {x.shape[-1]} and {y.shape[-1]}")
    return torch.sum(x.conj() * y, dim=-1)


_PRODUCTS = {"matmul": promoted(torch.matmul), "tensordot": promoted(base.tensordot), "vecdot": promoted(vecdot)}

OWN: dict[str, Function] = {
    "einsum": lambda subscripts, /, *operands: torch.einsum(subscripts, *promote(*operands)),
    "linalg.cross": promoted(base_linalg.cross),
    "linalg.diagonal": lambda x, /, *, offset=0: torch.diagonal(x, offset, -2, -1),
    "linalg.expm": expm,
    "linalg.outer": promoted(torch.outer),
    "linalg.solve_triangular": solve_triangular,
    **_PRODUCTS,
    **{f"linalg.{name}": function for name, function in _PRODUCTS.items()},
    **{f"linalg.{name}": _resolving(getattr(base_linalg, name)) for name in ("cholesky", "pinv", "solve", "svd")},
    **{f"fft.{name}": _resolving(getattr(base_fft, name)) for name in TRANSFORMS},
}
