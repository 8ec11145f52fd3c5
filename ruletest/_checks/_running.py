"""Runs checks on a case. Nothing that a rule does gets past here, but for a mistake in a spec."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from .._case import Case
from .._errors import SpecError, Unsupported, UsageError, blame, quote
from .._problem import Problem, Replay, outcome
from .._results import CHECKS, Result, Status, Verdict
from .._subject import MODES, Untestable
from ._excuses import off_the_kink, within_symmetry
from ._opening import needs_float64, open_problem


@dataclass(frozen=True)
class Examination:
    results: list[Result]
    unverified: tuple[str, ...] = ()  # the arguments whose first derivative no mode verified

    @property
    def verdict(self) -> Verdict:
        if any(result.status.failed for result in self.results):
            return Verdict.FAIL
        passed = any(result.status is Status.PASS for result in self.results)
        return Verdict.PASS if passed and not self.unverified else Verdict.INCONCLUSIVE


def run_checks(case: Case, names: Sequence[str]) -> list[Result]:
    return examine_case(case, names).results


def examine_case(case: Case, names: Sequence[str]) -> Examination:
    """Leaves the arguments, the random state and the engine's settings as it found them."""
    ordered = [name for name in CHECKS if name in names]
    with case.backend.session(wide=needs_float64(case)), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ruletest provokes them, by leaving the domain and by odd transformations
        replay = Replay(case)
        try:
            try:
                problem, left_out = open_problem(case, replay)
            except UsageError:
                raise
            except Exception as error:
                return Examination(_unopened(case, ordered, error))
            return _examine(problem, ordered, left_out)
        finally:
            replay.restore()


def _unopened(case: Case, names: Sequence[str], error: Exception) -> list[Result]:
    if isinstance(error, Untestable):
        status, reason = Status.SKIPPED if case.point else Status.INCONCLUSIVE, str(error)
    elif isinstance(error, Unsupported):
        status, reason = Status.SKIPPED, quote(error)
    else:
        status, reason = Status.ERROR, f"The plain call raises {blame(error)}"
    rest = reason if status is Status.SKIPPED else "the plain call gave nothing to check"
    others = [outcome(case, name, Status.SKIPPED, rest) for name in names if name != "primal"]
    return [outcome(case, "primal", status, reason), *others]


def _examine(problem: Problem, names: Sequence[str], left_out: dict[str, str]) -> Examination:
    counted = 0
    for name in names:
        results = _attempt(problem, name)
        if any(result.status in (Status.FAIL, Status.INCONCLUSIVE) for result in results):
            results = within_symmetry(problem, name, results, _attempt)
            results = off_the_kink(problem, name, results, _attempt)
        results = _demanded(problem, name, results)
        if name in MODES:
            results += [
                problem.result(name, Status.SKIPPED, f"{path}: {why}", mode=name) for path, why in left_out.items()
            ]
        results[0], counted = replace(results[0], evaluations=problem.tally.calls - counted), problem.tally.calls
        problem.findings += results
    if problem.findings and (notes := problem.binding.notes()):
        problem.findings[0] = replace(problem.findings[0], notes=(*problem.findings[0].notes, *notes))

    # Leaving out every mode that the rule offers is a choice, and then the other checks decide.
    chosen = [mode for mode in MODES if mode in names]
    waived = not chosen or (len(chosen) < len(MODES) and problem.modes() and chosen[0] not in problem.modes())
    inputs = () if waived else enumerate(problem.subject.inputs)
    return Examination(
        problem.findings, (*(x.path for i, x in inputs if x.size and i not in problem.verified), *left_out)
    )


def _demanded(problem: Problem, name: str, results: list[Result]) -> list[Result]:
    """A required check that did not run is an error, unless the point or an earlier failure is why."""
    if name not in problem.case.require or problem.case.point or problem.failed(*CHECKS):
        return results
    if any(result.status is not Status.SKIPPED for result in results):
        return results
    return [replace(r, status=Status.ERROR, reason=f"The check is required, but {r.reason}") for r in results]


def _attempt(problem: Problem, name: str) -> list[Result]:
    results = []
    try:
        for result in import_module(f".{name.replace('-', '_')}", __package__).run(problem):
            results.append(result)
    except SpecError:
        raise
    except Unsupported as error:
        results.append(problem.refused(name, "", error))
    except Exception as error:
        results.append(problem.result(name, Status.ERROR, blame(error)))
    return results or [problem.result(name, Status.SKIPPED, "no first derivative runs")]
