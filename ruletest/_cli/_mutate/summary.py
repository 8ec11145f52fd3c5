"""Gathers the mutants' outcomes from the workers, and prints them."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pytest
from tabulate import tabulate

from ..._results.result import Result
from ..._results.wording import counted, wrapped
from .outcomes import Fate, Kind, Outcome

PROPERTY = "ruletest_mutants"  # An item's report carries its outcomes in the property of this name.


class OutcomeCollector:
    """A pytest plugin for the process that started the run."""

    def __init__(self) -> None:
        self._by_item: dict[str, list[Outcome]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, text in report.user_properties:
            if name == PROPERTY:
                self._by_item[report.nodeid] = [Outcome(**fields) for fields in json.loads(str(text))]

    def having(self, *fates: Fate) -> list[Outcome]:
        return [outcome for item in sorted(self._by_item) for outcome in self._by_item[item] if outcome.fate in fates]

    @property
    def percent_killed(self) -> float | None:
        """The share killed among the mutants that change something, or `None` if none does."""
        counted = self.having(Fate.KILLED, Fate.SURVIVED)
        return 100 * len(self.having(Fate.KILLED)) / len(counted) if counted else None


def render(collector: OutcomeCollector, results: Iterable[Result], list_unchanged: bool) -> str:
    """`results` are those of the rules without any mutant."""
    sections = [
        _table(collector.having(*Fate)),
        "\n".join(_label("UNCHANGED", outcome) for outcome in collector.having(Fate.UNCHANGED) if list_unchanged),
        "\n".join(
            f"{_label('SURVIVED', outcome)}\n{_indented(outcome.detail)}" for outcome in collector.having(Fate.SURVIVED)
        ),
        "\n".join(_left_out(results)),
        _total(collector),
    ]
    return "\n\n".join(filter(None, sections))


def _table(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for kind in Kind:
        if of_kind := [outcome for outcome in outcomes if outcome.kind == kind]:
            fates = Counter(outcome.fate for outcome in of_kind)
            killers = Counter(outcome.check for outcome in of_kind if outcome.check)
            by = ", ".join(f"{check} {count}" for check, count in killers.most_common())
            rows.append([kind, *(fates[fate] for fate in Fate), by])
    return tabulate(rows, ["mutant", *Fate, "killed by"]) if rows else ""


def _label(word: str, outcome: Outcome) -> str:
    place = f" ({outcome.argument})" if outcome.argument else ""
    return f"{word}  {outcome.spec}  {outcome.backend}  {outcome.mode}  {outcome.kind}{place}"


def _indented(text: str) -> str:
    return wrapped(text, first="  ")


def _left_out(results: Iterable[Result]) -> Iterator[str]:
    first: dict[tuple[str, str], Result] = {}
    for result in results:
        if result.status.failed:
            first.setdefault((result.spec, result.backend), result)
    for (spec, backend), result in first.items():
        yield f"NOT MEASURED  {spec}  {backend}: `{result.check}` says {result.status} without any mutant"
        yield _indented(result.reason.partition("\n")[0])
        yield f"  Replay: {result.replay}"


def _total(collector: OutcomeCollector) -> str:
    if (percent := collector.percent_killed) is None:
        return ""
    killed, survived, unchanged = (len(collector.having(fate)) for fate in Fate)
    rules = len({(outcome.spec, outcome.backend) for outcome in collector.having(*Fate)})
    shown = math.floor(percent * 100) / 100  # Rounding up could show 100% although a mutant survived.
    return (
        f"Killed {killed} of {killed + survived} mutants ({shown:g}%)"
        f" in {counted(rules, 'rule')}. {survived} survived; {unchanged} more changed nothing."
    )
