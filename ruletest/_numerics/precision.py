"""The precision of a function's arithmetic: an effective epsilon for each output, which its dtype may overstate.

A callback or a kernel can compute in a narrower format than it returns. That shows in values that fit the narrower
format, or else in second differences that do not grow with the step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from .formats import SINGLE, Vector, epsilon, finite, has_few_bits, largest, rounded
from .function import Blocks, Function, block_max, expand, typical
from .quotients import LONG_STEP
from .tolerances import DISTINCT, FEW, MARGIN, ROUNDINGS

# Noise above this share of a block's largest entry is no rounding in that format.
MOST_NOISE = {"float32": 1e-4, "bfloat16": 2.0**-4}
# Steps of so many roundings cross several levels of a format. They are primes, so that they do not round alike.
ACROSS_LEVELS = (13, 29)
# A quantisation finer than this share of the entries is rounding. A coarser one may be what the function means.
FINE = 2.0**-16


@dataclass(frozen=True)
class Precision:
    epsilon: Vector
    noise: Vector  # Each output's value has at least this much.
    witnesses: tuple[Vector, ...] = ()  # These steps lead to points that show float32 arithmetic inside.


def rounding_inside(result: Callable[[float], Vector], centre: Vector, blocks: Blocks, dtype: str) -> Vector:
    """The noise that arithmetic in that dtype leaves in each entry of a result, or zeros for a block that shows none.

    `result(t)` is the result with the arguments moved by the share t of their sizes. Its second difference grows with t
    for curvature and for a kink. For rounding it stays the same, and vanishes between two levels.
    """

    @cache
    def bend(roundings: float) -> Vector:
        step = roundings * epsilon(dtype)
        return np.abs(finite(result(step) + result(-step) - 2 * centre))

    noise = np.maximum(*map(bend, ACROSS_LEVELS))
    near, size = block_max(noise, blocks), block_max(np.abs(finite(centre)), blocks)
    shown = (epsilon(dtype) * size < DISTINCT * near) & (near <= MOST_NOISE[dtype] * size)
    if shown.any():
        shown &= block_max(bend(ROUNDINGS * max(ACROSS_LEVELS)), blocks) <= MARGIN * near
    if shown.any():
        shown &= DISTINCT * block_max(bend(FINE), blocks) < near
    return np.asarray(noise * expand(shown, blocks))


def apparent(f: Function) -> Precision:
    """The precision that the outputs' values show, here and at a point whose values are not round by design."""
    nearby = f.displaced(f.relative / DISTINCT)
    shown = expand([_narrowest_format(np.concatenate([f.y[block], nearby[block]])) for block in f.outputs], f.outputs)
    effective = np.maximum(f.output_epsilon, shown)
    return Precision(effective, effective * f.y_size)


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


def hidden(f: Function, known: Precision, direction: Vector, outputs: slice) -> Precision | None:
    """The precision of these outputs if they compute in float32 along the direction, and `known` does not say so.

    The point itself may not show it: in a saturated softmax the largest term stays on one level while the others
    move, and terms that cancel leave no sign of their size. So the probe is made at ordinary points around it.
    """
    if known.epsilon[outputs].min() > SINGLE or (known.witnesses and known.epsilon[outputs].min() == SINGLE):
        return None
    noise, witnesses = known.noise.copy(), []
    blocks = [slice(max(b.start - outputs.start, 0), min(b.stop, outputs.stop) - outputs.start) for b in f.outputs]
    blocks = [block for block in blocks if block.start < block.stop]
    for step in _ordinary_points(f):
        along = np.where(direction != 0, f.direction(np.abs(finite(f.x + step))), 0.0)

        def result(share: float, step: Vector = step, along: Vector = along) -> Vector:
            return f.displaced(step + share * along)[outputs]

        if (found := rounding_inside(result, result(0.0), blocks, "float32")).any():
            pooled = expand([np.median(found[block]) for block in blocks], blocks)
            noise[outputs] = np.maximum(noise[outputs], np.maximum(found, pooled) / 2)
            witnesses.append(step)
    if not witnesses:
        return None
    effective = known.epsilon.copy()
    effective[outputs] = SINGLE
    return Precision(effective, np.maximum(noise, effective * f.y_size), tuple(witnesses))


def _ordinary_points(f: Function) -> Iterator[Vector]:
    """Steps to points without ties or zeros: of the same size, nearer to zero where less saturates, and of size 1."""
    x, sizes = finite(f.x), expand([typical(f.x_size[block]) for block in f.inputs], f.inputs)
    aside = LONG_STEP * f.tangent
    for goal in (x + f.scale * aside, (x + f.scale * aside) / FEW, np.clip(x / sizes, -2, 2) + aside):
        yield np.where(f.tangent != 0, goal - x, 0.0)
