"""How the ranks agree: on a value, on an exception and on the end of the time. None is left waiting for another."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import torch.distributed as dist

from ruletest._backend.guard import OutOfTime, RankLost
from ruletest._function.runtime import GRACE
from ruletest._support.alarm import raising_after
from ruletest._support.errors import Misshapen, Unsupported, Untestable, UsageError, blame

from .._internals import EagerDispatchMode, cpu_backend_of, default_store, members_of, unseen_by_modes

T = TypeVar("T")

PATIENCE = 10.0  # A rank whose first call raises waits so many seconds to see whether the others expect it.
POLL = 0.05  # It looks for their sign at intervals of so many seconds.
# These mean the same on whichever rank they arise, so every rank raises its own. Any other is the function's.
OWN_KINDS = (OutOfTime, MemoryError, Unsupported, Untestable, UsageError, Misshapen)
COLLECTIVE_SPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
LOCAL_OPERATORS = ("wait", "wrap", "check_for_nan", "mesh_")  # These are in those namespaces, and send nothing.


class RankError(RuntimeError):
    """What the function raised on one rank, as every rank reports it."""


@dataclass(frozen=True)
class _Failure:
    kind: type[Exception]
    words: str


@dataclass(frozen=True)
class _Waiting:
    """A rank is about to call a collective."""

    name: str
    members: tuple[int, ...]  # These take part, if that is known.


class Collectives(EagerDispatchMode):
    """Calls `before` ahead of each operator that communicates."""

    def __init__(self, before: Callable[[Any, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._before = before

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__module__.startswith("torch.distributed") for kind in types):
            return NotImplemented  # A DTensor then turns the call into local operators and collectives, which are seen.
        if operator.namespace in COLLECTIVE_SPACES and not any(word in operator.__name__ for word in LOCAL_OPERATORS):
            self._before(operator, args)
        return operator(*args, **(kwargs or {}))


class Team:
    """All the ranks, with a gloo group of their own, so that the user's groups carry only the user's traffic."""

    formed = 0  # So many teams have been formed, which is the same count on every rank.

    def __init__(self, budget: float | None) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.in_step = True  # The ranks meet before each collective, so one that has raised leaves nobody inside it.
        self.is_mirrored = False  # Every rank holds the same bits of every array, so none need tell its statistics.
        self._deadline = time.monotonic() + (budget or math.inf)
        self._calls, self._exchanging, self._in_call = 0, False, False
        self._agreed: Exception | None = None  # All ranks know that the present call has ended with this.
        self._lost: RankLost | None = None
        default_store().set(self._sign(), "1")
        Team.formed += 1
        limit = None if budget is None else timedelta(seconds=budget + PATIENCE + 2 * GRACE)
        with self._losing():
            if "gloo" in dist.get_backend_config():  # Unlike a new group, this notices a rank that has died.
                dist.monitored_barrier(timeout=limit)
            self._group = dist.new_group(backend="gloo", timeout=limit)

    @classmethod
    def _sign(cls) -> str:
        return f"ruletest/team {cls.formed}"

    @classmethod
    def is_forming(cls) -> bool:
        """Whether another rank begins to form a team soon."""
        end = time.monotonic() + PATIENCE
        while not (has_signed := default_store().check([cls._sign()])) and time.monotonic() < end:
            time.sleep(POLL)
        return bool(has_signed)

    def disband(self) -> None:
        """A rank that still waits for this one then learns that it has gone."""
        with suppress(RankLost):
            self.exchange("end", None)
        # gloo joins its threads only when the last reference goes. One that is still freeing the tensors of the last
        # exchange when Python exits aborts the process.
        gloo = cpu_backend_of(self._group)
        dist.destroy_process_group(self._group)
        del self._group, gloo

    @contextmanager
    def _losing(self) -> Iterator[None]:
        if self._lost:
            raise self._lost
        try:
            yield
        except RuntimeError as error:
            self._lost = RankLost(error)
            raise self._lost from error

    def exchange(self, purpose: str, value: T) -> list[T]:
        """Every rank's value. Raises on all ranks if one has sent a failure instead."""
        if self._in_call and purpose != "call":
            self._finish()
        messages: list[Any] = [None] * self.size
        with self._losing(), unseen_by_modes():
            self._exchanging = True
            try:
                dist.all_gather_object(messages, (purpose, value), self._group)
            finally:
                self._exchanging = False
            failures = [each for _, each in messages if isinstance(each, _Failure)]
            if not failures and any(other != purpose for other, _ in messages):
                raise RuntimeError("the ranks no longer make the same calls")
        if failures:
            self._agree(failures[0].kind(failures[0].words))
        return [each for _, each in messages]

    def from_holder(self, value: T | None) -> T:
        """The value of the first rank that has one."""
        every = [value] if self.is_mirrored else self.exchange("statistic", value)
        return next(each for each in every if each is not None)

    def _agree(self, error: Exception) -> NoReturn:
        self._agreed = error
        raise error

    @contextmanager
    def together(self) -> Iterator[None]:
        """The user's code runs inside this. It ends on every rank, and with the same exception if with any."""
        left = self._deadline - time.monotonic() if self._calls else math.inf
        self._calls, self._in_call, self._agreed = self._calls + 1, True, None
        try:
            if left < 0:
                raise OutOfTime
            with raising_after(left + GRACE if math.isfinite(left) else 0.0, OutOfTime(), lambda: self._exchanging):
                yield
        except (Exception, SystemExit) as error:
            if self._agreed:  # It may have been wrapped on its way up, and its traceback differs from rank to rank.
                raise type(self._agreed)(*self._agreed.args) from None
            kind = next((kind for kind in OWN_KINDS if isinstance(error, kind)), RankError)
            self.exchange(
                "call", _Failure(kind, f"rank {self.rank}: {blame(error)}" if kind is RankError else str(error))
            )
        else:
            self._finish()
        finally:
            self._in_call = False

    def _finish(self) -> None:
        """Wait until no rank has a collective left to call."""
        while any(self._meet(None)):
            pass

    def before_collective(self, operator: Any, args: Any) -> None:
        if self._in_call and self.in_step:
            self._meet(_Waiting(operator.__name__.partition(".")[0].strip("_"), members_of(args)))

    def _meet(self, state: _Waiting | None) -> list[_Waiting | None]:
        """None says that this rank's call is over."""
        states = self.exchange("call", state)
        for rank, waiting in ((rank, each) for rank, each in enumerate(states) if each):
            if "send" in waiting.name or "recv" in waiting.name:
                self.in_step = False  # The stages of a pipeline wait for each other, so they cannot all meet.
            elif gone := [member for member in waiting.members if states[member] is None]:
                self._agree(RankError(f"rank {rank} waits in {waiting.name} for rank {gone[0]}, which never calls it"))
        return states
