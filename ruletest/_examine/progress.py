"""Shows on a terminal that a long check is still at work."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._driver.driver import Progress

QUIET = 3.0  # A check that ends within so many seconds prints nothing.
REFRESH = 0.25  # The line is drawn again after so many seconds.
CLEAR = "\r\033[K"


@contextmanager
def on_terminal(name: str) -> Iterator[Progress | None]:
    """One line on the standard error stream, which is gone when the check ends."""
    stream, start = sys.stderr, time.monotonic()
    due, shown = start + QUIET, False

    def show(check: str, calls: int) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due:
            print(
                f"{CLEAR}ruletest {name}: {check}, {calls} calls, {now - start:.0f} s", end="", file=stream, flush=True
            )
            due, shown = now + REFRESH, True

    try:
        yield show if stream and stream.isatty() else None
    finally:
        if shown:
            print(CLEAR, end="", file=stream, flush=True)
