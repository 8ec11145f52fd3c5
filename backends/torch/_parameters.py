"""Gives the copy of a parameter that parameter's hooks, so that its gradient is the `.grad` that an optimiser reads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ._internals import hooks_of, keeping_version, under_functorch, unseen_by_modes
from ._subclasses import plain, with_class_of


@dataclass(frozen=True, eq=False)
class ParameterHook:
    hook: Callable[[Tensor], Any]
    path: Callable[[], str]

    def __call__(self, gradient: Tensor) -> Any:
        return self.hook(gradient)


class _Stepping(BaseException):
    """An optimiser is about to step. No hook's `except Exception` may catch this."""


def _stop(*arguments: object) -> None:
    raise _Stepping


@dataclass(frozen=True, eq=False)
class _AfterAccumulating(ParameterHook):
    """Such a hook may look its parameter up or close over it, so it gets the caller's own, on scratch memory."""

    parameter: Tensor

    def __call__(self, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or under_functorch():  # `.grad` cannot hold a chunk of gradients.
            return None
        parameter = self.parameter
        with unseen_by_modes(), torch.no_grad(), keeping_version(parameter), register_optimizer_step_pre_hook(_stop):
            saved, given = (parameter.data, parameter.grad), gradient.detach().to(parameter.dtype)
            try:
                parameter.data, parameter.grad = parameter.data.clone(), given.clone()
                with suppress(_Stepping):
                    self.hook(parameter)
                left = parameter.grad
                # A hook that has stepped the weights by itself has read the gradient, and may then clear it.
                has_stepped = not torch.equal(parameter, saved[0])
            finally:
                parameter.data, parameter.grad = saved
            is_cleared = left is None or (has_stepped and not left.any())
            if left is None or is_cleared or torch.equal(left.to_dense(), given.to_dense()):
                return None
            return left.to(gradient.dtype)


def hooked(array: Tensor, original: Tensor, path: Callable[[], str]) -> Tensor:
    """The hooks act on the whole gradient of a view, and so in every way of differentiating."""
    before, after = hooks_of(original)
    if not (before or after) or not (array.requires_grad and torch.is_grad_enabled()):
        return array
    view = with_class_of(array, plain(array).view_as(plain(array)))
    for hook in before:
        view.register_hook(ParameterHook(hook, path))
    for hook in after:
        view.register_hook(_AfterAccumulating(hook, path, original))
    return view
