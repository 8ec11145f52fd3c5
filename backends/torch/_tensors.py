"""Small questions about tensors and dtypes, which much of the backend asks."""

from __future__ import annotations

import torch
from torch import Tensor


def dtype_name(dtype: torch.dtype) -> str:
    """As in "float64"."""
    return str(dtype).removeprefix("torch.")


def is_inexact(value: object) -> bool:
    """Whether the value is a real or complex floating tensor."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
