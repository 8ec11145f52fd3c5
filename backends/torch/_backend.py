"""PyTorch behind the backend protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ruletest._backend import Array, Backend, Flat, FlatRule, Pullback, Storage
from ruletest._errors import Unsupported

from . import _autograd
from ._compile import compiled
from ._state import Checkpoint

# The floating dtypes that NumPy has too. The others reach it through the smallest of these that holds them.
HOST_DTYPES = (torch.float64, torch.float32, torch.float16, torch.complex128, torch.complex64)


class TorchBackend(Backend):
    name = "torch"
    version = str(torch.__version__)
    tracks_scalars = False
    compiles_python = True

    @cached_property
    def xp(self) -> Any:
        from ._xp import xp

        return xp

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def dtype(self, array: Array) -> str:
        return str(array.dtype).removeprefix("torch.")

    def to_host(self, array: Array) -> NDArray[Any]:
        tensor = array.detach()
        if tensor.layout is not torch.strided:  # the gradient of an embedding may be sparse
            tensor = tensor.to_dense()
        if tensor._is_zerotensor():  # forward mode's stand-in for zeros has no memory
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
        if tensor.dtype not in HOST_DTYPES and (tensor.is_floating_point() or tensor.is_complex()):
            tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
        host: NDArray[Any] = tensor.numpy(force=True)  # `force` also resolves the conj and neg bits
        return host

    def from_host(self, host: NDArray[Any], dtype: str, like: Array | None = None) -> Array:
        host = np.asarray(host)
        kind, device = getattr(torch, dtype), "cpu" if like is None else like.device
        if host.flags.c_contiguous or min(host.strides) < 0 or not host.size:
            return torch.from_numpy(np.array(host, order="C")).to(device, kind)
        strides = [step // host.itemsize for step in host.strides]
        # A kernel that wrongly takes the tensor to be contiguous must read wrong numbers, not foreign memory.
        reach = 1 + sum(step * (length - 1) for step, length in zip(strides, host.shape, strict=True))
        tensor = torch.empty(0, dtype=kind, device=device)
        tensor.set_(
            torch.zeros(max(reach, host.size), dtype=kind, device=device).untyped_storage(), 0, host.shape, strides
        )
        distinct = tuple(slice(None) if step else slice(1) for step in strides)
        tensor[distinct].copy_(torch.from_numpy(np.array(host[distinct])))
        return tensor

    def call(self, f: Flat, xs: Sequence[Array]) -> list[Array]:
        return f([_autograd.tracked(x) for x in xs])

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        return _autograd.jvp(f, xs, tangents, chunked=chunked)

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        return _autograd.vjp(f, xs, nested=nested)

    def first_order_only(self, derivatives: Sequence[Array]) -> str | None:
        if _autograd.first_order_only(derivatives):
            return "the backward is marked once_differentiable"
        if not any(derivative.requires_grad for derivative in derivatives):
            return "the derivative has no graph"
        return None

    def install(self, rule: FlatRule) -> Flat:
        from ._install import install

        return install(rule)

    def storage(self) -> Storage:
        from ._storage import TorchStorage

        return TorchStorage()

    def vmap(self, f: Flat, axis: int = 0) -> Flat:
        return lambda xs: list(torch.vmap(lambda *lane: f(lane), in_dims=axis)(*xs))

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(f)

    @contextmanager
    def session(self, *, wide: bool) -> Iterator[None]:
        # Anomaly mode would raise at a NaN gradient that the checks can judge for themselves.
        anomaly = torch.autograd.set_detect_anomaly(False, torch.is_anomaly_check_nan_enabled())
        with anomaly, torch.inference_mode(False), torch.enable_grad():
            yield

    @contextmanager
    def promotion(self) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(before)

    def checkpoint(self) -> Callable[[], bool]:
        return Checkpoint()

    def tracks(self, array: Array) -> bool:
        return bool(array.requires_grad)

    def objection(self, array: Array) -> str | None:
        if array.is_nested:
            return "it is a nested tensor"
        if array.layout is not torch.strided:
            return f"its layout is {array.layout}, and only dense tensors can be checked (try .to_dense())"
        if array.is_meta or torch.nn.parameter.is_lazy(array):
            return "it has no values yet"
        return "it is quantised" if array.is_quantized else None

    def buffers(self, value: object) -> list[Array] | None:
        return list(value.buffers()) if isinstance(value, torch.nn.Module) else None

    def placement(self, array: Array) -> tuple[str, int, tuple[int, ...], int] | None:
        if array.layout is not torch.strided or array.is_conj() or array.is_neg():
            return None
        try:
            address = array.data_ptr()
        except RuntimeError:  # a wrapper of torch.func has no storage
            return None
        size = array.element_size()
        return (str(array.device), address, tuple(step * size for step in array.stride()), size) if address else None

    def view(self, memory: Array, dtype: str, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        if any(step < 0 for step in strides):
            raise Unsupported("torch has no negative strides")
        typed = memory if self.dtype(memory) == dtype else memory.view(getattr(torch, dtype))
        return typed.as_strided(tuple(shape), tuple(strides), offset)

    def lend(self, array: Array) -> Array:
        return array.clone()  # torch refuses a write to a leaf, and only after making it

    @contextmanager
    def declared_writes(self) -> Iterator[Callable[[Array], bool]]:
        from ._writes import CustomWrites

        with CustomWrites() as watch:
            yield watch.reach

    def draws_inside(self, call: Callable[[], object]) -> bool:
        from ._draws import Draws

        watch = Draws()  # type: ignore[no-untyped-call]
        with watch:
            call()
        return watch.seen

    def history(self, array: Array) -> object:
        return array.grad_fn
