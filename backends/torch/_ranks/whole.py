"""A reference, which is plain code on whole arrays. Every rank runs it, and keeps its own pieces of the results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ruletest._function.models import MODULE_ROOT
from ruletest._support.errors import Misshapen, UsageError

from .arguments import swapped
from .program import Local, Program, floating
from .splits import Split, covers, local, splits

WRAPPED = ("module", "_orig_mod", "_checkpoint_wrapped_module")  # A wrapper adds one of these to a parameter's path.


class Whole:
    def __init__(self, program: Program, fn: Callable[..., Any]) -> None:
        self.program, self.fn, self.tensors = program, fn, program.arguments.tensors
        owner: Any = getattr(fn, "__self__", fn)
        self._modules = list(owner.modules()) if isinstance(owner, torch.nn.Module) else []
        members = [*owner.named_parameters(), *owner.named_buffers()] if self._modules else []
        theirs = {_unwrapped(f"{MODULE_ROOT}.{path}"): member for path, member in members}
        ours = [path for path in self.tensors if covers(MODULE_ROOT, path)]
        self._members = {path: theirs[_unwrapped(path)] for path in ours if _unwrapped(path) in theirs}
        if missing := [path for path in ours if path in program.point and path not in self._members]:
            raise UsageError(f"The reference must be a module with the same parameters, and it has no {missing[0]}.")

    @cached_property
    def _splits(self) -> dict[str, Split]:
        program = self.program
        constants = {path: x for path, x in self.tensors.items() if path not in program.point}
        every = [*program.inputs, *splits(program.team, constants, program.placements, {})]
        if absent := [split.path for split in every if sum(len(p.holders) for p in split.pieces) < program.team.size]:
            raise UsageError(f"A reference needs the same arguments on every rank, and some have no {absent[0]}.")
        return {split.path: split for split in every}

    def _counts(self, split: Split) -> bool:
        """Of the ranks that hold the same piece, the first speaks for all."""
        return split.own is not None and split.own.holders[0] == self.program.team.rank

    def _gathered(self, path: str, values: Tensor) -> Tensor:
        split = self._splits[path]
        if len(split.pieces) == 1:
            return values.clone()
        shape, index = split.index(self.tensors[path])
        whole = values.new_zeros(shape, dtype=values.dtype if values.is_floating_point() else torch.int64)
        if self._counts(split):
            whole.view(-1)[index] = values.to(whole.dtype)
        dist.all_reduce(whole)
        return whole.to(values.dtype)

    @contextmanager
    def _running(self, values: Local) -> Iterator[tuple[Local, Local]]:
        """Gives this rank's pieces of the results, and the whole arguments."""
        program = self.program
        whole = {path: self._gathered(path, values.get(path, local(x.detach()))) for path, x in self.tensors.items()}
        whole = {path: x.requires_grad_(path in values) for path, x in whole.items()}
        with (
            program.arguments.holding(whole) as call,
            program.wrappers.set_aside({}, whole=True),
            swapped(self._modules, {id(member): whole[path] for path, member in self._members.items()}),
        ):
            results = floating(call(self.fn))
            if missing := [split.path for split in program.outputs if split.path not in results]:
                raise Misshapen(f"The reference has no result {missing[0]}.")
            yield {split.path: self._cut(split, results[split.path]) for split in program.outputs}, whole

    def _cut(self, split: Split, whole: Tensor) -> Tensor:
        if split.path in self.program.divisors:
            return whole
        shape, index = split.index(self.program.likes[split.path], whole.shape)
        if shape != whole.shape:
            raise Misshapen(f"The ranks' {split.path} together has shape {shape}, and the reference's {whole.shape}.")
        return whole.reshape(-1)[index]

    def values(self, values: Local, plain: bool) -> Local:
        with self._running(values) as (results, _):
            return {path: y.detach() for path, y in results.items()}

    def gradients(self, values: Local, cotangents: Local, plain: bool) -> Local:
        program = self.program
        ours = {split.path for split in program.outputs if self._counts(split)}
        ours = {path for path in ours if path not in program.divisors or not program.team.rank}
        with self._running(values) as (results, whole):
            pairs = [(results[path], w.to(results[path].dtype)) for path, w in cotangents.items() if path in ours]
            if pairs := [(y, w) for y, w in pairs if y.requires_grad]:
                torch.autograd.backward(*zip(*pairs, strict=True))  # type: ignore[arg-type]
        gradients = {}
        for path in values:
            gradient = whole[path].grad
            total = torch.zeros_like(whole[path]) if gradient is None else gradient.to_dense().contiguous()
            dist.all_reduce(total)
            gradients[path] = total.view(-1)[self._splits[path].index(self.tensors[path])[1]]
        return gradients


def _unwrapped(path: str) -> str:
    return ".".join(step for step in path.split(".") if step not in WRAPPED)
