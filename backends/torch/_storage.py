"""In-place rules on tensors. Nothing is detached, so that torch's own AD can follow a native binding."""

from __future__ import annotations

import torch

from ruletest._backend.protocol import Storage

from ._internals import base_of


class TorchStorage(Storage):
    name = "Tensor"

    def allocate(self, array: torch.Tensor) -> torch.Tensor:
        return array.clone()

    def read(self, buffer: torch.Tensor) -> torch.Tensor:
        return buffer.clone()

    def write(self, buffer: torch.Tensor, array: torch.Tensor) -> None:
        buffer.copy_(array)

    def is_alias(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        return one is other or (self.overlaps(one, other) and _layout(one) == _layout(other))

    def overlaps(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        # Every buffer owns its storage, so what shares that storage is a view of it.
        try:
            return one.untyped_storage() is other.untyped_storage()
        except NotImplementedError:  # A wrapper of torch.func shows no storage.
            return one is other or base_of(one) is other or base_of(other) is one


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()
