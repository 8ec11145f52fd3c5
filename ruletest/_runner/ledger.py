"""The plugin's half that gathers results, from this process or from xdist's workers, into one record."""

from __future__ import annotations

import platform
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .. import __version__
from .._errors import UsageError
from .._results import Result
from . import watchdog
from .parcel import Parcel
from .settings import Settings

if TYPE_CHECKING:
    from .._record import Record

LEDGER = pytest.StashKey["Ledger"]()


class Ledger:
    def __init__(self, settings: Settings, census: dict[str, list[str]]) -> None:
        self.settings = settings
        self.censuses = [census]
        self.results: dict[str, list[Result]] = {}  # by item
        self.notices: list[str] = []
        self.mistakes: list[str] = []  # in specs or files: what could not be checked at all
        self.versions: dict[str, str] = {}
        self.expected = 0
        self.finished: set[str] = set()
        self.interrupted = False  # for whatever reason
        self.cancelled = False  # by Ctrl-C
        self.unloaded: set[str] = set()  # files
        self._dumps: dict[object, Path] = {}  # by worker
        self._if_lost: dict[str, list[Result]] = {}

    @property
    def specs(self) -> set[str]:
        """The names of all the specs that loaded, selected or not."""
        return {name for census in self.censuses for name in census["specs"]}

    def record(self) -> Record:
        from .._record import Record

        settings = self.settings
        environment: dict[str, Any] = {
            "level": str(settings.level),
            "seed": settings.seed,
            "platform": platform.platform(),
            "versions": {
                "ruletest": __version__,
                "python": platform.python_version(),
                **dict(sorted(self.versions.items())),
            },
        }
        if settings.shard:
            environment["shard"] = str(settings.shard)
        results = [result for item in sorted(self.results) for result in self.results[item]]
        results.sort(key=lambda result: (result.spec, result.backend, result.subject != "rule"))
        notices = sorted({*self.notices, *(notice for census in self.censuses for notice in census["notices"])})
        if self.unloaded:
            notices.append(f"Could not be loaded: {', '.join(sorted(self.unloaded))}.")
        if stopped := len(self.finished) < self.expected:
            notices.append(f"The run stopped after {len(self.finished)} of {self.expected} items.")
        partial = stopped or self.interrupted or bool(self.unloaded)
        return Record(environment, tuple(results), partial, tuple(notices))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            if report.nodeid:
                self.unloaded.add(report.nodeid)
            self.mistakes.append(report.longreprtext)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.expected = len(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.expected = len(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A socket worker is its server's own process: once ended, nothing is left to connect to.
        node.workerinput["ruletest_replaceable"] = not node.gateway.spec.socket
        self._dumps[node] = watchdog.dump_file(node.workerinput["testrunuid"], node.workerinput["workerid"])

    def pytest_unconfigure(self) -> None:
        for dump in self._dumps.values():
            dump.unlink(missing_ok=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if census := getattr(node, "workeroutput", {}).get("ruletest"):
            self.censuses.append(census)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.results.pop(report.nodeid, None)  # a test that is run again counts once
        if report.when == "call" or not report.passed:
            self.finished.add(report.nodeid)
        if parcel := Parcel.on(report):
            self.results.setdefault(report.nodeid, []).extend(parcel.results)
            self.notices += parcel.notices
            self.mistakes += parcel.mistakes
            self.versions |= parcel.versions
            if parcel.if_lost:
                self._if_lost[report.nodeid] = parcel.if_lost
        if report.when == "teardown":
            self._if_lost.pop(report.nodeid, None)

    def cause_of_death(self, node: Any) -> str:
        return watchdog.cause_of_death(self._dumps[node], self.settings.timeout)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        cells = self._if_lost.pop(crashitem, None)
        if cells and not hasattr(report.node, "workeroutput"):  # a worker that reported back was only interrupted
            from .._record import explain

            reason = self.cause_of_death(report.node)
            self.results[crashitem] = [replace(cell, reason=reason) for cell in cells]
            report.longrepr = explain(self.results[crashitem]) or reason
            if not any(cell.status.failed for cell in cells):
                report.outcome, report.wasxfail = "skipped", cells[0].notes[0]

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = True
        # pytest and xdist stop a session with subclasses, as after -x.
        self.cancelled = excinfo.type is KeyboardInterrupt or "keyboard-interrupt" in str(excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.interrupted = True


class Summary:
    """Under plain pytest: the table in the terminal summary, and the reports if a folder was named."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.closing = ""

    @pytest.hookimpl(tryfirst=True)  # before xdist waits for its workers, which a second Ctrl-C would cut short
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        # With a folder from the settings, a run of unrelated tests leaves the last reports alone.
        if (
            (out := self.ledger.settings.out)
            and not option.collectonly
            and (option.ruletest_out or self.ledger.results)
        ):
            from . import output

            try:
                output.write(self.ledger.record(), out)
                self.closing = f"Reports: {out}"
            except UsageError as error:
                self.closing = str(error)
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if any(self.ledger.results.values()):
            from . import output

            terminalreporter.section("ruletest")
            terminalreporter.write(output.render(self.ledger.record(), failures=False))  # pytest has shown those
        if self.closing:
            terminalreporter.write_line(self.closing)
