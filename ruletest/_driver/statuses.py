"""Runs one check, and folds its outcomes into one result for each mode and dtype."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._backend.guard import DeviceLost, OutOfTime, Raised, watching_device
from .._checks import Check, Experiment, Holds, Outcome, Target, Vacuous, Violation
from .._function import Case
from .._numerics.formats import epsilon
from .._numerics.tolerances import coarsest_pass
from .._results.result import CHECKS, Result, Status
from .._support.errors import Misshapen, SpecError, blame
from .._truth import Comparison

# Among the outcomes of one mode and dtype, the earliest of these statuses stands for all.
PRECEDENCE = (Status.FAIL, Status.ERROR, Status.INCONCLUSIVE, Status.PASS, Status.SKIPPED)
OUT_OF_TIME = "the budget ran out before this check was done"


def result_of(case: Case, check: str, status: Status, reason: str = "", **details: Any) -> Result:
    """The details are further fields of `Result`."""
    label = case.label
    fields = {"example": label.example, "point": label.point, "reason": reason, **details}
    return Result(label.spec, case.backend.name, label.subject, check, status, **fields)


def of_exception(error: Exception, experiment: Experiment, required: bool) -> tuple[Status, str, str]:
    """The table of exceptions. It gives a status, a reason, and the type of an exception that is a failure.

    With the status `pass`, the reason is a warning.
    """
    if isinstance(error, SpecError | TimeoutError):  # These are the caller's to deal with.
        raise error
    if isinstance(error, OutOfTime):
        return Status.INCONCLUSIVE, OUT_OF_TIME, ""
    if isinstance(error, DeviceLost):
        return Status.ERROR, str(error), DeviceLost.__name__
    if not isinstance(error, Raised):  # Memory ran out, or the fault is in a check or a backend.
        return Status.ERROR, blame(error), type(error).__name__
    doing, kind = experiment.doing, type(error.error).__name__
    if experiment.plain and isinstance(error.error, Misshapen):
        return Status.FAIL, str(error.error), ""
    if (experiment.plain or experiment.fragile) and not error.declined:
        words = f"{doing[:1].upper()}{doing[1:]} raises {error.located()}"
        return (Status.FAIL, words, kind) if experiment.plain else (Status.PASS, words, "")
    reason = str(error) if error.declined or not doing else f"{doing} raises {error}"
    return (Status.ERROR, reason, kind) if required and not experiment.optional else (Status.SKIPPED, reason, "")


@dataclass(frozen=True)
class _Run:
    check: Check
    target: Target

    def results(self, experiment: Experiment, mode: str, dtype: str) -> list[Result]:
        """One result for each outcome, until the first failure in the experiment's own mode and dtype."""
        mode, dtype = mode if experiment.mode is None else experiment.mode, experiment.dtype or dtype
        result = partial(result_of, self.target.case, self.check.name, mode=mode, dtype=dtype)
        results: list[Result] = []
        try:
            with watching_device():
                for outcome in experiment.run():
                    if isinstance(outcome, Experiment):
                        new, is_own = self.results(outcome, mode, dtype), outcome.mode is None
                    else:
                        new, is_own = self._of(outcome, result), True
                    results += new
                    if is_own and any(r.status is Status.FAIL and (r.mode, r.dtype) == (mode, dtype) for r in new):
                        break
        except DeviceLost as lost:
            lost.doing, lost.mode = lost.doing or experiment.doing, lost.mode or mode
            raise
        except Exception as error:
            required = self.check.name in self.target.case.options.require
            status, reason, raised = of_exception(error, experiment, required)
            # An experiment that did not finish has not passed.
            results = [r for r in results if (r.mode, r.dtype) != (mode, dtype) or r.status is not Status.PASS]
            if status is Status.PASS:
                results.append(result(status, warnings=(reason,)))
            else:
                results.append(result(status, reason, raised=raised))
        return results

    def _of(self, outcome: Comparison | Violation | Holds | Vacuous, result: partial[Result]) -> list[Result]:
        match outcome:
            case Violation(words, fragile=True):
                return [result(Status.PASS, warnings=(words,))]
            case Violation(words):
                return [result(Status.FAIL, words)]
            case Holds(note):
                return [result(Status.PASS, notes=(note,) if note else ())]
            case Vacuous(reason):
                return [result(Status.SKIPPED, reason)]
            case Comparison():
                return [self._of_comparison(outcome, result)]
        raise TypeError(f"The check {self.check.name!r} yields a {type(outcome).__name__}, which is not an outcome.")

    def _of_comparison(self, comparison: Comparison, result: partial[Result]) -> Result:
        if comparison.fault:
            return result(
                Status.FAIL,
                comparison.fault,
                evidence=comparison.evidence,
                notes=comparison.notes,
                waivers=comparison.waivers,
            )
        paths = tuple(self.target.own.inputs[index].path for index in sorted(comparison.verified))
        details: dict[str, Any] = {
            "notes": comparison.notes,
            "warnings": comparison.warnings,
            "waivers": comparison.waivers,
        }
        details["computed_in"] = comparison.computed_in if paths else ""
        if comparison.doubt:
            return result(Status.INCONCLUSIVE, comparison.doubt, differentiated=paths, **details)
        if np.isinf(comparison.resolution):
            return result(Status.SKIPPED, NOTHING_FINITE)
        coarsest = max(self.target.own.coarsest, coarsest_pass(epsilon(result.keywords["dtype"])))
        is_coarse = comparison.resolution > coarsest + self.target.case.options.accuracy
        if is_coarse and comparison.resolution > self.target.own.arithmetic.coarsest:
            reason = f"the results are so noisy that an error of {comparison.resolution:.0%} could hide in them"
            return result(Status.INCONCLUSIVE, reason, **details)
        return result(Status.PASS, resolution=comparison.resolution, differentiated=paths, **details)


NOTHING_FINITE = "there is nothing finite to compare"


def run_check(check: Check, target: Target, moot: Collection[str] = ()) -> list[Result]:
    """`moot` holds the modes in which a check that this one runs after has failed."""

    if check.name not in CHECKS:  # Another package's check is promised NumPy arrays.
        target = target.on_host()

    def outcomes() -> Iterator[Outcome]:
        if why := check.needs(target):
            yield Vacuous(why)
            return
        if check.run:
            yield Experiment(partial(check.run, target), check.doing, "")
        if check.each_mode:
            for mode in target.modes:
                wrong = [Vacuous(f"the first derivative in {mode} mode is wrong")]
                body = wrong.copy if mode in moot else partial(check.each_mode, target, mode)
                yield Experiment(body, check.doing, mode)

    groups: dict[tuple[str, str], list[Result]] = {}
    for result in _Run(check, target).results(Experiment(outcomes), "", target.dtype):
        groups.setdefault((result.mode, result.dtype), []).append(result)
    nothing = result_of(target.case, check.name, Status.SKIPPED, "no first derivative runs", dtype=target.dtype)
    return [_fold(group) for group in groups.values()] or [nothing]


def _fold(results: list[Result]) -> Result:
    first = min(results, key=lambda result: PRECEDENCE.index(result.status))

    def every(words: Iterable[Iterable[str]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(word for some in words for word in some))

    notes = every(result.notes for result in results)
    if first.status.failed or first.status is Status.SKIPPED:
        return replace(first, notes=notes)
    skipped = [r.reason for r in results if r.status is Status.SKIPPED and r.reason != NOTHING_FINITE]
    resolutions = [result.resolution for result in results if result.resolution]
    return replace(
        first,
        resolution=max(resolutions, default=None) if first.status is Status.PASS else None,
        notes=every((notes, skipped)),
        warnings=every(result.warnings for result in results),
        waivers=every(result.waivers for result in results),
        computed_in=max(result.computed_in for result in results),
        differentiated=every(result.differentiated for result in results),
    )
