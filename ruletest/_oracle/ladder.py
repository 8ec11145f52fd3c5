"""Evaluates the function on both sides of the point, at steps from long down to the inputs' last bits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._subject.leaves import Vector, epsilon, largest
from .field import Bundle, Field, typical

Mask = NDArray[np.bool_]
Table = NDArray[np.float64]  # a row for each step, a column for each output

LONGEST = 0.5  # of the entries' size
SHORTEST = {"float64": 64, "float32": 16}  # roundings of the largest entry
RATIO = {"float64": 4.0, "float32": 2.5}  # fewer bits leave a shorter range, which needs closer rungs
DENSE_RANGE = 16  # in 16 bits, only steps from the entries' size down to this part of it keep a digit
DENSE_RUNGS = 36
UNEVEN = (1.0, 0.93, 1.07, 0.97, 1.04)  # steps in exact ratios round alike, which would hide the noise
FEWEST_RUNGS = 10
MOST_RUNGS = 44
HUGE = 2**21  # outputs, past which the rungs are spaced twice as widely, to bound memory
SMALL = 2.0**-3  # entries below this may belong to a function that varies on a scale of 1
SPARSE = 0.25  # the share of moving outputs below which only they are stored


@dataclass(frozen=True)
class Ladder:
    """`up` and `down` hold the changes of the `live` outputs; the others never moved."""

    steps: Vector  # from long to short
    scale: float  # the typical size of the entries that move
    input_epsilon: float
    live: NDArray[np.intp]
    up: Table
    down: Table
    dense: bool  # whether the rungs are many and close, as 16 bits need


def _dense_steps(scale: float) -> Vector:
    longest = scale if scale >= SMALL else min(1.0, scale * DENSE_RANGE**2)
    return np.geomspace(longest, scale / DENSE_RANGE, DENSE_RUNGS * (1 if scale >= SMALL else 2))


def _steps(field: Field, moved: Vector, scale: float, rounding: float) -> Vector:
    kind = "float64" if field.subject.epsilon <= epsilon("float64") else "float32"
    ratio = RATIO[kind] ** (2 if field.y.size > HUGE else 1)
    reach = max(largest(moved), scale)
    shortest = SHORTEST[kind] * rounding * reach
    longest = max(LONGEST * (scale if scale >= SMALL else 1.0), shortest * RATIO[kind] ** (FEWEST_RUNGS - 1))
    count = max(FEWEST_RUNGS, round((math.log(longest) - math.log(shortest)) / math.log(ratio)) + 1)
    steps: Vector = np.geomspace(longest, shortest, count) * np.resize(UNEVEN, count)
    if count > MOST_RUNGS:  # tiny entries: the stretch between their own scale and 1 tells little
        return np.concatenate([steps[: MOST_RUNGS - 26], steps[-26:]])
    return steps


def climb(field: Field, along: Mapping[Bundle, Vector]) -> Ladder:
    moved = np.concatenate([field.x[part][vector != 0] for part, vector in along.items()])
    scale = typical(moved) if moved.any() else max(field.scale[part] for part in along)
    rounding = max(part.epsilon for part in along)
    dense = max(rounding, float(field.rounding.min())) > epsilon("float32")
    scale = max(scale, np.finfo(float).tiny / epsilon("float64"))
    steps = _dense_steps(scale) if dense else _steps(field, moved, scale, rounding)
    finite = np.isfinite(field.y)
    moving = np.zeros(field.y.size, bool)
    rows: list[Any] = []
    for step in (*steps, *-steps):
        value = field.displaced(along, step)
        value -= field.y
        changed = (value != 0) & finite
        moving |= changed
        where = np.flatnonzero(changed) if np.count_nonzero(changed) < SPARSE * changed.size else slice(None)
        rows.append((where, value[where]))
    live = np.flatnonzero(moving)
    table = np.zeros((len(rows), live.size))
    while rows:
        where, changes = rows.pop()
        if isinstance(where, slice):
            table[len(rows)] = changes[live]
        else:
            table[len(rows), np.searchsorted(live, where)] = changes
    table[~np.isfinite(table)] = np.nan
    return Ladder(steps, scale, rounding, live, table[: steps.size], table[steps.size :], dense)
