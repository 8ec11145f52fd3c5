"""The true slope of a sketch's total along one direction, with an error: roughly, or from a step sequence."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._function import Directions
from .._numerics.estimates import estimate
from .._numerics.formats import DOUBLE
from .._numerics.precision import Precision
from .._numerics.quotients import SHORTER, Quotients
from .._numerics.steps import Sampler
from .sketch import ALONG, Sketch


@dataclass(frozen=True)
class Slope:
    """The true slope along a direction."""

    values: tuple[float, ...]  # Where the steps converge twice, a rule may match either.
    error: float
    step: float  # A plain central difference is good at this step.
    smooth: bool = True
    ladder: tuple[tuple[float, float], ...] = ()

    def gap(self, claimed: float) -> float:
        return min(abs(claimed - value) for value in self.values)


def rough_slope(quotients: Quotients, steps: tuple[float, float] = SHORTER) -> Slope:
    """From central quotients at a longer and a shorter step h. A kink at the point counts as error.

    The error is the gap between the two, plus (|f(x + h) - 2 f(x) + f(x - h)| + rounding) / h.
    """
    longer, shorter = (float(quotients.slope(step).sum()) for step in steps)
    bend = float((quotients.change(steps[1]) + quotients.change(-steps[1])).sum())
    rounding = DOUBLE * float(np.linalg.norm(quotients.f.y_size))
    error = abs(longer - shorter) + (abs(bend) + rounding) / steps[1]
    return Slope((longer,), error if longer and math.isfinite(error) else math.inf, steps[0])


def refined_slope(sketch: Sketch, direction: Directions, shortest: float, longest: float) -> Slope:
    """From a step sequence between these two steps."""
    f = sketch.line(direction, total=True)
    sampler = Sampler(f, ALONG, DOUBLE)
    sampler.steps = sampler.steps[sampler.steps > shortest]
    best = estimate(f, sampler.sequence(longest), Precision(f.output_epsilon, DOUBLE * f.y_size), f.y_size)
    plateaus = [best, best.other] if best.other else [best]
    values, error = tuple(float(each.value[0]) for each in plateaus), max(float(each.error[0]) for each in plateaus)
    return Slope(values, error, best.step, bool(best.smooth[0]), best.profile)
