"""Notes the file and the time of each item, from pytest's own reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .._results.result import Result
from . import project

if TYPE_CHECKING:
    from .._results.record import Item

DIGITS = 3  # A millisecond is finer than the times of two runs agree.


class Timings:
    def __init__(self) -> None:
        self._runs: dict[str, tuple[str, float]] = {}  # This maps a test's id to its file and the time of its call.

    def note(self, report: pytest.TestReport) -> None:
        """Setting up is left out, because the first item of an engine imports it there."""
        if report.when != "teardown":
            self._runs[report.nodeid] = report.location[0], report.duration if report.when == "call" else 0.0

    def items(self, results: Mapping[str, Sequence[Result]], rootdir: Path, root: Path) -> tuple[Item, ...]:
        """`results` is keyed by the tests' ids. A test that checked several subjects gives each an equal share."""
        from .._results.record import Item

        shown = cache(lambda file: project.shown(rootdir / file, root))
        seconds: defaultdict[tuple[str, str, str, str], float] = defaultdict(float)
        for nodeid in results.keys() & self._runs.keys():
            file, duration = self._runs[nodeid]
            subjects = {(result.spec, result.backend, result.subject) for result in results[nodeid]}
            for subject in subjects:
                seconds[*subject, shown(file)] += duration / len(subjects)
        return tuple(Item(*key, round(total, DIGITS)) for key, total in sorted(seconds.items()))


def audited(times: Iterable[tuple[str, str, str, float]]) -> tuple[Item, ...]:
    """From each audited rule's name, backend, file and seconds. Several workers may have checked one rule."""
    from .._results.record import Item

    seconds: defaultdict[tuple[str, str, str, str], float] = defaultdict(float)
    for name, backend, file, duration in times:
        seconds[name, backend, "rule", file] += duration
    return tuple(Item(*key, round(total, DIGITS)) for key, total in sorted(seconds.items()))
