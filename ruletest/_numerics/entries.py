"""Judges one column of the Jacobian, each entry on its own scale. This is where a rule is shown to be wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .differences import Differences
from .estimates import Estimate
from .findings import Mismatch
from .formats import DOUBLE, SINGLE, Vector, finite, largest
from .function import Function, block_of
from .quotients import STEP
from .residuals import Derivative, Residual
from .tolerances import CANCELLATION, DISTINCT, ENTRY_TOLERANCE, FEW, MARGIN, RELATIVE_TOLERANCE, ROUNDINGS


@dataclass(frozen=True)
class Column:
    """What was learnt of a column that is not wrong."""

    unseen: Vector  # For each group of outputs, an error this large in a slope could have gone unseen.
    irregular: bool = False
    discrepancy: float = 0.0  # The rule is off by this share of its largest entry, which is within the tolerance.
    narrow: bool = False  # The function computes in float32 inside.


def tolerance(f: Function, size: Vector, steepest: Vector, noise: Vector, whole: Vector | float = 0.0) -> Vector:
    """The error that is not held against a slope of that size, in a block with that largest slope.

    Every entry is held to the relative tolerance of the largest. A smaller one is held to its own size as well, but
    never finer than the noise of its output, as a cancellation in the rule may enlarge that.
    """
    relative = max(RELATIVE_TOLERANCE, f.unseen)
    own = np.maximum(
        ENTRY_TOLERANCE * np.maximum(size, whole), max(CANCELLATION, MARGIN * f.unseen / f.epsilon) * noise
    )
    floor = np.minimum(relative * steepest, own)
    return np.asarray(np.maximum(np.maximum(relative * size, floor), f.accuracy * np.maximum(size, steepest)))


def screen(differences: Differences, derivative: Derivative, entries: Sequence[int]) -> dict[int, Column]:
    """Judge the columns that plain quotients settle, and as many of the others as step sequences can be spared for."""
    columns = {entry: _by_quotients(differences, derivative, entry) for entry in entries}
    for entry in [entry for entry, column in columns.items() if column is None][: 2 * FEW]:
        columns[entry] = judge(differences, derivative, entry)
    return {entry: column for entry, column in columns.items() if column}


def _by_quotients(differences: Differences, derivative: Derivative, entry: int) -> Column | None:
    f = differences.f
    direction = f.unit(entry)
    quotients, claimed = differences.quotients(direction), derivative.claimed(direction)
    steepest = _steepest(derivative, entry)
    noise = derivative.spread(f.output_epsilon * f.y_size)
    allowed = tolerance(f, np.abs(claimed), steepest, noise) / MARGIN
    if f.epsilon > DOUBLE or (differences.first.dormant & (quotients.change(STEP) == 0)).any():
        return None
    right, left = quotients.change(STEP) / STEP, quotients.change(-STEP) / -STEP
    bent = np.abs(right - left) > np.abs(right + left) / DISTINCT + MARGIN * DOUBLE / STEP * f.y_size
    # Plain quotients cannot tell a kink from curvature, but the step sequence along all the entries can.
    if bent.any() and (differences.whole.usable & ~differences.whole.smooth)[bent].all():
        width = derivative.total(np.where(bent, np.abs(right - left) * (1 / 2 + DISTINCT * STEP), 0.0))
        if (np.abs(claimed - derivative.project((right + left) / 2)) <= allowed + width).all():
            return Column(derivative.by_group(allowed) / abs(direction[entry]), irregular=True)
    if not any((np.abs(claimed - derivative.project(quotient.slope)) <= allowed).all() for quotient in quotients):
        return None

    # The outputs that a small entry hardly moved may yet depend on it, as on a term added to larger ones.
    faint = np.abs(claimed) * RELATIVE_TOLERANCE * STEP <= noise
    if (growth := f.reach[entry] / f.scale[entry]) > DISTINCT and faint.any():
        longer = f.outward(np.abs(direction) * growth)
        factor = longer[entry] / direction[entry]
        most = tolerance(f, np.abs(claimed * factor), steepest * abs(factor), ROUNDINGS * DISTINCT * noise)
        slope = differences.quotients(longer, one_sided=True).slope(STEP)
        if not (np.abs(claimed * factor - derivative.project(slope)) <= most)[faint].all():
            return None
    return Column(derivative.by_group(allowed) / abs(direction[entry]))


def judge(differences: Differences, derivative: Derivative, entry: int) -> Column:
    """Judge a column by its step sequence. Raises `Mismatch` if the rule is wrong there."""
    f, direction = differences.f, differences.f.unit(entry)

    def wrong(estimate: Estimate) -> tuple[Derivative, Residual, int] | None:
        for residual, row in _wrong_rows(differences, derivative, entry, estimate, suspect=True):
            for alone in derivative.isolated(direction, estimate, residual, row):
                for found in _wrong_rows(differences, alone, entry, estimate):
                    if not (
                        _is_background(differences, alone, entry, *found) or _is_ripple(alone, entry, estimate, *found)
                    ):
                        return alone, *found
        return None

    # Each of these explanations costs more evaluations than the last, and is tried only if the rule still looks wrong.
    estimate, narrow = differences.estimate(direction), None
    if found := wrong(estimate):
        found = wrong(estimate := differences.estimate(direction, long=True))
    if (found or not estimate.usable[estimate.moves].all()) and (narrowed := differences.narrowed(direction)):
        estimate, narrow = narrowed
        found = wrong(estimate)
    if found:
        found = wrong(estimate := differences.widened(direction, estimate))
    if found:
        alone, residual, row = found
        witnesses = narrow.witnesses if narrow and narrow.epsilon[alone.outputs_of(row)].max() >= SINGLE else ()
        raise Mismatch(alone, direction, estimate, residual, row, block_of(entry, f.inputs), entry, witnesses)

    irregular = not (estimate.smooth | f.left_out).all()
    residual = derivative.residual(direction, estimate, estimate.usable)
    moving = derivative.total(estimate.moves * 1.0) > 0
    unseen = derivative.by_group(np.where(residual.valid, 3 * residual.error + residual.gaps, 0.0))
    unseen[derivative.by_group(moving * 1.0) > derivative.by_group((moving & residual.valid) * 1.0)] = np.inf
    real = np.where(residual.gaps > 2 * residual.error, residual.gaps, 0.0)
    discrepancy = largest(real / _steepest(derivative, entry))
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
    gap = there.gaps[row] * (2 * there.error[row] < there.gaps[row] <= RELATIVE_TOLERANCE * there.size[row])
    return bool(residual.gaps[row] <= ROUNDINGS * gap)


def _is_ripple(derivative: Derivative, entry: int, estimate: Estimate, residual: Residual, row: int) -> bool:
    """Whether the rule's slope swings by as much as the gap within the least step over which the gap could show.

    It is then the slope of a ripple below the value's rounding, as that of sin(x) is in 1e20 + sin(x) at x = 1e7.
    """
    direction, gap = derivative.f.unit(entry), residual.gaps[row]
    step = MARGIN * derivative.spread(estimate.noise, residual.outputs)[row] / gap
    if not derivative.f.epsilon < step < ROUNDINGS / CANCELLATION:
        return False
    # The steps lie on one side, so that a kink at the point makes no swing, and a steady trend is no swing either.
    multiples = np.arange(1, MARGIN + 2) ** np.sqrt(2)
    slopes = np.array(
        [derivative.claimed_after(step * t * direction, direction, residual.outputs, row) for t in multiples]
    )
    trend = np.polynomial.Polynomial.fit(multiples, finite(slopes), 2)(multiples)
    return bool(np.ptp(slopes - trend) > gap / FEW)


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
    for outputs in (estimate.smooth, estimate.usable)[: 1 + bool((estimate.usable & ~estimate.smooth).any())]:
        residual = derivative.residual(direction, estimate, outputs)
        if not (residual.gaps > 2 * residual.error).any():
            continue
        steepest = np.maximum(_steepest(derivative, entry), derivative.by_row(derivative.by_group(residual.size)))
        noise = derivative.spread(np.where(estimate.converged, estimate.noise, np.inf), outputs)
        # The measured noise already has its margin, and the error estimate is another sample of it.
        noise = np.maximum(noise / MARGIN, MARGIN * residual.error / CANCELLATION)
        # The size of one part of a complex slope is that of the whole.
        whole = derivative.total(f.other_parts(estimate.size), outputs)
        # What is declared holds for ordinary directions, and not for the weighted ones that find the suspects.
        strict = replace(f, accuracy=0.0, unseen=0.0) if suspect and f.declared else f
        allowed = 2 * residual.error + tolerance(strict, residual.size, steepest, noise, whole)
        if not suspect:
            hidden = _hidden_slopes(differences, estimate)
            allowed += np.minimum(derivative.spread(hidden, outputs), hidden.max()) * abs(f.units[entry])
            allowed += np.where(residual.size <= residual.error, ROUNDINGS * f.epsilon * steepest, 0.0)
        if (wrong := residual.gaps > allowed if suspect else residual.beyond(allowed)).any():
            worst = (np.where(wrong, excess, -1.0) for excess in (residual.gaps, residual.gaps / allowed))
            yield from ((residual, row) for row in dict.fromkeys(int(np.argmax(excess)) for excess in worst))


def _hidden_slopes(differences: Differences, estimate: Estimate) -> Vector:
    """The slope that each output may have without showing it.

    An output that stays on one level, as 1 - tanh(20) does, says nothing of the numbers that cancelled in it. The
    largest in the problem stands in for them. One that follows its other inputs smoothly is on no such level.
    """
    f, whole = differences.f, differences.whole
    rounding = CANCELLATION * DOUBLE * max(1.0, largest(f.x))
    follows = whole.smooth & ~whole.on_level & (whole.size > CANCELLATION * whole.error)
    blind = estimate.on_level & (estimate.level <= rounding) | (estimate.size <= estimate.error) & ~follows
    return np.asarray(np.maximum(f.cancelled, blind * rounding))
