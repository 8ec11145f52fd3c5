"""How an array is split among the ranks: who holds which piece, and where a piece lies in the whole."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate

from ruletest._support.errors import UsageError

from .team import Team


@dataclass(frozen=True)
class Piece:
    name: str
    holders: tuple[int, ...]  # These ranks have the same values of it.
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Split:
    """One argument or result."""

    path: str
    pieces: tuple[Piece, ...]
    own: Piece | None  # This rank holds this one.
    placement: Any  # The caller has stated this, if anything.

    def held(self, piece: Piece, values: Tensor | None, dtype: torch.dtype) -> Tensor:
        """This rank's values if the piece is its own, and else a tensor that has none."""
        if piece is self.own and values is not None:
            return values
        return torch.empty(piece.shape, dtype=dtype, device="meta")

    def index(self, like: Tensor, whole: Sequence[int] | None = None) -> tuple[tuple[int, ...], Tensor]:
        """The shape of the whole array, and for each entry of this rank's piece its row-major place in that.

        Plain pieces are joined along the stated axis, or the one in which a known `whole` is longer, or the first.
        """
        assert self.own
        shape = list(like.shape)
        if isinstance(like, DTensor):
            places = torch.arange(math.prod(shape), device=like.device).view(shape)
            everywhere = DTensor.from_local(places, like.device_mesh, [Replicate()] * like.device_mesh.ndim)
            return tuple(shape), local(everywhere.redistribute(placements=settled(like.placements)))
        if len(self.pieces) == 1:
            return tuple(shape), torch.arange(math.prod(shape), device=like.device).view(shape)
        if not shape:
            raise UsageError(f"{self.path} is another number on each rank, so there is no whole array of it.")
        longer = [axis for axis, (a, b) in enumerate(zip(shape, whole or (), strict=False)) if a != b]
        axis = getattr(self.placement, "dim", longer[0] if longer else 0)
        lengths = [piece.shape[axis] for piece in self.pieces]
        shape[axis], start = sum(lengths), sum(lengths[: self.pieces.index(self.own)])
        places = torch.arange(math.prod(shape), device=like.device).view(shape)
        return tuple(shape), places.narrow(axis, start, self.own.shape[axis])


def settled(placements: Sequence[Any]) -> list[Any]:
    """The placements once every pending reduction is done."""
    return [Replicate() if each.is_partial() else each for each in placements]


def local(tensor: Tensor) -> Tensor:
    """This rank's values as a plain tensor, through which derivatives flow."""
    if isinstance(tensor, DTensor):
        tensor = tensor.redistribute(placements=settled(tensor.placements)).to_local()
    return tensor.wait() if hasattr(tensor, "wait") else tensor


def placed_like(like: Tensor, values: Tensor) -> Tensor:
    """The inverse of `local`."""
    if not isinstance(like, DTensor):
        return values
    return DTensor.from_local(
        values, like.device_mesh, settled(like.placements), shape=like.shape, stride=like.stride()
    )


def stated(placements: Mapping[str, Any], path: str) -> Any:
    """The placement of the longest given path that covers this one."""
    covering = [key for key in placements if covers(key, path)]
    return placements[max(covering, key=len)] if covering else None


def covers(above: str, path: str) -> bool:
    return path == above or path.startswith((f"{above}.", f"{above}["))


def splits(
    team: Team, arrays: Mapping[str, Tensor], placements: Mapping[str, Any], replicas: Mapping[str, int]
) -> list[Split]:
    """Those of the arrays that any rank has. `replicas` sets the copies of a data-parallel model apart."""
    ours = {}
    for path, array in arrays.items():
        values, placement = local(array.detach()), stated(placements, path)
        ours[path] = (*_sharing(team, array, values, placement, replicas.get(path, 0)), values.shape, values.dtype)
    everyone = team.exchange("splits", ours)
    every_split = []
    for path in dict.fromkeys(path for each in everyone for path in each):
        groups: dict[Hashable, list[int]] = {}
        for rank, each in enumerate(everyone):
            if path in each:
                groups.setdefault(each[path][0], []).append(rank)
        pieces = []
        for group in groups.values():
            is_same = len({everyone[rank][path][1:] for rank in group}) == 1
            if not is_same and (placement := stated(placements, path)) and placement.is_replicate():
                raise UsageError(f"placements= says that {path} is replicated, but its values differ among the ranks.")
            for holders in [group] if is_same else [[rank] for rank in group]:
                name = path if len(holders) == team.size else f"{path}.rank{holders[0]}"
                pieces.append(Piece(name, tuple(holders), *everyone[holders[0]][path][2:]))
        own = next((piece for piece in pieces if team.rank in piece.holders), None)
        every_split.append(Split(path, tuple(pieces), own, stated(placements, path)))
    return every_split


def _sharing(team: Team, array: Tensor, values: Tensor, placement: Any, replica: int) -> tuple[Hashable, bytes]:
    """Ranks with the same key hold the same piece, provided that they all have the same digest too."""
    if isinstance(array, DTensor):
        mesh = array.device_mesh
        pairs = zip(mesh.get_coordinate() or (), settled(array.placements), strict=False)
        return (replica, *(place for place, each in pairs if not each.is_replicate())), b""
    if placement is not None and placement.is_shard():
        return team.rank, b""
    bits = values.contiguous().view(-1).view(torch.uint8).clone().numpy(force=True)
    return replica, hashlib.sha256(bits.data).digest()
