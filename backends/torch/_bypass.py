"""Sets the rules of every `autograd.Function` aside, so that torch differentiates their forwards for itself.

Each forward runs with differentiation on, as plain code. torch still makes a node for the call, and that node is given
the derivatives of the plain code in place of the rule's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat
from ruletest._support.errors import Unsupported
from ruletest._support.positions import scattered

from ._compile import eagerly
from ._intercept import Application, Forward, intercepting
from ._internals import forward_mode, version
from ._tensors import is_inexact, is_tracked


def without_rules(f: Flat) -> Flat:
    PROOF.require()

    def bypassed(xs: Sequence[Array]) -> list[Array]:
        with eagerly(), intercepting(as_plain_code):
            return f(xs)

    return bypassed


def as_plain_code(call: Application, forward: Forward) -> Any:
    if not issubclass(call.function, Function):  # `torch.func` makes such a class for each of its levels.
        raise Unsupported("torch.func calls a custom rule in a way that cannot be set aside")
    ctx = call.ctx
    ctx.mark_dirty = ctx.mark_non_differentiable = lambda *tensors: None  # torch sees both in plain code.
    with torch.set_grad_enabled(call.grad_enabled), forward_mode(True):
        # A copy is a node to differentiate at, even if one argument was computed from another.
        copies = {i: x.clone() for i, x in enumerate(call.args) if call.grad_enabled and is_tracked(x)}
        edges = {i: get_gradient_edge(x) for i, x in copies.items()}
        versions = {i: version(x) for i, x in copies.items()}
        result = forward(call._replace(args=[copies.get(i, x) for i, x in enumerate(call.args)]))
        for i, x in copies.items():
            if version(x) != versions[i]:
                call.args[i].copy_(x)
        outputs = result if isinstance(result, tuple) else (result,)
        tangents = tuple(map(_tangent, outputs))

    backward = partial(_gradients, outputs, edges, len(ctx.needs_input_grad))
    ctx.set_materialize_grads(False)
    ctx.apply, ctx.apply_boxed = lambda *cotangents: backward(cotangents), backward
    ctx.apply_jvp = lambda *_: tuple(map(_or_zeros, tangents, outputs))
    detached = tuple(y.detach() if isinstance(y, Tensor) else y for y in outputs)
    return detached if isinstance(result, tuple) else detached[0]


def _tangent(output: Any) -> Tensor | None:
    return forward_ad.unpack_dual(output).tangent if is_inexact(output) else None


def _or_zeros(tangent: Tensor | None, output: Any) -> Tensor | None:
    return torch.zeros_like(output) if tangent is None and is_inexact(output) else tangent


def _gradients(
    outputs: Sequence[Any], edges: dict[int, GradientEdge], count: int, cotangents: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """One gradient for each of the `count` arguments. Those that require one have an edge, under their position."""
    pairs = [(y, w) for y, w in zip(outputs, cotangents, strict=True) if w is not None and is_tracked(y)]
    if not pairs or not edges:
        return (None,) * count
    ys, ws = zip(*pairs, strict=True)
    options = {"retain_graph": True, "create_graph": torch.is_grad_enabled(), "allow_unused": True}
    return tuple(scattered(count, edges, torch.autograd.grad(ys, list(edges.values()), ws, **options)))


def _known_case() -> bool:
    """A rule that claims a slope of zero for a function whose slope is 2, through a name that was bound earlier."""

    class Double(Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, cotangent: 0 * cotangent)

    double: Any = Double.apply
    x = torch.ones((), device="cpu", requires_grad=True)
    (slope,) = torch.autograd.grad(without_rules(lambda xs: [double(*xs)])([x]), x)
    return float(slope) == 2


PROOF = Proof("torch", "set custom rules aside", _known_case)
