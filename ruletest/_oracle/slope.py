"""The slope of every output along one direction, with bars, and what kind of point each output is at.

A ladder can converge twice. The shortest steps are trusted, unless they stand on a stair of narrower arithmetic or
inside a guard, which longer steps cross. Where the numbers cannot tell, a rule may match either reading.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._subject.leaves import Vector, largest
from .extrapolation import MARGIN
from .field import Bundle, Field
from .ladder import Ladder, Mask, climb
from .readings import BEYOND, Onset, Reading, read

NARROW = 2.0**-16  # of the entries' size: stairs up to this wide are rounding, and wider ones may be meant
STAIR_DROP = 16  # past a stair the slope settles again, far below the disturbance; past a kink it does not
CLEAN = 1e-4  # outside a guard the function is exactly smooth, so it converges this well at least
STEPPED_SHARE = 0.25  # of the moving outputs: when so many climb stairs, all do
RIPPLE = 1e-2  # short steps that converge this well, relative to the disagreement, have found a real feature
PLAIN_ROUNDINGS = 2**12  # noise up to this many roundings of a leaf's largest value is still only rounding
PLAIN_LIMIT = 2.0**-6
MINOR = 0.05  # of the leaf's largest slope: an output with a bar this small is usable, converged or not


@dataclass(frozen=True)
class Slope:
    """Each array has an entry for every output."""

    low: Vector
    high: Vector
    bar: Vector
    noise: Vector  # in the outputs' values
    usable: Mask  # the rest jump, are singular, or are at the edge of the domain
    certain: Mask  # usable, and converged on its own scale
    moves: Mask
    stairs: Mask  # whether it leaves its line all at once, at some step
    stepped: bool = False  # whether the function is computed in narrower arithmetic than its dtypes say
    step: float = 0.0  # at which a plain central difference comes closest
    profile: tuple[tuple[float, float], ...] = ()  # (step, relative error) of the steepest output's quotients
    other: Slope | None = None  # a second reading that is as good

    @property
    def value(self) -> Vector:
        return self.low / 2 + self.high / 2

    @property
    def smooth(self) -> Mask:
        return self.usable & np.equal(self.low, self.high)


def measure(field: Field, along: Mapping[Bundle, Vector], parent: Slope | None = None) -> Slope:
    """`parent`: the slope along a direction that moves more entries, and so shows the arithmetic's stairs better."""
    ladder = climb(field, along)
    least = field.least_noise
    if parent and parent.stepped:  # along one entry, a term's stairs can be too wide to show before the slope settles
        least = np.maximum(least, np.where(parent.certain, parent.noise, 0))
    short, long, onset = read(ladder, least, field.rounding)
    first, second, stepped = _choose(field, ladder, short, long, onset, bool(parent and parent.stepped))
    flat = _counts(field, ladder)
    if parent and parent.stepped and ladder.scale * BEYOND < min(1.0, *(field.scale[part] for part in along)):
        # Beside the other entries, the stairs of a tiny one look narrow even if they are wide on its own scale.
        own = read(ladder, field.least_noise, field.rounding)[2]
        flat |= first.sloped & _wide(own, first) & (own.scale == ladder.scale)
    if flat.any():
        zeros = np.zeros(flat.size)
        second = replace(first, low=zeros, high=zeros).where(flat, second or first)
    stairs = np.zeros(field.y.size, bool)
    stairs[ladder.live] = np.isfinite(onset.step)
    slope = _spread(field, ladder, first, least, stairs, stepped)
    slope = replace(slope, step=_best_step(ladder, first), profile=_profile(ladder, first))
    return slope if second is None else replace(slope, other=_spread(field, ladder, second, least, stairs, stepped))


def _choose(
    field: Field, ladder: Ladder, short: Reading, long: Reading, onset: Onset, stepped: bool
) -> tuple[Reading, Reading | None, bool]:
    apart, size = np.abs(short.value - long.value), np.abs(long.value)
    conflict = apart > short.bar + long.bar
    abrupt = np.isfinite(onset.step)
    settles = long.sloped & (onset.disturbance >= STAIR_DROP * long.bar)
    narrow = onset.step <= NARROW * onset.scale
    stairs = settles & narrow
    meant = stairs & _wide(onset, long)
    meant |= stairs & short.converged & (np.abs(short.value) > STAIR_DROP * size)  # a sawtooth, as of a remainder
    guard = settles & onset.still & (long.bar <= CLEAN * size)
    # Many inputs that each climb stairs of their own leave the short reading gradually, as a ripple does.
    blurred = settles & conflict & ~abrupt & (field.promoted | (short.bar > RIPPLE * apart))

    stepped = stepped or all(field.rounding[port.span.start] > port.epsilon for port in field.ports)
    stepped = stepped or bool(ladder.live.size and np.mean(stairs & ~meant | blurred) >= STEPPED_SHARE)
    trusted = stairs | guard | blurred
    if stepped:
        trusted |= narrow | (~abrupt & long.converged)
    first = long.where(trusted, short)
    either = settles & conflict & abrupt & ~trusted
    if not (either | blurred | meant).any():
        return first, None, stepped
    return first, long.where(either, short.where(~abrupt | meant, first)), stepped


def _wide(onset: Onset, long: Reading) -> Mask:
    """The nearest stair can be close by chance. Its height, over the slope, tells how wide they are."""
    return onset.still & (onset.disturbance * onset.step > 2 * NARROW * onset.scale * np.abs(long.value))


def _counts(field: Field, ladder: Ladder) -> Mask:
    """The live outputs that step through the whole numbers, as a floor does: however finely, zero is a slope."""
    counts: Mask = field.y[ladder.live] % 1 == 0
    changes = np.vstack([ladder.up[:, counts], ladder.down[:, counts]])
    counts[counts.copy()] = ~(changes % 1 > 0).any(axis=0) & (changes % 2 == 1).any(axis=0)
    return counts


def _spread(field: Field, ladder: Ladder, reading: Reading, least: Vector, stairs: Mask, stepped: bool) -> Slope:
    """From the live outputs to all. One that never moved has a slope of zero, to within what rounding could hide."""
    live, finite = ladder.live, np.isfinite(field.y)
    moves = np.zeros(field.y.size, bool)
    moves[live] = True

    def filled(values: Vector | Mask, rest: Vector | Mask) -> Vector:
        whole: Vector = np.array(rest)
        whole[live] = values
        return whole

    noise = filled(reading.noise, least)
    low, high = filled(reading.low, np.zeros(moves.size)), filled(reading.high, np.zeros(moves.size))
    side_bar, certain = filled(reading.side_bar, np.zeros(moves.size)), filled(reading.converged, finite).astype(bool)
    for port in field.ports:
        here, still = noise[port.span], ~moves[port.span]
        if stepped and (seen := here[~still & certain[port.span]]).size:
            here[still] = np.maximum(here[still], np.median(seen))
    bar = filled(reading.bar, MARGIN * noise / ladder.steps[0])

    usable = np.zeros(moves.size, bool)
    for port in field.ports:
        span = port.span
        rounding = min(PLAIN_ROUNDINGS * float(field.rounding[span.start]), PLAIN_LIMIT) * largest(field.y[span])
        certain[span] |= finite[span] & (np.maximum(bar[span], side_bar[span]) * ladder.steps[2] <= rounding)
        steepest = largest(np.where(certain[span], np.maximum(np.abs(low[span]), np.abs(high[span])), 0.0))
        usable[span] = certain[span] | (bar[span] <= MINOR * steepest) & (side_bar[span] <= steepest / 2)
    return Slope(low, high, bar, noise, usable & finite, certain, moves, stairs, stepped)


def _best_step(ladder: Ladder, reading: Reading) -> float:
    chosen = np.flatnonzero(reading.converged & ~reading.kinked)
    chosen = chosen[:: max(1, chosen.size // 2**12)]
    if not chosen.size:
        return float(ladder.steps[len(ladder.steps) // 3])
    steps = ladder.steps[:, None]
    quotients = (ladder.up[:, chosen] - ladder.down[:, chosen]) / (2 * steps)
    errors = np.abs(quotients - reading.value[chosen]) + reading.noise[chosen] / steps
    return float(ladder.steps[np.argmin(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).sum(axis=1))])


def _profile(ladder: Ladder, reading: Reading) -> tuple[tuple[float, float], ...]:
    sizes = np.where(reading.converged, np.abs(reading.value), 0.0)
    if not sizes.any():
        return ()
    column = int(np.argmax(sizes))
    quotients = (ladder.up[:, column] - ladder.down[:, column]) / (2 * ladder.steps)
    errors = np.abs(quotients - reading.value[column]) / sizes[column]
    return tuple((float(t), float(error)) for t, error in zip(ladder.steps, errors, strict=True) if np.isfinite(error))
