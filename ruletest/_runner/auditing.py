"""`pytest --ruletest-audit`. The rules are checked after the last test, so that no check can touch a test's outcome."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pytest

from .._results.result import Result, Status
from .._support.errors import UsageError
from . import replay
from .collector import COLLECTOR
from .payload import WorkerPayload
from .settings import Settings

OPTION: dict[str, Any] = {
    "action": "append",
    "metavar": "PACKAGE",
    "help": "check every custom rule of this package at the calls that the tests make; repeatable",
}
OUTPUT = "ruletest_audit"  # A worker's findings have this key in its final output.
LOST = Result("a worker's rules", "", "rule", "primal", Status.ERROR, reason="A worker died, and its calls are lost.")


class AuditHooks:
    """Each of xdist's workers records and checks for itself, and the controller joins what they found."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        from .._audit.watch import watching
        from .audited import ProjectAudit, package_names

        self._config, self._watch, given = config, ExitStack(), config.option
        with _explained():
            packages = package_names(given.ruletest_audit)
            options = given.ruletest_audit_accuracy, given.ruletest_audit_order, given.ruletest_audit_mebibytes
            self._audit = ProjectAudit(settings, packages, *options, partial(replay.for_audit, config, settings))
        self._payloads: list[WorkerPayload] = []
        self._watch.enter_context(watching(self._audit.recorder))
        config.add_cleanup(self._watch.close)

    def pytest_collection_finish(self) -> None:
        """Collecting may have put the package's folder on the path, so a wrong name cannot be told before."""
        if not hasattr(self._config, "workerinput"):
            with _explained():
                self._audit.modules()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._audit.recorder.test = nodeid

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        try:
            result = yield
        except (session.Failed, session.Interrupted):  # These are pytest's own stops, as after -x.
            self._check()
            raise
        self._check()
        return result

    def _check(self) -> None:
        self._watch.close()
        config, audit = self._config, self._audit
        if config.option.collectonly or config.pluginmanager.has_plugin("dsession"):
            return
        payload = WorkerPayload(audit.results, notices=audit.notices, versions=audit.versions, times=audit.times)
        self._payloads.append(payload)
        try:
            # A copy of a worker would have no way to reach the controller, which outlives the worker anyway.
            audit.check(standby=not hasattr(config, "workerinput"))
        except UsageError as error:
            payload.mistakes.append(str(error))
        getattr(config, "workeroutput", {})[OUTPUT] = payload.encoded()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if text := getattr(node, "workeroutput", {}).get(OUTPUT):
            self._payloads.append(WorkerPayload.decoded(text))
        else:
            self._config.stash[COLLECTOR].interrupted = True
            self._payloads.append(WorkerPayload([LOST]))

    # This is a wrapper so that it runs before the reports are written.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        if self._payloads and (collector := self._config.stash.get(COLLECTOR, None)):
            from .._audit.rows import by_rule, notices
            from .._results.record import fails_run
            from .._results.record.model import NEVER_CALLED

            results = [result for payload in self._payloads for result in payload.results]
            if LOST in results:  # That worker may have called any rule that the others did not.
                results = [result for result in results if not result.reason.startswith(NEVER_CALLED)]
            rows = by_rule(results)
            collector.audited = [result for row in rows for result in row]
            mistakes = [mistake for payload in self._payloads for mistake in payload.mistakes]
            for payload in self._payloads:
                collector.notices += payload.notices
                collector.audit_times += payload.times
                collector.versions |= payload.versions
            collector.notices += (*mistakes, *notices(rows, self._audit.settings.declarations))
            is_empty = all(result.status is Status.SKIPPED for result in collector.audited)
            if is_empty:
                collector.notices.append("The audit checked no rule, and so fails the run.")
            if mistakes:
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
            elif is_empty or any(map(fails_run, collector.audited)):
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        yield


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
