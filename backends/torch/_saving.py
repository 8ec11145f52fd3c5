"""Saves one of the program's tensors on the host, and puts it back unseen by autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from ._device import TorchDevice, is_freed
from ._internals import is_functorch_wrapper, unseen_by_modes
from ._subclasses import has_own_dispatch

Saved = tuple[Callable[[], None], int]


def is_dense(x: Tensor) -> bool:
    return x.layout is torch.strided and not (x.is_quantized or x.is_nested)


def has_values(x: Tensor) -> bool:
    if x.is_meta or is_lazy(x) or has_own_dispatch(x) or is_functorch_wrapper(x):
        return False
    return not (is_dense(x) and is_freed(x))


def saved(x: object, room: float) -> Saved | None:
    """A tensor whose values have no room is still put back in its dtype and on its device."""
    if not (isinstance(x, Tensor) and has_values(x) and is_dense(x)) or x.is_inference():
        return None
    with unseen_by_modes():
        device, dtype, is_tracked = x.device, x.dtype, x.requires_grad
        values = x.detach().to("cpu", copy=True) if x.nbytes <= room else None

    def put_back() -> None:
        is_alike = has_values(x) and (x.device, x.dtype) == (device, dtype)
        if x.is_leaf and not is_alike:
            x.grad = None
        if values is None:
            if has_values(x) and not is_alike:
                x.data = x.data.to(device, dtype)
        elif not is_alike or x.shape != values.shape:
            x.data = values.to(device, copy=True)
        elif not TorchDevice().same_bits(x.cpu(), values):
            x.data.copy_(values)
        if x.is_leaf:
            x.requires_grad = is_tracked

    return put_back, 0 if values is None else values.nbytes


def saved_with_gradient(x: object, room: float) -> Saved | None:
    if not (isinstance(x, Tensor) and x.is_leaf and (values := saved(x, room))):
        return saved(x, room)
    gradient = x.grad
    parts = [values, *filter(None, [saved(gradient, room - values[1])])]

    def put_back() -> None:
        for part, _ in parts:
            part()
        x.grad = gradient

    return put_back, sum(size for _, size in parts)


@contextmanager
def gradients_set_aside(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Inside the context the leaves among the tensors start without a `.grad`. At its end each has its own again."""
    gradients = [(x, x.grad) for x in tensors if x.is_leaf and x.requires_grad]
    for x, _ in gradients:
        x.grad = None
    try:
        yield
    finally:
        for x, gradient in gradients:
            x.grad = gradient
