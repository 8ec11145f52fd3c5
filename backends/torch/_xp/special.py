"""The special functions that torch does well, and its way to the host for the rest."""

from __future__ import annotations

import math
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


def ndtr(x: Tensor) -> Tensor:
    """Torch's own adds 1 to `erf`, which leaves nothing of the lower tail."""
    return torch.erfc(-x / math.sqrt(2)) / 2


def polygamma(order: int, x: Tensor) -> Any:
    """Torch's own trigamma is good to 5e-10 only."""
    return torch.special.zeta(2, x) if order == 1 else torch.polygamma(order, x)


# torch's gammainc and gammaincc are left out because they are good to 1e-9 only. Its other Bessel functions and its
# polynomials are left out because their results silently carry no derivative.
ACCURATE = """
    digamma entr erf erfc erfcx erfinv expit gammaln i0 i0e i1 i1e log_ndtr logit ndtri sinc xlog1py xlogy zeta
"""

SPECIAL: dict[str, Function] = {name: getattr(torch.special, name) for name in ACCURATE.split()} | {
    "log_expit": torch.nn.functional.logsigmoid,
    "ndtr": ndtr,
    "polygamma": polygamma,
}
