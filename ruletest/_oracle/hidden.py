"""Whether a float64 function computes in float32 inside, where the point itself does not show it.

In a saturated softmax the largest term stays on one stair while the small ones move, so short steps converge on a
slope that lacks it. The stairs show at an ordinary point, and the rounding found there holds here too.
"""

from __future__ import annotations

import numpy as np

from .._comparison import HIDDEN
from .._subject.leaves import Vector, epsilon, largest
from .field import Bundle, Field
from .inquiry import Fault

SINGLE = epsilon("float32")
WIDEST = 2**16  # roundings of the outputs, over the entries' size: no stair hides a steeper slope
SHRINKS = (1.0, 2.0**-3)  # of the point: nearer to zero, what saturates mostly does not
ASIDE = 0.3  # of the entries' size, to leave ties
FAINTEST = 2.0**-6  # of a rounding of the largest output
# Steps, in roundings of the entries.
WITHIN_A_STAIR, ACROSS_STAIRS, FAR = 2.0**-16, (13, 29), 500
SAME = 4  # samples of one rounding differ by less than this factor
SMOOTHER = 2**6  # on a stair, where mere noise would be as rough


def explains(fault: Fault) -> bool:
    """Whether the disagreement is small enough for float32 arithmetic, and the function shows some."""
    claim, field = fault.claim, fault.claim.site.field
    part, span = claim.part, claim.port.span
    if fault.weighing is None or field.rounding[span.start] >= SINGLE:
        return False
    if fault.weighing.beyond(1) * field.scale[part] > WIDEST * SINGLE * largest(field.y[span]):
        return False
    return any(_stairs(field, part, span, shrink) for shrink in SHRINKS)


def _stairs(field: Field, part: Bundle, span: slice, shrink: float) -> bool:
    aside = {other: (shrink - 1) * np.where(np.isfinite(x), x, 0.0) for other, x in field.x.items()}
    for other, direction in field.directions.items():
        aside[other] += ASIDE * shrink * field.scale[other] * direction

    def at(step: float) -> Vector:
        move = step * shrink * field.scale[part] * field.directions[part]
        return field.displaced({**aside, part: aside[part] + move})[span]

    centre = at(0.0)

    def bend(roundings: float) -> float:
        return largest(at(roundings * SINGLE) + at(-roundings * SINGLE) - 2 * centre)

    # Curvature and kinks bend more over a longer step, and rounding does not.
    size, near = largest(centre), max(map(bend, ACROSS_STAIRS))
    if not FAINTEST * SINGLE * size < near <= HIDDEN["float32"] * size:
        return False
    return bend(FAR) <= SAME * near and SMOOTHER * bend(WITHIN_A_STAIR) < near
