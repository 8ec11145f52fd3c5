"""Sees which tensors go to the `mutates_args` of custom operators."""

from __future__ import annotations

from typing import Any

import torch

from ._internals import TorchDispatchMode, written_parameters


class CustomWrites(TorchDispatchMode):
    """Built-in operators do not count: `x -= 1` inside a `Function` is the very write that nobody was told of."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._written: list[torch.Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            for position, name in written_parameters(func).items():
                given = args[position] if position < len(args) else kwargs.get(name)
                tensors = given if isinstance(given, list | tuple) else [given]
                self._written += [tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]
        return func(*args, **kwargs)

    def reach(self, tensor: torch.Tensor) -> bool:
        address = tensor.untyped_storage().data_ptr()
        return any(written.untyped_storage().data_ptr() == address for written in self._written)
