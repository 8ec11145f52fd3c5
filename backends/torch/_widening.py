"""Runs a function and its rules in a wide dtype, although they cast to narrow ones or close over narrow tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ruletest._backend.proofs import Proof
from ruletest._numerics.formats import EIGHT_BITS
from ruletest._support.errors import Unsupported

from ._compile import eagerly
from ._internals import EagerDispatchMode, call_kernel, is_grouped_product, is_scaled_product, written_parameters

aten = torch.ops.aten
NARROW = (torch.float16, torch.bfloat16, *(getattr(torch, name) for name in EIGHT_BITS if hasattr(torch, name)))
# For each dtype to widen to, this says what becomes of the narrower ones.
WIDER: Mapping[torch.dtype, Mapping[torch.dtype, torch.dtype]] = {
    torch.float32: dict.fromkeys(NARROW, torch.float32),
    torch.float64: dict.fromkeys((*NARROW, torch.float32), torch.float64) | {torch.complex64: torch.complex128},
}
# In another dtype these draw other numbers. The first make a tensor, and the second fill one.
SAMPLERS = (aten.rand, aten.randn, aten.rand_like, aten.randn_like)
FILLERS = (aten.uniform_, aten.normal_, aten.exponential_)


@contextmanager
def widening(callers: torch.dtype, wide: torch.dtype) -> Iterator[None]:
    """`callers` is the dtype that the function's arguments had."""
    PROOF.require()
    default = torch.get_default_dtype()
    torch.set_default_dtype(WIDER[wide].get(default, default))
    try:
        with eagerly(), _Functions(callers, wide), _Operators(callers, wide, default):
            yield
    finally:
        torch.set_default_dtype(default)


def _widened(value: Any, wider: Mapping[torch.dtype, torch.dtype]) -> Any:
    if isinstance(value, Tensor):  # One of 8 bits is a quantised constant, which a kernel may need as it is.
        return value.to(wider[value.dtype]) if value.dtype in wider and value.itemsize > 1 else value
    if type(value) in (list, tuple):
        return type(value)(_widened(member, wider) for member in value)
    return wider.get(value, value) if isinstance(value, torch.dtype) else value


@cache
def _written(operator: Any) -> frozenset[int | str]:
    """The positions and names of the arguments that an operator writes to."""
    return frozenset(key for pair in written_parameters(operator).items() for key in pair)


def _grouped_product(
    left: Tensor, right: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: object = None
) -> Tensor:
    """The product that mixtures of experts use, which has no kernel for float64.

    `offs` has the ends of the groups along the axis of each operand that is a single matrix.
    """
    if bias is not None:
        raise Unsupported("a grouped product with a bias has no float64 form")
    if offs is None:
        return left @ right
    groups = [slice(*ends) for ends in pairwise([0, *offs.tolist()])]
    if left.ndim == right.ndim:
        return torch.stack([left[:, group] @ right[group] for group in groups])
    product = left.new_zeros(left.shape[-2], right.shape[-1])
    for index, group in enumerate(groups):
        if left.ndim == 2:
            product[group] = left[group] @ right[index]
        else:
            product[:, group] = left[index] @ right[:, group]
    return product


def _scaled_product(
    wide: torch.dtype, left: Tensor, right: Tensor, of_left: Tensor, of_right: Tensor, *rest: Any, **named: Any
) -> Tensor:
    """The product of matrices of 8 bits, with a scale for each, or for each row of one and column of the other."""
    bias = rest[0] if rest else named.get("bias")
    product = (left.to(wide) * of_left) @ (right.to(wide) * of_right)
    return product if bias is None else product + bias


class _Operators(EagerDispatchMode):
    """It acts below autograd, and so reaches the bodies of custom rules and every backward pass."""

    def __init__(self, callers: torch.dtype, wide: torch.dtype, default: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callers, self._wide, self._default, self._wider = callers, wide, default, WIDER[wide]

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, wider = kwargs or {}, self._wider
        if operator.namespace == "c10d":  # A collective writes to its tensors without saying so.
            return operator(*args, **kwargs)
        if operator.is_view:
            if operator is aten.view.dtype and args[0].dtype == self._wide and args[1].itemsize < self._wide.itemsize:
                raise Unsupported("the function reads the bits of a narrow dtype")
            return operator(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in operator.tags and (draw := self._draw(operator, args, kwargs)):
            return draw()
        written = _written(operator)
        args = [value if i in written else _widened(value, wider) for i, value in enumerate(args)]
        kwargs = {name: value if name in written else _widened(value, wider) for name, value in kwargs.items()}
        if is_grouped_product(operator) and self._wide == torch.float64:
            return _grouped_product(*args, **kwargs)
        if is_scaled_product(operator):
            return _scaled_product(self._wide, *args, **kwargs)
        if operator.namespace in ("aten", "prims"):
            return operator(*args, **kwargs)
        return self._enter(operator, args, kwargs)

    def _draw(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any] | None:
        """The draw that gives the numbers which the caller's function gets, if those depend on the dtype."""
        first = args[0] if isinstance(args[0], Tensor) else None
        dtype = kwargs.get("dtype") or (self._default if first is None else first.dtype)
        dtype = self._callers if dtype == self._wide != self._default else dtype
        if dtype not in self._wider:
            return None
        if operator.overloadpacket in SAMPLERS:
            return lambda: operator(*args, **{**kwargs, "dtype": dtype}).to(self._wider[dtype])
        if first is not None and operator.overloadpacket in FILLERS:
            return lambda: first.copy_(operator(torch.empty_like(first, dtype=dtype), *args[1:], **kwargs))
        if first is not None and operator is aten.native_dropout.default and args[2] is not False and args[1] < 1:
            mask = operator(first.to(dtype), *args[1:])[1]
            return lambda: (first * mask / (1 - args[1]), mask)
        return None

    def _enter(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the kernel of a custom operator under this mode, which by default would see only its call."""
        tensor = next((value for value in args if isinstance(value, Tensor)), None)
        if tensor is None or tensor.is_meta:
            return operator(*args, **kwargs)
        with self:
            return call_kernel(operator, tensor.device, args, kwargs)


class _Functions(TorchFunctionMode):
    """Some functions look at their arguments' dtypes before they reach an operator."""

    def __init__(self, callers: torch.dtype, wide: torch.dtype) -> None:
        super().__init__()
        self._callers, self._wide = callers, wide

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, wider = kwargs or {}, WIDER[self._wide]
        if func is torch.nn.functional.rms_norm and kwargs.get("eps") is None and len(args) < 4:
            # By default it adds the epsilon of the dtype that it computes in.
            kwargs = {**kwargs, "eps": torch.finfo(torch.promote_types(self._callers, torch.float32)).eps}
        dtypes = {value.dtype for value in (*args, *kwargs.values()) if isinstance(value, Tensor)}
        writes = getattr(func, "__name__", "").endswith("_") or "out" in kwargs
        if self._wide in dtypes and not dtypes.isdisjoint(wider) and not writes:
            args = [_widened(value, wider) for value in args]
            kwargs = {name: _widened(value, wider) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _known_case() -> bool:
    """A rule that casts to bfloat16 on both passes, and so would lose the last digit of its argument and cotangent."""

    class Rounding(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.bfloat16() * 1)
        backward = staticmethod(lambda ctx, cotangent: cotangent.bfloat16() * 1)

    x = torch.tensor(1 + 2.0**-40, dtype=torch.float64, device="cpu", requires_grad=True)
    with _Functions(torch.float32, torch.float64), _Operators(torch.float32, torch.float64, torch.float32):
        y = Rounding.apply(x)  # type: ignore[no-untyped-call]
        (gradient,) = torch.autograd.grad(y, x, x.detach())
    return float(y.detach()) == float(gradient) == float(x.detach())


PROOF = Proof("torch", "run a function in float64", _known_case)
