"""The checker's arithmetic on tensors, wherever they lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp
from numpy.typing import NDArray

from ruletest._backend.protocol import Array, Device, Flat, Inside, Widened
from ruletest._numerics.formats import PERIOD, epsilon

from ._casts import Casts
from ._compile import eagerly
from ._inside import inside
from ._internals import is_functorch_wrapper, is_zero_stand_in
from ._rehearsing import rehearsing
from ._rounding import repeatable
from ._subclasses import has_own_dispatch, plain, with_class_of
from ._widening import widening

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
ALIGNMENT = 256  # No kernel tells apart two offsets that differ by a multiple of so many entries.


class TorchDevice(Device):
    xp = xp

    def detached(self, array: Array) -> Array:
        tensor = plain(array).detach()
        if tensor.layout is not torch.strided:  # The gradient of an embedding may be sparse.
            return tensor.to_dense()
        if is_zero_stand_in(tensor) or is_freed(tensor):
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        return tensor

    def copy(self, array: Array, dtype: str, strides: Sequence[int] | None = None, like: Array | None = None) -> Array:
        tensor, kind = self.detached(array), getattr(torch, dtype)
        if strides is None or not tensor.numel() or (tensor.is_contiguous() and tuple(strides) == tensor.stride()):
            return made_like(like, tensor.to(kind, copy=True, memory_format=torch.contiguous_format))
        made = strided(tensor.shape, strides, kind, tensor.device)
        distinct = tuple(slice(None) if step else slice(1) for step in strides)
        made[distinct].copy_(tensor[distinct])
        return made_like(like, made)

    def direction(self, seed: int, shape: Sequence[int], dtype: str, like: Array) -> Array:
        generator, size = torch.Generator(like.device).manual_seed(seed), math.prod(shape)
        values = torch.rand(min(size, PERIOD), generator=generator, dtype=torch.float32, device=like.device).sub_(0.5)
        values = values.add_(torch.copysign(values.new_tensor(0.5), values)).to(getattr(torch, dtype))
        return (values if size <= PERIOD else values.repeat(size // PERIOD + 1)[:size]).view(tuple(shape))

    def same_bits(self, one: Array, other: Array) -> bool:
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return False
        return torch.equal(*(self._bits(array) for array in (one, other)))

    def _bits(self, array: Array) -> Array:
        tensor = self.detached(array).resolve_conj().resolve_neg()
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return tensor.view(INTEGERS[tensor.element_size()])

    def is_accelerator(self, array: Array) -> bool:
        return not array.is_cpu

    def rehearsing(self) -> AbstractContextManager[object]:
        return rehearsing()

    def repeatable(self) -> AbstractContextManager[object]:
        return repeatable()

    def inside(self, f: Flat, xs: Sequence[Array], outputs: Sequence[Array]) -> Inside:
        return inside(outputs)

    def eight_bits(self, f: Callable[[Sequence[Array]], object], xs: Sequence[Array]) -> set[str]:
        with eagerly(), Casts() as casts:
            f(xs)
        return set(casts.dtypes)

    def widenings(self, f: Callable[[bool], Flat], dtypes: Sequence[str], dtype: str) -> Iterator[Widened]:
        callers = getattr(torch, max(dtypes, key=epsilon)).to_real()
        yield Widened(f(True), partial(widening, callers, getattr(torch, dtype)))

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[NDArray[Any]]:
        statistics = [each.reshape(-1).double() for each in statistic(xp, *arrays)]
        # Each transfer waits for the device, so there is only one.
        return np.split(torch.cat(statistics).numpy(force=True), np.cumsum([len(each) for each in statistics])[:-1])


def is_freed(tensor: torch.Tensor) -> bool:
    """A sharded or reversible layer frees a dense tensor's memory and leaves its shape. Reading that is a crash."""
    if is_functorch_wrapper(tensor) or has_own_dispatch(tensor) or not tensor.numel():
        return False
    return not tensor.untyped_storage().nbytes()


def made_like(like: torch.Tensor | None, tensor: torch.Tensor) -> torch.Tensor:
    """A fresh tensor in the class of `like`, and with an offset into its memory if that has one, as a slice does."""
    offset = like.storage_offset() if isinstance(like, torch.Tensor) and like.layout is torch.strided else 0
    if offset and tensor.numel() and not tensor.storage_offset():
        offset, length = (offset - 1) % ALIGNMENT + 1, tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = torch.cat([tensor.new_zeros(offset), tensor.as_strided((length,), (1,))])
        tensor = tensor.new_empty(0).set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())
    return with_class_of(like, tensor)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The count of items from an array's first entry to its last."""
    return 1 + sum(step * (length - 1) for step, length in zip(strides, shape, strict=True))


def strided(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
    """Zeros with those strides. A kernel that takes them to be contiguous reads wrong numbers, not foreign memory."""
    memory = torch.zeros(max(span(shape, strides), int(np.prod(shape))), dtype=dtype, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(memory.untyped_storage(), 0, tuple(shape), tuple(strides))
