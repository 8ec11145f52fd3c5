"""Holds one function's first derivative against finite differences, under the tolerances that a call states."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from .._driver import examine_case
from .._evaluator import Case
from .._numerics.formats import DOUBLE
from .._numerics.tolerances import CANCELLATION, COARSEST, MARGIN
from .._report import Report
from .._results import Status, Verdict
from .requests import Answer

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
        return Answer((report,))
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
            return Answer((lenient,) if lenient else (), vacuous=why)
        report = lenient
    advice = ADVICE if gaps and not stated and all(gap and gap < COARSEST for gap in gaps) else ""
    return Answer((report,), rejection(report, advice), undecided=not report.failures)


def _examine(case: Case, checks: tuple[str, ...]) -> Report:
    """Unlike `examine`, this passes only if every mode that was asked for has passed."""
    found = examine_case(case, checks)
    results, verdict = tuple(found.marked()), found.verdict
    if verdict is Verdict.PASS and any(r.status is not Status.PASS for r in results if r.check in case.options.modes):
        verdict = Verdict.INCONCLUSIVE
    return Report(case.label.spec, case.backend.name, verdict, results, found.unverified)
