"""Interrupts Python code that runs too long, with a signal."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

RETRY = 1.0  # The signal is repeated after this many seconds, in case the code swallowed the exception.
_AT_ONCE = 1e-6  # An overdue timer gets this delay, because a delay of zero would cancel it.


@contextmanager
def raising_after(limit: float, error: BaseException, is_bad_moment: Callable[[], bool] = bool) -> Iterator[None]:
    """Raise the error when the time is up, where the platform and the thread allow it. A limit of zero is none.

    A process has one such timer. If the caller has set it to an earlier time, as pytest-timeout does, it stays theirs.
    """
    possible = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not limit or not possible or 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= limit:
        yield
        return

    def interrupt(*_: object) -> None:
        if not is_bad_moment():  # Otherwise the next signal will do it.
            raise error

    handler = signal.signal(signal.SIGALRM, interrupt)
    delay, interval = signal.setitimer(signal.ITIMER_REAL, limit, RETRY)
    deadline = time.monotonic() + delay
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if delay:
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), _AT_ONCE), interval)
