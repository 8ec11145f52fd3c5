"""Creation, indexing and accumulation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import array_api_compat.torch as base
import numpy as np
import torch
from torch import Tensor

from ..._portable.dtypes import Function
from .._placing import chosen
from .promotion import promote, promoted, result_type


def _in_float64(create: Function) -> Function:
    def created(*args: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
        return create(*args, dtype=dtype or torch.float64, device=device or chosen(), **options)

    return created


def _holds_tensors(value: object) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, list | tuple) and any(map(_holds_tensors, value)))


def asarray(value: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """Unlike `torch.asarray`, this keeps derivatives, also of tensors in a list."""
    if isinstance(value, Tensor):
        return value.to(device=device, dtype=dtype, copy=bool(copy))
    if _holds_tensors(value):
        parts = [asarray(part) if isinstance(part, list | tuple) else part for part in value]
        return torch.stack(promote(*parts)).to(device=device, dtype=dtype)
    return torch.from_numpy(np.array(value, order="C")).to(device=device or chosen(), dtype=dtype)


def arange(start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None, **options: Any) -> Any:
    return _in_float64(base.arange)(start, stop, step, dtype=dtype or result_type(start, stop or 0, step), **options)


def linspace(start: Any, stop: Any, /, num: int, *, dtype: Any = None, **options: Any) -> Any:
    return _in_float64(base.linspace)(start, stop, num, dtype=dtype or result_type(start, stop, 0.0), **options)


def full(shape: int | Sequence[int], fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return asarray(fill_value, dtype=dtype, device=device).expand(shape).clone()


def full_like(x: Tensor, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def _positions(indices: Any, x: Tensor, axis: int) -> Tensor:
    """Indices as torch's kernels want them: int64, and counted from the start."""
    positions = asarray(indices, dtype=torch.int64, device=x.device)
    return torch.where(positions < 0, positions + x.shape[axis], positions)


def _taken_shape(x: Tensor, axis: int, middle: Sequence[int]) -> tuple[int, ...]:
    axis = range(x.ndim)[axis]
    return (*x.shape[:axis], *middle, *x.shape[axis + 1 :])


def take(x: Tensor, indices: Any, /, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.flatten(), 0
    positions = _positions(indices, x, axis)
    return x.index_select(axis, positions.flatten()).reshape(_taken_shape(x, axis, positions.shape))


def take_along_axis(x: Tensor, indices: Any, /, *, axis: int = -1) -> Tensor:
    return torch.take_along_dim(x, _positions(indices, x, axis), dim=axis)


def scatter_add(x: Tensor, indices: Any, values: Any, /, *, axis: int = 0) -> Tensor:
    x, values = promote(x, values)
    positions = _positions(indices, x, axis)
    values = values.expand(_taken_shape(x, axis, positions.shape)).reshape(_taken_shape(x, axis, [positions.numel()]))
    return x.index_add(range(x.ndim)[axis], positions.flatten(), values)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], /, *, value: float = 0) -> Tensor:
    return torch.nn.functional.pad(x, [width for pair in reversed(widths) for width in pair], value=value)


def std(x: Tensor, /, *, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    return torch.zeros_like(x) if axis == () else torch.std(x, axis, correction=correction, keepdim=keepdims)


def _locating(find: Function, x: Tensor, /, **options: Any) -> Any:
    return find(x.to(torch.uint8) if x.dtype == torch.bool else x, **options)


def _running(operation: Function, x: Tensor, /, *, axis: int = -1) -> Any:
    return operation(x, axis).values


OWN: dict[str, Function] = {
    "arange": arange,
    "argmax": partial(_locating, torch.argmax),
    "argmin": partial(_locating, torch.argmin),
    "asarray": asarray,
    "cumulative_logsumexp": lambda x, /, *, axis=-1: torch.logcumsumexp(x, axis),
    "cumulative_max": partial(_running, torch.cummax),
    "cumulative_min": partial(_running, torch.cummin),
    "full": full,
    "full_like": full_like,
    "linspace": linspace,
    "moveaxis": torch.movedim,  # Its alias torch.moveaxis has no vmap rule.
    "pad": pad,
    "result_type": result_type,
    "scatter_add": scatter_add,
    "stop_gradient": lambda x, /: x.detach() if isinstance(x, Tensor) else x,
    "std": promoted(std, inexact=True),
    "swapaxes": torch.transpose,
    "take": take,
    "take_along_axis": take_along_axis,
    "unstack": lambda x, /, *, axis=0: torch.unbind(x, axis),
    "fft.fftfreq": _in_float64(torch.fft.fftfreq),
    "fft.rfftfreq": _in_float64(torch.fft.rfftfreq),
    **{name: _in_float64(getattr(base, name)) for name in ("empty", "eye", "ones", "zeros")},
    **{name: promoted(getattr(base, name), inexact=True) for name in ("mean", "var")},
}
