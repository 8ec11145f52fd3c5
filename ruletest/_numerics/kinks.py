"""What a rule must still get right where the function is not smooth: the sum of slopes at a tie, and being finite."""

from __future__ import annotations

import numpy as np
from numpy.random import default_rng

from .differences import Differences
from .estimates import Estimate
from .findings import Mismatch
from .formats import Mask, Vector, largest, rounded
from .function import block_max, block_of, expand
from .residuals import Derivative, Gradients

OVERFLOWING = 1e290  # A slope so near the end of the range may well be infinite in a right rule.
TIE_TOLERANCE = 1e-3  # The rule's noise cannot be measured at a tie, so only an error above this share counts there.
TIE_ROUNDINGS = 16  # In a narrow dtype, the sum of the slopes at a tie may be off by this many roundings instead.
TIE_ERRORS = 8  # No single entry confirms an error at a tie, so it must exceed this many error estimates.
MOST_NON_FINITE_ENTRIES = 4  # Each costs a long step sequence, so only this many entries of a gradient are examined.
MOST_NON_FINITE_BLOCKS = 8  # A tangent does not tell which input block is at fault, so up to this many are examined.
BESIDE = 2.0**-12  # A step of this share leaves every kink at the point, and meets hardly another.
SIDES = 32  # Among this many such steps, some lead to another side of the kinks than one entry's own steps do.
OF_GAP = 1 / 8  # A slope beside the point bears on a gap if it is out of range by this share of the gap.
MIXTURE = 4  # What the chain rule makes of kinks that meet is at most this many times the steepest slope beside them.


def meet(differences: Differences, mismatch: Mismatch) -> bool:
    """Whether several kinks meet in the mismatched entry, so that its one-sided slopes bound nothing.

    Beside one kink the slope lies between the left one and the right one. Where kinks meet, as in a sum of ReLUs at
    zero, each side has a mixture of its own, and the chain rule gives yet another.
    """
    f, derivative, direction, row = differences.f, mismatch.derivative, mismatch.direction, mismatch.row
    if (differences.whole.smooth | f.left_out).all():
        return False
    outputs, least = mismatch.residual.outputs, OF_GAP * mismatch.residual.gaps[row]
    alone, rng, slopes = derivative.residual(direction, differences.estimate(direction), outputs), default_rng(0), []
    for _ in range(SIDES):
        step = BESIDE * f.scale * rng.uniform(-1, 1, f.x.size)
        slopes.append(derivative.claimed_after(step, direction, outputs, row))
        outside = np.abs(slopes - alone.centre[row]).max() - alone.width[row]
        if min(outside, np.ptp(slopes)) > least and abs(alone.got[row]) <= MIXTURE * np.abs(slopes).max():
            return True
    return False


def check_ties(differences: Differences, derivative: Derivative, movable: Mask) -> None:
    """Raise `Mismatch` unless the rule is right along moves that keep each tie, where the function is smooth.

    So the gradients of minimum(a, b) at a tie must add up to 1. Zeros move apart from the rest, since they are often
    kinks themselves.
    """
    f = differences.f
    _, first, which, counts = np.unique(np.abs(f.x), return_index=True, return_inverse=True, return_counts=True)
    tied = movable & (counts[which] > 1)
    together = rounded(f.relative[first][which] * np.where(f.x < 0, -1.0, 1.0), f.dtype)
    for chosen in (tied & (f.x != 0), tied & (f.x == 0)):
        if chosen.any():
            direction = together * chosen
            estimate = differences.estimate(direction)
            mismatch = _gross_error(differences, derivative, direction, estimate)
            if mismatch and _gross_error(differences, derivative, direction, differences.widened(direction, estimate)):
                raise mismatch


def _gross_error(
    differences: Differences, derivative: Derivative, direction: Vector, estimate: Estimate
) -> Mismatch | None:
    f = differences.f
    outputs = estimate.smooth & estimate.converged & ~estimate.on_level & differences.whole.usable
    residual, shares = derivative.residual(direction, estimate, outputs), derivative.shares(direction)
    largest_share = np.maximum(shares, derivative.shares(f.relative)).max(axis=1)
    relative = max(TIE_TOLERANCE, f.declared, TIE_ROUNDINGS * f.epsilon)
    allowed = relative * np.maximum(derivative.by_row(largest_share), residual.size)
    allowed += f.cancelled * np.abs(direction).sum()
    # The rule's measured noise takes no part, since the moves that measure it break the ties.
    if not (wrong := residual.gaps > TIE_ERRORS * residual.error + allowed).any():
        return None
    row, block = int(np.argmax(np.where(wrong, residual.gaps, -1.0))), int(shares.max(axis=0).argmax())
    return Mismatch(derivative, direction, estimate, residual, row, block, None, at_tie=True)


def check_finite(differences: Differences, derivative: Derivative, blocks: Mask) -> Mask:
    """The input blocks in which the rule is not finite. Raises `Mismatch` if the function is surely smooth there."""
    f, whole = differences.f, differences.whole
    probes: list[tuple[Vector, int | None]]
    if isinstance(derivative, Gradients):
        derivative = derivative if np.isfinite(derivative.matrix()).all() else derivative.plain
        entries = ~np.isfinite(derivative.matrix()).all(axis=0) & (f.tangent != 0) & expand(blocks, f.inputs)
        not_finite = block_max(entries * 1.0, f.inputs) > 0
        probes = [(f.unit(entry), entry) for entry in map(int, np.flatnonzero(entries)[:MOST_NON_FINITE_ENTRIES])]
    else:
        not_finite = blocks & ~np.isfinite(derivative.claimed(f.relative))[~f.left_out].all()
        probes = [(f.within(int(block)), None) for block in np.flatnonzero(not_finite)[:MOST_NON_FINITE_BLOCKS]]

    # Zero times infinity spreads a NaN from a singular output to any other.
    if not whole.usable.all():
        return not_finite
    for direction, entry in probes:
        estimate = differences.estimate(direction, long=True)
        smooth = whole.smooth & whole.converged & estimate.smooth & estimate.converged
        smooth &= np.maximum(estimate.size, estimate.error) < OVERFLOWING * largest(direction)
        if entry is not None:  # A gradient sums over the outputs, so all that the entry reaches must be smooth.
            reached = estimate.moves | ~estimate.moves.any()
            smooth |= smooth[reached].all()
            smooth &= smooth.all() and not differences.coupling(direction, estimate).any()
        residual = derivative.residual(direction, estimate, smooth)
        rows = ~np.isfinite(residual.got) & (derivative.total(smooth * 1.0) > 0)
        if rows.any() and estimate.usable.all():
            block = block_of(int(np.flatnonzero(direction)[0]), f.inputs)
            raise Mismatch(derivative, direction, estimate, residual, int(np.argmax(rows)), block, entry)
    return not_finite
