"""The precision of a function's arithmetic: an effective epsilon for each output, which its dtype may overstate.

A callback or a kernel can compute in a narrower format than it returns. That shows in values that fit the narrower
format, or else in second differences that do not grow with the step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from .formats import DOUBLE, SINGLE, Vector, epsilon, finite, has_few_bits, largest, rounded
from .function import Blocks, Function, block_max, block_peaks, expand, typical
from .quotients import LONG_STEP

# Noise above this share of a block's largest entry is no rounding in that format.
MOST_NOISE = {"float32": 1e-4, "bfloat16": 2.0**-4}
# Steps of this many roundings cross several levels of a format. They are primes, so that they do not round alike.
ACROSS_LEVELS = (13, 29)
# A quantisation finer than this share of the entries is rounding. A coarser one may be what the function means.
FINE = 2.0**-16
LEAST_NOISE = 1 / 64  # A second difference below this share of one rounding in a format is no sign of that format.
FAR_ACROSS = 16 * max(ACROSS_LEVELS)  # Over this many roundings, curvature or a kink would bend a result far more.
MOST_BEND_GROWTH = 4  # Rounding does not grow with the step, but its samples may differ by this factor.
LEVEL_FLATNESS = 64  # Within one level, the second difference is at least this many times smaller than across levels.
WITHIN_LEVEL = (1 / 16, 1 / 64)  # Steps of these shares of a rounding show whether a bend falls as the step's square.
DOUBLE_BEND = 64 * DOUBLE  # A second difference below this share of the values may be only the rounding of float64.
UNROUND_MOVE = 1 / 64  # A move by this share takes the inputs off round values, and stays within most domains.
DERIVATIVE_TERMS = 4  # The terms that cancel in a derivative are taken to be this many times its largest entry.
ACROSS_HALF = 16 * epsilon("float16")  # A step of this share crosses enough levels of float16 to average them out.
AGREEMENT = 1 / 4  # Quotients across so few levels are rough, so two agree if they differ by less than this share.
SHRINK = 8  # A second probe lies this many times nearer to zero, where a saturated function moves again.


@dataclass(frozen=True)
class Precision:
    epsilon: Vector
    noise: Vector  # Each output's value has at least this much.
    witnesses: tuple[Vector, ...] = ()  # These steps lead to points that show float32 arithmetic inside.


def rounding_inside(
    result: Callable[[float], Vector], centre: Vector, blocks: Blocks, dtype: str, levels: bool = True
) -> Vector:
    """The noise that arithmetic in that dtype leaves in each entry of a result, or zeros for a block that shows none.

    `result(t)` is the result with the arguments moved by the share t of their sizes. Its second difference grows with t
    for curvature and for a kink. For rounding it stays the same, and vanishes between two levels. Without `levels`, an
    oscillation that is as fine counts too.
    """

    @cache
    def bend(roundings: float) -> Vector:
        step = roundings * epsilon(dtype)
        return np.abs(finite(result(step) + result(-step) - 2 * centre))

    noise = np.maximum(*map(bend, ACROSS_LEVELS))
    near, size = block_max(noise, blocks), block_max(np.abs(finite(centre)), blocks)
    shown = (LEAST_NOISE * epsilon(dtype) * size < near) & (near <= MOST_NOISE[dtype] * size)
    if shown.any():
        shown &= block_max(bend(FAR_ACROSS), blocks) <= MOST_BEND_GROWTH * near
    if shown.any() and levels:
        shown &= LEVEL_FLATNESS * block_max(bend(FINE), blocks) < near
        # An oscillation of the same height is smooth between its peaks, so its bend falls as the step's square.
        longer, shorter = (block_max(bend(share), blocks) for share in WITHIN_LEVEL)
        smooth_ratio = (WITHIN_LEVEL[0] / WITHIN_LEVEL[1]) ** 2
        shown &= (np.abs(longer / shorter - smooth_ratio) > 1) | (shorter <= DOUBLE_BEND * size)
    return np.asarray(noise * expand(shown, blocks))


def apparent(f: Function) -> Precision:
    """The precision that the outputs' values show, here and at a point whose values are not round by design."""
    nearby = f.displaced(UNROUND_MOVE * f.relative)
    shown = expand([_narrowest_format(np.concatenate([f.y[block], nearby[block]])) for block in f.outputs], f.outputs)
    effective = np.maximum(f.output_epsilon, shown)
    # A derivative's small entries are mostly what is left of terms as large as its largest.
    terms = DERIVATIVE_TERMS * block_peaks(f.y_size, f.outputs) if f.cancelled else 0.0
    return Precision(effective, np.maximum(effective * f.y_size, DOUBLE * terms))


def _narrowest_format(values: Vector) -> float:
    values = values[np.isfinite(values)]
    if has_few_bits(values):
        return 0.0
    # Values on one even grid come from a quantiser or a cancellation, whereas a float's spacing follows its size.
    shares = np.ldexp(values, -np.frexp(largest(values))[1])
    for dtype in ("bfloat16", "float16", "float32"):
        if (rounded(values, dtype) == values).all():
            levels = shares / max(epsilon(dtype), FINE)
            return 0.0 if (levels == np.rint(levels)).all() else epsilon(dtype)
    return 0.0


def everywhere(f: Function, known: Precision) -> Precision | None:
    """The precision if some outputs compute in float32 at points whose entries are of size 1 and not tied.

    The given point may not show it: in a saturated softmax the largest term stays on one level while the others
    move, and terms that cancel leave no sign of their size.
    """
    sizes = expand([typical(f.x_size[block]) for block in f.inputs], f.inputs)
    point = np.clip(f.x / sizes, -2, 2) + LONG_STEP * f.tangent
    if known.epsilon.max() == SINGLE and _has_short_operands(f, np.where(f.tangent != 0, point - f.x, 0.0)):
        half = np.full(f.y.size, epsilon("float16"))
        return Precision(half, half * block_peaks(f.y_size, f.outputs))
    # One point's few samples of the noise can be too uneven by chance, so there is a second.
    other = point / 2 - LONG_STEP * np.roll(f.tangent, 1)
    return _probe(f, known, f.relative, [point, other], whole_blocks=True)


def _has_short_operands(f: Function, step: Vector) -> bool:
    """Whether a float32 function rounds its operands to the bits of float16, as TF32 products do.

    Its quotients then agree with each other across many levels of that format, and not within one.
    """
    along = f.direction(np.abs(finite(f.x + step)))
    lengths = FINE / 2, FINE, ACROSS_HALF, 2 * ACROSS_HALF
    shortest, short, long, longest = (
        (f.displaced(step + t * along) - f.displaced(step - t * along)) / t for t in lengths
    )

    def agree(one: Vector, other: Vector) -> bool:
        return bool(np.mean(np.abs(one - other) < AGREEMENT * np.abs(other)) > 1 / 2)

    return agree(long, longest) and not agree(short, long) and not agree(shortest, short)


def around(f: Function, known: Precision, direction: Vector) -> Precision | None:
    """The precision if some outputs compute in float32 along the direction, at points of the given one's own size.

    Terms that cancel can leave the same noise at such points, so only the outputs that show it are counted.
    """
    aside = f.x + LONG_STEP * f.relative
    return _probe(f, known, direction, [aside, aside / SHRINK], whole_blocks=False)


def _probe(
    f: Function, known: Precision, direction: Vector, points: list[Vector], whole_blocks: bool
) -> Precision | None:
    if known.epsilon.min() > SINGLE:
        return None
    narrow, witnesses = np.zeros(f.y.size, bool), []
    for point in points:
        step = np.where(f.tangent != 0, point - f.x, 0.0)
        along = np.where(direction != 0, f.direction(np.abs(finite(point))), 0.0)

        def result(share: float, step: Vector = step, along: Vector = along) -> Vector:
            return f.displaced(step + share * along)

        centre = result(0.0)
        shown = rounding_inside(result, centre, f.outputs, "float32") > LEAST_NOISE * SINGLE * np.abs(centre)
        if shown.any():
            narrow |= block_peaks(shown * 1.0, f.outputs) > 0 if whole_blocks else shown
            witnesses.append(step)
    if not witnesses:
        return None
    # Rounding inside is that of the terms, for which the largest of the outputs that have it stands.
    noise = SINGLE * block_peaks(f.y_size * narrow, f.outputs) * narrow
    return Precision(np.maximum(known.epsilon, SINGLE * narrow), np.maximum(known.noise, noise), tuple(witnesses))
