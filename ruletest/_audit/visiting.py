"""Repeats a recorded call in the state that it had, and leaves the program's own state as it was."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from .._backend import registry
from .._backend.guard import OutOfTime
from .._backend.snapshot import Snapshot
from .._backend.watching import Call, Copy, Log
from .._function.runtime import GRACE, Runtime
from .._support.alarm import raising_after


def reached(log: Log) -> list[object]:
    """The program's objects that the recorded calls could reach."""
    copies = [copy for kind in log.kinds.values() for copy in (kind.first, kind.later) if copy]
    return [value for copy in copies if copy.state for value in copy.state.objects]


@contextmanager
def sparing_state(log: Log, room: float) -> Iterator[None]:
    """At the end, put back all that the rule can reach. Given a bound on `room`, only what is near the rule."""
    backend, near = registry.load(log.rule.backend), reached(log)
    state = Snapshot(near, backend.saved, room, len(near) if math.isfinite(room) else None)
    generators = Runtime(backend)
    try:
        with _quietly():
            yield
    finally:
        generators.restore()
        state.restore()
        backend.release()


@contextmanager
def _quietly() -> Iterator[None]:
    """A rule that prints would do so hundreds of times. But no other thread of the program must lose its output."""
    with ExitStack() as stack:
        if threading.active_count() == 1:
            nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        yield


@contextmanager
def repeating(copy: Copy, seconds: float) -> Iterator[Call]:
    """Use this inside `sparing_state`. The driver interrupts no first call, so a later alarm here does."""
    if copy.state:
        copy.state.restore()
    with raising_after(seconds + 2 * GRACE if math.isfinite(seconds) else 0, OutOfTime()), copy.open() as call:
        yield call
