"""The call on all ranks as a function from pieces to pieces, with the gradient that a training step leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ruletest._backend.protocol import Inside
from ruletest._graph import flatten
from ruletest._numerics.allowance import Arithmetic
from ruletest._numerics.formats import epsilon
from ruletest._support.errors import Misshapen, Untestable, UsageError, suggest

from .._device import TorchDevice
from .._inside import inside
from .._tensors import dtype_name, is_inexact
from .arguments import Arguments, stand_ins
from .splits import Split, covers, local, placed_like, splits, stated
from .team import Team
from .wrappers import Wrappers

Local = Mapping[str, Tensor]  # This has a rank's own values, by path.

FINGERPRINT = 8  # One sum could agree by chance, and so many do not.
DISAGREE = (
    "The ranks disagree on the gradient of the replicated argument {path}: look for a missing reduction. "
    "If a later step adds the ranks' gradients up, say so with placements={{{path!r}: Partial()}}."
)


class Program:
    """Its methods run inside `Team.together`. A number that differs among the ranks, such as a loss, is their mean."""

    def __init__(self, team: Team, arguments: Arguments, placements: Mapping[str, Any]) -> None:
        self.team, self.arguments, self.placements = team, arguments, placements
        self.wrappers, tensors = Wrappers(arguments.submodules), arguments.tensors
        everyone = {path for each in team.exchange("paths", list(tensors)) for path in each}
        for option, paths in (("wrt", arguments.case.wrt or ()), ("placements", placements)):
            for path in paths:
                if not covers("out", path) and not any(covers(path, known) for known in everyone):
                    raise UsageError(f"{option}= names {path!r}, which is no argument. {suggest(path, everyone)}")
        moving = {path: x for path, x in tensors.items() if self._is_differentiated(path, x)}
        if any(x.is_complex() for x in moving.values()):
            raise Untestable("Complex arguments cannot be checked across ranks.")
        # Each copy of a data-parallel model has a batch of its own, even if that happens to have the same values.
        apart = [path for path, x in moving.items() if not isinstance(x, torch.nn.Parameter)]
        self.inputs = splits(team, moving, placements, dict.fromkeys(apart, self.wrappers.replica))
        self.point = {path: local(x.detach()).clone() for path, x in moving.items()}
        self.outputs: list[Split] = []
        self.likes: Local = {}  # These are the first call's results.
        self.divisors: dict[str, int] = {}  # The result at this path is the ranks' sum, divided by this.
        self.inside = Inside()
        team.in_step = not self.wrappers.has_comm_hook  # Such a hook may communicate from a thread of its own.

    def _is_differentiated(self, path: str, x: Tensor) -> bool:
        if (wrt := self.arguments.case.wrt) is None:
            return x.requires_grad
        return is_inexact(x) and any(covers(above, path) for above in wrt)

    @contextmanager
    def _running(self, values: Local, plain: bool) -> Iterator[tuple[Callable[[], Any], Local]]:
        """Gives the call, and the leaves that get the gradients. With `plain`, the wrappers are set aside."""
        tensors, wrappers = self.arguments.tensors, self.wrappers
        kept = [] if plain else [path for path, x in tensors.items() if id(x) in wrappers.counts]
        leaves = {
            path: placed_like(x, values.get(path, local(x.detach())).detach().clone()).requires_grad_(path in values)
            for path, x in tensors.items()
            if path not in kept
        }
        others = stand_ins(tensors, leaves)
        with ExitStack() as stack:
            call = stack.enter_context(self.arguments.holding(others))
            if kept:
                usual = {p: self.point[p] if p in values else local(tensors[p].detach()) for p in kept}
                stack.enter_context(wrappers.at_work([(tensors[p], values.get(p, usual[p]), usual[p]) for p in kept]))
            elif wrappers:
                stack.enter_context(wrappers.set_aside({id(tensors[p]): x for p, x in others.items()}, whole=False))
            yield lambda: call(self.arguments.case.fn), {**tensors, **leaves}

    def survey(self) -> None:
        """Make the first call, and settle what the results are."""
        with self._running(self.point, plain=False) as (call, _):
            returned = floating(call())
            tracked = {path: y for path, y in returned.items() if y.requires_grad}
            seen = inside(list(tracked.values()))
            if self.wrappers and tracked:  # A wrapper expects a backward pass after each forward one.
                torch.autograd.backward([local(y).sum() for y in tracked.values()])
        every = self.team.exchange("inside", (seen, bool(tracked)))
        # A graph that is cut on every rank is a zero derivative, which may well be wrong.
        results = tracked if any(has for _, has in every) else returned
        self.likes = {path: placed_like(y, local(y.detach())) for path, y in results.items()}
        narrowest = max((each.narrowest for each, _ in every), key=epsilon)
        self.inside = Inside(narrowest, any(each.has_rules for each, _ in every), may_be_narrow=True)
        replicas = dict.fromkeys(self.likes, self.wrappers.replica)
        if not self.wrappers:  # The parts of a sum count apart, even if they happen to be equal.
            replicas |= {path: self.team.rank for path in replicas if _is_partial(stated(self.placements, path))}
        for split in splits(self.team, self.likes, self.placements, replicas):
            is_partial = _is_partial(split.placement)
            if is_partial or (len(split.pieces) > 1 and not split.pieces[0].shape):
                is_sum = is_partial and split.placement.reduce_op == "sum"
                self.divisors[split.path] = 1 if is_sum else len(split.pieces)
            self.outputs.append(split)
        is_replicated = all(len(split.pieces[0].holders) == self.team.size for split in self.inputs)
        self.team.is_mirrored = is_replicated and len(self.divisors) == len(self.outputs)

    def values(self, values: Local, plain: bool) -> Local:
        with torch.set_grad_enabled(plain or not self.wrappers), self._running(values, plain) as (call, _):
            results = floating(call())
            return {path: local(results[path].detach()).clone() for path in self.likes}

    def gradients(self, values: Local, cotangents: Local, plain: bool) -> Local:
        """Those of the sum of all the results' products with their cotangents."""
        with self._running(values, plain) as (call, leaves):
            results = floating(call())
            pairs = [(local(results[path]), w / self.divisors.get(path, 1)) for path, w in cotangents.items()]
            if pairs := [(y, w.to(y.dtype)) for y, w in pairs if y.requires_grad]:
                torch.autograd.backward(*zip(*pairs, strict=True))  # type: ignore[arg-type]
            return {path: self._gradient(path, leaves[path], values[path], plain) for path in values}

    def _gradient(self, path: str, leaf: Any, values: Tensor, plain: bool) -> Tensor:
        original, gradient = self.arguments.tensors[path], leaf.grad
        if hasattr(gradient, "placements"):  # An optimiser's step would do the same.
            gradient = gradient.redistribute(placements=leaf.placements)
        gradient = torch.zeros_like(values) if gradient is None else local(gradient).to_dense().clone()
        placement, out = stated(self.placements, path), self.placements.get("out")
        reduction = getattr(out, "reduce_op", None)
        if _is_partial(placement):
            dist.all_reduce(gradient := gradient.contiguous())
            return gradient
        if id(original) not in self.wrappers.counts:
            return gradient * self.team.size if reduction == "avg" and self._is_one_piece(path) else gradient
        if plain:
            return self.wrappers.summed(original, gradient)
        return gradient if reduction == "sum" else gradient * self.wrappers.counts[id(original)]

    def _is_one_piece(self, path: str) -> bool:
        return any(split.path == path and len(split.pieces) == 1 for split in self.inputs)

    def require_agreement(self, gradients: Local) -> None:
        """Raises unless the ranks that hold one piece have one gradient of it, but for rounding."""
        shared = [(split.path, piece) for split in self.inputs for piece in split.pieces if len(piece.holders) > 1]
        ours = {path: _fingerprint(gradients[path]) for path, piece in shared if self.team.rank in piece.holders}
        every = self.team.exchange("gradients", ours)
        largest = max((norm for each in every for _, norm, _ in each.values()), default=0.0)
        for path, piece in shared:
            first, norm, dtype = every[piece.holders[0]][path]
            arithmetic = Arithmetic.of(dtype)
            allowed = arithmetic.tolerance * norm + arithmetic.unit * largest
            gap = max(float(torch.dist(every[rank][path][0], first)) for rank in piece.holders)
            if gap > allowed:
                raise Misshapen(DISAGREE.format(path=path))
            self.team.is_mirrored &= gap == 0


def _is_partial(placement: Any) -> bool:
    return placement is not None and placement.is_partial()


def _fingerprint(gradient: Tensor) -> tuple[Tensor, float, str]:
    """A few sums with random signs, which differ by about as much as two gradients do. Then the norm and the dtype."""
    wide = gradient.double()
    terms = (wide * TorchDevice().direction(0, wide.shape, "float64", wide)).flatten()
    sums = torch.stack([part.sum() for part in terms.tensor_split(FINGERPRINT)])
    return sums.cpu(), float(wide.norm()), dtype_name(gradient.dtype)


def floating(result: Any) -> dict[str, Tensor]:
    """The real tensors in a result, by path."""
    graph = flatten(result, "out")
    return {graph.path(i): y for i, y in enumerate(graph.leaves) if isinstance(y, Tensor) and y.is_floating_point()}


def by_path(every: Sequence[Split], arrays: Sequence[Tensor | None]) -> dict[str, Tensor]:
    """This rank's own among arrays that are given for each piece."""
    pieces = ((split, piece) for split in every for piece in split.pieces)
    pairs = zip(pieces, arrays, strict=True)
    return {split.path: array for (split, piece), array in pairs if piece is split.own and array is not None}
