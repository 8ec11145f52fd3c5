"""Whether a float64 function computes in float32 inside, where the point itself does not show it.

In a saturated softmax the largest term stays on one stair while the small ones move, so short steps converge on a
slope that lacks it. Where terms cancel, the result is their rounding, and its own size says nothing of theirs.
The stairs show at an ordinary point, and so does the size of the terms.
"""

from __future__ import annotations

from .._comparison import HIDDEN
from .._subject.leaves import Vector, epsilon, largest
from .claims import Claim
from .inquiry import Fault
from .site import UNIT_RANGE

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
    if fault.weighing is None:
        return False
    claim, field = fault.claim, fault.claim.site.field
    own = largest(field.y[claim.port.span]) / field.scale[claim.part]
    # Large entries are large factors, and each derivative brings one more.
    stretch = np.power(max(1.0, max(map(largest, field.x.values())) / UNIT_RANGE), field.subject.order + 1)
    terms = max(own, stretch * max(largest(there.derivative) for there in around))
    return bool(fault.weighing.beyond(1) <= WIDEST * SINGLE * terms)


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
