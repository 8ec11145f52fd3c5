"""One line of progress, on a terminal only."""

from __future__ import annotations

import shutil
import time
from typing import TextIO

import pytest

from .._results.record import printable
from .collector import COLLECTOR, ResultCollector

CLEAR_LINE = "\r\x1b[K"


class Progress:
    collector: ResultCollector

    def __init__(self, terminal: TextIO) -> None:
        self.terminal = terminal
        self.start = time.monotonic()
        self.failed = 0

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.collector = session.config.stash[COLLECTOR]
        self._show("Loading the specs")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.start), 60)
        failed = f"  {self.failed} failed" if self.failed else ""
        done = f"{len(self.collector.finished)}/{self.collector.expected}"
        self._show(f"{done}{failed}  {minutes}:{seconds:02}  {nodeid.partition('::')[2]}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failed += report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        width = shutil.get_terminal_size().columns - 1  # A line that wraps cannot be overwritten.
        self.terminal.write(CLEAR_LINE + printable(text, self.terminal.encoding)[:width])
        self.terminal.flush()
