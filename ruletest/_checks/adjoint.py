"""<w, Jv> = <J*w, v>: the two modes agree with each other, with no differencing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._evaluator import MODES, Directions, Evaluator
from .._numerics.formats import Host, Vector, norm, reals
from .._numerics.tolerances import COARSEST, MARGIN
from .._references import Comparison
from .._results import Evidence
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target


def needs(target: Target) -> str | None:
    if target.kernel:
        return "each mode is held against the reference, which implies this"
    missing = [mode for mode in MODES if mode not in target.modes]
    return f"it needs both modes, and {missing[0]} mode does not run" if missing else None


def run(target: Target) -> Iterator[Outcome]:
    evaluator = target.own if any(target.wide.refusal(mode) for mode in MODES) else target.wide
    every = range(len(evaluator.inputs))
    # A few arguments each get a JVP of their own, so that a large one cannot hide a small one.
    groups = [[i] for i in every] if len(every) <= MARGIN else [list(every)]
    yield Experiment(lambda: (_identity(target, evaluator, group) for group in groups), "a JVP in one argument", "both")


def _terms(directions: Directions, others: Sequence[Host]) -> Vector:
    pairs = zip(directions, others, strict=True)
    return np.concatenate([reals(given) * reals(other) for given, other in pairs if given is not None])


def _identity(target: Target, evaluator: Evaluator, group: list[int]) -> Outcome:
    reverse = evaluator.sample("reverse")
    tangents: Directions = evaluator.directions("forward")
    if len(group) < len(tangents):
        tangents = [given if i in group else None for i, given in enumerate(tangents)]
    left = _terms(reverse.directions, evaluator.derive("forward", tangents))
    right = _terms(tangents, reverse.derivative)
    if not (np.isfinite(left).all() and np.isfinite(right).all()):
        return Vacuous("a derivative is not finite")
    scale, gap = max(norm(left), norm(right)), abs(float(left.sum() - right.sum()))
    allowed = evaluator.tolerance * scale
    if gap > allowed:
        gradients = evaluator.noise("reverse", reverse.directions)
        allowed += norm(np.concatenate([*evaluator.noise("forward", tangents), *(gradients[i] for i in group)]))
    if gap > allowed:
        allowed += target.differences(evaluator).rounding_inside() * float(np.sqrt(left.size + right.size))
    where = ", ".join(evaluator.inputs[i].path for i in group[:MARGIN])
    if gap > allowed:
        values = float(left.sum()), float(right.sum())
        words = f"In {where}:  <w, Jv> {values[0]:.10g}   <J*w, v> {values[1]:.10g} +- {allowed:.0e}"
        return Comparison(
            fault=f"{words}\nThe two modes disagree.", evidence=Evidence(where, *values, allowed, gap / scale)
        )
    if allowed > COARSEST * scale:
        return Vacuous(f"the derivative in {where} is all rounding")
    return Comparison(allowed / scale if scale else evaluator.tolerance)


CHECK = Check("adjoint", run, needs=needs, compares_routes=True)
