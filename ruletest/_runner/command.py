"""A second plugin, loaded only by the command line: the session holds the given spec files and nothing else."""

from __future__ import annotations

import gc
import os
from collections.abc import Generator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pytest
from execnet import HostNotFound
from xdist.scheduler import WorkStealingScheduling

from .._backend.guard import DeviceLost
from .._support import watchdog
from .._support.errors import UsageError
from . import process, project
from .collector import COLLECTOR
from .hooks import SPEC_HOOKS

# A spec file may import an engine, so it gets this many seconds to load however short the time limit is.
LOADING_TIME = 120.0


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--ruletest-root")
    parser.addoption("--ruletest-file", action="append", default=[])


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    # -k matches the names of markers too, so with the marker "ruletest", `-k rule` would select every item.
    config.stash[SPEC_HOOKS].marks_items = False
    config.pluginmanager.register(Command(config))
    if getattr(config, "workerinput", {}).get("ruletest_is_child"):
        watchdog.end_with_parent()
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(*process.GC_THRESHOLDS)


class Scheduling(WorkStealingScheduling):  # type: ignore[misc]
    """Each worker gets consecutive items, which share compiled code. An idle worker takes half of another's."""

    def check_schedule(self) -> None:
        try:
            super().check_schedule()
        except OSError:  # A worker has just died. xdist schedules again when it learns of that.
            return


class Command:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.hooks = config.stash[SPEC_HOOKS]
        self.failed_to_load = False
        self.ready: set[object] = set()  # These workers have loaded the specs.
        self.item_ids: list[str] | None = None  # The first worker found these.
        self.started: set[str] = set()  # These items have been set up, or have already been given a second worker.

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        from .catalogue import SpecFile

        try:
            catalogue = self.hooks.catalogue()
        except UsageError as error:
            return pytest.CollectReport("", "failed", str(error), [])
        collected: list[pytest.Item | pytest.Collector] = [
            SpecFile.from_parent(collector, path=path, name=path.name, catalogue=catalogue)
            for path in map(Path, self.config.option.ruletest_file)
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, collected)

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_limit_loading(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        from .items import time_limit

        limit = self.hooks.settings.timeout
        with time_limit(self.config, limit and max(limit, LOADING_TIME)):
            report = yield
        self.failed_to_load |= report.failed
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple) and COLLECTOR in self.config.stash:
            file = project.shown_id(report.nodeid, self.config.rootpath, self.hooks.settings.root)
            self.config.stash[COLLECTOR].notices.append(f"{file} was not loaded. {report.longrepr[2]}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        try:
            yield
        except pytest.UsageError as error:  # Some releases of xdist would show a bad -k as an internal error.
            self.config.hook.pytest_collectreport(report=pytest.CollectReport("", "failed", str(error), []))
            self.failed_to_load = True
        if self.failed_to_load:
            items.clear()  # pytest stops after a file fails to load, but xdist would run the other items.
        elif not self.config.option.collectonly:
            # Items are grouped by backend, so that a worker imports few engines. NumPy's are the shortest, so they
            # come last, where they keep all the workers busy until the end.
            order = self.hooks.catalogue().backends
            rank = {item: (item.backend == "numpy", order.index(item.backend)) for item in self.hooks.spec_items(items)}
            items[:] = sorted(rank, key=rank.__getitem__)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        """A worker whose device broke ends before its next item, which `pytest_handlecrashitem` gives to a new one."""
        if DeviceLost.count and getattr(self.config, "workerinput", {}).get("ruletest_replaceable"):
            os._exit(1)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Scheduling:
        return Scheduling(config, log)

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        """xdist names an item by its position, so a worker with other items would run the wrong ones."""
        self.ready.add(node)
        if self.item_ids is None:
            self.item_ids = list(ids)
        elif list(ids) != self.item_ids:
            pairs = zip_longest(self.item_ids, ids, fillvalue="nothing")
            first, other = next(pair for pair in pairs if pair[0] != pair[1])
            self.config.stash[COLLECTOR].mistakes.append(
                f"The spec files gave two workers different items: {first} in one, and {other} in the other."
                " A spec file must define the same specs each time it is loaded."
            )
            pytest.exit("the workers disagree on the items")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and node not in self.ready and not hasattr(node, "workeroutput"):
            # Every replacement would load the same files and die in the same way.
            collector = self.config.stash[COLLECTOR]
            detail = "" if isinstance(error, str) else f"\n{error}"
            collector.mistakes.append(f"The spec files could not be loaded. {collector.cause_of_death(node)}{detail}")
            pytest.exit("a worker died while loading")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool | None:
        if COLLECTOR not in self.config.stash or not isinstance(excinfo.value, ConnectionError | HostNotFound):
            return None
        self.config.stash[COLLECTOR].mistakes.append(f"A worker named by --tx cannot be reached: {excinfo.value}")
        return True  # This keeps pytest from printing a traceback.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.started.add(report.nodeid)

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        """xdist blames the next item for a worker that dies between two. Give that item another worker."""
        collector = self.config.stash[COLLECTOR]
        if hasattr(report.node, "workeroutput"):
            report.outcome = "passed"  # The worker was interrupted, so the item is unfinished and has not failed.
        elif crashitem not in self.started:
            self.started.add(crashitem)
            report.outcome = "passed"
            sched.mark_test_pending(crashitem)
        elif crashitem not in collector.results:
            collector.mistakes.append(f"{crashitem}: Two workers died while importing the engine.")
