"""Runs one item: a spec, on one backend, as one subject."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from .._backend import registry
from .._backend.guard import DeviceLost
from .._driver import examine_case
from .._function import MODES, Case, Options
from .._function.effort import effort_for
from .._function.jit_cache import JitCache
from .._results.result import EVERY_ARGUMENT, Level, Result, Status
from .._search import Shrinker
from .._support.errors import SpecError, UsageError
from . import screening
from .cases import BUILT_IN, base_case
from .centring import centred
from .domains.base import Recipe, Rejected
from .examples import Example, make
from .language import Spec
from .merging import Merged, Merger
from .points import IGNORED
from .restrictions import advised, as_kernel, restricted
from .schedule import Schedule, Trial, mix
from .shrinking import SmallerExamples


def never(result: Result) -> bool:
    return False


def subjects(spec: Spec, backend_name: str) -> tuple[str, ...]:
    """Which of "rule" and "native" the spec has on a backend. Imports no engine."""
    return spec._subjects(backend_name)


def points(spec: Spec, backend_name: str, subject: str, level: Level, light: bool) -> tuple[str, ...]:
    """The names of the special points that `run_item` tries."""
    trials = Item(spec, backend_name, subject, level, 0, light=light).schedule.trials()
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
    strict: bool = False,
    light: bool = False,
) -> list[Result]:
    """The merged results. Failures that are not known are shrunk. Raises `SpecError` for a mistake in the spec."""
    spec.validate()
    if subject not in subjects(spec, backend_name):
        raise UsageError(f"{spec.name} has no {subject} subject on {backend_name}.")
    item = Item(spec, backend_name, subject, Level(level), seed, strict, light)
    try:
        with item.backend.session(wide=True):
            return item.run(is_known, checks)
    except SpecError as error:
        if error.file:
            raise
        raise spec._definition.place.mistake(error.problem, error.remedy) from None


def _with_unverified(results: list[Result]) -> list[Result]:
    """Keep as unverified only the arguments that no example verified, although their derivative was offered."""

    def argument(path: str) -> str:
        return re.split(r"[.\[]", path)[0]

    verified = {argument(path) for result in results for path in result.differentiated}
    # Where the first derivative fails, that says more.
    failed = any(result.status.failed and result.check in ("primal", *MODES) for result in results)

    def remaining(result: Result) -> tuple[str, ...]:
        if failed or result.status is not Status.INCONCLUSIVE:
            return ()
        return tuple(
            p for p in result.unverified if argument(p) not in verified and not (p == EVERY_ARGUMENT and verified)
        )

    return [replace(result, unverified=remaining(result)) for result in results]


def _with_notes(results: list[Result], notes: tuple[str, ...]) -> list[Result]:
    """What was left out is told once, beside a first derivative that passed if there is one."""
    chosen = min(results, key=lambda r: (r.status is not Status.PASS, r.check not in MODES), default=None)
    return [replace(result, notes=(*result.notes, *notes)) if result is chosen else result for result in results]


def _undecided(trial: Trial, failing: Collection[str], wrong_modes: Collection[tuple[str, str]]) -> tuple[str, ...]:
    """The trial's checks that could still show something new.

    `wrong_modes` are wrong in their dtypes at the first example, and so at its special points too. A check that is
    `failing` would only be counted again at a larger example, where a wrong derivative leaves no check to trust.
    """
    if trial.example.point and not trial.grown:
        return tuple(name for name in trial.checks if (name, trial.runs_in) not in wrong_modes)
    if not trial.grown:
        return trial.checks
    if not set(failing).isdisjoint(MODES):
        return ()
    # The programs of `restore` rely on `accumulate`.
    settled = {*failing, "restore"} if "accumulate" in failing else failing
    return tuple(name for name in trial.checks if name not in settled)


class Item:
    """Its methods need an open session of the backend."""

    def __init__(
        self,
        spec: Spec,
        backend_name: str,
        subject: str,
        level: Level,
        seed: int,
        strict: bool = False,
        light: bool = False,
    ) -> None:
        self.spec, self.subject, self.level, self.strict, self.light = spec, subject, level, strict, light
        self.seed = mix(seed, spec.name, backend_name, subject)
        self.definition = spec._definition
        self.backend = registry.load(backend_name)
        is_repeat = subject == "rule" and backend_name != BUILT_IN
        self.effort = effort_for(level, self.backend.compiles_each_shape, light, is_repeat)
        self.schedule = Schedule(self.definition, level, self.effort, self.seed)
        self._jit = JitCache()
        self._dropped: list[tuple[str, str]] = []  # Each grown example that was left out is here, with the reason.
        self._offered = set(MODES)  # No small example has declined these.
        self._losses = DeviceLost.count

    @property
    def lost_device(self) -> bool:
        return DeviceLost.count > self._losses

    def trials(self) -> Iterator[Trial]:
        definition, trials = self.definition, self.schedule.trials()
        unbound = self.subject == "native" and self.backend.name not in (definition.native or {})
        if unbound and definition.formulas and definition.writes:
            # Beside an in-place rule, this subject is only the engine following assignments, at the costliest checks.
            trials = takewhile(lambda trial: not trial.grown, trials)
        return restricted(definition, trials)

    def case(self, trial: Trial) -> Case:
        case = as_kernel(self.spec._case(self._base(trial), trial.example), trial)
        if not self._binds_at_other_size(trial):
            return case
        return replace(case, options=replace(case.options, require=case.options.require | self._offered))

    def run(self, is_known: Callable[[Result], bool], checks: Sequence[str] | None) -> list[Result]:
        merger, wrong_modes = Merger(is_known), set[tuple[str, str]]()
        for index, trial in enumerate(self.trials()):
            undecided = _undecided(trial, merger.failing, wrong_modes)
            trial = replace(trial, checks=tuple(name for name in undecided if checks is None or name in checks))
            if not trial.checks:
                continue
            self.backend.release()
            results = list(self.results(trial))
            for result in results:
                merger.add(result, trial)
                if result.status is Status.SKIPPED and not (trial.example.point or trial.grown):
                    self._offered.discard(result.check)
                if index == 0 and result.check in MODES and result.status is Status.FAIL and not result.raised:
                    wrong_modes.add((result.check, trial.runs_in))
            if self.lost_device:
                break
            if not (trial.example.point or trial.grown) and any(result.raised for result in results):
                screening.blame_dimensions(self.definition, trial.example, self._base(trial))
        everything = merger.merged()
        dropped = [*self._dropped, *self.schedule.dropped.items()]
        notes = tuple(dict.fromkeys(f"{name}: left out, since {why}" for name, why in dropped))
        self._shrink([merged for merged in everything if merged.result.status.failed], is_known)
        return _with_notes(advised(self.definition, _with_unverified([merged.result for merged in everything])), notes)

    def _base(self, trial: Trial) -> Case:
        example = trial.example
        options = Options(trial.effort, order=trial.order, dtypes=trial.dtypes, strict=self.strict)
        base = base_case(self.definition, self.backend, self.subject, example, options, trial.runs_in)
        return replace(base, jit=self._jit.under(example.setting) if self.backend.compiles_each_shape else None)

    def results(self, trial: Trial) -> Iterator[Result]:
        if not trial.grown:
            yield from self._results(trial)
            return
        example = trial.example
        try:
            results = list(self._results(trial))
        except SpecError as error:  # The spec stood at its small examples, so here it has a fault and not a slip.
            check = trial.checks[0]
            results = [replace(self._skipped(example, check, str(error)), status=Status.FAIL, raised="SpecError")]
        for result in results:
            if result.status is Status.INCONCLUSIVE:
                self._dropped.append((example.name, f"`{result.check}` could not decide: {result.reason}"))
            else:
                yield result

    def _results(self, trial: Trial) -> Iterator[Result]:
        example = trial.example
        skips: dict[str, str] = {}
        for exemption in reversed(example.exemptions):
            if self.subject in exemption.subjects:
                start = "not smooth here" if "native" in exemption.subjects else "no rule is offered here"
                skips.update(dict.fromkeys(exemption.checks, f"{start}: {exemption.reason}"))
        names = [name for name in trial.checks if name not in skips]
        if names:
            try:
                case, objection = self._screened(self.case(trial), trial)
            except DeviceLost as lost:
                yield replace(
                    self._skipped(example, names[0], str(lost)), status=Status.ERROR, raised=DeviceLost.__name__
                )
                return
            if objection and trial.grown:
                self._dropped.append((example.name, objection))
            elif objection:
                skips = {**dict.fromkeys(names, objection), **skips}
            else:
                yield from self._examined(case, trial, names)
        yield from (self._skipped(example, name, skips[name]) for name in trial.checks if name in skips)

    def _examined(self, case: Case, trial: Trial, checks: Sequence[str]) -> Sequence[Result]:
        if trial.example.recipe.beside:
            case = replace(case, centred=partial(self._centred, case, trial))
        return examine_case(case, checks).marked()

    def _centred(self, beside: Case, trial: Trial) -> Case | None:
        example = trial.example
        with suppress(Rejected):
            exact = make(self.definition, replace(example.recipe, beside=False), example.name)
            return centred(beside, self.case(replace(trial, example=exact)))
        return None

    def _screened(self, case: Case, trial: Trial) -> tuple[Case, str | None]:
        example = trial.example
        if not example.wrt and (example.point or example.recipe.drawn or trial.grown):
            return case, "this example has no floating array to differentiate"
        if not (example.point or trial.grown):
            return case, None
        if example.point == IGNORED:
            clean = make(self.definition, replace(example.recipe, special={}), example.name)
            return replace(case, formula=None), screening.reads_garbage(case, self.case(replace(trial, example=clean)))
        own = screening.objection(case.fn, case)
        if case.formula is None or (own is None and self.subject == "rule"):
            return case, own
        if screening.objection(case.formula, case) is not None:
            return replace(case, formula=None), own  # The binding may be sturdier than the primal.
        # The primal has a value, so a rule must have it too. A binding may refuse a singular input, but not lie.
        refuses = own is not None and "not defined" in own and self.subject == "native"
        if refuses and self._binds_at_other_size(trial):
            refuses = not screening.crashes(case)
        return case, own if refuses else None

    def _binds_at_other_size(self, trial: Trial) -> bool:
        """Someone's kernel must work wherever the spec does, though it need not take real and complex together."""
        return trial.grown and self.definition.origin is not None and not trial.example.recipe.real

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

    def _recurs(self, merged: Merged, example: Example) -> Result | None:
        failure = merged.result
        if self.lost_device:
            return None
        try:
            results = list(self.results(replace(merged.trial, example=example, checks=(failure.check,))))
        except SpecError:
            return None  # That is another matter, at a shape that only shrinking tries.
        same = (r for r in results if (r.check, r.mode, r.status) == (failure.check, failure.mode, failure.status))
        return next((result for result in same if result.raised == failure.raised), None)

    def _shrink(self, failures: list[Merged], is_known: Callable[[Result], bool]) -> None:
        searches = self.effort.shrunk_failures
        smallest: dict[Example, Recipe] = {}
        for merged in failures:
            original, failure = merged.trial.example, merged.result
            source = SmallerExamples(self.definition, partial(self._recurs, merged))
            shrinker = Shrinker(source, original, failure, self.effort.shrinking_runs)
            if not is_known(failure) and not original.recipe.literal:  # An explicit example is shown as it was written.
                if original in smallest:  # One fault fails many checks, so what another failure shrank to may do.
                    shrinker.adopts(source.instead_of(original, smallest[original]))
                if shrinker.best is original and searches:
                    searches -= 1
                    source.shrink_drawn(shrinker)
                    shrinker.shrink()
                    smallest.setdefault(original, shrinker.best.recipe)
            merged.result = replace(
                shrinker.failure, count=failure.count, evaluations=failure.evaluations, input=shrinker.best.text()
            )
