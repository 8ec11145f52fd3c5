"""Forward and reverse mode on flat functions, through the entry points that show a rule as it is.

Dual tensors and `autograd.grad` serve wherever they can: they accept every style of `Function`, and they refuse a
`custom_op` that has no forward rule, to which `torch.func.jvp` silently gives zero tangents.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from ruletest._backend.protocol import Flat, Pullback
from ruletest._backend.reach import reachable
from ruletest._support.errors import Unsupported
from ruletest._support.positions import restricted, scattered

from ._internals import in_dual_level, next_node_number, sharing_dual_level, under_functorch
from ._nodes import from_optimised_script, hides_inputs, leaves, released
from ._refusals import forward_refusals, needs_whole_backward, reverse_refusals
from ._saving import gradients_set_aside
from ._tensors import is_inexact

REENTRANT = "a reentrant checkpoint has only a first derivative, through .backward()"

Tensors = Sequence[torch.Tensor]
Tangents = Sequence[torch.Tensor | None]


def _tracked(x: torch.Tensor) -> torch.Tensor:
    """The same memory, as a new leaf that requires grad."""
    return x.detach().requires_grad_() if is_inexact(x) else x


def call(f: Flat, xs: Tensors) -> list[Any]:
    """Evaluate on inputs that require grad. `torch.func` marks its own, and forbids marking others."""
    return f(xs if under_functorch() else [_tracked(x) for x in xs])


def _linked(x: torch.Tensor) -> torch.Tensor:
    """A node of its own to differentiate at, through which an enclosing derivative still flows."""
    if x.requires_grad:
        return x.view_as(x)
    tangent = forward_ad.unpack_dual(x).tangent if is_inexact(x) else None
    return _tracked(x) if tangent is None else forward_ad.make_dual(_tracked(x), tangent)


def _mapped(f: Callable[[Tangents], Tangents], stacks: Tangents) -> list[torch.Tensor | None]:
    """`torch.vmap` over lists that may hold `None`. Never `is_grads_batched`, which bypasses vmap rules."""
    present: list[bool] = []

    def lane(*values: torch.Tensor) -> list[torch.Tensor]:
        given = iter(values)
        results = f([None if stack is None else next(given) for stack in stacks])
        present[:] = [result is not None for result in results]
        return [result for result in results if result is not None] or [values[0]]

    results = iter(torch.vmap(lane, randomness="same")(*(stack for stack in stacks if stack is not None)))
    return [next(results) if here else None for here in present]


def jvp(f: Flat, xs: Tensors, tangents: Tangents, *, chunked: bool) -> tuple[list[Any], list[Any]]:
    if all(tangent is None for tangent in tangents):
        outputs = f(xs)
        return outputs, [None] * len(outputs)
    transformed = chunked or under_functorch() or in_dual_level()
    dual_call = None if transformed else partial(_dual_jvp, f, xs, tangents)
    with forward_refusals(partial(call, f, xs), dual_call):
        if chunked:
            both = _mapped(lambda lane: [t for half in _functional_jvp(f, xs, lane) for t in half], tangents)
            count = len(both) // 2
            return [y[0] for y in both[:count] if y is not None], both[count:]
        return dual_call() if dual_call else _functional_jvp(f, xs, tangents)


def _dual_jvp(f: Flat, xs: Tensors, tangents: Tangents) -> tuple[list[Any], list[Any]]:
    with forward_ad.dual_level():
        marked = [x if t is None or x.requires_grad else _tracked(x) for x, t in zip(xs, tangents, strict=True)]
        duals = [x if t is None else forward_ad.make_dual(x, t) for x, t in zip(marked, tangents, strict=True)]
        pairs = [forward_ad.unpack_dual(y) if is_inexact(y) else (y, None) for y in _keeping_tangents(f, duals)]
    return released([pair[0] for pair in pairs], xs, marked), released([pair[1] for pair in pairs], xs, marked)


def _keeping_tangents(f: Flat, xs: Tensors) -> list[Any]:
    """Call the function. Under a dual level, refuse a result whose tangents were dropped without a word."""
    since = next_node_number()
    outputs = f(xs)
    if in_dual_level() and from_optimised_script(outputs, since):
        raise Unsupported("TorchScript has no forward mode once it has optimised a function")
    if in_dual_level() and hides_inputs(outputs, ()):
        raise Unsupported(REENTRANT)
    return outputs


def _functional_jvp(f: Flat, xs: Tensors, tangents: Tangents) -> tuple[list[Any], list[Any]]:
    chosen = [i for i, tangent in enumerate(tangents) if tangent is not None]
    with sharing_dual_level():
        both = torch.func.jvp(
            restricted(f, xs, chosen), tuple(xs[i] for i in chosen), tuple(tangents[i] for i in chosen)
        )
    return list(both[0]), [t if is_inexact(y) else None for y, t in zip(both[0], both[1], strict=True)]


def vjp(f: Flat, xs: Tensors, *, nested: bool) -> tuple[list[Any], Pullback]:
    with reverse_refusals(transformed=under_functorch()):
        outputs, pull = _functional_vjp(f, xs) if under_functorch() else _autograd_vjp(f, xs, nested)

    def pullback(cotangents: Tangents, *, chunked: bool = False) -> list[Any]:
        if all(cotangent is None for cotangent in cotangents):
            return [None] * len(xs)
        with reverse_refusals(transformed=chunked or under_functorch()):
            return _mapped(pull, cotangents) if chunked else list(pull(cotangents))

    return outputs, pullback


def _autograd_vjp(f: Flat, xs: Tensors, nested: bool) -> tuple[list[Any], Callable[[Tangents], Tangents]]:
    chosen = [i for i, x in enumerate(xs) if is_inexact(x)]
    with torch.enable_grad():
        inputs = [_linked(x) if nested else _tracked(x) for x in xs]
        # The backward of a sparse result needs a sparse cotangent, which `to_dense` makes of a dense one.
        outputs = [y if y.layout is torch.strided else y.to_dense() for y in _keeping_tangents(f, inputs)]
    # This also turns true once another library's reentrant checkpoint has refused `autograd.grad`.
    whole = hides_inputs(outputs, [] if nested else [inputs[i] for i in chosen])

    def pull(cotangents: Tangents) -> Tangents:
        nonlocal whole
        pairs = [(y, w) for y, w in zip(outputs, cotangents, strict=True) if w is not None and y.requires_grad]
        if not pairs or not chosen:
            return [None] * len(xs)
        ys, ws = zip(*pairs, strict=True)
        sources = [inputs[i] for i in chosen]
        try:
            gradients = () if whole else _grad(ys, sources, ws, nested)
        except RuntimeError as error:
            if not (whole := needs_whole_backward(error)):
                raise
        if whole:
            if nested or under_functorch():
                raise Unsupported(REENTRANT)
            gradients = _whole_backward(f, ys, sources, ws)
        every = scattered(len(xs), chosen, gradients)
        return released(every, xs, inputs) if nested and not under_functorch() else every

    return released(outputs, xs, inputs) if nested else outputs, pull


def _grad(ys: Tensors, sources: Tensors, ws: Tensors, nested: bool) -> Tangents:
    """A reversible layer runs a backward pass inside its own, which adds to `.grad`. Training sees that share too."""
    gradients: list[torch.Tensor | None] = list(
        torch.autograd.grad(ys, sources, ws, retain_graph=True, create_graph=nested, allow_unused=True)
    )
    for i, x in enumerate(sources):
        if x.is_leaf and x.grad is not None:
            share, returned, x.grad = x.grad, gradients[i], None
            if nested:
                raise Unsupported("the backward adds to .grad itself, which leaves no graph to differentiate")
            gradients[i] = share if returned is None else returned + share
    return gradients


def _whole_backward(f: Flat, ys: Tensors, sources: Tensors, ws: Tensors) -> Tangents:
    """The gradients by `.backward()`, which adds to the `.grad` of every leaf, so the caller's are set aside.

    The graph lacks the leaves that are used only inside a checkpoint, but the function can reach them.
    """
    reached: list[Any] = [x for x in reachable(f) if issubclass(type(x), torch.Tensor)]
    with gradients_set_aside([*sources, *leaves(ys), *reached]):
        torch.autograd.backward(ys, ws, retain_graph=True)
        return [x.grad for x in sources]


def _functional_vjp(f: Flat, xs: Tensors) -> tuple[list[Any], Callable[[Tangents], Tangents]]:
    chosen = [i for i, x in enumerate(xs) if is_inexact(x)]

    def split(*values: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        results = restricted(f, xs, chosen)(*values)
        return [y for y in results if is_inexact(y)], results

    _, back, outputs = torch.func.vjp(split, *(xs[i] for i in chosen), has_aux=True)  # type: ignore[misc]

    def pull(cotangents: Tangents) -> Tangents:
        pairs = zip(outputs, cotangents, strict=True)
        ws = [torch.zeros_like(y) if w is None else w for y, w in pairs if is_inexact(y)]
        return scattered(len(xs), chosen, back(ws))

    return outputs, pull
