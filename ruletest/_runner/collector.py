"""Gathers the results of a session, from this process or from xdist's workers, into one record."""

from __future__ import annotations

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .._results.result import Result
from .._support import watchdog
from . import project
from .payload import WorkerPayload
from .settings import Settings
from .timing import Timings, audited

if TYPE_CHECKING:
    from .._results.record import Record

COLLECTOR = pytest.StashKey["ResultCollector"]()


def environment(settings: Settings, engines: dict[str, str]) -> dict[str, Any]:
    """`engines` holds the version of each engine that was used."""
    versions = {"ruletest": version("ruletest"), "python": platform.python_version(), **dict(sorted(engines.items()))}
    facts = {"level": str(settings.level), "seed": settings.seed, "platform": platform.platform(), "versions": versions}
    return facts | {name: value for name in ("strict", "device") if (value := getattr(settings, name))}


class ResultCollector:
    def __init__(self, settings: Settings, inventory: dict[str, list[str]]) -> None:
        self.settings = settings
        self.inventories = [inventory]
        self.results: dict[str, list[Result]] = {}  # The key is the id of an item.
        self.audited: list[Result] | None = None  # An audit's results belong to no item.
        self.audit_times: list[tuple[str, str, str, float]] = []
        self.notices: list[str] = []
        self.mistakes: list[str] = []  # A mistake in a spec or a file kept these from being checked.
        self.versions: dict[str, str] = {}
        self.expected = 0
        self.finished: set[str] = set()
        self.interrupted = False  # The session stopped early, for any reason.
        self.cancelled = False  # The user stopped it, by Ctrl-C or SIGTERM.
        self.unloaded: set[str] = set()  # These files failed to load.
        self.lost: set[str] = set()  # These tests took their worker down, and left no results.
        self._timings = Timings()
        self._rootdir = settings.root  # The paths in pytest's ids start here.
        self._dumps: dict[object, Path] = {}  # Each worker writes its stack to a file of its own.
        self._on_crash: dict[str, list[Result]] = {}

    @property
    def specs(self) -> set[str]:
        """The names of all the specs that loaded, selected or not."""
        return {name for inventory in self.inventories for name in inventory["specs"]}

    def record(self) -> Record:
        from .._results.record import Record

        settings = self.settings
        facts = environment(settings, self.versions)
        if settings.shard:
            facts["shard"] = str(settings.shard)
            for inventory in self.inventories:
                if inventory["selection"]:
                    facts["selection"] = inventory["selection"][0]
        results = [result for item in sorted(self.results) for result in self.results[item]] + (self.audited or [])
        results.sort(key=lambda result: (result.spec, result.backend, result.subject != "rule"))
        notices = sorted(
            {*self.notices, *(notice for inventory in self.inventories for notice in inventory["notices"])}
        )
        if self.unloaded:
            notices.append(f"Could not be loaded: {self._listed(self.unloaded)}.")
        if stopped := len(self.finished) < self.expected:
            notices.append(f"The run stopped after {len(self.finished)} of {self.expected} items.")
        if self.lost:
            notices.append(f"A worker died, and left no results, in: {self._listed(self.lost)}.")
        partial = stopped or self.interrupted or bool(self.unloaded or self.lost)
        items = self._timings.items(self.results, self._rootdir, settings.root) + audited(self.audit_times)
        return project.relative(Record(facts, tuple(results), partial, tuple(notices), items), settings.root)

    def _listed(self, nodeids: set[str]) -> str:
        return ", ".join(sorted(project.shown_id(nodeid, self._rootdir, self.settings.root) for nodeid in nodeids))

    def pytest_configure(self, config: pytest.Config) -> None:
        self._rootdir = config.rootpath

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
        # A socket worker runs in its server's own process, so if it ends, xdist cannot start another.
        node.workerinput["ruletest_replaceable"] = not node.gateway.spec.socket
        node.workerinput["ruletest_is_child"] = bool(node.gateway.spec.popen and not node.gateway.spec.via)
        self._dumps[node] = watchdog.dump_file(node.workerinput["testrunuid"], node.workerinput["workerid"])

    def pytest_unconfigure(self) -> None:
        for dump in self._dumps.values():
            dump.unlink(missing_ok=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if inventory := getattr(node, "workeroutput", {}).get("ruletest"):
            self.inventories.append(inventory)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._timings.note(report)
        if report.when == "setup":
            self.results.pop(report.nodeid, None)  # A test that is run again must count once.
            self.lost.discard(report.nodeid)
        if report.when == "call" or not report.passed:
            self.finished.add(report.nodeid)
        if payload := WorkerPayload.on(report):
            self.results.setdefault(report.nodeid, []).extend(payload.results)
            self.notices += payload.notices
            self.mistakes += payload.mistakes
            self.versions |= payload.versions
            if payload.on_crash:
                self._on_crash[report.nodeid] = payload.on_crash
        if report.when == "teardown":
            self._on_crash.pop(report.nodeid, None)

    def cause_of_death(self, node: Any) -> str:
        return watchdog.cause_of_death(self._dumps[node])

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        cells = self._on_crash.pop(crashitem, None)
        if hasattr(report.node, "workeroutput"):
            return  # A worker that has sent its final output did not crash: it was interrupted.
        if not cells:
            self.lost.add(crashitem)
        else:
            from .._results.record import explain

            reason = self.cause_of_death(report.node)
            self.results[crashitem] = [replace(cell, reason=reason) for cell in cells]
            report.longrepr = explain(self.results[crashitem]) or reason
            if not any(cell.status.failed for cell in cells):
                report.outcome, report.wasxfail = "skipped", cells[0].notes[0]

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = True
        # pytest and xdist raise subclasses of KeyboardInterrupt for their own stops, such as the one after -x.
        self.cancelled = excinfo.type is KeyboardInterrupt or "keyboard-interrupt" in str(excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.interrupted = True
