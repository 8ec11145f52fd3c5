"""<w, Jv> = <J*w, v>: the two modes agree with each other, with no differencing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._comparison import COARSEST, line, noise
from .._oracle import inner_rounding
from .._problem import Problem
from .._results import Evidence, Result, Status
from .._subject import MODES, Host, Subject
from .._subject.leaves import Vector, largest, reals
from ._first_order import site_of

CHECK = "adjoint"
MOST_SEPARATE = 4  # arguments that each get a JVP of their own, so that a large one cannot hide a small one


def run(problem: Problem) -> Iterator[Result]:
    if missing := [mode for mode in MODES if mode not in problem.modes()]:
        status = Status.ERROR if CHECK in problem.case.require else Status.SKIPPED
        yield problem.result(CHECK, status, f"it needs both modes, and {missing[0]} mode does not run")
        return
    subject = problem.subject if any(problem.wide.refusal(mode) for mode in MODES) else problem.wide
    every = range(len(subject.inputs))
    groups = [[i] for i in every] if len(every) <= MOST_SEPARATE else [list(every)]
    try:
        outcomes = [_hold(problem, subject, group) for group in groups]
    except Exception as error:
        yield problem.refused(CHECK, "both", error, "a JVP in one argument")
        return
    order = (Status.FAIL, Status.PASS, Status.INCONCLUSIVE, Status.SKIPPED)
    yield min(outcomes, key=lambda result: (order.index(result.status), -(result.resolution or 0)))


def _terms(seeds: Sequence[Host | None], others: Sequence[Host]) -> Vector:
    pairs = zip(seeds, others, strict=True)
    return np.concatenate([reals(seed) * reals(other) for seed, other in pairs if seed is not None])


def _hold(problem: Problem, subject: Subject, group: list[int]) -> Result:
    reverse = subject.sample("reverse")
    tangents = [seed if i in group else None for i, seed in enumerate(subject.seeds("forward"))]
    alone = len(group) == len(tangents)
    pushed = subject.sample("forward").derivative if alone else subject.derive("forward", tangents)
    left, right = _terms(reverse.seeds, pushed), _terms(tangents, reverse.derivative)
    if not (np.isfinite(left).all() and np.isfinite(right).all()):
        return problem.result(CHECK, Status.SKIPPED, "a derivative is not finite", mode="both")
    top = max(largest(left), largest(right)) or 1.0
    scale = top * max(float(np.linalg.norm(left / top)), float(np.linalg.norm(right / top)))
    gap, allowed = abs(float(left.sum() - right.sum())), line(subject) * scale
    if gap > allowed:
        jitter = noise(subject, "forward", tangents), noise(subject, "reverse", reverse.seeds)
        allowed += top * float(np.linalg.norm(np.concatenate([*jitter[0], *(jitter[1][i] for i in group)]) / top))
    if gap > allowed:
        allowed += inner_rounding(site_of(problem, subject), group) * float(np.sqrt(left.size + right.size))
    where = ", ".join(subject.inputs[i].path for i in group[:MOST_SEPARATE])
    if gap > allowed:
        values = float(left.sum()), float(right.sum())
        reason = f"In {where}:  <w, Jv> {values[0]:.10g}   <J*w, v> {values[1]:.10g} +- {allowed:.0e}"
        evidence = Evidence(where, *values, allowed, gap / scale)
        return problem.result(CHECK, Status.FAIL, f"{reason}\nThe two modes disagree.", mode="both", evidence=evidence)
    if allowed > COARSEST * scale:
        return problem.result(CHECK, Status.INCONCLUSIVE, f"the derivative in {where} is all rounding", mode="both")
    return problem.result(CHECK, Status.PASS, mode="both", resolution=allowed / scale if scale else line(subject))
