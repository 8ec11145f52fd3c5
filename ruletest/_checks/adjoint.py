"""<w, Jv> = <J*w, v>: the two modes agree with each other, with no differencing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._function import MODES, Directions, Evaluator
from .._numerics.formats import norm
from .._numerics.noise import pooled
from .._results.result import Evidence
from .._truth import Comparison, Noise, tolerance
from .._truth.directional import only
from .._truth.sketch import products
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target

MOST_ALONE = 4  # This many arguments each get a JVP of their own, so that a large one cannot hide a small one.


def needs(target: Target) -> str | None:
    missing = [mode for mode in MODES if mode not in target.modes]
    return f"it needs both modes, and {missing[0]} mode does not run" if missing else None


def run(target: Target) -> Iterator[Outcome]:
    target = target.held
    evaluator = target.own if any(target.wide.refusal(mode) for mode in MODES) else target.wide
    every = range(len(evaluator.inputs))
    groups = [[i] for i in every] if len(every) <= MOST_ALONE else [list(every)]
    yield Experiment(lambda: (_identity(target, evaluator, group) for group in groups), "a JVP in one argument", "both")


def _identity(target: Target, evaluator: Evaluator, group: list[int]) -> Outcome:
    reverse = evaluator.sample("reverse")
    tangents: Directions = evaluator.directions("forward")
    if len(group) < len(tangents):
        tangents = only(tangents, group)
    left = products(evaluator.space, evaluator.derive("forward", tangents), reverse.directions)
    right = products(evaluator.space, reverse.derivative, tangents)
    values = float(left.sums.sum()), float(right.sums.sum())
    if not np.isfinite(values).all():
        return Vacuous("a derivative is not finite")
    scale, gap = max(norm(left.norms), norm(right.norms)), abs(values[0] - values[1])
    allowed = tolerance(evaluator) * scale
    # Each of these allowances costs calls, so it is measured only if it is needed.
    if gap > allowed:
        noises = *Noise(evaluator, "forward", tangents).per_entry(), *Noise.of(evaluator, "reverse").per_entry(group)
        allowed += norm(np.concatenate(list(map(pooled, noises))))
    if gap > allowed:
        allowed += target.truth.differences(evaluator).rounding_inside() * float(np.sqrt(evaluator.size))
    where = ", ".join(evaluator.inputs[i].path for i in group[:MOST_ALONE])
    if gap > allowed:
        words = f"In {where}:  <w, Jv> {values[0]:.10g}   <J*w, v> {values[1]:.10g} +- {allowed:.0e}"
        evidence = Evidence(where, *values, allowed, gap / scale)
        return Comparison(fault=f"{words}\nThe two modes disagree.", evidence=evidence)
    if allowed > max(evaluator.coarsest, evaluator.accuracy) * scale:
        return Vacuous(f"the derivative in {where} is all rounding")
    return Comparison(allowed / scale if scale else tolerance(evaluator))


CHECK = Check("adjoint", run, needs=needs, compares_routes=True)
