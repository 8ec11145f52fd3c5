"""What all the calls of one case share: the global state that each starts from, their count and their deadline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._backend import registry
from .._backend.guard import OutOfTime, guarded
from .._backend.protocol import Backend
from .._support.alarm import raising_after

GRACE = 10.0  # A call that is under way at the deadline gets so many more seconds.


class Runtime:
    """NumPy's state is replayed with the engine's, since any function may draw from its generator."""

    def __init__(self, backend: Backend, budget: float | None = None, most_calls: float = math.inf) -> None:
        self._all = [each.checkpoint() for each in dict.fromkeys((backend, registry.load("numpy")))]
        self._each_call = self._all
        self._synchronize = backend.synchronize
        self._deadline = time.monotonic() + (math.inf if budget is None else budget)
        self._most_calls = most_calls
        self.on_call: Callable[[int], None] | None = None  # It is told the count of calls so far.
        self.draws = False  # The function draws from a global generator.
        self.calls = 0

    @property
    def has_deadline(self) -> bool:
        return math.isfinite(min(self._deadline, self._most_calls))

    def settle(self) -> None:
        """Call this after the first call. NumPy's state is slow to compare, so it is replayed only if that drew."""
        self.draws = self.restore()
        self._each_call = self._all if self.draws else self._all[:-1]

    def restore(self) -> bool:
        drew = [rewind() for rewind in self._all]
        return any(drew)

    @contextmanager
    def running(self, calls: int = 1) -> Iterator[None]:
        """Every use of the user's code goes inside this."""
        left = self._deadline - time.monotonic()
        if (self.calls and left < 0) or self.calls >= self._most_calls:
            raise OutOfTime
        # One step off the given point, a solver may never converge.
        limit = left + GRACE if self.calls and math.isfinite(left) else 0.0
        # A backend may add to its checkpoint at the first call, so nothing is put back before that.
        if self.calls:
            for rewind in self._each_call:
                rewind()
        self.calls += calls
        if self.on_call:
            self.on_call(self.calls)
        with guarded(), raising_after(limit, OutOfTime()):
            try:
                yield
            finally:  # A broken device may first show as another error, or not until it is waited for.
                self._synchronize()
