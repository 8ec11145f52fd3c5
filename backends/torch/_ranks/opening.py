"""Tells whether a call is one that all ranks make together, and if so makes it a case of pieces."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement

from ruletest._backend.guard import Raised, attempt
from ruletest._function import Case
from ruletest._support.errors import UsageError
from ruletest._support.places import module_of

from .._compile import eagerly
from .._state import Checkpoint
from .arguments import Arguments, stand_ins
from .backend import RanksBackend
from .program import Program, floating
from .team import Collectives, Team
from .whole import Whole
from .wrappers import is_wrapper


class _Communicates(BaseException):
    """It is no `Exception`, so that the function does not catch it."""


def communicates(case: Case) -> bool | Raised:
    """Whether a training step of the call reaches other ranks. It is stopped before anything is sent."""
    arguments = Arguments(case)
    if any(map(is_wrapper, arguments.submodules)) or any(isinstance(x, DTensor) for x in arguments.tensors.values()):
        return True

    def stop(operator: Any, args: Any) -> None:
        raise _Communicates

    def step() -> bool:
        copies = {path: x.detach().clone().requires_grad_(x.requires_grad) for path, x in arguments.tensors.items()}
        with eagerly(), Collectives(stop), arguments.holding(stand_ins(arguments.tensors, copies)) as call:
            outputs = [y.sum() for y in floating(call(case.fn)).values() if y.requires_grad]
            if outputs and (leaves := [x for x in copies.values() if x.requires_grad]):
                torch.autograd.backward(outputs, inputs=leaves)
        return False

    rewind = Checkpoint()
    rewind.include(case.fn)
    try:
        with torch.enable_grad():
            outcome = attempt(step)
    except _Communicates:
        return True
    finally:
        rewind()
    # Without a process group, a collective raises before it reaches an operator.
    frames = traceback.walk_tb(outcome.error.__traceback__) if isinstance(outcome, Raised) else ()
    return any(module_of(frame).startswith("torch.distributed") for frame, _ in frames) or outcome


@contextmanager
def across_ranks(case: Case, placements: Mapping[str, Any]) -> Iterator[Case | None]:
    for path, placement in placements.items():
        if not isinstance(placement, Placement):
            raise UsageError(f"placements= takes Shard(axis), Replicate() or Partial() for {path}, not {placement!r}.")
    is_shared = bool(placements) or communicates(case)
    if not (Team.is_forming() if isinstance(is_shared, Raised) else is_shared):
        yield None
        return
    team = Team(case.options.budget)
    try:
        if len(set(map(repr, team.exchange("options", (case.options.effort, case.options.seed))))) > 1:
            raise UsageError("Every rank must give the same level= and seed=.")
        yield _of_pieces(case, Program(team, Arguments(case), placements))
    finally:
        team.disband()


def _of_pieces(case: Case, program: Program) -> Case:
    """The team keeps the time, since each rank's own clock would end the calls at another one."""
    backend = RanksBackend(program)
    pieces = {
        piece.name: split.held(piece, program.point.get(split.path), piece.dtype)
        for split in program.inputs
        for piece in split.pieces
    }
    return Case(
        backend,
        backend.function(program),
        tuple(pieces.values()),
        names=tuple(pieces),
        label=case.label,
        options=replace(case.options, budget=None, modes=("reverse",)),
        spaces={},
        reference=case.reference and backend.function(Whole(program, case.reference)),
        surrogate=case.surrogate and backend.function(Whole(program, case.surrogate)),
    )
