"""PyTorch behind the backend protocol."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ruletest._backend.protocol import Array, Backend, Branches, Flat, FlatRule, Pullback, Storage
from ruletest._backend.suspects import Plan, Site
from ruletest._backend.training import Training
from ruletest._backend.watching import Recorder, Rule, replaced
from ruletest._support.errors import Unsupported

from . import _autograd, _placing, _sparse
from ._bypass import without_rules
from ._compile import compiled, eagerly, reaches_compiled_code, scratch_caches
from ._device import TorchDevice, made_like, span, strided
from ._internals import hooks_of, keeping_hooked_modules, wrapped_module_branches
from ._named import Named
from ._nodes import marked_once_differentiable
from ._parameters import hooked
from ._saving import saved_with_gradient
from ._state import Checkpoint
from ._subclasses import has_own_dispatch, on_plain_tensors, plain, plain_all, with_class_of
from ._tensors import dtype_name, is_inexact
from ._witness import site_here

# NumPy has these floating dtypes too. The others reach it through the smallest of these that holds them.
HOST_DTYPES = (torch.float64, torch.float32, torch.float16, torch.complex128, torch.complex64)
MOST_GAPS = 2**28  # A copy closes gaps of more items than this, since it would have to find memory for them.
# The default dtype, the generator and the level of forward mode belong to the process, so threads take turns.
TURN = threading.RLock()
OMP_PAUSE_SOFT = 1  # This ends the threads and keeps the settings.


class TorchBackend(Backend):
    name = "torch"
    version = str(torch.__version__)
    tracks_scalars = False
    compiles_python = True
    device = TorchDevice()

    def __init__(self) -> None:
        self._thread = threading.local()  # It holds the session's checkpoints, and one that waits for its function.

    @cached_property
    def xp(self) -> Any:
        from ._xp import xp

        return xp

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def dtype(self, array: Array) -> str:
        return dtype_name(array.dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        tensor = self.device.detached(array)
        if tensor.dtype not in HOST_DTYPES and is_inexact(tensor):
            tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
        elif tensor.is_cpu and tensor.untyped_storage().resizable():
            tensor = _strided_copy(tensor)  # Memory that NumPy has seen can never be resized again.
        host: NDArray[Any] = tensor.numpy(force=True)  # `force` also resolves the conj and neg bits.
        return host

    def from_host(self, host: NDArray[Any], dtype: str, like: Array | None = None) -> Array:
        host = np.asarray(host)
        kind, device = getattr(torch, dtype), _placing.chosen() if like is None else like.device
        if host.flags.c_contiguous or min(host.strides) < 0 or not host.size:
            # The copy moves the values into torch's own memory, which the function may resize.
            # NumPy lets a complex128 start at any multiple of 8 bytes, where torch's aligned loads crash.
            fits = host.flags.carray and min(host.strides, default=0) >= 0 and not host.ctypes.data % host.itemsize
            shareable = host if fits else np.array(host, order="C")
            return made_like(like, torch.from_numpy(shareable).to(device, kind, copy=True))
        strides = [step // host.itemsize for step in host.strides]
        tensor = strided(host.shape, strides, kind, device)
        distinct = tuple(slice(None) if step else slice(1) for step in strides)
        tensor[distinct].copy_(torch.from_numpy(np.array(host[distinct])))
        return made_like(like, tensor)

    def _prepared(self, f: Flat, xs: Sequence[Array]) -> tuple[Flat, list[Array]]:
        """The call on plain tensors. A checkpoint that has not yet seen a function saves this one's modules."""
        checkpoint = vars(self._thread).pop("checkpoint", None)
        if checkpoint is not None and checkpoint.open:
            checkpoint.include(f)
        return on_plain_tensors(f, xs)

    def call(self, f: Flat, xs: Sequence[Array]) -> list[Array]:
        return _autograd.call(*self._prepared(f, xs))

    def jvp(
        self, f: Flat, xs: Sequence[Array], tangents: Sequence[Array | None], *, chunked: bool = False
    ) -> tuple[list[Array], list[Array | None]]:
        return _autograd.jvp(*self._prepared(f, xs), plain_all(tangents), chunked=chunked)

    def vjp(self, f: Flat, xs: Sequence[Array], *, nested: bool = False) -> tuple[list[Array], Pullback]:
        outputs, pullback = _autograd.vjp(*self._prepared(f, xs), nested=nested)

        def without_steps(cotangents: Sequence[Array | None], *, chunked: bool = False) -> list[Array | None]:
            """A hook may step the caller's own weights, which the checks go on to read."""
            try:
                return pullback(cotangents, chunked=chunked)
            finally:
                for checkpoint in getattr(self._thread, "of_session", ()):
                    checkpoint.undo_steps()

        return outputs, without_steps

    def first_order_only(self, derivatives: Sequence[Array]) -> str | None:
        return "the backward is marked once_differentiable" if marked_once_differentiable(derivatives) else None

    def install(self, rule: FlatRule) -> Flat:
        from ._install import install

        return install(rule)

    def watch(self, rules: Recorder, built_ins: Recorder | None = None) -> AbstractContextManager[object]:
        from ._watch import watch

        return watch(rules, built_ins)

    def rules(self) -> Iterator[Rule]:
        from ._watch import live_rules

        return live_rules()

    def saved(self, array: Array, room: float) -> tuple[Callable[[], None], int] | None:
        return saved_with_gradient(array, room)

    def prepare_fork(self) -> Callable[[], None] | None:
        """A fork loses all other threads. OpenMP's are ended first, to come back when needed, or else go unused.

        With a device in the machine, autograd has threads for it even if all tensors lie on the host.
        """
        if torch.accelerator.is_available() or _has_ranks():
            return None
        pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)  # It came with OpenMP 5.
        threads = torch.get_num_threads() if pause and not pause(OMP_PAUSE_SOFT) else 1
        return lambda: torch.set_num_threads(threads)

    @cached_property
    def training(self) -> Training:
        from ._training import TorchTraining

        return TorchTraining()

    def without_rules(self, f: Flat) -> Flat:
        return without_rules(f)

    def treated(self, f: Flat, plan: Plan) -> Flat:
        from ._suspects import treated

        return treated(f, plan)

    def site(self) -> Site:
        return site_here()

    def has_hooks(self, array: Array) -> bool:
        return any(hooks_of(array))

    def hooked(self, array: Array, original: Array, path: Callable[[], str]) -> Array:
        return hooked(array, original, path)

    def communicates(self, case: Any) -> bool:
        # A script under torchrun may have destroyed its process group by now.
        if not (_has_ranks() or (torch.distributed.is_available() and "WORLD_SIZE" in os.environ)):
            return False
        from ._ranks import communicates

        return communicates(case) is True

    def across_ranks(self, case: Any, placements: Mapping[str, Any]) -> AbstractContextManager[Any]:
        if not _has_ranks():
            return super().across_ranks(case, placements)
        from ._ranks import across_ranks

        return across_ranks(case, placements)

    def storage(self) -> Storage:
        from ._storage import TorchStorage

        return TorchStorage()

    def vmap(self, f: Flat, axis: int = 0) -> Flat:
        def mapped(xs: Sequence[Array]) -> list[Array]:
            each, stacks = on_plain_tensors(f, xs)
            return list(torch.vmap(lambda *lane: each(lane), in_dims=axis)(*stacks))

        return mapped

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(f)

    def is_compiled(self, values: object) -> bool:
        return reaches_compiled_code(values)

    def eagerly(self) -> AbstractContextManager[object]:
        return eagerly()

    def misdeclared(self, call: Callable[[], object]) -> list[str]:
        from ._opcheck import OperatorFaults

        with eagerly(), OperatorFaults() as watch:
            call()
        return list(watch.faults)

    @contextmanager
    def session(self, *, wide: bool) -> Iterator[None]:
        with (
            TURN,
            # Anomaly mode would raise at a NaN gradient that the checks can judge for themselves.
            torch.autograd.set_detect_anomaly(False, torch.is_anomaly_check_nan_enabled()),
            torch.inference_mode(False),
            torch.enable_grad(),
            # On a device's own thread no signal could interrupt a backward pass that hangs.
            torch.autograd.set_multithreading_enabled(False),
            scratch_caches(),
            keeping_hooked_modules(),
            replaced(self._thread, "of_session", []),
        ):
            yield

    @contextmanager
    def promotion(self) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(before)

    def on_device(self, name: str) -> AbstractContextManager[object]:
        return _placing.on_device(name)

    def synchronize(self) -> None:
        _placing.synchronize()

    def checkpoint(self) -> Callable[[], bool]:
        self._thread.checkpoint = checkpoint = Checkpoint()
        getattr(self._thread, "of_session", []).append(checkpoint)
        return checkpoint

    @staticmethod
    def conjugated(array: Array) -> Array:
        return array.conj().resolve_conj().conj()

    def tracks(self, array: Array) -> bool:
        return bool(array.requires_grad)

    def objection(self, array: Array) -> str | None:
        if array.is_nested:
            return "it is a nested tensor"
        if array.layout is not torch.strided:
            return f"its layout is {array.layout}, and only dense tensors can be checked (try .to_dense())"
        if array.is_meta or torch.nn.parameter.is_lazy(array):
            return "it has no values yet"
        if has_own_dispatch(array):
            return f"it is a {type(array).__name__}, whose __torch_dispatch__ a copy of its values would not have"
        if "float4" in str(array.dtype):
            return "it packs two numbers into each entry"
        return "it is quantised" if array.is_quantized else None

    def branches(self, value: object) -> Branches | None:
        if isinstance(value, Named):
            return list(value.tensors.items()), lambda children: Named(dict(zip(value.tensors, children, strict=True)))
        return _sparse.branches(value) if isinstance(value, torch.Tensor) else wrapped_module_branches(value)

    def buffers(self, value: object) -> list[Array] | None:
        return list(value.buffers()) if isinstance(value, torch.nn.Module) else None

    def placement(self, array: Array) -> tuple[str, int, tuple[int, ...], int] | None:
        if array.layout is not torch.strided or array.is_conj() or array.is_neg():
            return None
        try:
            address = array.data_ptr()
        except RuntimeError:  # A wrapper of torch.func has no storage.
            return None
        size = array.element_size()
        return (str(array.device), address, tuple(step * size for step in array.stride()), size) if address else None

    def view(self, memory: Array, dtype: str, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        if any(step < 0 for step in strides):
            raise Unsupported("torch has no negative strides")
        typed = memory if self.dtype(memory) == dtype else memory.view(getattr(torch, dtype))
        return typed.as_strided(tuple(shape), tuple(strides), offset)

    @staticmethod
    def spread(array: Array, strides: Sequence[int], margin: int) -> Array:
        # With deterministic algorithms `torch.empty` would fill the gaps, and so make the system provide them.
        tensor = plain(array)
        memory = torch.UntypedStorage((margin + span(array.shape, strides)) * array.itemsize, device=array.device)
        return with_class_of(array, tensor.new_empty(0).set_(memory, margin, array.shape, tuple(strides)).copy_(tensor))

    def lend(self, array: Array) -> Array:
        # torch refuses a write to a leaf, and only after making it.
        return with_class_of(array, plain(array).clone())

    @contextmanager
    def declared_writes(self) -> Iterator[Callable[[Array], bool]]:
        from ._writes import CustomWrites

        with eagerly(), CustomWrites() as watch:
            yield watch.reach

    def draws_inside(self, call: Callable[[], object]) -> bool:
        from ._draws import Draws

        watch = Draws()  # type: ignore[no-untyped-call]
        with eagerly(), watch:
            call()
        return watch.seen

    def history(self, array: Array) -> object:
        return array.grad_fn


def _has_ranks() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _strided_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides. `clone` alone would close the gaps, and expand an axis of stride zero."""
    shape, strides = tensor.shape, tensor.stride()
    if tensor.is_contiguous() or span(shape, strides) - tensor.numel() > MOST_GAPS:
        return tensor.clone()
    return tensor.as_strided((span(shape, strides),), (1,)).clone().as_strided(shape, strides)
