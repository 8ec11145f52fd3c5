"""A sparse tensor, as a container whose one leaf is the dense tensor of its stored values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ruletest._backend.protocol import Branches

from ._internals import stored_entries

BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
LAYOUTS = (torch.sparse_coo, *BY_ROWS, torch.sparse_csc, torch.sparse_bsc)


def branches(tensor: Tensor) -> Branches | None:
    if tensor.layout not in LAYOUTS or tensor.is_meta:
        return None
    pattern = _Pattern(tensor.detach())
    values = pattern.values.detach().requires_grad_(tensor.requires_grad)
    assemble: Callable[..., Tensor] = _Assemble.apply
    return [(".values()", values)], lambda children: assemble(children[0], pattern)


class _Pattern:
    """Where a tensor stores its values. Explicit zeros and repeated places are kept as they are."""

    def __init__(self, like: Tensor) -> None:
        self.like = like
        self.values = stored_entries(like)[1] if like.is_sparse else like.values()

    def filled(self, values: Tensor) -> Tensor:
        like = self.like
        if like.is_sparse:
            return torch.sparse_coo_tensor(
                stored_entries(like)[0].clone(),
                values,
                like.shape,
                is_coalesced=like.is_coalesced(),
                check_invariants=False,
            )
        starts, others = (
            (like.crow_indices(), like.col_indices())
            if like.layout in BY_ROWS
            else (like.ccol_indices(), like.row_indices())
        )
        return torch.sparse_compressed_tensor(
            starts.clone(), others.clone(), values.contiguous(), like.shape, layout=like.layout, check_invariants=False
        )

    @cached_property
    def _places(self) -> Tensor:
        """For each stored value, its index in the flattened dense tensor."""
        like = self.like
        if like.is_sparse:
            return _places(like)
        # A compressed layout has no repeated places, so numbered values can be found again in the list of entries.
        numbers = torch.arange(1, self.values.numel() + 1, device=like.device).reshape(self.values.shape)
        listed = _listed(self.filled(numbers))
        places = torch.empty(numbers.numel(), dtype=torch.int64, device=like.device)
        places[listed.values().flatten() - 1] = _places(listed).flatten()
        return places.reshape(numbers.shape)

    def sample(self, gradient: Tensor) -> Tensor:
        """A dense or sparse gradient's entries at the stored places, without making a dense copy of it."""
        if gradient.layout is torch.strided:
            return gradient.flatten()[self._places]
        listed = _listed(gradient)
        # Coalesced places ascend. One more, past the end and with a zero, answers for all that are not stored.
        values, places = listed.values().flatten(), _places(listed).flatten()
        places = torch.cat([places, places.new_tensor([gradient.numel()])])
        positions = torch.searchsorted(places, self._places.contiguous())
        return torch.cat([values, values.new_zeros(1)])[torch.where(places[positions] == self._places, positions, -1)]


def _listed(tensor: Tensor) -> Tensor:
    return tensor.to_sparse(layout=torch.sparse_coo).coalesce()


def _places(listed: Tensor) -> Tensor:
    """The flat index of each value of a COO tensor, whose values may have dense axes of their own."""
    indices, block = stored_entries(listed.detach())[0], listed.shape[listed.sparse_dim() :]
    starts = indices.new_zeros(indices.shape[1])
    for index, length in zip(indices, listed.shape, strict=False):
        starts = starts * length + index
    within = torch.arange(block.numel(), device=listed.device)
    return (starts[:, None] * block.numel() + within).reshape(len(starts), *block)


class _Assemble(torch.autograd.Function):
    """torch's own constructors take back a gradient in some layouts only, and a rule may return it in any."""

    @staticmethod
    def forward(values: Tensor, pattern: _Pattern) -> Tensor:
        return pattern.filled(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, _Pattern], output: Tensor) -> None:
        ctx.pattern = inputs[1]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return None if gradient is None else ctx.pattern.sample(gradient), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError("torch has no forward mode for a sparse tensor")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        raise NotImplementedError("torch cannot map over a sparse tensor")
