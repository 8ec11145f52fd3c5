"""Runs one item: a spec, on one backend, as one subject."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .. import _registry
from .._case import Case
from .._checks import run_checks
from .._domains.base import Recipe
from .._errors import SpecError, UsageError
from .._results import Level, Result, Status
from .._subject.shortcut import Shortcut
from . import screening
from .cases import base_case
from .examples import Example
from .language import Spec
from .merging import Ledger, Tally
from .schedule import Schedule, Trial, mix
from .shrinking import Shrinker

# Reruns of a check for one failure, and how many failures of an item get them; the rest try the others' inputs.
# Where a new shape costs a compilation, a rerun takes about a second.
SHRINK_EVALUATIONS, SHRUNK_FAILURES = 36, 4
SHRINK_EVALUATIONS_COMPILING, SHRUNK_FAILURES_COMPILING = 9, 2


def never(result: Result) -> bool:
    return False


def subjects(spec: Spec, backend_name: str) -> tuple[str, ...]:
    """Which of "rule" and "native" the spec has on a backend. Imports no engine."""
    return spec._subjects(backend_name)


def points(spec: Spec, backend_name: str, level: Level) -> tuple[str, ...]:
    """The names of the special points that `run_item` tries."""
    few_shapes = _registry.load(backend_name).compiles_each_shape
    trials = Schedule(spec._definition, level, 0, few_shapes=few_shapes).trials()
    return tuple(dict.fromkeys(trial.example.point for trial in trials if trial.example.point))


def run_item(
    spec: Spec,
    backend_name: str,
    subject: str,
    *,
    level: Level,
    seed: int,
    is_known: Callable[[Result], bool] = never,
    checks: Sequence[str] | None = None,
) -> list[Result]:
    """The merged results. Failures that are not known are shrunk. Raises `SpecError` for a mistake in the spec."""
    spec.validate()
    if subject not in subjects(spec, backend_name):
        raise UsageError(f"{spec.name} has no {subject} subject on {backend_name}.")
    item = Item(spec, backend_name, subject, Level(level), seed)
    try:
        with item.backend.session(wide=True):
            return item.run(is_known, checks)
    except SpecError as error:
        if error.file:
            raise
        raise spec._definition.place.mistake(error.problem, error.remedy) from None


class Item:
    """Its methods need an open session of the backend."""

    def __init__(self, spec: Spec, backend_name: str, subject: str, level: Level, seed: int) -> None:
        self.spec, self.subject, self.level = spec, subject, level
        self.seed = mix(seed, spec.name, backend_name, subject)
        self.definition = spec._definition
        self.backend = _registry.load(backend_name)
        self._shortcuts = Shortcut()

    def trials(self) -> Iterator[Trial]:
        return Schedule(self.definition, self.level, self.seed, few_shapes=self.backend.compiles_each_shape).trials()

    def case(self, trial: Trial) -> Case:
        return self.spec._case(self._base(trial), trial.example)

    def run(self, is_known: Callable[[Result], bool], checks: Sequence[str] | None) -> list[Result]:
        ledger = Ledger(is_known)
        for trial in self.trials():
            if checks is not None:
                trial = replace(trial, checks=tuple(name for name in trial.checks if name in checks))
            self.backend.release()
            results = list(self.results(trial))
            if not trial.example.point and any(result.status is Status.ERROR for result in results):
                screening.blame_dimensions(self.definition, trial.example, self._base(trial))
            for result in results:
                ledger.add(result, trial)
        tallies = ledger.tallies()
        self._shrink([tally for tally in tallies if tally.result.status.failed], is_known)
        return [tally.result for tally in tallies]

    def _base(self, trial: Trial) -> Case:
        example = trial.example
        base = base_case(self.definition, self.backend, self.subject, example, self.level, example.recipe.seed)
        shortcut = self._shortcuts.under(example.setting) if self.backend.compiles_each_shape else None
        return replace(base, dtypes=trial.dtypes, order=trial.order, shortcut=shortcut)

    def results(self, trial: Trial) -> Iterator[Result]:
        example = trial.example
        skips: dict[str, str] = {}
        for exemption in reversed(example.exemptions):
            if self.subject in exemption.subjects:
                start = "not smooth here" if "native" in exemption.subjects else "no rule is offered here"
                skips.update(dict.fromkeys(exemption.checks, f"{start}: {exemption.reason}"))
        names = [name for name in trial.checks if name not in skips]
        if names:
            case, objection = self._screened(self.case(trial), example)
            if objection:
                skips = {**dict.fromkeys(names, objection), **skips}
            else:
                yield from run_checks(case, names)
        yield from (self._skipped(example, name, skips[name]) for name in trial.checks if name in skips)

    def _screened(self, case: Case, example: Example) -> tuple[Case, str | None]:
        if not example.wrt and (example.point or example.recipe.drawn):
            return case, "this example has no floating array to differentiate"
        if not example.point:
            return case, None
        own = screening.objection(case.fn, case)
        if case.reference is None or (own is None and self.subject == "rule"):
            return case, own
        if screening.objection(case.reference, case) is not None:
            return replace(case, reference=None), own  # the binding may be sturdier than the primal
        # The primal has a value, so a rule must have it too. A binding may refuse a singular input, but not lie.
        refuses = own is not None and "not defined" in own and self.subject == "native"
        return case, own if refuses else None

    def _skipped(self, example: Example, check: str, reason: str) -> Result:
        is_complex = any(np.iscomplexobj(leaf) for leaf in example.graph.leaves)
        return Result(
            self.spec.name,
            self.backend.name,
            self.subject,
            check,
            Status.SKIPPED,
            mode=check if check in ("forward", "reverse") else "",
            dtype="complex128" if is_complex else "float64",
            example=example.name,
            reason=reason,
            point=example.point,
        )

    def _recurs(self, tally: Tally, example: Example) -> Result | None:
        failure = tally.result
        try:
            results = list(self.results(replace(tally.trial, example=example, checks=(failure.check,))))
        except SpecError:
            return None  # another matter, at a shape that only shrinking tries
        same = (r for r in results if (r.check, r.mode, r.status) == (failure.check, failure.mode, failure.status))
        if failure.status is Status.ERROR:
            same = (r for r in same if r.reason.partition(":")[0] == failure.reason.partition(":")[0])
        return next(same, None)

    def _shrink(self, failures: list[Tally], is_known: Callable[[Result], bool]) -> None:
        compiling = self.backend.compiles_each_shape
        searches = SHRUNK_FAILURES_COMPILING if compiling else SHRUNK_FAILURES
        smallest: dict[Example, Recipe] = {}
        for tally in failures:
            original, failure = tally.trial.example, tally.result
            shrinker = Shrinker(self.definition, original, failure, partial(self._recurs, tally))
            if not is_known(failure):
                if original in smallest:
                    shrinker.borrow(smallest[original])
                if shrinker.example is original and searches:
                    searches -= 1
                    shrinker.shrink(SHRINK_EVALUATIONS_COMPILING if compiling else SHRINK_EVALUATIONS)
                    smallest.setdefault(original, shrinker.example.recipe)
            tally.result = replace(
                shrinker.result, count=failure.count, evaluations=failure.evaluations, input=shrinker.example.text()
            )
