"""A rule as a `torch.autograd.Function`, in both modes, under `torch.func` and to any order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ruletest._backend.protocol import Flat, FlatRule
from ruletest._support.positions import restricted, scattered

from .._linear import Function, Linear
from ._internals import base_of, forward_mode, in_dual_level, is_batched, sharing_dual_level, under_functorch
from ._tensors import is_inexact

__all__ = ["install"]

Derivatives = tuple[Tensor | None, ...]


def install(rule: FlatRule) -> Flat:
    """The rule's primal as a function that torch differentiates with the rule's formulas."""

    def function(xs: Sequence[Tensor]) -> list[Tensor]:
        if any(map(_is_watched, xs)):
            return list(_apply_rule(rule, 0, *xs))
        return list(rule.primal(list(xs)))

    return function


class _Rule(torch.autograd.Function):
    """The rule, over tensors with `mapped` leading batch axes."""

    @staticmethod
    def forward(rule: FlatRule, mapped: int, *xs: Tensor) -> tuple[Tensor, ...]:
        def primal(*args: Tensor) -> list[Tensor]:
            return list(rule.primal(list(args)))

        function: Function = primal
        for _ in range(mapped):
            function = _Linear.vectorise(function)
        return _unshared(function(*xs), xs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.rule, ctx.mapped, *xs = inputs
        ctx.inputs = len(xs)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y in output if not is_inexact(y)))
        ctx.save_for_backward(*xs, *output)
        ctx.save_for_forward(*xs, *output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Derivatives:
        with sharing_dual_level():
            return None, None, *_derivatives(ctx, ctx.saved_tensors, cotangents, ctx.needs_input_grad[2:], reverse=True)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Derivatives:
        with _inside_jvp(ctx) as saved:
            needed = [is_inexact(y) for y in saved[ctx.inputs :]]
            return _derivatives(ctx, saved, tangents[2:], needed, reverse=False)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], rule: FlatRule, mapped: int, *xs: Tensor) -> tuple[Any, int]:
        moved = [_place(x, axis, 0, info.batch_size) for x, axis in zip(xs, axes[2:], strict=True)]
        return _apply_rule(rule, mapped + 1, *moved), 0


class _Formula(torch.autograd.Function):
    """A formula over batched tensors. It is a Function only so that `torch.vmap` hands over all lanes at once."""

    @staticmethod
    def forward(linear: Linear, *args: Tensor) -> tuple[Tensor, ...]:
        return _unshared(linear(*args), args)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.linear, *args = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*args)
        ctx.save_for_forward(*args)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Derivatives:
        args = ctx.saved_tensors
        moving = [i for i, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        with sharing_dual_level():
            formula = restricted(lambda every: ctx.linear(*every), args, moving)
            results, pullback, *_ = torch.func.vjp(formula, *(args[i] for i in moving))
            filled = [torch.zeros_like(y) if ct is None else ct for y, ct in zip(results, cotangents, strict=True)]
            return None, *scattered(len(args), moving, pullback(filled))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Derivatives:
        moving = {i: tangent for i, tangent in enumerate(tangents[1:]) if tangent is not None}
        with _inside_jvp(ctx) as args:
            # A dual tensor cannot be made of an expanded one, which cotangents often are.
            points = tuple(args[i].contiguous() for i in moving)
            formula = restricted(lambda every: ctx.linear(*every), args, moving)
            return tuple(torch.func.jvp(formula, points, tuple(moving.values()))[1])

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], linear: Linear, *args: Tensor) -> tuple[Any, int | None]:
        batched, places = linear.batched(axes[1:], info.batch_size)
        moved = [_place(*placing, info.batch_size) for placing in zip(args, axes[1:], places, strict=True)]
        return tuple(_evaluate(batched, moved)), places[-1]


_apply_rule: Callable[..., tuple[Tensor, ...]] = _Rule.apply
_apply_formula: Callable[..., tuple[Tensor, ...]] = _Formula.apply
_unpack_dual: Callable[[Tensor], forward_ad.UnpackedDualTensor] = forward_ad.unpack_dual


class _Linear(Linear):
    @staticmethod
    def zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
        return torch.zeros(shape, dtype=like.dtype, device=like.device)

    @staticmethod
    def cast(array: Tensor, like: Tensor) -> Tensor:
        return array.to(like.dtype)

    @staticmethod
    def loop(function: Function) -> Function:
        def looped(*args: Tensor) -> list[Tensor]:
            rows = [function(*(arg[lane] for arg in args)) for lane in range(len(args[0]))]
            return [torch.stack(column) for column in zip(*rows, strict=True)]

        return looped

    @classmethod
    def vectorise(cls, function: Function) -> Function:
        def vectorised(*args: Tensor) -> list[Tensor]:
            try:
                return list(torch.vmap(function)(*args))
            except RuntimeError as error:
                # A function that branches on values needs the loop, where a real error recurs.
                # A retry at each depth would never end, and a loop over no lanes has no results to stack.
                if isinstance(error, RecursionError) or not len(args[0]):
                    raise
            return cls.loop(function)(*args)

        return vectorised


def _derivatives(
    ctx: Any, saved: Sequence[Tensor], directions: Sequence[Tensor | None], needed: Sequence[bool], *, reverse: bool
) -> Derivatives:
    sources = saved[ctx.inputs :] if reverse else saved[: ctx.inputs]
    present = {
        i: direction for i, direction in enumerate(directions) if direction is not None and is_inexact(sources[i])
    }
    wanted = tuple(i for i, is_needed in enumerate(needed) if is_needed)
    linear = _Linear(ctx.rule, reverse, ctx.inputs, len(saved) - ctx.inputs, tuple(present), wanted, ctx.mapped)
    if present and wanted:
        results = _evaluate(linear, [*saved, *present.values()])
    else:
        results = [torch.zeros_like(target) for target in linear.targets(saved)]
    return tuple(scattered(len(needed), wanted, results))


def _evaluate(linear: Linear, args: Sequence[Tensor]) -> list[Tensor]:
    """Run a formula where torch can record it, so that higher derivatives are the formula's."""
    return list(_apply_formula(linear, *args)) if any(map(is_batched, args)) else linear(*args)


@contextmanager
def _inside_jvp(ctx: Any) -> Iterator[list[Tensor]]:
    """Turn forward mode back on, or a jvp of this jvp is silently zero. Gives the saved tensors.

    They lose the tangents of the level that is being computed, and keep those of the levels outside it.
    """
    with forward_mode(True), sharing_dual_level():
        yield [_unpack_dual(saved).primal if is_inexact(saved) else saved for saved in ctx.saved_tensors]


def _unshared(results: Sequence[Tensor], args: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Copy the results that are views or arguments: torch would demand that their tangents be views too."""
    seen = {id(arg) for arg in args}
    fresh = []
    for result in results:
        fresh.append(result.clone() if id(result) in seen or base_of(result) is not None else result)
        seen.add(id(result))
    return tuple(fresh)


def _place(tensor: Tensor, axis: int | None, place: int | None, size: int) -> Tensor:
    if place is None:
        return tensor
    if axis is None:
        tensor, axis = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(axis, place)


def _is_watched(tensor: Tensor) -> bool:
    """Whether a derivative may be asked for. If none is, the plain primal keeps its views and identities."""
    if in_dual_level() or under_functorch():
        return True
    return tensor.requires_grad and torch.is_grad_enabled()
