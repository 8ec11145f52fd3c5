"""Evaluates the function on both sides of the point, at steps from long down to the inputs' last bits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._subject.leaves import FORMATS, Vector, epsilon, largest, rounded
from .field import Bundle, Field, typical

Mask = NDArray[np.bool_]
Table = NDArray[np.float64]  # a row for each step, a column for each output

LONGEST = 0.5  # of the entries' size
SHORTEST = {"float64": 64, "float32": 16, "float16": 4}  # roundings of the largest entry
RATIO = {"float64": 4.0, "float32": 2.5, "float16": 1.4}  # few bits leave a short range, which needs close rungs
UNEVEN = (1.0, 0.93, 1.07, 0.97, 1.04)  # steps in exact ratios round alike, which would hide the noise
FEWEST_RUNGS = 10
MOST_RUNGS = 44
HUGE = 2**21  # outputs, past which the rungs are spaced twice as widely, to bound memory
SMALL = 2.0**-3  # entries below this may belong to a function that varies on a scale of 1
SPARSE = 0.25  # the share of moving outputs below which only they are stored
FEW_BITS = 5  # values with no more bits than this are a function's own levels, not a sign of rounding


@dataclass(frozen=True)
class Ladder:
    """`up` and `down` hold the changes of the `live` outputs; the others never moved."""

    steps: Vector  # from long to short
    scale: float  # the typical size of the entries that move
    input_epsilon: float
    live: NDArray[np.intp]
    up: Table
    down: Table
    epsilon: Vector  # for each output, the rounding that its values show


def _steps(field: Field, moved: Vector, scale: float, rounding: float) -> Vector:
    kind = next((name for name in RATIO if field.subject.epsilon <= epsilon(name)), "float16")
    ratio = RATIO[kind] ** (2 if field.y.size > HUGE else 1)
    reach = max(largest(moved), scale)
    shortest = SHORTEST[kind] * rounding * reach
    longest = max(LONGEST * (scale if scale >= SMALL else 1.0), shortest * RATIO[kind] ** (FEWEST_RUNGS - 1))
    count = max(FEWEST_RUNGS, round((math.log(longest) - math.log(shortest)) / math.log(ratio)) + 1)
    steps = np.geomspace(longest, shortest, count) * np.resize(UNEVEN, count)
    if count > MOST_RUNGS:  # tiny entries: the stretch between their own scale and 1 tells little
        return np.concatenate([steps[: MOST_RUNGS - 26], steps[-26:]])
    return steps


def climb(field: Field, along: Mapping[Bundle, Vector]) -> Ladder:
    moved = np.concatenate([field.x[part][vector != 0] for part, vector in along.items()])
    scale = typical(moved) if moved.any() else max(field.scale[part] for part in along)
    rounding = max(part.epsilon for part in along)
    steps = _steps(field, moved, max(scale, np.finfo(float).tiny / epsilon("float64")), rounding)
    finite = np.isfinite(field.y)
    moving = np.zeros(field.y.size, bool)
    rounds = np.concatenate([np.full(port.size, port.epsilon) for port in field.ports])
    rows: list[Any] = []
    for step in (*steps, *-steps):
        value = field.displaced(along, step)
        if len(rows) == 2:
            for port in field.ports:
                rounds[port.span] = max(port.epsilon, _apparent_epsilon(field.y[port.span], value[port.span]))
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
    return Ladder(steps, scale, rounding, live, table[: steps.size], table[steps.size :], rounds)


def _apparent_epsilon(*samples: Vector) -> float:
    """The rounding of the narrowest format that holds the values: float64 results may be computed in less."""
    values = np.concatenate(samples)
    values = values[np.isfinite(values)]
    levels = np.ldexp(np.frexp(values)[0], FEW_BITS)
    if (levels == np.rint(levels)).all():
        return 0.0
    whole = bool((values == np.rint(values)).all())  # small whole numbers fit any format
    fitting = (name for name in ("bfloat16", "float16", "float32") if (rounded(values, name) == values).all())
    return next((epsilon(name) for name in fitting if not whole or FORMATS[name][0] > FORMATS["float16"][0]), 0.0)
