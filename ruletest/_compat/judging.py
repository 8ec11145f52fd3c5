"""Holds one function's first derivative against finite differences, under the tolerances that a call states."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import _registry
from .._driver import examine_case
from .._evaluator import Case, Directions, Evaluator, HostSpace, Leaf, Mode, Runtime
from .._evaluator.leaves import joined
from .._examine.calls import MOST_ENTRIES
from .._guard import attempt
from .._numerics.findings import Coverage
from .._numerics.formats import DOUBLE, Host, wide_copy
from .._numerics.refinement import BAND
from .._references._vectors import Evaluations
from .._references.directional import Directional
from .._report import Report
from .._results import Level, Status, Verdict
from .requests import Answer

Hosts = Sequence[Host]
HostMap = Callable[[Hosts], list[Host]]

CANCELLED = 2**12 * DOUBLE  # A derivative may be what is left of terms of the value's size, with this much rounding.
APPROXIMATE = 0.1  # A rule that is off by more than this share is no approximation, whatever tolerance is stated.
ADVICE = "If the rule is meant to be approximate, state rtol= or atol= in the call."


@dataclass(frozen=True)
class Tolerances:
    atol: float
    rtol: float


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
    backend = _registry.load("numpy")
    space, runtime, spaces = HostSpace(backend), Runtime(backend), [None] * len(point)
    function = _Direct(backend, space, evaluate, _leaves(point), _leaves(value), point, spaces, 0, runtime)
    function.known_value, function.pullback = list(map(wide_copy, value)), pullback
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = attempt(lambda: Directional(Evaluations(function)).check(function, "reverse"))
    return isinstance(found, Coverage) and bool(found.resolution.max() <= function.coarsest)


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
            why = f"the rule is off by {worst:.0%}, which the stated tolerances allow" if worst > APPROXIMATE else ""
            return Answer(vacuous=why)
        report = lenient
    advice = ADVICE if gaps and not stated and all(gap and gap < APPROXIMATE for gap in gaps) else ""
    return Answer(rejection(report, advice), report)


def _examine(case: Case, checks: tuple[str, ...]) -> Report:
    """Unlike `examine`, this passes only if every mode that was asked for has passed."""
    found = examine_case(case, checks)
    results, verdict = tuple(found.marked()), found.verdict
    if verdict is Verdict.PASS and any(r.status is not Status.PASS for r in results if r.check in case.options.modes):
        verdict = Verdict.INCONCLUSIVE
    return Report(case.label.spec, case.backend.name, verdict, results, found.unverified)
