"""Gives the copy of a parameter that parameter's hooks, so that its gradient is the `.grad` that an optimiser reads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from ._internals import hooks_of, keeping_version, tree_leaves, under_functorch, unseen_by_dispatch_modes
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


class _Reading(TorchFunctionMode):
    """Notes whether a tensor is given to any function."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self._tensor, self.is_read = tensor, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_read |= any(value is self._tensor for value in tree_leaves((args, kwargs)))
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True, eq=False)
class _AfterAccumulating(ParameterHook):
    """Such a hook may look its parameter up or close over it, so it gets the caller's own, on scratch memory."""

    parameter: Tensor

    def __call__(self, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or under_functorch():  # `.grad` cannot hold a chunk of gradients.
            return None
        with unseen_by_dispatch_modes(), torch.no_grad():
            left = self._left_of(given := gradient.detach().to(self.parameter.dtype))
            return None if torch.equal(left.to_dense(), given.to_dense()) else left.to(gradient.dtype)

    def _left_of(self, given: Tensor) -> Tensor:
        """What the optimiser reads. A hook may step by itself or take the gradient elsewhere, and then clear it."""
        parameter, scratch = self.parameter, given.clone()
        data, saved = parameter.data, parameter.grad
        try:
            parameter.data, parameter.grad = data.clone(), scratch
            with (
                suppress(_Stepping),
                keeping_version(parameter),
                register_optimizer_step_pre_hook(_stop),
                _Reading(scratch) as reading,
            ):
                self.hook(parameter)
            if (left := parameter.grad) is None:
                return given if reading.is_read else torch.zeros_like(given)
            return left if left.any() or torch.equal(parameter, data) else given
        finally:
            parameter.data, parameter.grad = data, saved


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
