"""`--ruletest-gradcheck`: diverts the calls of `gradcheck`, `gradgradcheck` and `check_grads`, and sums them up."""

from __future__ import annotations

import sys
import textwrap
import threading
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .. import compat
from .._compat import Request, comparing, request_for
from .._compat.comparing import Kind
from .._compat.swapping import diverted
from .collector import COLLECTOR

KINDS = {
    "shadow": (Kind.AGREEING, Kind.DISAGREEING, Kind.VACUOUS, Kind.UNDECIDED),
    "replace": (Kind.PASSED, Kind.FAILED, Kind.VACUOUS, Kind.UNDECIDED),
}
ATTRIBUTE = "ruletest_gradcheck"  # A test's report carries its calls under this name, from a worker of xdist too.
OUTSIDE = "outside any test"


class Call(NamedTuple):
    test: str
    place: str  # This is the file and line of the call.
    kind: str
    words: str


class GradcheckHooks:
    def __init__(self, config: pytest.Config, mode: str) -> None:
        self.config, self.mode = config, mode
        self._test = OUTSIDE
        self._pending: list[Call] = []
        self._calls: dict[str, list[Call]] = {}  # The key is the id of a test.
        self._thread = threading.local()
        stack = ExitStack()
        stack.enter_context(diverted(self._handle))
        config.add_cleanup(stack.close)

    def _handle(self, name: str, original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if getattr(self._thread, "busy", False):  # One original calls another, and ruletest may call one too.
            return original(*args, **kwargs)
        caller = sys._getframe(2)
        file, root = Path(caller.f_code.co_filename), self.config.rootpath
        place = f"{file.relative_to(root) if file.is_relative_to(root) else file}:{caller.f_lineno}"

        def note(kind: Kind, words: str) -> None:
            self._pending.append(Call(self._test, place, kind.value, words))

        def request() -> Request:
            return request_for(name, comparing.arguments_of(getattr(compat, name), args, kwargs))

        self._thread.busy = True
        try:
            if self.mode == "shadow":
                return comparing.shadow(name, partial(original, *args, **kwargs), request, note)
            passed = comparing.replace(name, request, note)
            return None if name == "check_grads" else passed
        finally:
            self._thread.busy = False

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._pending:
            setattr(report, ATTRIBUTE, list(map(list, self._pending)))
            self._pending = []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._calls.pop(report.nodeid, None)  # A test that is run again must count once.
        calls = [Call(*fields) for fields in getattr(report, ATTRIBUTE, ())]
        self._calls.setdefault(report.nodeid, []).extend(call for call in calls if call.test != OUTSIDE)
        if outside := [call for call in calls if call.test == OUTSIDE]:
            self._calls[OUTSIDE] = outside  # Every worker collects every file, and so makes the same calls.

    def _summary(self) -> list[str]:
        calls, kinds = (
            [call for test in sorted(self._calls) for call in self._calls[test]] + self._pending,
            KINDS[self.mode],
        )
        counts = Counter(call.kind for call in calls)
        tally = ", ".join(f"{counts[kind]} {kind}" for kind in kinds)
        listed = (entry for kind in kinds for entry in _listing([c for c in calls if c.kind == kind and c.words]))
        return [*listed, f"Calls of gradcheck, gradgradcheck and check_grads: {len(calls)} seen, {tally}."]

    # This is a wrapper so that it runs before the reports are written.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        collector = self.config.stash.get(COLLECTOR, None)
        if collector and collector.settings.out:
            collector.notices += self._summary()
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section(f"ruletest gradcheck: {self.mode}")
        terminalreporter.write_line("\n".join(self._summary()))


def _listing(calls: list[Call]) -> Generator[str, None, None]:
    """Each test with each place that it calls from, and the words of the first call from there."""
    groups: dict[tuple[str, str], list[Call]] = {}
    for call in calls:
        groups.setdefault((call.test, call.place), []).append(call)
    for (test, place), [first, *more] in groups.items():
        count = f", {len(more) + 1} calls" if more else ""
        yield f"{first.kind.upper()} {test} ({place}{count})\n{textwrap.indent(first.words, '    ')}"
