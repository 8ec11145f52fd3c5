"""The public call."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from pathlib import Path

from .._backend.watching import MEBIBYTE, MOST_CALLS, MOST_MEBIBYTES, Recorder
from .._driver import Examination
from .._examine import options as read
from .._results.observers import OBSERVERS
from .._results.record import printable, triage
from .._results.report import Report
from .._results.result import Level, Result, Verdict
from .._results.wording import reworded, wrapped
from .._support.errors import UsageError
from .._support.places import by_package, from_top
from . import checking
from .declarations import Declarations
from .definitions import definitions, sources
from .judging import BUDGET, Request
from .rows import by_rule, notices, outcome, require_sound
from .watch import covers, watching


class Audit:
    """What `audit` found. It is filled in when the `with` block ends, and `str()` explains it."""

    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._rows: list[list[Result]] | None = None

    @property
    def reports(self) -> dict[str, Report]:
        """The report of each rule, by its qualified name."""
        if self._rows is None:
            raise UsageError("An audit checks the rules when its `with` block ends. Read the reports after that.")
        return {row[0].spec: _report(row) for row in self._rows}

    def __bool__(self) -> bool:
        """Whether a rule passed, and none failed or was left unverified. So `assert found` means what it seems to."""
        outcomes = {outcome(list(report.results)) for report in self.reports.values()}
        return "passed" in outcomes and not outcomes & {"failed", "unverified"}

    def __str__(self) -> str:
        if self._rows is None:
            return "An audit that has not ended"
        names: dict[str, list[str]] = {}
        for row in self._rows:
            names.setdefault(outcome(row), []).append(row[0].spec)
        names.pop("never called", None)  # A notice names these.
        table = [wrapped(", ".join(names[word]), f"{word:<14}", " " * 14) for word in sorted(names)]
        closing = "\n".join([*table, *notices(self._rows, self._declarations)])
        return printable("\n\n".join([*triage.text(self._rows), closing]))

    __repr__ = __str__


def _report(row: list[Result]) -> Report:
    unverified = tuple(dict.fromkeys(path for result in row for path in result.unverified))
    verdict: Verdict = Examination(row, unverified).verdict
    return Report(row[0].spec, row[0].backend, verdict, tuple(row), unverified)


@contextmanager
def audit(
    *packages: str,
    level: Level | str = "standard",
    seed: int = 0,
    order: int | None = None,
    accuracy: float | None = None,
    strict: bool = False,
    budget: float = BUDGET,
    calls: int = MOST_CALLS,
    mebibytes: float = MOST_MEBIBYTES,
) -> Iterator[Audit]:
    """Record the calls of custom rules inside a `with` block, and check the rules at those calls when it ends.

    Args:
        packages: the names of the packages whose rules are audited, called or not. By default every rule that is
            called, but for the engines' own.
        level, seed, order, accuracy, strict: as for `examine`.
        budget: the seconds that one rule's checks may take.
        calls: the most distinct calls to record of one rule.
        mebibytes: the most memory for the copies of all calls. A call that takes over an eighth of it is cut down.

    Raises:
        UsageError: for a mistake in the options or the declarations. Never for a bad rule: read the `reports`.
    """
    if bad := [package for package in packages if not isinstance(package, str)]:
        raise UsageError(f"audit() takes the names of packages, such as 'my_package', not a {type(bad[0]).__name__}.")
    if not (isinstance(calls, Integral) and calls > 0):
        raise UsageError(f"calls must be a positive integer, not {calls!r}.")
    if not (isinstance(mebibytes, Real) and mebibytes > 0):
        raise UsageError(f"mebibytes must be a positive number, not {mebibytes!r}.")
    seconds = read.budget(budget) or BUDGET
    common = read.level(level), read.seed(seed), bool(strict), seconds, read.accuracy(accuracy), read.order(order)
    declarations = Declarations.near(Path.cwd())
    top, is_script = declarations.file.parent, sys.argv[0].endswith(".py") and "pytest" not in sys.argv[0]
    again = from_top(["python", *sys.argv], top) if is_script else ""
    request = Request(*common, declarations.options, lambda test: again)
    modules = {name: file for package in packages for name, file in sources(package).items()}
    findings, recorder = Audit(declarations), Recorder(partial(covers, packages), calls, mebibytes * MEBIBYTE)

    def check() -> None:
        rows = checking.rows(recorder, definitions(modules)[0], request, standby=False)
        findings._rows = by_rule(reworded(result, partial(by_package, top=top)) for row in rows for result in row)
        results = tuple(result for row in findings._rows for result in row)
        for observer in OBSERVERS:
            observer(results)
        require_sound(declarations, results)

    try:
        with watching(recorder):
            yield findings
    except Exception:  # A wrong rule may be why the program stopped.
        check()
        raise
    check()
