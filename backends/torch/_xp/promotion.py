"""NumPy's promotion rules for tensors, with float64 as the default whatever torch's own is."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._portable.dtypes import Function
from .._placing import chosen


def result_type(*items: Any) -> torch.dtype:
    """Tensors count alike whatever their rank. A number changes the dtype only if it is of a higher kind."""
    dtypes: list[Any] = [getattr(item, "dtype", item) for item in items if isinstance(item, Tensor | torch.dtype)]
    dtype = reduce(torch.promote_types, dtypes, torch.bool)
    for item in items:
        if isinstance(item, Tensor | torch.dtype) or dtype.is_complex:
            continue
        kind = np.asarray(item).dtype.kind
        if kind == "c":
            dtype = torch.promote_types(floating(dtype), torch.complex64)
        elif kind == "f":
            dtype = floating(dtype)
        elif kind != "b" and dtype == torch.bool:
            dtype = torch.int64
    return dtype


def floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.float64


def promote(*values: Any, inexact: bool = False) -> list[Tensor]:
    """Tensors of one dtype, from tensors and numbers."""
    dtype = floating(result_type(*values)) if inexact else result_type(*values)
    device = next((value.device for value in values if isinstance(value, Tensor)), chosen())
    return [v.to(dtype) if isinstance(v, Tensor) else torch.as_tensor(v, dtype=dtype, device=device) for v in values]


def promoted(function: Function, *, inexact: bool = False) -> Function:
    """The function with all its positional arguments promoted."""
    return lambda *values, **options: function(*promote(*values, inexact=inexact), **options)


def resolved(x: Tensor) -> Tensor:
    """Without lazy conjugate and negative bits, which NumPy and DLPack do not see."""
    return x.resolve_conj().resolve_neg()
