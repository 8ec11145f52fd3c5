"""The special functions that torch does well, and its way to the host for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._portable.dtypes import Function
from ..._portable.host import HostFunction


class OnHost(torch.autograd.Function):
    """A call to the host that `vmap` can batch and that refuses both modes of differentiation."""

    @staticmethod
    def forward(function: HostFunction, *tensors: Tensor) -> Tensor:
        result = function(*(tensor.numpy(force=True) for tensor in tensors))
        return torch.from_numpy(result).to(tensors[0].device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.function = inputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> NoReturn:
        raise ctx.function.refusal()

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise ctx.function.refusal()

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *args: Any) -> tuple[Tensor, int]:
        function, *tensors = args
        lanes = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[1:], strict=True)
        ]
        return bridge(function, lanes), 0


def bridge(function: HostFunction, tensors: Sequence[Tensor]) -> Any:
    apply: Function = OnHost.apply
    return apply(function, *tensors)


ACCURATE = ("digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "logit", "ndtri")

SPECIAL: dict[str, Function] = {name: getattr(torch.special, name) for name in ACCURATE}
