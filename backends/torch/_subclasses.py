"""Carries a tensor subclass, in which a rule may live, over to the copies that the function receives."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.nn import Parameter

from ruletest._backend.protocol import Flat


def with_class_of(like: Tensor | None, tensor: Tensor) -> Tensor:
    """The tensor with the subclass and the attributes of `like`. Derivatives flow through the result."""
    if like is None or not _is_subclass(like):
        return tensor
    made = tensor.as_subclass(type(like))
    vars(made).update(vars(like))
    return made


def plain(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(Tensor) if _is_subclass(tensor) else tensor


def plain_all(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else plain(tensor) for tensor in tensors]


def on_plain_tensors(f: Flat, xs: Sequence[Tensor]) -> tuple[Flat, list[Tensor]]:
    """The same call with plain tensors in and out, since `detach` drops attributes and `torch.func` drops the class."""

    def converted(values: Sequence[Tensor]) -> list[Tensor]:
        results = f([with_class_of(x, value) for x, value in zip(xs, values, strict=True)])
        return plain_all(results)  # type: ignore[return-value]

    return converted, [plain(x) for x in xs]


def has_own_dispatch(tensor: Tensor) -> bool:
    """Such a subclass may have no memory of its own, so it cannot be made from a plain tensor."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def _is_subclass(tensor: Tensor) -> bool:
    return type(tensor) not in (Tensor, Parameter) and isinstance(tensor, Tensor) and not has_own_dispatch(tensor)
