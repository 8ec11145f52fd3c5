"""Holds one function's first derivative against finite differences, under the tolerances that a call states."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._backend import registry
from .._backend.guard import attempt
from .._checks import Target
from .._driver import Examination, examine_case, isolated
from .._function import MODES, Case, Directions, Evaluator, HostSpace, Leaf, Mode, Runtime
from .._function.effort import QUICK, STANDARD
from .._function.leaves import joined
from .._numerics.findings import Coverage
from .._numerics.formats import DOUBLE, Host, wide_copy
from .._numerics.refinement import BAND
from .._results.report import Report
from .._results.result import Status, Verdict
from .._support.errors import Unsupported
from .._truth.base import KINK
from .._truth.comparing import Error
from .._truth.directional import Directional
from .._truth.noise import times
from .._truth.vectors import Evaluations
from .requests import Answer

Hosts = Sequence[Host]
HostMap = Callable[[Hosts], list[Host]]

CANCELLED = 2**12 * DOUBLE  # A derivative may be what is left of terms of the value's size, with this much rounding.
APPROXIMATE = 0.1  # A rule that is off by more than this share is no approximation, whatever tolerance is stated.
LARGEST_COTANGENT = 8.0  # `check_grads` draws normal numbers, which stay below this. ruletest's lie within one.
ADVICE = "If the rule is meant to be approximate, state rtol= or atol= in the call."
BEYOND_STATED = "The original rejects this at the stated tolerances too."
NOT_FINITE = "The derivative is NaN or infinite at these arguments."


@dataclass(frozen=True)
class Tolerances:
    atol: float
    rtol: float


@dataclass(frozen=True)
class Engine:
    """What only the engine can tell of a call."""

    # This differentiates in the engine's own way, so that whatever raises there reaches the caller as it is.
    # It says why there is nothing to differentiate, if that is so.
    natively: Callable[[], str]
    objection: Callable[[], Exception | None]  # This runs the original, and gives its rejection if there is one.
    rejection: Callable[[Report, str], Exception]  # This makes the original's type of exception, with some advice.


def rounding_of_derivative(values: Iterable[float], point: Iterable[float]) -> float:
    """The rounding in the slopes of a derivative, from the largest entries of the function's results and arguments.

    The derivative may be what is left of terms of the value's size, as 1 - tanh(17)**2 is.
    """
    return CANCELLED * max(values, default=0.0) / max([1.0, *point])


def most_entries(point: Hosts, whole_jacobian: bool) -> int:
    """The size up to which the Jacobian is judged entry by entry.

    A call that asks for a projection gets that too if its arguments differ so widely that one could drown another.
    """
    if whole_jacobian:
        return STANDARD.most_entries
    if not 0 < sum(host.size for host in point) <= QUICK.most_entries:
        return 0
    sizes = np.abs(joined(point))
    return QUICK.most_entries if (sizes.max() > BAND * sizes[sizes > 0]).any() else 0


def passes_directionally(point: Hosts, value: Hosts, evaluate: HostMap, pullback: HostMap) -> bool:
    """The directional check alone, in reverse mode on float64 or complex128. It can pass a rule, and never fails one.

    Most calls are small and right, and an examination would cost them more than the function does.
    """
    if not all(np.isfinite(host).all() for host in (*point, *value)):
        return False
    backend = registry.load("numpy")
    space, runtime, spaces = HostSpace(backend), Runtime(backend), [None] * len(point)
    function = _Direct(backend, space, evaluate, _leaves(point), _leaves(value), point, spaces, 0, runtime)
    function.known_value, function.pullback = list(map(wide_copy, value)), pullback
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        outcome = attempt(lambda: Directional(Evaluations(function)).check(function, "reverse"))
    return isinstance(outcome, Coverage) and bool(outcome.resolution.max() <= function.coarsest)


@dataclass(eq=False)
class _Direct(Evaluator):
    """Its function and pullback take NumPy arrays as they are, with no copies and no state to replay."""

    pullback: HostMap = list

    def evaluate(self, point: Iterable[Host]) -> list[Host]:
        return self.f(list(point))

    def derive(self, mode: Mode | None, directions: Directions) -> list[Host]:
        pairs = zip(directions, self.value, strict=True)
        return self.pullback([np.zeros_like(y) if given is None else given for given, y in pairs])


def _leaves(hosts: Hosts) -> tuple[Leaf, ...]:
    return tuple(Leaf(str, host.shape, "complex128" if host.dtype.kind == "c" else "float64") for host in hosts)


def judge(case: Case, checks: tuple[str, ...], stated: Tolerances | None, engine: Engine) -> Answer:
    """A call that states no tolerance gets ruletest's own verdict. One that does is held to what it states.

    For the second kind the examination at ruletest's own tolerance is a shortcut, which can pass it and never fails it.
    """
    # The originals move every entry by itself, so no input is taken to stay symmetric or on a surface.
    case = replace(case, fn=_refusing_skips(case.fn), spaces={})
    examination = examine_case(case, checks)
    report = _report(case, examination)
    if report and examination.target:
        with isolated(case, examination.target.own.runtime):
            steepest, scales = _steepest(examination.target), attempt(partial(_scales, examination.target)) is True
        if math.isinf(steepest):
            report = _not_finite(report)
            return Answer(engine.rejection(report, ""), report)
        is_settled = scales and (not stated or _is_within(stated, report, examination.target, steepest))
        return Answer() if is_settled else Answer(engine.objection())
    if (nothing := engine.natively()) and not report.failures:
        return Answer(vacuous=nothing)
    gaps = [result.evidence.discrepancy for result in report.failures if result.evidence]
    if gaps and stated:
        return _at_stated(case, checks, stated, engine, report, max(filter(None, gaps), default=0.0))
    advice = ADVICE if gaps and all(gap and gap < APPROXIMATE for gap in gaps) else ""
    return Answer(engine.rejection(report, advice), report)


def _at_stated(
    case: Case, checks: tuple[str, ...], stated: Tolerances, engine: Engine, exact: Report, gap: float
) -> Answer:
    """The verdict on a rule that is off by `gap`. It must meet the tolerances in two senses, as each misses something.

    The original holds a small entry to its own size, where ruletest allows a share of the largest. But `fast_mode` and
    `check_grads` widen the tolerances with the size of the arrays, and ruletest does not.
    """
    options = replace(case.options, accuracy=stated.rtol, absolute=case.options.absolute + stated.atol)
    tolerant = _report(case, examine_case(replace(case, options=options), checks))
    # An error that is tolerated still coarsens the resolution, so it is enough that none is shown beyond that.
    if tolerant.failures:
        return Answer(engine.rejection(tolerant, ""), tolerant)
    if engine.objection():
        return Answer(engine.rejection(exact, BEYOND_STATED), exact)
    if gap > APPROXIMATE:
        return Answer(vacuous=f"the rule is off by {gap:.0%}, which the stated tolerances allow")
    return Answer()


def _steepest(target: Target) -> float:
    """The largest entry of a derivative along the check's own direction, which is infinite if one is not finite."""
    space = target.own.space
    arrays = [array for mode in target.modes for array in target.own.sample(mode).derivative]
    return max(map(space.largest, arrays), default=0.0) if all(map(space.is_finite, arrays)) else math.inf


def _scales(target: Target) -> bool:
    """Whether a larger cotangent gives a gradient to match. A backward may clip the original's, and not ruletest's."""
    own, space = target.own, target.own.space
    if "reverse" not in target.modes:
        return True
    usual = own.sample("reverse")
    larger = own.derive("reverse", [space.apply(times, w, LARGEST_COTANGENT) for w in usual.directions])
    pairs = zip(own.inputs, larger, (space.apply(times, g, LARGEST_COTANGENT) for g in usual.derivative), strict=True)
    errors = (Error(space, *each) for each in pairs if each[0].size)
    return all(error.gap <= own.epsilon**0.5 * error.scale for error in errors)


def _is_within(stated: Tolerances, report: Report, target: Target, steepest: float) -> bool:
    """Whether a pass was so fine that the original has nothing to add to it."""
    resolution = report.resolution or 0.0
    has_kink = any(waiver.startswith(KINK) for result in report.results for waiver in result.waivers)
    fixed_step_misleads = has_kink or target.own.epsilon > DOUBLE or target.own.runtime.draws
    return resolution * steepest <= stated.atol or (fixed_step_misleads and resolution <= stated.rtol)


def _not_finite(report: Report) -> Report:
    """`check` only warns of such a derivative at a kink, where the originals reject it."""
    failed = {"status": Status.FAIL, "reason": NOT_FINITE, "resolution": None, "warnings": ()}
    results = (replace(r, **failed) if r.check in MODES else r for r in report.results)  # type: ignore[arg-type]
    return replace(report, verdict=Verdict.FAIL, results=tuple(results))


def _refusing_skips(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function may skip its test in a dtype that only ruletest tries. That refuses the dtype, and ends no test."""
    pytest = sys.modules.get("pytest")
    skips = (pytest.skip.Exception, pytest.xfail.Exception) if pytest else ()

    def call(*args: Any) -> Any:
        try:
            return fn(*args)
        except skips as skip:
            raise Unsupported(str(skip)) from skip

    return call


def _report(case: Case, examination: Examination) -> Report:
    """Unlike that of `examine`, this passes only if every mode that was asked for has passed."""
    results, verdict = tuple(examination.marked()), examination.verdict
    if verdict is Verdict.PASS and any(r.status is not Status.PASS for r in results if r.check in case.options.modes):
        verdict = Verdict.INCONCLUSIVE
    return Report(case.label.spec, case.backend.name, verdict, results, examination.unverified)
