"""The slope of every output along one direction, with an error estimate, and the kind of point that it is at.

The short plateau is trusted, unless it lies within one level of a fine quantisation or inside a guard. Where the
numbers cannot tell which plateau is meant, a rule may match either.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import plateaus
from .formats import DOUBLE, Mask, Vector, finite, largest
from .function import Function, block_peaks
from .plateaus import COLUMNS, Jump, Plateau
from .precision import FINE, MOST_NOISE, Precision
from .steps import StepSequence

LEVEL_EDGE = 4  # Past a kink a quotient keeps its size, but past the edge of a level it grows by more than this factor.
SETTLED = 16  # Quotients have settled past a jump if their error is this many times smaller than its disturbance.
STEEP_LEVEL = 16  # A slope within a level that is this many times the slope across levels may be the intended one.
BLURRED = 64  # Plateaus that are fewer short error estimates apart than this may differ only by low levels.
SAWTOOTH_ROUNDINGS = 4  # A sawtooth that rounding leaves is at most this many roundings of the largest input high.
SAWTOOTH_STEPS = 4  # A sawtooth is no higher than its slope climbs over this many times the step to its edge.
LOST_TERM_ROUNDINGS = 16  # A jump or a noise of at most this many roundings can come from a term that is rounded away.
LARGEST_COUNT = 1 / (64 * DOUBLE)  # Larger floating-point numbers are often whole by chance, whatever the function is.
STILL_ROUNDINGS = 4  # An output that never moved may hide a change of this many times its noise.
CANCELLED_ROUNDINGS = 2**14  # An output that is a difference of larger terms may carry this many roundings.
MOST_ROUNDING = 1 / 64  # Even in a narrow dtype, an error above this share of the block's largest value is no rounding.
USABLE_ERROR = 0.05  # A slope that has not converged still counts if its error is within this share of the steepest.


@dataclass(frozen=True, eq=False)
class Estimate:
    """Each array has an entry for every output. `left` and `right` differ only at a kink."""

    left: Vector
    right: Vector
    error: Vector
    noise: Vector  # This is the noise in the output's values.
    converged: Mask  # The error is small on the output's own scale, or else it is only rounding.
    usable: (
        Mask  # The error is small beside the block's slopes. The other outputs jump, or are singular, or at an edge.
    )
    moves: Mask
    level: Vector  # If the slope is that of one level of a quantisation, this is the height of the next.
    step: float = 0.0  # A plain central difference comes closest at this step.
    profile: tuple[tuple[float, float], ...] = ()  # These are the steps and relative errors of the steepest output.
    other: Estimate | None = None  # This one comes from the other plateau, where that is as good.

    @cached_property
    def value(self) -> Vector:
        return self.left / 2 + self.right / 2

    @cached_property
    def smooth(self) -> Mask:
        return self.usable & np.equal(self.left, self.right)

    @cached_property
    def on_level(self) -> Mask:
        return self.level > 0

    @cached_property
    def size(self) -> Vector:
        return np.maximum(np.abs(self.left), np.abs(self.right))


def estimate(f: Function, sequence: StepSequence, precision: Precision, terms: Vector) -> Estimate:
    """`terms` is the size of what each output is computed from."""
    short, long, jump = plateaus.find(sequence, precision.noise, precision.epsilon)
    first, second = _choose(short, long, jump, DOUBLE * largest(f.x), DOUBLE * terms[sequence.live])
    if (integers := _integer_valued(f, sequence)).any():
        zeros = np.zeros(integers.size)
        flat = replace(short, left=zeros, right=zeros, error=zeros, side_error=zeros, converged=integers)
        first, second = flat.where(integers, first), second and flat.where(integers, second)
    on_level = jump.straight & (first.value == short.value) & (jump.disturbance > LEVEL_EDGE * np.abs(short.value))
    level = np.where(on_level, jump.disturbance * jump.step, 0.0)
    trusted = _for_all_outputs(f, sequence, first, precision, level)
    other = _for_all_outputs(f, sequence, second, precision, level) if second else None
    return replace(trusted, step=_best_step(sequence, first), profile=_profile(sequence, first), other=other)


def _choose(short: Plateau, long: Plateau, jump: Jump, ulp: float, summed: Vector) -> tuple[Plateau, Plateau | None]:
    """The plateau to trust, and another that is as good.

    `ulp` is the rounding of the largest input, and `summed` is that of each output's terms.
    """
    size, apart = np.abs(long.value), np.abs(short.value - long.value)
    jumps, conflict, height = np.isfinite(jump.step), apart > short.error + long.error, jump.disturbance * jump.step
    # Past the edge of a level the quotients settle again, far below the disturbance. Past a kink they do not.
    settles = jumps & (jump.disturbance >= SETTLED * long.error)
    across_levels = settles & long.sloped

    # Levels that are this narrow come from rounding, so the slope across them is the true one.
    fine_levels = across_levels & (jump.step <= FINE * jump.scale)
    # The nearest edge can be close by chance. Its height, over the slope, tells how wide the levels are.
    wide_levels = jump.still & (height > 2 * FINE * jump.scale * size)
    steep_levels = short.converged & (np.abs(short.value) > STEEP_LEVEL * size)
    may_be_intended = fine_levels & (wide_levels | steep_levels)
    # Outside a guard the function is smooth, so it converges better than any quantised function does.
    guard = across_levels & jump.still & (long.error <= MOST_NOISE["float32"] * size)
    # Levels that are lost in the noise leave the shortest steps vague. A real oscillation leaves them sharp.
    blurred = ~jumps & conflict & long.sloped & (BLURRED * short.error > apart)
    first = long.where((fine_levels | guard | blurred) & ~may_be_intended, short)

    # What rounding takes from a term, as in x - ((x + big) - big), is a sawtooth of one rounding's height and no slope.
    climb = np.maximum(1, SAWTOOTH_STEPS * jump.step) * abs(short.value)
    is_low = jump.straight & (height <= np.minimum(SAWTOOTH_ROUNDINGS * ulp, climb))
    sawtooth = settles & is_low & (long.left == long.right) & (size <= long.error)
    # Plateaus that only rounding sets apart mean that the short steps lose one term, as x does in x * sin(big + x).
    jump_is_rounding = jump.straight & (height <= LOST_TERM_ROUNDINGS * ulp)
    noise_is_rounding = long.noise <= LOST_TERM_ROUNDINGS * summed
    lost_term = long.sloped & (jump_is_rounding | noise_is_rounding)
    either = may_be_intended | (conflict & (across_levels | sawtooth | lost_term))
    return first, long.where(either, first) if either.any() else None


def _integer_valued(f: Function, sequence: StepSequence) -> Mask:
    """The live outputs that step through the whole numbers, as a floor does. However finely, zero is their slope."""
    values = f.y[sequence.live]
    integers: Mask = (values % 1 == 0) & (np.abs(values) < LARGEST_COUNT)
    changes = np.vstack([sequence.up[:, integers], sequence.down[:, integers]])
    integers[integers.copy()] = ~(changes % 1 > 0).any(axis=0) & (changes % 2 == 1).any(axis=0)
    return integers


def _for_all_outputs(
    f: Function, sequence: StepSequence, plateau: Plateau, precision: Precision, level: Vector
) -> Estimate:
    """An output that never moved has a slope of zero, to within what its rounding could hide."""

    def filled(values: Vector | Mask, rest: Vector | Mask) -> Vector:
        whole: Vector = np.array(rest)
        whole[sequence.live] = values
        return whole

    zeros = np.zeros(f.y.size)
    left, right, side_error = (filled(values, zeros) for values in (plateau.left, plateau.right, plateau.side_error))
    noise = filled(plateau.noise, precision.noise)
    error = filled(plateau.error, STILL_ROUNDINGS * noise / sequence.steps[0])
    converged = filled(plateau.converged, ~f.left_out).astype(bool)
    rounding = np.minimum(CANCELLED_ROUNDINGS * precision.epsilon, MOST_ROUNDING) * block_peaks(f.y_size, f.outputs)
    # A derivative that is nothing but rounding has no size of its own to measure that rounding by.
    converged |= (np.maximum(error, side_error) * sequence.steps[2] <= np.maximum(rounding, f.cancelled)) & ~f.left_out
    steepest = block_peaks(finite(np.maximum(np.abs(left), np.abs(right))) * converged, f.outputs)
    usable = (converged | (error <= USABLE_ERROR * steepest) & (side_error <= steepest / 2)) & ~f.left_out
    moves = filled(np.ones(level.size), zeros) > 0
    return Estimate(left, right, error, noise, converged, usable, moves, filled(level, zeros))


def _best_step(sequence: StepSequence, plateau: Plateau) -> float:
    """The step at which plain central quotients come closest to the plateau, noise included."""
    chosen = np.flatnonzero(plateau.sloped)
    chosen = chosen[:: max(1, chosen.size // COLUMNS)]
    if not chosen.size:
        return float(sequence.steps[len(sequence.steps) // 3])
    steps = sequence.steps[:, None]
    quotients = (sequence.up[:, chosen] - sequence.down[:, chosen]) / (2 * steps)
    errors = (np.abs(quotients - plateau.value[chosen]) + plateau.noise[chosen] / steps) / plateau.error[chosen]
    return float(sequence.steps[np.argmin(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).sum(axis=1))])


def _profile(sequence: StepSequence, plateau: Plateau) -> tuple[tuple[float, float], ...]:
    """For the steepest output, each step with the relative error of its central quotient."""
    sizes = np.where(plateau.converged, np.abs(plateau.value), 0.0)
    if not sizes.any():
        return ()
    column = int(np.argmax(sizes))
    quotients = (sequence.up[:, column] - sequence.down[:, column]) / (2 * sequence.steps)
    errors = np.abs(quotients - plateau.value[column]) / sizes[column]
    return tuple((float(t), float(e)) for t, e in zip(sequence.steps, errors, strict=True) if np.isfinite(e))
