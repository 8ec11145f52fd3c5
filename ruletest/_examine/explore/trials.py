"""Runs the function, and then the checks, at changed inputs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import numpy as np

from ..._backend.guard import OutOfTime, Raised, attempt
from ..._backend.protocol import Array
from ..._checks import Check
from ..._driver import Examination, examine_case, isolated, open_target
from ..._driver.driver import Progress
from ..._driver.statuses import run_check
from ..._function import Case
from ..._function.case import Function
from ..._function.leaves import joined
from ..._graph import flatten
from ..._numerics.formats import Vector
from ..._results.result import Result
from ..._support.errors import Untestable, UsageError
from .arguments import Arguments, Change


def value_of(case: Case) -> Vector | None:
    """The differentiated results, unless the function, its reference or its surrogate refuses the arguments."""
    with suppress(Raised, Untestable, UsageError, MemoryError):
        _call_plain(case)
        with isolated(case) as runtime:
            return joined(open_target(case, runtime)[0].own.on_host.value)
    return None


def _breaks(case: Case) -> bool:
    """Whether the reference has a value, where the function crashes or has none without refusing the input."""
    if case.reference is None:
        return False
    with suppress(Raised, MemoryError):
        if all(np.isfinite(case.backend.to_host(y)).all() for y in _call(case, case.reference)):
            outcome = attempt(lambda: _call(case, case.fn))
            return not (isinstance(outcome, Raised) and (outcome.is_deliberate or outcome.declined))
    return False


def _call_plain(case: Case) -> None:
    """Plain code goes first, since it says that shapes do not fit where a kernel might not look."""
    for plain in filter(None, (case.reference, case.surrogate)):
        _call(case, plain)


def _call(case: Case, fn: Function) -> list[Array]:
    """The arrays that a function returns for the very arguments of the case."""

    def run(xs: Sequence[Array]) -> list[Array]:
        return list(filter(case.backend.owns, flatten(fn(*case.args, **case.kwargs)).leaves))

    with isolated(case) as runtime, runtime.running():
        return case.backend.call(run, [])


def key_of(changes: Sequence[Change]) -> frozenset[object]:
    return frozenset((change.words, *change.lengths, *change.edits) for change in changes)


class Trials:
    """Its methods raise `OutOfTime` once the deadline has passed."""

    def __init__(self, arguments: Arguments, deadline: float, progress: Progress | None) -> None:
        self.arguments, self.deadline, self.progress = arguments, deadline, progress
        self.calls = 0
        self.refused: dict[frozenset[object], Sequence[Change]] = {}  # These were wanted, and had to be left out.
        self._accepted: dict[frozenset[object], bool] = {}
        given = self.value([])
        self._infinite = given is not None and bool(np.isinf(given).any())  # Such a function masks with infinities.

    def case(self, changes: Sequence[Change], beyond: int | None = None, on_host: bool = False) -> Case:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        given = self.arguments.case
        with isolated(given):
            case = self.arguments.changed(changes, beyond, on_host)
        effort = given.options.effort.at_one_of_many()
        options = replace(given.options, effort=effort, budget=left, require=frozenset())
        return replace(case, options=options, is_explored=True, has_made_zeros=any(each.zeroes for each in changes))

    def value(self, changes: Sequence[Change]) -> Vector | None:
        """A kernel's assertion would end an accelerator, so values that may break one are tried on the host first."""
        self.calls += 1
        if self._is_risky(changes) and value_of(self.case(changes, on_host=True)) is None:
            return None
        case = self.case(changes)
        with self._rehearsing():
            return value_of(case)

    def _rehearsing(self) -> AbstractContextManager[object]:
        """An index that the function closes over may be out of range once an axis is shorter."""
        device = self.arguments.case.backend.device
        return nullcontext() if self.arguments.on_host or device is None else device.rehearsing()

    def _is_risky(self, changes: Sequence[Change]) -> bool:
        return not self.arguments.on_host and self.arguments.leaves_its_range(changes)

    def admits(self, changes: Sequence[Change]) -> bool:
        """Whether an input is one to check: the function takes it, or else should, since its reference does."""
        if self.accepts(changes):
            return True
        case = self.case(changes)
        with self._rehearsing():
            if not self._is_risky(changes) and _breaks(case):
                return True
        self.refused[key_of(changes)] = changes
        return False

    def accepts(self, changes: Sequence[Change]) -> bool:
        """Whether the function takes that input, and is finite there."""
        if (key := key_of(changes)) not in self._accepted:
            value = self.value(changes)
            self._accepted[key] = value is not None and bool(
                (np.isfinite(value) | (self._infinite & np.isinf(value))).all()
            )
        return self._accepted[key]

    def agree(self, one: Sequence[Change], other: Sequence[Change]) -> bool:
        """Whether the function takes both inputs, and gives the same numbers."""
        first, second = self.value(one), self.value(other)
        return first is not None and second is not None and np.array_equal(first, second)

    def overruns(self, changes: Sequence[Change]) -> bool:
        """Whether the value depends on the memory after an argument, as when a kernel trusts two lengths to be equal.

        Only the function runs here, on arrays with room behind them: its backward would write past the end too.
        """
        if not self.arguments.case.backend.mutable or (zeros := self._padded(changes, 0)) is None:
            return False
        return self._padded(changes, 1) != zeros and self._padded(changes, 0) == zeros

    def _padded(self, changes: Sequence[Change], beyond: int) -> list[bytes] | None:
        self.calls += 1
        case = self.case(changes, beyond=beyond)
        with suppress(Raised, MemoryError), self._rehearsing():
            _call_plain(case)
            return [case.backend.to_host(y).tobytes() for y in _call(case, case.fn)]
        return None

    def examine(self, changes: Sequence[Change], checks: Sequence[str]) -> Examination:
        self.arguments.case.backend.release()
        examination = examine_case(self.case(changes), checks, self.progress and self._show)
        self.calls += sum(result.evaluations for result in examination.results)
        return examination

    def run(self, changes: Sequence[Change], check: Check) -> list[Result]:
        """The results of a check that only exploring has, at an input that the function accepts."""
        with isolated(case := self.case(changes)) as runtime:
            results = run_check(check, open_target(case, runtime)[0])
        self.calls += runtime.calls
        return results

    def _show(self, check: str, calls: int) -> None:
        assert self.progress
        self.progress("exploring", self.calls + calls)
