"""Judges one column of the Jacobian, each entry on its own scale. This is where a rule is shown to be wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import kinks
from .differences import Differences
from .estimates import Estimate
from .findings import Mismatch
from .formats import DOUBLE, SINGLE, Vector, finite, largest
from .function import Function, block_of
from .quotients import SHARP_BEND, STEP
from .residuals import Derivative, Residual
from .tolerances import ENTRY_TOLERANCE, RELATIVE_TOLERANCE

NOISE_GROWTH = 2**14  # A cancellation in the rule may enlarge the noise of an output by this factor.
NARROW_ROUNDINGS = 4  # A rule for a narrower dtype may be off by this many times the noise that this dtype would have.
NOISE_DISCOUNT = 4  # The measured noise is the largest of many samples, and so about this many times the usual one.
SMALL_ENTRY_ERRORS = 4  # An error estimate also samples the noise, so a small entry may be off by this many more.
ZERO_ROUNDINGS = 16  # Where the slope is zero, a rule may leave this many roundings of the block's largest slope.
MOST_SEQUENCES = 16  # A step sequence costs dozens of evaluations, so at most this many columns get one in a screening.
QUOTIENT_MARGIN = 4  # A plain quotient has no error estimate, so it must agree this many times within the tolerance.
SIDE_ROUNDING = 4 * DOUBLE / STEP  # Rounding alone can set the one-sided quotients apart by this share of the output.
KINK_RANGE = 1 / 2 + 64 * STEP  # A slope at a kink may be half the gap from its middle, plus a little for curvature.
TINY_ENTRY = 64  # An entry this many times smaller than its reach may move an output too little to show.
ONE_SIDED_NOISE = 2**10  # The one-sided quotient for a tiny entry is allowed this many times the outputs' noise.
BACKGROUND_SPREAD = 16  # The errors that an iteration leaves in one row may differ by this factor.
VISIBLE_CHANGE = 4  # A gap in the slope shows only over a step at which it changes the value by this many noises.
LONGEST_PERIOD = 2.0**-10  # A slope that swings only over a longer step than this is the function's visible shape.
SWING_SAMPLES = 5  # A quadratic trend takes up three samples of the slope, which leaves two to show a swing.
LEAST_SWING = 1 / 8  # So few samples miss the peaks of an oscillation, so a swing of this share of the gap is enough.
HIDDEN_ROUNDING = 2**14 * DOUBLE  # A cancellation in an output may hide a slope of this share of the largest input.
CLEAR_SLOPE = 2**14  # An output whose slope is this many times its error estimate follows its inputs smoothly.


@dataclass(frozen=True)
class Column:
    """What was learnt of a column that is not wrong."""

    unseen: Vector  # For each group of outputs, an error this large in a slope could have gone unseen.
    irregular: bool = False
    discrepancy: float = 0.0  # The rule is off by this share of its largest entry, which is within the tolerance.
    narrow: bool = False  # The function computes in float32 inside.


def tolerance(f: Function, size: Vector, steepest: Vector, noise: Vector, whole: Vector | float = 0.0) -> Vector:
    """The error that is not held against a slope of that size, in a block with that largest slope.

    It is max(t size, min(t steepest, max(1e-4 size, growth noise))), for the relative tolerance t. So every entry is
    held to t of the largest. A smaller one is held to its own size as well, but never finer than the noise of its
    output, as a cancellation in the rule may enlarge that. `whole` is the size of a complex slope's other part.
    """
    relative = max(RELATIVE_TOLERANCE, f.unseen)
    growth = max(NOISE_GROWTH, NARROW_ROUNDINGS * f.unseen / f.epsilon)
    of_entry = np.maximum(ENTRY_TOLERANCE * np.maximum(size, whole), growth * noise)
    floor = np.minimum(relative * steepest, of_entry)
    return np.asarray(np.maximum(np.maximum(relative * size, floor), f.accuracy * np.maximum(size, steepest)))


def screen(differences: Differences, derivative: Derivative, entries: Sequence[int]) -> dict[int, Column]:
    """Judge the columns that plain quotients settle, and as many of the others as step sequences can be spared for."""
    columns = {entry: _by_quotients(differences, derivative, entry) for entry in entries}
    for entry in [entry for entry, column in columns.items() if column is None][:MOST_SEQUENCES]:
        columns[entry] = judge(differences, derivative, entry)
    return {entry: column for entry, column in columns.items() if column}


def _by_quotients(differences: Differences, derivative: Derivative, entry: int) -> Column | None:
    """Pass a column by plain quotients, or give None if it needs a step sequence."""
    f = differences.f
    direction = f.unit(entry)
    quotients, claimed = differences.quotients(direction), derivative.claimed(direction)
    steepest = _steepest(derivative, entry)
    noise = derivative.spread(f.output_epsilon * f.y_size)
    allowed = tolerance(f, np.abs(claimed), steepest, noise) / QUOTIENT_MARGIN
    if f.epsilon > DOUBLE or (differences.first.guarded & (quotients.change(STEP) == 0)).any():
        return None
    right, left = quotients.change(STEP) / STEP, quotients.change(-STEP) / -STEP
    bent = np.abs(right - left) > SHARP_BEND * np.abs(right + left) + SIDE_ROUNDING * f.y_size
    # Plain quotients cannot tell a kink from curvature, but the step sequence along all the entries can.
    if bent.any() and (differences.whole.usable & ~differences.whole.smooth)[bent].all():
        width = derivative.total(np.where(bent, np.abs(right - left) * KINK_RANGE, 0.0))
        if (np.abs(claimed - derivative.project((right + left) / 2)) <= allowed + width).all():
            return Column(derivative.by_group(allowed) / abs(direction[entry]), irregular=True)
    if not any((np.abs(claimed - derivative.project(quotient.slope)) <= allowed).all() for quotient in quotients):
        return None

    # The outputs that a small entry hardly moved may yet depend on it, as on a term added to larger ones.
    negligible = np.abs(claimed) * RELATIVE_TOLERANCE * STEP <= noise
    if (growth := f.reach[entry] / f.scale[entry]) > TINY_ENTRY and negligible.any():
        longer = f.outward(np.abs(direction) * growth)
        factor = longer[entry] / direction[entry]
        most = tolerance(f, np.abs(claimed * factor), steepest * abs(factor), ONE_SIDED_NOISE * noise)
        slope = differences.quotients(longer, one_sided=True).slope(STEP)
        if not (np.abs(claimed * factor - derivative.project(slope)) <= most)[negligible].all():
            return None
    return Column(derivative.by_group(allowed) / abs(direction[entry]))


def judge(differences: Differences, derivative: Derivative, entry: int) -> Column:
    """Judge a column by its step sequence. Raises `Mismatch` if the rule is wrong there."""
    f, direction = differences.f, differences.f.unit(entry)

    def wrong(estimate: Estimate) -> tuple[Derivative, Residual, int] | None:
        for suspect in _wrong_rows(differences, derivative, entry, estimate, suspect=True):
            for alone in derivative.isolated(direction, estimate, *suspect):
                for residual, row in _wrong_rows(differences, alone, entry, estimate):
                    if _is_background(differences, alone, entry, residual, row):
                        continue
                    if not _is_oscillation(alone, entry, estimate, residual, row):
                        return alone, residual, row
        return None

    # Each of these explanations costs more evaluations than the last, and is tried only if the rule still looks wrong.
    estimate, narrow = differences.estimate(direction), None
    if fault := wrong(estimate):
        fault = wrong(estimate := differences.estimate(direction, long=True))
    if (fault or not estimate.usable[estimate.moves].all()) and (narrowed := differences.narrowed(direction)):
        estimate, narrow = narrowed
        fault = wrong(estimate)
    if fault:
        fault = wrong(estimate := differences.widened(direction, estimate))
    if fault:
        alone, residual, row = fault
        witnesses = narrow.witnesses if narrow and narrow.epsilon[alone.outputs_of(row)].max() >= SINGLE else ()
        mismatch = Mismatch(alone, direction, estimate, residual, row, block_of(entry, f.inputs), entry, witnesses)
        if not kinks.meet(differences, mismatch):
            raise mismatch
        return Column(np.full(len(derivative.groups), np.inf), irregular=True)

    irregular = not (estimate.smooth | f.left_out).all()
    residual = derivative.residual(direction, estimate, estimate.usable)
    moving = derivative.total(estimate.moves * 1.0) > 0
    unseen = derivative.by_group(np.where(residual.valid, 3 * residual.error + residual.gaps, 0.0))
    unseen[derivative.by_group(moving * 1.0) > derivative.by_group((moving & residual.valid) * 1.0)] = np.inf
    significant = np.where(residual.gaps > 2 * residual.error, residual.gaps, 0.0)
    discrepancy = largest(significant / _steepest(derivative, entry))
    irregular |= bool((moving & ~residual.valid).any())
    return Column(unseen / abs(direction[entry]), irregular, discrepancy, narrow is not None)


def _is_background(differences: Differences, derivative: Derivative, entry: int, residual: Residual, row: int) -> bool:
    """Whether a small entry has only the error that its row's largest has too, and is allowed there.

    An iteration that stops at a tolerance leaves about the same absolute error in every entry, however small.
    """
    f = differences.f
    others = f.units - f.unit(entry)
    if not others.any() or residual.gaps[row] > RELATIVE_TOLERANCE * _steepest(derivative, entry)[row]:
        return False
    direction = f.unit(derivative.largest_term(others, slice(row, row + 1)))
    estimate = differences.estimate(direction)
    there = derivative.residual(direction, estimate, residual.outputs & estimate.smooth)
    is_real_but_allowed = 2 * there.error[row] < there.gaps[row] <= RELATIVE_TOLERANCE * there.size[row]
    return bool(is_real_but_allowed and residual.gaps[row] <= BACKGROUND_SPREAD * there.gaps[row])


def _is_oscillation(derivative: Derivative, entry: int, estimate: Estimate, residual: Residual, row: int) -> bool:
    """Whether the gap is the slope of an oscillation that is too small to show in the value.

    That is so for sin(x) in 1e20 + sin(x) at x = 1e7. Take the shortest step over which the gap would change the value
    by more than its noise. If the rule's own slope swings by about the gap over such steps, the gap averages out.
    It must do so over far longer steps too: the rule's own rounding beside a removable singularity dies away there.
    """
    direction, gap = derivative.f.unit(entry), residual.gaps[row]
    step = VISIBLE_CHANGE * derivative.spread(estimate.noise, residual.outputs)[row] / gap
    if not derivative.f.epsilon < step < LONGEST_PERIOD:
        return False

    def swings(step: float) -> bool:
        # The steps lie on one side, so that a kink at the point makes no swing, and a steady trend is no swing either.
        multiples = np.arange(1, SWING_SAMPLES + 1) ** np.sqrt(2)
        slopes = np.array(
            [derivative.claimed_after(step * t * direction, direction, residual.outputs, row) for t in multiples]
        )
        trend = np.polynomial.Polynomial.fit(multiples, finite(slopes), 2)(multiples)
        return bool(np.ptp(slopes - trend) > LEAST_SWING * gap)

    return swings(step) and swings(np.sqrt(step * LONGEST_PERIOD))


def _steepest(derivative: Derivative, entry: int) -> Vector:
    """For each row, how it would change with the entry's move if its slope were the largest of its block."""
    f = derivative.f
    return derivative.by_row(derivative.steepest(block_of(entry, f.inputs))) * abs(float(f.units[entry]))


def _wrong_rows(
    differences: Differences, derivative: Derivative, entry: int, estimate: Estimate, suspect: bool = False
) -> Iterator[tuple[Residual, int]]:
    """The worst row, and the worst for its size. With `suspect`, the rows that may be wrong are enough."""
    f, direction = differences.f, differences.f.unit(entry)
    # The range at a kink in one output must not cover an error in another, so the smooth ones count alone too.
    has_kink = (estimate.usable & ~estimate.smooth).any()
    choices = (estimate.smooth, estimate.usable) if has_kink else (estimate.smooth,)
    for outputs in choices:
        residual = derivative.residual(direction, estimate, outputs)
        if not (residual.gaps > 2 * residual.error).any():
            continue
        steepest = np.maximum(_steepest(derivative, entry), derivative.by_row(derivative.by_group(residual.size)))
        noise = derivative.spread(np.where(estimate.converged, estimate.noise, np.inf), outputs)
        noise = np.maximum(noise / NOISE_DISCOUNT, SMALL_ENTRY_ERRORS * residual.error / NOISE_GROWTH)
        # The size of one part of a complex slope is that of the whole.
        whole = derivative.total(f.other_parts(estimate.size), outputs)
        # What is declared holds for ordinary directions, and not for the weighted ones that find the suspects.
        strict = replace(f, accuracy=0.0, unseen=0.0) if suspect and f.declared else f
        allowed = 2 * residual.error + tolerance(strict, residual.size, steepest, noise, whole)
        if not suspect:
            hidden = _hidden_slopes(differences, estimate)
            allowed += np.minimum(derivative.spread(hidden, outputs), hidden.max()) * abs(f.units[entry])
            allowed += np.where(residual.size <= residual.error, ZERO_ROUNDINGS * f.epsilon * steepest, 0.0)
        if (wrong := residual.gaps > allowed if suspect else residual.beyond(allowed)).any():
            worst = (np.where(wrong, excess, -1.0) for excess in (residual.gaps, residual.gaps / allowed))
            yield from ((residual, row) for row in dict.fromkeys(int(np.argmax(excess)) for excess in worst))


def _hidden_slopes(differences: Differences, estimate: Estimate) -> Vector:
    """The slope that each output may have without showing it.

    An output that stays on one level, as 1 - tanh(20) does, says nothing of the numbers that cancelled in it. The
    largest in the problem stands in for them. One that follows its other inputs smoothly is on no such level.
    """
    f, whole = differences.f, differences.whole
    rounding = HIDDEN_ROUNDING * max(1.0, largest(f.x))
    follows = whole.smooth & ~whole.on_level & (whole.size > CLEAR_SLOPE * whole.error)
    on_low_level = estimate.on_level & (estimate.level <= rounding)
    saturated = (estimate.size <= estimate.error) & ~follows
    return np.asarray(np.maximum(f.cancelled, np.where(on_low_level | saturated, rounding, 0.0)))
