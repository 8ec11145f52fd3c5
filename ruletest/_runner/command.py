"""A second plugin, loaded only by the command line: the session holds the given spec files and nothing else."""

from __future__ import annotations

import gc
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from execnet import HostNotFound
from xdist.scheduler import WorkStealingScheduling

from .._plugin import COLLECTING
from .ledger import LEDGER

LOADING_TIME = 120.0  # seconds that a file may take to load, however short the time limit: it may import an engine


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--ruletest-root")
    parser.addoption("--ruletest-file", action="append", default=[])


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[COLLECTING].marks_items = False  # -k matches markers too, and "rule" is part of "ruletest"
    config.pluginmanager.register(Command(config))
    # With an engine's heap to walk, the default collector takes up to a tenth of a run.
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(50_000, 20, 20)


class Scheduling(WorkStealingScheduling):  # type: ignore[misc]
    """Each worker starts on a run of similar items, which share compiled code; an idle one takes half a run."""

    def check_schedule(self) -> None:
        try:
            super().check_schedule()
        except OSError:  # a worker died this instant; xdist schedules again when it hears of that
            return


class Command:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.collecting = config.stash[COLLECTING]
        self.failed_to_load = False
        self.ready: set[object] = set()  # the workers that have collected
        self.started: set[str] = set()  # the items that have got past their set-up, or have had a second chance

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        from .catalogue import SpecFile

        found: list[pytest.Item | pytest.Collector] = [
            SpecFile.from_parent(collector, path=path, name=path.name, catalogue=self.collecting.catalogue())
            for path in map(Path, self.config.option.ruletest_file)
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, found)

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_limit_loading(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        from .items import time_limit

        limit = self.collecting.settings.timeout
        with time_limit(self.config, limit and max(limit, LOADING_TIME)):
            report = yield
        self.failed_to_load |= report.failed
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple) and LEDGER in self.config.stash:
            self.config.stash[LEDGER].notices.append(f"{report.nodeid} was not loaded. {report.longrepr[2]}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        try:
            yield
        except pytest.UsageError as error:  # a bad -k, which some releases of xdist show as an internal error
            self.config.hook.pytest_collectreport(report=pytest.CollectReport("", "failed", str(error), []))
            self.failed_to_load = True
        if self.failed_to_load:
            items.clear()  # xdist would go on, where pytest alone stops
        if not self.config.option.collectonly:
            # By backend, so that a worker imports few engines. NumPy, the quickest, evens out the end.
            order = self.collecting.catalogue().backends
            rank = {
                item: (item.backend == "numpy", order.index(item.backend)) for item in self.collecting.spec_items(items)
            }
            items[:] = sorted(rank, key=rank.__getitem__)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Scheduling:
        return Scheduling(config, log)

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self.ready.add(node)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and node not in self.ready and not hasattr(node, "workeroutput"):
            # Its replacement would meet the same end, again and again.
            ledger = self.config.stash[LEDGER]
            detail = "" if isinstance(error, str) else f"\n{error}"
            ledger.mistakes.append(f"The spec files could not be loaded. {ledger.cause_of_death(node)}{detail}")
            pytest.exit("a worker died while loading")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool | None:
        if LEDGER not in self.config.stash or not isinstance(excinfo.value, ConnectionError | HostNotFound):
            return None
        self.config.stash[LEDGER].mistakes.append(f"A worker named by --tx cannot be reached: {excinfo.value}")
        return True  # no traceback

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.started.add(report.nodeid)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        """xdist blames the next item for a worker that dies between two. Give that item another worker."""
        ledger = self.config.stash[LEDGER]
        if hasattr(report.node, "workeroutput"):
            report.outcome = "passed"  # the worker was interrupted: the item is unfinished, not failed
        elif crashitem not in self.started:
            self.started.add(crashitem)
            report.outcome = "passed"
            sched.mark_test_pending(crashitem)
        elif crashitem not in ledger.results:
            ledger.mistakes.append(f"{crashitem}: Two workers died while importing the engine.")
