"""Runs plain code in float64 although it closes over narrow tensors, or names a narrow dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ruletest._backend import Array, Flat

from ._compile import eagerly
from ._internals import tree_map

CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)


def _wide(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        given = (*args[:writes], *tree_map(_wide, args[writes:]))
        return (Tensor.double if func in CASTS else func)(*given, **tree_map(_wide, kwargs or {}))


def widened(f: Flat) -> Flat:
    def wide(xs: Sequence[Array]) -> list[Array]:
        with eagerly(), _Widening():
            return f(xs)

    return wide
