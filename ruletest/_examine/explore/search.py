"""Which inputs are tried in what order, and the results that say what was found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..._backend.guard import DeviceLost, OutOfTime
from ..._driver import Examination, isolated, result_of
from ..._driver.driver import Progress
from ..._function import MODES, Case
from ..._graph import flatten_all, show_graph
from ..._results.result import QUICK_CHECKS, Result, Status, Verdict
from ..._results.wording import counted, listed
from ..._search import Shrinker
from . import wrapping
from .arguments import Arguments, Change
from .dimensions import Shapes
from .inputs import inputs
from .options import with_defaults
from .shrinking import Changes, SmallerChanges
from .trials import Trials, value_of
from .values import Values

EXPLORED = "explored"  # The results have this as the name of their example.
STRUCTURAL = ("mutation", "chunks", "graph")  # What these find depends on sizes and options, and not on values.
IN_SIXTEEN_BITS = Change("every array in bfloat16", dtype="bfloat16")


def explore(
    case: Case, checks: Sequence[str], given: Examination, deadline: float, progress: Progress | None = None
) -> Examination:
    """Add to the examination at the given input what the first derivative does at others.

    The search ends at the first failure. A rule that fails already, or offers no derivative, is left as it is.
    """
    ran = {result.check for result in given.results if result.status is not Status.SKIPPED}
    if given.verdict is Verdict.FAIL or not ran.intersection(MODES):
        return given
    search = _Search(case, ran.intersection(checks), deadline, progress)
    symmetric = any("symmetric" in result.waivers for result in given.results)
    with np.errstate(all="ignore"):
        summary = search.run(symmetric)
    return replace(given, results=[*given.results, summary])


class _Search:
    def __init__(self, case: Case, ran: set[str], deadline: float, progress: Progress | None) -> None:
        self.case = case
        self.checks = [name for name in QUICK_CHECKS if name in ran]
        self.structural = [name for name in STRUCTURAL if name in ran]
        self._open = partial(Trials, deadline=deadline, progress=progress)
        self.passed: Counter[str] = Counter()
        self.undecided: list[str] = []
        self.warnings: dict[str, str] = {}  # Each check has its first one here.
        self.notes: list[str] = []

    def run(self, symmetric: bool) -> Result:
        try:
            trials = self._trials()
            shapes = Shapes(trials)
            if shapes.rigid:
                self.notes.append(f"the function takes no other length for {listed(shapes.rigid)}")
            for kind, changes in inputs(trials, shapes, Values(trials.arguments, symmetric)):
                if failure := self._try(trials, kind, changes):
                    return _shrunk(trials, shapes, changes, failure)
            if failure := self._far_apart(trials):
                return replace(failure, example=EXPLORED, evaluations=trials.calls)
            if refused := list(trials.refused.values()):
                self.notes.append(f"{len(refused)} refused or without a finite value, as with {_words(refused[0])}")
        except OutOfTime:
            return self._summary("the budget ran out before all the other inputs were tried")
        except DeviceLost as lost:
            details = {"mode": EXPLORED, "example": EXPLORED, "raised": DeviceLost.__name__}
            return result_of(self.case, self.checks[-1], Status.ERROR, f"At another input: {lost}", **details)
        nothing = "the function accepts no other input, or none could be decided"
        return replace(self._summary("" if self.passed else nothing), evaluations=trials.calls)

    def _trials(self) -> Trials:
        with isolated(self.case):
            arguments = Arguments(self.case)
            if (explicit := with_defaults(self.case)) is not self.case:
                # The reference may not take the same options.
                candidate = Arguments(explicit)
                arguments = arguments if value_of(candidate.changed([])) is None else candidate
        return self._open(arguments)

    def _try(self, trials: Trials, kind: str, changes: Sequence[Change]) -> Result | None:
        is_structural = kind == "options" or (kind == "sizes" and self.case.options.effort.memory_at_lengths)
        examination = trials.examine(changes, self.checks + self.structural if is_structural else self.checks)
        if failure := _failure(examination, changes):
            return failure
        if examination.verdict is Verdict.PASS:
            self.passed[kind] += 1
            for result in examination.results:
                for warning in result.warnings:
                    self.warnings.setdefault(result.check, f"With {_words(changes)}: {warning}")
            return None
        self.undecided.append(_words(changes))
        return None

    def _far_apart(self, trials: Trials) -> Result | None:
        """If the system will not reserve the addresses for the caller's dtypes, it may for narrower ones."""
        if not (self.case.options.effort.long_strides and "reverse" in self.checks and self.case.backend.spread):
            return None
        for changes in filter(trials.accepts, ([], [IN_SIXTEEN_BITS])):
            [result] = trials.run(changes, wrapping.CHECK)
            if result.raised == MemoryError.__name__:
                continue
            if result.status.failed:
                return replace(result, mode="reverse")
            if result.status is Status.PASS:
                self.passed["long strides"] += 1
            self.notes += [result.reason] if result.reason else result.notes[:1]
            return None
        self.warnings["layout"] = "Offsets beyond 32 bits were not tried: the addresses could not be reserved."
        return None

    def _summary(self, doubt: str) -> Result:
        kinds = ", ".join(f"{count} of {kind}" for kind, count in self.passed.items())
        notes = [f"right at {counted(self.passed.total(), 'other input')} ({kinds})"] if self.passed else []
        if self.undecided:
            notes.append(f"{len(self.undecided)} undecided, as with {self.undecided[0]}")
        # The verdict still rests on the given input, so it takes a warning to say that less was shown than was asked.
        warnings = (*self.warnings.values(), *([f"Exploring fell short: {doubt}."] if doubt else ()))
        status = Status.INCONCLUSIVE if doubt else Status.PASS
        if doubt and self.case.options.strict:
            status = Status.FAIL
        details = {"example": EXPLORED, "notes": (*notes, *self.notes), "warnings": warnings}
        return result_of(self.case, self.checks[-1], status, doubt, mode=EXPLORED, **details)


def _failure(examination: Examination, changes: Sequence[Change]) -> Result | None:
    """A mode that the rule offers at the given input must work at the others, unless an option has changed."""
    if failure := next((result for result in examination.results if result.status.failed), None):
        return failure
    if examination.target is None or any(change.options and not change.lengths for change in changes):
        return None
    for result in examination.results:
        if result.check in MODES and result.status is Status.SKIPPED and examination.target.own.refusal(result.check):
            reason = f"The function has a value, but in {result.check} mode the rule declines: {result.reason}"
            return replace(result, status=Status.FAIL, reason=reason, raised=NotImplementedError.__name__)
    return None


def _words(changes: Sequence[Change]) -> str:
    return ", and ".join(change.words for change in changes)


def _shrunk(trials: Trials, shapes: Shapes, changes: Sequence[Change], failure: Result) -> Result:
    def failure_at(changes: Sequence[Change]) -> Result | None:
        return _failure(trials.examine(changes, [failure.check]), changes) if shapes.admits(changes) else None

    shrinker = Shrinker(SmallerChanges(failure_at, failure, shapes.dimensions), Changes(changes), failure)
    with suppress(OutOfTime):
        if failure.raised != DeviceLost.__name__:
            shrinker.shrink()
    best, failure = shrinker.best, shrinker.failure
    # The caller's words and records have no part in a derivative, and a report may be shown to anyone.
    arguments, smallest = trials.arguments, [*best.causes, *best.cuts]
    parts = {arguments.path(i): host for i, host in arguments.values(smallest).items()}
    parts |= {arguments.path(option): value for change in smallest for option, value in change.options.items()}
    shown = show_graph(flatten_all(parts))
    cuts = ["the axes that the fault does not need were shortened"] if best.cuts else []
    return replace(
        failure,
        example=EXPLORED,
        reason=f"The given input shows no fault, but one with {_words(best.causes)} does.\n{failure.reason}",
        notes=(*failure.notes, *cuts),
        input=shown,
        evaluations=trials.calls,
    )
