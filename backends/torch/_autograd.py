"""Forward and reverse mode on flat functions, through the entry points that show a rule as it is.

Dual tensors and `autograd.grad` serve wherever they can: they accept every style of `Function`, and they refuse a
`custom_op` that has no forward rule, to which `torch.func.jvp` silently gives zero tangents.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch.autograd import forward_ad

from ruletest._backend import Flat, Pullback
from ruletest._errors import Unsupported, quote

from ._release import released

Tensors = Sequence[torch.Tensor]
Tangents = Sequence[torch.Tensor | None]

# "Not offered" has no one exception type in torch.
NOT_OFFERED = re.compile(
    r"derivative for .* (is )?not implemented|no autograd formula|forward[- ]mode (AD|automatic)|forward AD"
    r"|must override the setup_context|does not have vmap support|Batching rule not implemented"
    r"|don't support automatic differentiation|does not support (automatic differentiation|gradients)",
    re.IGNORECASE,
)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Unsupported:
        raise
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or NOT_OFFERED.search(str(error)):
            raise Unsupported(quote(error)) from error
        raise


def _inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _under_functorch() -> bool:
    return bool(torch._C._are_functorch_transforms_active())


def tracked(x: torch.Tensor) -> torch.Tensor:
    """The same memory, as a new leaf that requires grad."""
    return x.detach().requires_grad_() if _inexact(x) else x


def _linked(x: torch.Tensor) -> torch.Tensor:
    """A node of its own to differentiate at, through which an enclosing derivative still flows."""
    if x.requires_grad:
        return x.view_as(x)
    tangent = forward_ad.unpack_dual(x).tangent if _inexact(x) else None
    return tracked(x) if tangent is None else forward_ad.make_dual(tracked(x), tangent)


def _over(f: Flat, xs: Tensors, chosen: Sequence[int]) -> Callable[..., list[torch.Tensor]]:
    """`f` as a function of the chosen inputs alone."""

    def restricted(*values: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(chosen, values, strict=True))
        return f([given.get(i, x) for i, x in enumerate(xs)])

    return restricted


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
    with _refusals():
        if all(tangent is None for tangent in tangents):
            outputs = f(xs)
            return outputs, [None] * len(outputs)
        if chunked:
            both = _mapped(lambda lane: [t for half in _functional_jvp(f, xs, lane) for t in half], tangents)
            count = len(both) // 2
            return [y[0] for y in both[:count] if y is not None], both[count:]
        if _under_functorch() or forward_ad._current_level >= 0:
            return _functional_jvp(f, xs, tangents)
        with forward_ad.dual_level():
            marked = [x if t is None or x.requires_grad else tracked(x) for x, t in zip(xs, tangents, strict=True)]
            duals = [x if t is None else forward_ad.make_dual(x, t) for x, t in zip(marked, tangents, strict=True)]
            pairs = [forward_ad.unpack_dual(y) if _inexact(y) else (y, None) for y in f(duals)]
        return released([pair[0] for pair in pairs], xs, marked), released([pair[1] for pair in pairs], xs, marked)


def _functional_jvp(f: Flat, xs: Tensors, tangents: Tangents) -> tuple[list[Any], list[Any]]:
    chosen = [i for i, tangent in enumerate(tangents) if tangent is not None]
    # Dual levels do not nest. A count above zero makes `torch.func.jvp` use the level that is open.
    shared = int(forward_ad._current_level >= 0)
    eager_transforms.JVP_NESTING += shared
    try:
        both = torch.func.jvp(_over(f, xs, chosen), tuple(xs[i] for i in chosen), tuple(tangents[i] for i in chosen))
    finally:
        eager_transforms.JVP_NESTING -= shared
    return list(both[0]), [t if _inexact(y) else None for y, t in zip(both[0], both[1], strict=True)]


def vjp(f: Flat, xs: Tensors, *, nested: bool) -> tuple[list[Any], Pullback]:
    with _refusals():
        outputs, pull = _functional_vjp(f, xs) if _under_functorch() else _autograd_vjp(f, xs, nested)

    def pullback(cotangents: Tangents, *, chunked: bool = False) -> list[Any]:
        if all(cotangent is None for cotangent in cotangents):
            return [None] * len(xs)
        with _refusals():
            return _mapped(pull, cotangents) if chunked else list(pull(cotangents))

    return outputs, pullback


def _autograd_vjp(f: Flat, xs: Tensors, nested: bool) -> tuple[list[Any], Callable[[Tangents], Tangents]]:
    chosen = [i for i, x in enumerate(xs) if _inexact(x)]
    with torch.enable_grad():
        inputs = [_linked(x) if nested else tracked(x) for x in xs]
        outputs = f(inputs)

    def pull(cotangents: Tangents) -> Tangents:
        pairs = [(y, w) for y, w in zip(outputs, cotangents, strict=True) if w is not None and y.requires_grad]
        if not pairs or not chosen:
            return [None] * len(xs)
        ys, ws = zip(*pairs, strict=True)
        found = torch.autograd.grad(
            ys, [inputs[i] for i in chosen], ws, retain_graph=True, create_graph=nested, allow_unused=True
        )
        gradients = dict(zip(chosen, found, strict=True))
        every = [gradients.get(i) for i in range(len(xs))]
        return released(every, xs, inputs) if nested and not _under_functorch() else every

    return released(outputs, xs, inputs) if nested else outputs, pull


def _functional_vjp(f: Flat, xs: Tensors) -> tuple[list[Any], Callable[[Tangents], Tangents]]:
    chosen = [i for i, x in enumerate(xs) if _inexact(x)]

    def split(*values: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        results = _over(f, xs, chosen)(*values)
        return [y for y in results if _inexact(y)], results

    _, back, outputs = torch.func.vjp(split, *(xs[i] for i in chosen), has_aux=True)  # type: ignore[misc]

    def pull(cotangents: Tangents) -> Tangents:
        ws = [torch.zeros_like(y) if w is None else w for y, w in zip(outputs, cotangents, strict=True) if _inexact(y)]
        gradients = dict(zip(chosen, back(ws), strict=True))
        return [gradients.get(i) for i in range(len(xs))]

    return outputs, pull


def first_order_only(gradients: Tensors) -> bool:
    """Whether `once_differentiable` marked the graph. `autograd.grad` would skip its error node, and give None."""
    pending = [gradient.grad_fn for gradient in gradients]
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if node.name() == "torch::autograd::Error":
            return True
        seen.add(node)
        pending.extend(following for following, _ in node.next_functions)
    return False
