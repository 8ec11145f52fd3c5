"""Checks the rules that were called, and gives those that nothing called a row too."""

from __future__ import annotations

from collections.abc import Iterator

from .._record.model import NEVER_CALLED
from .._results import Result, Status
from .._watching import Recorder
from .definitions import Definition
from .judging import Request, judge, skipped
from .rows import NOT_CHECKED


def rows(recorder: Recorder, defined: list[Definition], request: Request) -> Iterator[list[Result]]:
    """The results of one rule after another."""
    called = {(log.rule.name, log.rule.backend): log for log in recorder.logs.values() if log.called}
    uncalled = {(each.name, each.backend): each for each in defined if (each.name, each.backend) not in called}
    for backend, fault in recorder.faults.items():
        reason = f"{fault}. So the audit may have missed any call."
        yield [Result(f"every rule on {backend}", backend, "rule", "primal", Status.ERROR, reason=reason)]
    for each in uncalled.values():
        why = f"{NOT_CHECKED} {each.backend} could not be watched." if each.backend in recorder.faults else NEVER_CALLED
        yield [skipped(each.name, each.backend, f"{why} Defined at {each.place}.")]
    for key in sorted(called):
        yield judge(called[key], request)
