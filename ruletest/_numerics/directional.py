"""The directional check: a few difference quotients that move all the entries at once, and can only pass a rule.

It accepts a residual that is below the rounding of a plain central difference, so that no wrong entry which such a
difference could show is drowned by the others. The residual must also be small beside the share of every input block.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .differences import Differences
from .findings import Coverage
from .formats import DOUBLE, Mask, Table, Vector, finite, norms, power_of_two
from .function import Function, block_max, block_peaks, expand, starts
from .quotients import LONG_STEP, STEP, Quotient
from .residuals import Derivative, Gradients, LinearMap, Tangents
from .tolerances import CANCELLATION, DISTINCT, FEW, MARGIN, RELATIVE_TOLERANCE, ROUNDINGS

# An entry's step may grow by this factor, and even the longest quotient then leaves it on its side of zero.
GROWTH = LONG_STEP / (2 * DISTINCT * STEP)


def check(differences: Differences, rule: LinearMap) -> Coverage | None:
    """None if the quotients do not settle it."""
    f = differences.f
    if f.epsilon > DOUBLE or differences.first.dormant.any():
        return None
    found = (_forward if rule.forward else _reverse)(differences, rule)
    if found is None or not _is_constant(differences, found[1]):
        return None
    resolution, constant = found
    return Coverage(np.maximum(resolution, RELATIVE_TOLERANCE), constant, np.zeros_like(constant), resolution * 0)


def _agree(
    derivative: Derivative,
    direction: Vector,
    quotients: Iterable[Quotient],
    most: Vector | float = np.inf,
    terms: Vector | None = None,
) -> Vector | None:
    """What was allowed for each row, if some quotient is within its own rounding of the rule, and within `most`."""
    claimed = derivative.claimed(direction)
    for quotient in quotients if np.isfinite(claimed).all() else ():
        rounding = quotient.rounding * (quotient.terms if terms is None else np.maximum(quotient.terms, terms))
        allowed = np.minimum(derivative.spread(rounding), most * quotient.coarseness)
        if (np.abs(claimed - derivative.project(quotient.slope)) <= allowed).all():
            return allowed
    return None


def _weakest(shares: Table) -> Vector:
    """For each group of outputs, the least share that is not zero."""
    least = np.where(shares > 0, shares, np.inf).min(axis=1)
    return finite(least)


def _forward(differences: Differences, rule: LinearMap) -> tuple[Vector, Mask] | None:
    f, count = differences.f, len(differences.f.inputs)
    tangents = Tangents(f, rule)
    # A JVP does not tell the blocks' shares apart, but while they are few, one evaluation for each does.
    parts = [f.within(block) for block in range(count if count <= FEW else 0)]
    changes = [f.change(part, STEP) for part in parts] if len(parts) > 1 else [differences.first.change(STEP)]
    shares = np.stack([tangents.by_group(np.abs(change)) / STEP for change in changes], axis=1)
    most = tangents.by_row(RELATIVE_TOLERANCE / DISTINCT * _weakest(shares))
    # Among many sums, some are small by chance and so is their slope. Every change that is at hand shows their terms.
    seen = differences.terms + sum(np.abs(change) for change in changes) / STEP
    if not np.isfinite(shares).all() or _agree(tangents, f.relative, differences.first, most, seen) is None:
        return None

    # A small entry may be added to larger numbers. Its step then grows, as far as the claimed slopes call for.
    if (small := (f.reach > DISTINCT * f.scale) & (f.tangent != 0)).any():
        direction = f.outward(f.reach * small)
        claimed, terms = np.abs(tangents.claimed(direction)), differences.terms
        excess = power_of_two(max(1.0, float(finite(claimed / terms).max())))
        if (f.reach > MARGIN * excess * f.scale)[small].any():
            direction /= excess
            if _agree(tangents, direction, differences.quotients(direction, one_sided=True), terms=seen) is None:
                return None
    resolution = np.full(count, RELATIVE_TOLERANCE / FEW * STEP / differences.first.latest)
    return resolution, np.broadcast_to(~shares.any(axis=0), count)


def _reverse(differences: Differences, rule: LinearMap) -> tuple[Vector, Mask] | None:
    f = differences.f
    gradients = Gradients(f, rule, differences.terms)
    matrix = np.abs(gradients.matrix())
    overall = norms(matrix * f.scale, [0])
    if _agree(gradients, f.relative, differences.first, RELATIVE_TOLERANCE / DISTINCT * overall[:, 0]) is None:
        return None

    lengths, weak = equal_shares(f, matrix)
    direction = second_direction(f, lengths)
    terms = matrix * np.abs(direction)
    shares = norms(terms, starts(f.inputs))
    shares[shares <= CANCELLATION * DOUBLE * overall] = 0
    most = RELATIVE_TOLERANCE / MARGIN * _weakest(shares)
    if (allowed := _agree(gradients, direction, differences.quotients(direction), most)) is None:
        return None
    if weak.any() and _agree(gradients, probe := f.outward(weak), differences.quotients(probe, True)) is None:
        return None
    resolution = np.where(shares > 0, 2 * allowed[:, None] / block_max(terms, f.inputs), 0.0).max(axis=0)
    return resolution, np.asarray(~shares.any(axis=0))


def second_direction(f: Function, lengths: Vector) -> Vector:
    """A direction with other random signs than the first one's, so that an error cannot cancel in both."""
    random_bit = (f.tangent * (2 * DISTINCT)).astype(np.int16) & 1
    return f.direction(lengths * (1 - 2 * random_bit))


def equal_shares(f: Function, slopes: Table) -> tuple[Vector, Vector]:
    """Step lengths that give each block, and each entry in it, about the same share of the claimed change.

    The second result holds the lengths for a probe of their own, for the entries that claim too little even so.
    """
    rows = norms(slopes * f.scale, [0])
    slope = (slopes / np.where(rows > 0, rows, 1.0)).max(axis=0)
    blocks = norms(slope * f.scale, starts(f.inputs))
    counts = [block.stop - block.start for block in f.inputs]
    goal = expand(np.maximum(blocks, np.sort(blocks)[blocks.size // 2]) / np.sqrt(counts), f.inputs)
    wanted = np.fmin(np.maximum(goal / slope, f.scale), f.reach)  # An entry without a slope gets its reach.
    lengths = np.minimum(wanted, GROWTH * f.scale)
    return lengths, np.where((DISTINCT * slope * lengths <= goal) & (f.tangent != 0), wanted, 0.0)


def _is_constant(differences: Differences, blocks: Mask) -> bool:
    """Whether even a long step in these blocks, to one side or the other, changes the outputs only by rounding."""
    f = differences.f
    if not blocks.any():
        return True
    direction = f.outward(f.reach * expand(blocks, f.inputs))
    rounding = ROUNDINGS * DOUBLE * block_peaks(differences.terms, f.outputs)
    return any((np.abs(f.change(direction, step)) <= rounding).all() for step in (LONG_STEP, -LONG_STEP))
