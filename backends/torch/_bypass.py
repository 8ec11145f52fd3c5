"""Sets the rules of every `autograd.Function` aside, so that torch differentiates their forwards for itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import Function, FunctionCtx, _SingleLevelFunction

from ruletest._backend import Array, Flat

from ._compile import eagerly


def _forward(cls: type[Function], *args: Any, **kwargs: Any) -> Any:
    if cls.setup_context is not Function.setup_context:
        return cls.forward(*args, **kwargs)
    ctx: Any = FunctionCtx()
    ctx.needs_input_grad = tuple(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
    return cls.forward(ctx, *args, **kwargs)


def without_rules(f: Flat) -> Flat:
    """`Function.apply` ends in the `apply` of its base class, so a patch there also meets an `apply` bound earlier."""

    def bypassed(xs: Sequence[Array]) -> list[Array]:
        with eagerly(), mock.patch.object(_SingleLevelFunction, "apply", classmethod(_forward)):
            return f(xs)

    return bypassed
