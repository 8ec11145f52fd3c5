"""Runs checks on a case and gives the verdict, for `check`, pytest and the command line alike."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._backend import registry
from .._backend.guard import DeviceLost, OutOfTime, Raised, watching_device
from .._checks import Check, Experiment, Target, load
from .._function import MODES, Case, Runtime
from .._results.result import EVERY_ARGUMENT, Result, Status, Verdict, undecided_check
from .._support.errors import InternalError, Untestable, UsageError
from .opening import needs_float64, open_target
from .statuses import of_exception, result_of, run_check
from .waivers import with_waivers

# An examination changes the process's warning filters and random state, so only one runs at a time.
_LOCK = threading.RLock()

Progress = Callable[[str, int], None]  # It is told the running check and the count of calls so far.


@dataclass(frozen=True)
class Examination:
    results: list[Result]
    unverified: tuple[str, ...] = ()  # No mode verified the first derivative in these arguments.
    target: Target | None = None  # This is what was examined, unless the function could not even be called.

    @property
    def verdict(self) -> Verdict:
        if any(result.status.failed for result in self.results):
            return Verdict.FAIL
        passed = any(result.status is Status.PASS for result in self.results)
        return Verdict.PASS if passed and not self.unverified else Verdict.INCONCLUSIVE

    @property
    def lost_device(self) -> bool:
        return any(result.raised == DeviceLost.__name__ for result in self.results)

    def marked(self) -> list[Result]:
        """The results, of which one records what is unverified, so that a stored report gives the same verdict."""
        if self.verdict is not Verdict.INCONCLUSIVE:
            return self.results
        order = (Status.INCONCLUSIVE, Status.SKIPPED, Status.PASS)
        chosen = min(self.results, key=lambda r: (order.index(r.status), r.check not in MODES, r.check != "reverse"))
        unverified = self.unverified or (EVERY_ARGUMENT,)
        return [replace(result, unverified=unverified) if result is chosen else result for result in self.results]


@contextmanager
def isolated(case: Case, runtime: Runtime | None = None) -> Iterator[Runtime]:
    """The settings under which a case runs. The random state and the engine's settings are put back afterwards.

    With the runtime of an examination that has just ended, its target can be used again.
    """
    # Warnings are provoked by leaving the domain and by odd transformations, and so say nothing of the rule.
    with (
        _LOCK,
        case.backend.session(wide=needs_float64(case)),
        case.backend.device.repeatable() if case.backend.device else nullcontext(),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        runtime = runtime or Runtime(case.backend, case.options.budget, case.options.effort.most_calls)
        try:
            yield runtime
        finally:
            with suppress(DeviceLost), watching_device():  # What lay on a broken device cannot be put back.
                runtime.restore()


def examine_case(case: Case, names: Sequence[str], progress: Progress | None = None) -> Examination:
    """Leaves the arguments, the random state and the engine's settings as it found them."""
    names = [name for name in registry.check_names() if name in names]
    with isolated(case) as runtime:
        try:
            with watching_device():
                target, left_out = open_target(case, runtime)
        except (Untestable, Raised, OutOfTime, MemoryError, DeviceLost, InternalError) as error:
            return _unopened(case, names, error)
        return _examine(target, names, left_out, progress)


def _unopened(case: Case, names: Sequence[str], error: Exception) -> Examination:
    if isinstance(error, Raised) and isinstance(error.error, UsageError):
        raise error.error
    if isinstance(error, Raised) and isinstance(error.error, Untestable):
        error = error.error
    if isinstance(error, Untestable):
        status, reason, raised = Status.SKIPPED if case.label.point else Status.INCONCLUSIVE, str(error), ""
    else:
        status, reason, raised = of_exception(error, Experiment(list, "the plain call", plain=True), required=False)
    rest = reason if status is Status.SKIPPED else "the plain call gave nothing to check"
    others = [result_of(case, name, Status.SKIPPED, rest) for name in names if name != "primal"]
    return Examination([result_of(case, "primal", status, reason, raised=raised), *others])


def _running_order(case: Case, names: Sequence[str]) -> list[Check]:
    """The first derivative runs first, since it tells the most if the budget ends."""
    names = sorted(names, key=lambda name: (name != "reverse", name != "forward"))
    checks = {name: case.own_checks.get(name) or load(name) for name in names}
    ordered: dict[str, Check] = {}

    def add(check: Check) -> None:
        for name in check.after:
            if name in checks and name not in ordered:
                add(checks.pop(name))
        ordered[check.name] = check

    while checks:
        add(checks.pop(next(iter(checks))))
    return list(ordered.values())


def _examine(target: Target, names: Sequence[str], left_out: dict[str, str], progress: Progress | None) -> Examination:
    case = target.case
    by_check, target = _run_checks(target, names, left_out, progress)
    has_failed = any(result.status.failed for results in by_check.values() for result in results)

    results = []
    for name in names:
        results += by_check[name] if has_failed else _demanded(case, name, by_check[name])
    results = [_warned(result) for result in results]
    if case.options.strict:
        results = [_strictly(result) for result in results]
    if results and (notes := target.function.notes()):
        results[0] = replace(results[0], notes=(*results[0].notes, *notes))

    # A pass needs every argument verified, and a decision from each check that was asked for.
    unverified = (*_unverified(target, by_check), *left_out)
    undecided = [name for name in names if any(result.status is Status.INCONCLUSIVE for result in by_check[name])]
    unverified = unverified or tuple(undecided_check(name) for name in undecided if name in case.options.asked)
    examination = Examination(results, unverified, target)
    return replace(examination, unverified=()) if examination.lost_device else examination


def _run_checks(
    target: Target, names: Sequence[str], left_out: dict[str, str], progress: Progress | None
) -> tuple[dict[str, list[Result]], Target]:
    """The results of each check, and the target as the waivers have left it."""
    case, runtime = target.case, target.own.runtime
    by_check: dict[str, list[Result]] = {}
    counted_calls, is_device_lost = 0, False
    for check in _running_order(case, names):
        if is_device_lost:
            by_check[check.name] = [result_of(case, check.name, Status.SKIPPED, "the device broke in another check")]
            continue
        runtime.on_call = progress and partial(progress, check.name)
        moot = {result.mode for name in check.after for result in by_check.get(name, ()) if result.status.failed}
        try:
            with watching_device():
                results, target = with_waivers(check, target, partial(run_check, check, moot=moot))
        except DeviceLost as error:
            is_device_lost = True
            details = {"raised": DeviceLost.__name__, "dtype": target.dtype, "mode": error.mode}
            results = [result_of(case, check.name, Status.ERROR, str(error), **details)]
        except (Raised, OutOfTime, MemoryError, InternalError) as error:
            # This came up while a waiver was being earned.
            status, reason, raised = of_exception(error, Experiment(list), required=True)
            results = [result_of(case, check.name, status, reason, raised=raised, dtype=target.dtype)]
        if check.name in MODES:
            skipped = partial(result_of, case, check.name, Status.SKIPPED, mode=check.name, dtype=target.dtype)
            results += [skipped(f"{path}: {why}") for path, why in left_out.items()]
        results[0] = replace(results[0], evaluations=runtime.calls - counted_calls)
        counted_calls = runtime.calls
        by_check[check.name] = results
    return by_check, target


def _warned(result: Result) -> Result:
    """A check that could not decide does not take a pass away, unless it was asked for, but it must leave a mark."""
    if result.status is not Status.INCONCLUSIVE or result.check in MODES or result.point:
        return result
    warning = f"`{result.check}` could not decide: {result.reason.splitlines()[0]}"
    return replace(result, warnings=(*result.warnings, warning))


def _unverified(target: Target, by_check: dict[str, list[Result]]) -> list[str]:
    """Leaving out every mode that the rule offers is a choice, and then the other checks decide."""
    chosen = [mode for mode in MODES if mode in by_check]
    if not chosen or (len(chosen) < len(MODES) and _offers_only_others(target, chosen)):
        return []
    verified = {path for results in by_check.values() for result in results for path in result.differentiated}
    return [leaf.path for leaf in target.own.inputs if leaf.size and leaf.path not in verified]


def _offers_only_others(target: Target, chosen: Sequence[str]) -> bool:
    try:
        return bool(target.modes) and chosen[0] not in target.modes
    except (OutOfTime, MemoryError, InternalError):
        return False


def _demanded(case: Case, name: str, results: list[Result]) -> list[Result]:
    """A required check that did not run is an error, unless the point is why."""
    if name not in case.options.require or case.label.point or any(r.status is not Status.SKIPPED for r in results):
        return results
    return [replace(r, status=Status.ERROR, reason=f"The check is required, but {r.reason}") for r in results]


def _strictly(result: Result) -> Result:
    if not result.warnings or result.status.failed:
        return result
    return replace(result, status=Status.FAIL, reason="\n".join(result.warnings), resolution=None)
