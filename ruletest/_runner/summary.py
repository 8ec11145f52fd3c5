"""Under plain pytest, prints the table in the terminal summary, and writes the reports if a folder was named."""

from __future__ import annotations

from typing import Any

import pytest

from .._errors import UsageError
from . import output
from .collector import ResultCollector


class Summary:
    def __init__(self, collector: ResultCollector) -> None:
        self.collector = collector
        self.closing = ""

    # This runs before xdist waits for its workers, because a second Ctrl-C during that wait would lose the reports.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        # With a folder from the settings, a run of unrelated tests leaves the last reports alone.
        if (
            (out := self.collector.settings.out)
            and not option.collectonly
            and (option.ruletest_out or self.collector.results)
        ):
            try:
                output.write(self.collector.record(), out)
                self.closing = f"Reports: {out}"
            except UsageError as error:
                self.closing = str(error)
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if any(self.collector.results.values()):
            terminalreporter.section("ruletest")
            terminalreporter.write(output.render(self.collector.record(), failures=False))  # pytest has shown them.
        if self.closing:
            terminalreporter.write_line(self.closing)
