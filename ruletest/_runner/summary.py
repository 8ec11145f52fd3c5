"""Under plain pytest, prints the results in the terminal summary, and writes the reports if a folder was named."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from .._support.errors import UsageError
from . import output
from .collector import ResultCollector


class Summary:
    def __init__(self, collector: ResultCollector) -> None:
        self.collector = collector
        self.out: Path | None = None
        self.closing = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.out = None if session.config.option.collectonly else self.collector.settings.out
        if self.out:
            try:
                output.set_aside(self.out)
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None

    # This runs before xdist waits for its workers, because a second Ctrl-C during that wait would lose the reports.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.out:
            return
        record = self.collector.record()
        try:
            if session.config.option.ruletest_out or record.results or record.partial:
                output.write(record, self.out)
                self.closing = f"Reports: {self.out}"
            else:  # With a folder from the settings, a run of unrelated tests leaves the last reports alone.
                output.put_back(self.out)
        except UsageError as error:
            self.closing = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        audited = self.collector.audited is not None
        if audited or any(self.collector.results.values()):
            terminalreporter.section("ruletest")
            # pytest has shown the failures of its items, but those of an audit belong to none.
            terminalreporter.write(output.render(self.collector.record(), failures=audited))
        if self.closing:
            terminalreporter.write_line(self.closing)
