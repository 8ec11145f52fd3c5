"""Holds one function's first derivative against finite differences, under the tolerances that a call states."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._driver import examine_case
from .._evaluator import Case, Leaf
from .._evaluator.leaves import joined
from .._examine.calls import MOST_ENTRIES
from .._guard import Raised, attempt
from .._numerics import directional
from .._numerics.differences import Differences
from .._numerics.findings import Coverage
from .._numerics.formats import DOUBLE, Host, Vector
from .._numerics.refinement import BAND
from .._numerics.residuals import LinearMap
from .._numerics.tolerances import CANCELLATION, COARSEST, MARGIN
from .._references._vectors import Blocks, Side, function_between
from .._report import Report
from .._results import Level, Status, Verdict
from .requests import Answer

Hosts = Sequence[Host]
HostMap = Callable[[Hosts], Hosts]

ADVICE = "If the rule is meant to be approximate, state rtol= or atol= in the call."


@dataclass(frozen=True)
class Tolerances:
    atol: float
    rtol: float


def rounding_of_derivative(values: Iterable[float], point: Iterable[float]) -> float:
    """The rounding in the slopes of a derivative, from the largest entries of the function's results and arguments.

    The derivative may be what is left of terms of the value's size, as 1 - tanh(17)**2 is.
    """
    return CANCELLATION / MARGIN * DOUBLE * max(values, default=0.0) / max([1.0, *point])


def most_entries(point: Hosts, whole_jacobian: bool) -> int:
    """The size up to which the Jacobian is judged entry by entry.

    A call that asks for a projection gets that too if its arguments differ so widely that one could drown another.
    """
    if whole_jacobian:
        return MOST_ENTRIES[Level.STANDARD]
    if not 0 < sum(host.size for host in point) <= MOST_ENTRIES[Level.QUICK]:
        return 0
    sizes = np.abs(joined(point))
    return MOST_ENTRIES[Level.QUICK] * bool((sizes.max() > BAND * sizes[sizes > 0]).any())


def passes_directionally(point: Hosts, value: Hosts, evaluate: HostMap, pullback: HostMap) -> bool:
    """The directional check alone, in reverse mode on float64 or complex128. It can pass a rule, and never fails one.

    Most calls are small and right, and an examination would cost them more than the function does.
    """
    if not all(np.isfinite(host).all() for host in (*point, *value)):
        return False
    rng = np.random.default_rng(0)
    inputs, outputs = _side(point, rng), _side(value, rng)

    def displaced(step: Vector) -> Vector:
        found = attempt(lambda: joined(evaluate(inputs.blocks.split(f.x + step))))
        return np.full(f.y.size, np.nan) if isinstance(found, Raised) else found

    def gradient(cotangent: Vector) -> Vector:
        return joined(pullback(outputs.blocks.split(cotangent)))

    def unused(*_: Vector) -> Vector:
        raise NotImplementedError("Only a refinement measures the rule's noise, or moves the point.")

    f, rule = function_between(inputs, outputs, displaced), LinearMap(gradient, unused, False, unused)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = attempt(lambda: directional.check(Differences(f), rule))
    return isinstance(found, Coverage) and bool(found.resolution.max() <= COARSEST)


def _side(hosts: Hosts, rng: np.random.Generator) -> Side:
    leaves = [Leaf(str, host.shape, "complex128" if host.dtype.kind == "c" else "float64") for host in hosts]
    return Side(Blocks(leaves), hosts, [leaf.random(rng) for leaf in leaves])


def judge(
    case: Case,
    checks: tuple[str, ...],
    stated: Tolerances | None,
    natively: Callable[[], str],
    rejection: Callable[[Report, str], Exception],
) -> Answer:
    """`natively` differentiates in the engine's own way, so that whatever raises there reaches the caller as it is.

    It says why there is nothing to differentiate, if that is so. `rejection` makes the original's type of exception.
    """
    report = _examine(case, checks)
    if report:
        return Answer()
    if (nothing := natively()) and not report.failures:
        return Answer(vacuous=nothing)
    gaps = [result.evidence.discrepancy for result in report.failures if result.evidence]
    if gaps and stated:
        options = replace(case.options, accuracy=stated.rtol, absolute=case.options.absolute + stated.atol)
        lenient = _examine(replace(case, options=options), checks)
        # An error that is tolerated still coarsens the resolution, so it is enough that none is shown beyond that.
        if not lenient.failures:
            worst = max(filter(None, gaps), default=0.0)
            why = f"the rule is off by {worst:.0%}, which the stated tolerances allow" if worst > COARSEST else ""
            return Answer(vacuous=why)
        report = lenient
    advice = ADVICE if gaps and not stated and all(gap and gap < COARSEST for gap in gaps) else ""
    return Answer(rejection(report, advice), report)


def _examine(case: Case, checks: tuple[str, ...]) -> Report:
    """Unlike `examine`, this passes only if every mode that was asked for has passed."""
    found = examine_case(case, checks)
    results, verdict = tuple(found.marked()), found.verdict
    if verdict is Verdict.PASS and any(r.status is not Status.PASS for r in results if r.check in case.options.modes):
        verdict = Verdict.INCONCLUSIVE
    return Report(case.label.spec, case.backend.name, verdict, results, found.unverified)
