"""The pytest hooks that turn specs into items and observe `check` calls. Only a spec makes them load the core."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Generator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .._backend import registry
from .._results.observers import OBSERVERS
from .._results.result import Result, Status
from .._support.errors import UsageError
from . import replay
from .folders import SpecFolders
from .payload import PAYLOAD, payload_of
from .settings import Settings

if TYPE_CHECKING:
    from .catalogue import Catalogue
    from .items import SpecItem

SPEC_HOOKS = pytest.StashKey["SpecHooks"]()


class SpecHooks:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config, self.settings = config, settings
        self.folders = SpecFolders(config, settings)
        self.marks_items = True
        # Only the process that loads the specs knows these, so under xdist they travel in the worker's final output.
        self.inventory: dict[str, list[str]] = {"specs": [], "notices": [], "selection": []}
        getattr(config, "workeroutput", {})["ruletest"] = self.inventory
        self._catalogue: Catalogue | None = None
        self._collection_failed = False

    def catalogue(self) -> Catalogue:
        """Made on first use. This is a method because pytest 8 reads every property of a plugin, to find fixtures."""
        from .catalogue import Catalogue

        self._catalogue = self._catalogue or Catalogue(self.settings)
        return self._catalogue

    def spec_items(self, items: list[pytest.Item]) -> list[SpecItem]:
        if self._catalogue is None:
            return []
        from .items import SpecItem

        return [item for item in items if isinstance(item, SpecItem)]

    def _is_test_module(self, file: Path) -> bool:
        return any(fnmatch(file.name, pattern) for pattern in self.config.getini("python_files"))

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, bool | None]:
        return self.folders.ignores(collection_path, (yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        collectors = yield
        if not self.folders.hold(file_path) or self._is_test_module(file_path):
            return collectors
        from .catalogue import SpecFile

        # pytest takes any file named on its command line for a test module.
        others = [collector for collector in collectors if type(collector) is not pytest.Module]
        return [SpecFile.from_parent(parent, path=file_path, catalogue=self.catalogue()), *others]

    # This must run inside the wrapper with which --lf filters a file's items, so that it filters these too.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        call = getattr(report, "call", None)  # A file that --lf skips has no call.
        try:
            if call and call.excinfo and isinstance(call.excinfo.value, UsageError):
                raise call.excinfo.value
            if call and report.passed and self._may_hold_specs(collector):
                from .catalogue import specs_in

                assert isinstance(collector, pytest.Module)
                if specs := specs_in(collector):
                    report.result += self.catalogue().items(collector, specs)
        except UsageError as error:
            report.outcome, report.longrepr, report.result = "failed", str(error), []
        self._collection_failed |= not report.passed
        return report

    def _may_hold_specs(self, collector: pytest.Collector) -> bool:
        return (
            "ruletest._spec.language" in sys.modules
            and isinstance(collector, pytest.Module)
            and type(collector).__name__ not in ("DoctestModule", "DoctestTextfile", "SpecFile")
            and (self.settings.in_tests or self.folders.hold(collector.path))
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        if self.marks_items:
            for item in self.spec_items(items):
                item.add_marker(pytest.mark.ruletest(spec=item.spec.name, backend=item.backend, subject=item.subject))
        yield
        if self._catalogue is None:
            return
        if shard := self.settings.shard:
            # Taking every N-th item of this order gives each shard an equal share of the slowest backend.
            ordered = sorted(self.spec_items(items), key=lambda item: (item.backend, item.subject, item.spec.name))
            # Shards add up to the whole only if they divide the same items, which `merge` tells from this digest.
            names = "\n".join(item.name for item in ordered)
            self.inventory["selection"].append(hashlib.blake2b(names.encode(), digest_size=4).hexdigest())
            dropped = set[pytest.Item](ordered) - set(ordered[shard.number - 1 :: shard.total])
            self.config.hook.pytest_deselected(items=[item for item in items if item in dropped])
            items[:] = [item for item in items if item not in dropped]
        self.inventory["specs"] += self.catalogue().specs
        if not self._collection_failed:
            self.inventory["notices"] += self.catalogue().unmatched(self.spec_items(items))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if not self.settings.in_tests or self.spec_items([item]):
            return (yield)

        def observe(results: tuple[Result, ...]) -> None:
            payload = payload_of(item)
            payload.results += (_from_test(result, item) for result in results)
            for name in {result.backend for result in results} & set(registry.backend_names()):
                payload.versions[name] = registry.load(name).version

        OBSERVERS.append(observe)
        try:
            return (yield)
        finally:
            OBSERVERS.remove(observe)

    # This is the outermost wrapper, so that it sees the outcome after xfail marks have changed it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if spec_items := self.spec_items([item]):
            _fill_gaps(spec_items[0], call, report)
        elif PAYLOAD in item.stash and not report.failed:
            payload_of(item).notices += _allowed(payload_of(item).results, item)
        if PAYLOAD in item.stash:
            item.stash[PAYLOAD].attach(report)
            del item.stash[PAYLOAD]
        return report


def _from_test(result: Result, item: pytest.Item) -> Result:
    """The result of a `check` call, with the test's name and a command that runs the test again."""
    return replace(
        result,
        spec=item.name if result.spec in ("", "<lambda>") else result.spec,
        example=f"{item.nodeid} {result.example}".strip(),
        replay=replay.for_test(item) if result.status.failed or result.unverified else "",
    )


def _allowed(results: list[Result], item: pytest.Item) -> list[str]:
    """Notices on what a passing test has let through. They explain why the reports and the exit code differ."""
    seen = {
        "a failure": any(result.status.failed for result in results),
        "an unverified derivative": any(result.unverified for result in results),
    }
    return [f"The table counts {what} in {item.nodeid}, which that test allows." for what in seen if seen[what]]


def _fill_gaps(item: SpecItem, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    """Give cells to an item that never reached its checks, so that the table does not lose it."""
    if call.excinfo is not None and call.when != "teardown" and not payload_of(item).results:
        if report.skipped:
            payload_of(item).results = item.every_cell(Status.SKIPPED, str(call.excinfo.value) or "Skipped.")
        else:
            payload_of(item).results = item.every_cell(Status.ERROR, call.excinfo.exconly(), call.excinfo.typename)
    if report.skipped and isinstance(report.longrepr, tuple):  # The skip is shown at the spec's line.
        report.longrepr = (str(item.path), item.spec.line, report.longrepr[2])
