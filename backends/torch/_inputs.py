"""Gives a function its inputs as `gradcheck` does, which moves the caller's own tensors where ruletest makes copies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad

from ruletest._backend.reach import reachable
from ruletest._support.positions import substituted

Tensors = Sequence[torch.Tensor]


def with_own_constants(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """A function may update an input that is not differentiated, as batch norm does its running mean."""
    plain = (x for x in inputs if type(x) is torch.Tensor and x.layout is torch.strided)
    copies = {id(x): x.clone() for x in plain if not x.requires_grad and x.is_contiguous()}
    return tuple(copies.get(id(x), x) for x in inputs)


@contextmanager
def as_function_of_copies(
    func: Callable[..., Any], inputs: Sequence[Any]
) -> Iterator[tuple[Callable[..., Any], list[int]]]:
    """A function of copies of the tensors among the inputs, and their places. The other inputs are passed as they are.

    A function may ignore what it is given and read the caller's tensors, as `lambda *_: model(x)` reads the model's
    parameters. Or it may put a `Parameter` into a module, which would not register a copy. Then the values of the
    copies are written into the caller's tensors, until the block ends.
    """
    places = [i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
    tensors = [inputs[i] for i in places]
    sources = list({id(x): x for x in tensors if x.requires_grad}.values())

    def on_copies(*xs: torch.Tensor) -> Any:
        strided = {id(x): _with_strides_of(like, x) for x, like in zip(xs, tensors, strict=True)}
        return func(*substituted(inputs, places, [strided[id(x)] for x in xs]))

    def on_originals(*xs: torch.Tensor) -> Any:
        copies = {id(original): x for original, x in zip(tensors, xs, strict=True)}
        for source in sources:
            if copies[id(source)].dtype != source.dtype:
                raise TypeError(f"it reads the caller's own {source.dtype} tensors")
            source.data.copy_(copies[id(source)].detach())
        if any(forward_ad.unpack_dual(x).tangent is not None for x in xs):
            return on_copies(*xs)
        bridge: Callable[..., Any] = _Bridge.apply
        return bridge(lambda: func(*inputs), sources, *(copies[id(source)] for source in sources))

    held = {id(value) for value in reachable((func, *(x for x in inputs if not isinstance(x, torch.Tensor))))}
    needs_own = any(id(x) in held or isinstance(x, torch.nn.Parameter) for x in sources)
    if not needs_own or not all(map(is_writable, sources)):
        yield on_copies, places
        return
    with holding(sources, sources):
        yield on_originals, places


@contextmanager
def holding(tensors: Tensors, values: Iterable[torch.Tensor]) -> Iterator[None]:
    """Write values into tensors, unseen by autograd, and put their own back at the end."""
    memories = [x.data for x in tensors]
    saved = [memory.clone() for memory in memories]
    try:
        for memory, new in zip(memories, values, strict=True):
            memory.copy_(new.data)
        yield
    finally:
        for memory, contents in zip(memories, saved, strict=True):
            memory.copy_(contents)


def is_writable(x: torch.Tensor) -> bool:
    return x.layout is torch.strided and all(step or size < 2 for step, size in zip(x.stride(), x.shape, strict=True))


def _with_strides_of(like: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """A copy keeps the order of a tensor's axes, but not the gaps between its entries, which a kernel may misread."""
    if not is_writable(like) or like.is_contiguous() or x.stride() == like.stride():
        return x
    return x.new_empty_strided(like.shape, like.stride()).copy_(x)


class _Bridge(torch.autograd.Function):
    """Evaluates on the caller's tensors, and hands their gradients to the copies whose values they hold."""

    @staticmethod
    def forward(ctx: Any, call: Callable[[], Any], sources: Tensors, *copies: torch.Tensor) -> Any:
        with torch.enable_grad():
            result = call()
        several = isinstance(result, tuple | list)
        ctx.outputs, ctx.sources = tuple(result) if several else (result,), sources
        detached = tuple(y.detach().clone() for y in ctx.outputs)
        pairs = zip(detached, ctx.outputs, strict=True)
        ctx.mark_non_differentiable(*(y for y, original in pairs if not original.requires_grad))
        ctx.set_materialize_grads(False)
        return detached if several else detached[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        pairs = [(y, w) for y, w in zip(ctx.outputs, cotangents, strict=True) if w is not None]
        ys, ws = zip(*pairs, strict=True)
        return None, None, *torch.autograd.grad(ys, ctx.sources, ws, retain_graph=True, allow_unused=True)
