"""The true slope of a sketch's total along one direction, with an error: roughly, or from a step sequence."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._function import Directions
from .._numerics import steps
from .._numerics.estimates import estimate
from .._numerics.formats import DOUBLE
from .._numerics.precision import Precision
from .._numerics.quotients import SHORTER, Quotients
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
    """From plain quotients at a longer and a shorter step. A kink at the point counts as error."""
    longer, shorter = (float(quotients.slope(step).sum()) for step in steps)
    bend = float((quotients.change(steps[1]) + quotients.change(-steps[1])).sum())
    rounding = DOUBLE * float(np.linalg.norm(quotients.f.y_size))
    error = abs(longer - shorter) + (abs(bend) + rounding) / steps[1]
    return Slope((longer,), error if longer and math.isfinite(error) else math.inf, steps[0])


def refined_slope(sketch: Sketch, direction: Directions, shortest: float, longest: float) -> Slope:
    f = sketch.line(direction, total=True)
    line = steps.Line(f, ALONG, DOUBLE)
    line.steps = line.steps[line.steps > shortest]
    found = estimate(f, line.sequence(longest), Precision(f.output_epsilon, DOUBLE * f.y_size), f.y_size)
    plateaus = [each for each in (found, found.other) if each]
    error = max(float(each.error[0]) for each in plateaus)
    return Slope(
        tuple(float(each.value[0]) for each in plateaus), error, found.step, bool(found.smooth[0]), found.profile
    )
