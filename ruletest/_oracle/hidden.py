"""Whether a float64 function computes in float32 inside, where the point itself does not show it.

In a saturated softmax the largest term stays on one stair while the small ones move, so short steps converge on a
slope that lacks it. Where terms cancel, the result is their rounding, and its own size says nothing of theirs.
The stairs show at an ordinary point, and so does the size of the terms.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .._comparison import HIDDEN, ROUNDINGS
from .._subject.leaves import Vector, epsilon, largest
from .claims import Claim, TangentClaim
from .inquiry import Fault
from .site import UNIT_RANGE, Site

SINGLE = epsilon("float32")
WIDEST = 2**16  # roundings of the terms, over the entries' size: no stair hides a steeper slope
FAINTEST = 2.0**-6  # of a rounding of the largest output
# Steps, in roundings of the entries.
WITHIN_A_STAIR, ACROSS_STAIRS, FAR = 2.0**-16, (13, 29), 500
SAME = 4  # samples of one rounding differ by less than this factor
SMOOTHER = 2**6  # on a stair, where mere noise would be as rough


def witnesses(claim: Claim) -> list[Claim]:
    """The claim at those ordinary points that show float32 arithmetic."""
    if claim.port.epsilon >= SINGLE:
        return []
    found = filter(_stairs, map(claim.at, claim.site.ordinary))
    return [there for there in found if not there.site.subject.refusal(claim.mode)]


def could_explain(fault: Fault, around: list[Claim]) -> bool:
    """Whether the disagreement is small enough for the rounding of terms as large as the witnesses show."""
    claim, field = fault.claim, fault.claim.site.field
    own = largest(field.y[claim.port.span]) / field.scale[claim.part]
    steepest = WIDEST * SINGLE * max(own, _terms(claim.site, around))
    return fault.weighing is not None and fault.weighing.beyond(1) <= steepest


def inner_rounding(site: Site, inputs: Collection[int]) -> float:
    """What float32 arithmetic inside may leave in an entry of a tangent along these inputs; zero if none shows."""
    parts = [part for part in site.field.parts if any(i in inputs for i in part.indices)]
    claims = (TangentClaim(site, part, port) for part in parts for port in site.field.ports)
    around = [there for claim in claims for there in witnesses(claim)]
    return ROUNDINGS * SINGLE * _terms(site, around) if around else 0.0


def _terms(site: Site, around: list[Claim]) -> float:
    """The size of the derivative's terms. Large entries are large factors, and each derivative brings one more."""
    stretch = max(1.0, max(map(largest, site.field.x.values())) / UNIT_RANGE)
    return float(np.power(stretch, site.subject.order + 1)) * max(largest(there.derivative) for there in around)


def _stairs(claim: Claim) -> bool:
    field, part, span = claim.site.field, claim.part, claim.port.span

    def at(roundings: float) -> Vector:
        return field.displaced({part: claim.direction}, roundings * SINGLE * field.scale[part])[span]

    def bend(roundings: float) -> float:
        return largest(at(roundings) + at(-roundings) - 2 * field.y[span])

    # Curvature and kinks bend more over a longer step, and rounding does not.
    size, near = largest(field.y[span]), max(map(bend, ACROSS_STAIRS))
    if not FAINTEST * SINGLE * size < near <= HIDDEN["float32"] * size:
        return False
    return bend(FAR) <= SAME * near and SMOOTHER * bend(WITHIN_A_STAIR) < near
