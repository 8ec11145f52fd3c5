"""What `forward` and `reverse` share: the rule against the oracle, in float64 where it runs there."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import Unsupported, blame, quote
from .._oracle import Judgement, Site, judge
from .._problem import Problem
from .._results import Result, Status
from .._subject import Misshapen, Mode, Subject

NAMED = 4  # arguments in a message


def site_of(problem: Problem, subject: Subject) -> Site:
    """The oracle's measurements of a subject, kept for the other checks."""
    if subject not in problem.shared:
        problem.shared[subject] = Site(subject, promoted=subject.epsilon < problem.subject.epsilon)
    site: Site = problem.shared[subject]
    return site


def as_result(problem: Problem, check: str, mode: str, found: Judgement, **details: Any) -> Result:
    details = {"resolution": found.resolution, "notes": found.notes, "evidence": found.evidence, **details}
    return problem.result(check, found.status, found.reason, mode=mode, **details)


def _arguments(problem: Problem) -> str:
    inputs = problem.subject.inputs
    return ", ".join(leaf.path for leaf in inputs[:NAMED]) + (", ..." if len(inputs) > NAMED else "")


def against_oracle(problem: Problem, mode: Mode) -> Result:
    error = problem.subject.refusal(mode)
    if isinstance(error, Unsupported):
        return problem.result(
            mode, Status.ERROR if mode in problem.case.require else Status.SKIPPED, quote(error), mode=mode
        )
    if isinstance(error, Misshapen):
        return problem.result(mode, Status.FAIL, str(error), mode=mode)
    if error is not None:
        return problem.result(
            mode, Status.ERROR, f"Differentiating in {_arguments(problem)} raises {blame(error)}", mode=mode
        )

    has_nan = any(np.isnan(y).any() for y in problem.subject.value)
    subject = problem.subject if has_nan else problem.widest(mode)
    found = judge(site_of(problem, subject), mode)
    if problem.binding.cut and found.status is Status.PASS:
        reason = "No result requires grad, and none depends on the arguments: there is nothing to differentiate."
        return problem.result(mode, Status.SKIPPED, reason, mode=mode)
    problem.verified |= found.verified
    if subject is problem.subject and problem.why_narrow:
        found.notes += (f"differenced in {problem.dtype}, since {problem.why_narrow}",)
    return as_result(problem, mode, mode, found)
