"""Copies a call's tensors to the host, unseen by the program, and brings the call back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch

from ruletest import _registry
from ruletest._graph import flatten
from ruletest._reach import reachable
from ruletest._watching import Call, Copy, Unrecordable

from ._internals import is_functorch_wrapper, unseen_by_modes
from ._subclasses import has_own_dispatch


def copy_call(
    source: object,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    admit: Callable[[int], None],
    on_device: bool,
) -> Copy:
    """Unless they are to stay on the device no tensor is kept, so the program's memory there stays the same."""
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if is_traced or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        raise Unrecordable("it was being traced")
    backend, graph = _registry.load("torch"), flatten((tuple(args), kwargs))
    tensors = {i: x for i, x in enumerate(graph.leaves) if isinstance(x, torch.Tensor)}
    if any(x.is_meta or has_own_dispatch(x) or is_functorch_wrapper(x) for x in tensors.values()):
        raise Unrecordable("its tensors stand for others, as they do while torch.compile traces")
    admit(size := sum(map(_size, graph.leaves)))

    direct = {
        id(x) for given in (*args, *kwargs.values()) for x in (given if type(given) in (list, tuple) else [given])
    }
    moves = [torch.is_grad_enabled() and id(x) in direct and getattr(x, "requires_grad", False) for x in graph.leaves]
    # A mode that counts operations, as selective checkpointing does, must not see the copying.
    with torch.no_grad(), unseen_by_modes():
        dense = {i: (backend.dtype(x), x.device) for i, x in tensors.items() if _is_dense(x) and not on_device}
        hosts = [
            np.array(backend.to_host(x))
            if i in dense
            else x.detach().clone()
            if i in tensors
            else x.copy()
            if isinstance(x, np.ndarray)
            else x
            for i, x in enumerate(graph.leaves)
        ]
    stored = flatten(graph.rebuild(hosts))
    positions = {id(host): i for i, host in enumerate(hosts)}
    originals = {id(x) for x, moving in zip(graph.leaves, moves, strict=True) if moving}
    default_dtype, fn = torch.get_default_dtype(), _under_autocast(fn, {x.device.type for x in tensors.values()})

    def revived(host: Any) -> Any:
        if (i := positions.get(id(host))) not in dense:
            return host
        dtype, device = dense[i]
        return backend.from_host(host, dtype, torch.empty(0, device=device))

    @contextmanager
    def opened() -> Iterator[Call]:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(default_dtype)
            leaves = list(map(revived, stored.leaves))
            moving = [
                x
                for x, host in zip(leaves, stored.leaves, strict=True)
                if id(host) in positions and moves[positions[id(host)]]
            ]
            positional, named = stored.rebuild(leaves)
            if any(id(x) in originals and _is_tracked(x) for x in reachable((positional, named))):
                raise Unrecordable("a function among its arguments closes over another, and would not see the copy")
            call = Call(fn, positional, named, [x.requires_grad_() for x in moving])
            stack.enter_context(_keeping_gradients(call))
            yield call

    return Copy(source, size, opened)


def _is_tracked(x: Any) -> bool:
    return issubclass(type(x), torch.Tensor) and bool(x.requires_grad)


def _is_dense(x: torch.Tensor) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided and not x.is_quantized


def _size(leaf: Any) -> int:
    if not isinstance(leaf, torch.Tensor):
        return int(getattr(leaf, "nbytes", 0))
    # NumPy has no bfloat16, so that waits as float32.
    return leaf.numel() * (torch.float32.itemsize if leaf.dtype is torch.bfloat16 else leaf.element_size())


def _under_autocast(fn: Callable[..., Any], devices: set[str]) -> Callable[..., Any]:
    """A rule may rely on autocast to reconcile its arguments' dtypes. Training leaves it before the backward pass."""
    casting = {
        d: torch.get_autocast_dtype(d)
        for d in devices
        if torch.amp.is_autocast_available(d) and torch.is_autocast_enabled(d)
    }
    if not casting:
        return fn

    @wraps(fn, updated=())
    def cast(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for device, dtype in casting.items():
                stack.enter_context(torch.autocast(device, dtype))
            return fn(*args, **kwargs)

    cast.__self__ = getattr(fn, "__self__", None)  # type: ignore[attr-defined]  # Its `forward` names the arguments.
    return cast


@contextmanager
def _keeping_gradients(call: Call) -> Iterator[None]:
    """A backward that runs a backward pass of its own adds to the `.grad` of the tensors that it closes over."""
    reached: list[Any] = list(filter(_is_tracked, reachable(call)))
    saved = [(x, x.grad) for x in reached if x.is_leaf]
    for x, _ in saved:
        x.grad = None
    try:
        yield
    finally:
        for x, gradient in saved:
            x.grad = gradient
