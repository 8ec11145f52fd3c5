"""A result whose tensors have paths that were made elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Named:
    tensors: dict[str, Tensor]  # Each key is what follows "out" in the tensor's path.
