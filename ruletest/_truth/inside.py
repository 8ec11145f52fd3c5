"""Finds, from a function's value, the narrow format that an opaque kernel rounds to inside."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Evaluator, Stored
from .._numerics.allowance import FEW_ENTRIES, JITTER, ONE_ROUNDING, TF32, Arithmetic
from .._numerics.formats import SINGLE, epsilon
from .comparing import Error

SMALL_OUTPUT_TURNS = 4  # The roughness of a few entries is taken over this many points.
ROUGH = 1 / 64  # Rounding changes by more than this share of itself from point to point, and a wrong formula does not.
MOST_ERROR = 1 / 4  # A value that is off by this share as a whole is another function's, however rough that is.
BEYOND_FLOAT32 = 8  # The roughness must be this many times what float32, or plain code in it, leaves.
LEAST_UNIT = TF32.unit / 16  # A finer rounding is float32's own, in a problem that is badly conditioned.
BFLOAT16_FROM = 4 * TF32.unit  # This lies between the roundings of TF32 and of bfloat16.


def rounding_in_value(own: Evaluator, truth: Evaluator, plain: Evaluator | None) -> Arithmetic | None:
    """TF32 or bfloat16, if the value's error is as rough as their rounding. A wrong formula's error is smooth.

    The roughness is the norm of the error's change between two close points. The unit roundoff is the move of the
    inputs that would change the true value by as much.
    """
    space, size, rng = own.space, JITTER * epsilon("bfloat16"), own.rng("inside")
    real = [j for j, leaf in enumerate(own.outputs) if leaf.size and not leaf.complex]
    errors = (Error(space, own.outputs[j], own.value[j], truth.value[j]) for j in real)
    if all(error.gap <= BEYOND_FLOAT32**2 * SINGLE * error.scale for error in errors):
        return None
    usual = attempt(lambda: plain.value) if plain else truth.value
    usual = truth.value if isinstance(usual, Raised) else usual
    sums = np.zeros((len(real), 5))
    turns = SMALL_OUTPUT_TURNS if any(leaf.size < FEW_ENTRIES for leaf in own.outputs) else 1
    for _ in range(turns):
        there = own.jittered(rng, size)
        if isinstance(values := attempt(lambda there=there: (there.value, truth.evaluate(there.point))), Raised):  # type: ignore[misc]
            return None
        for row, j in zip(sums, real, strict=True):
            arrays = (each[j] for each in (own.value, truth.value, *values, usual))
            row += np.concatenate(space.reduce(_roughness, *arrays)) / turns
    units = [
        roughness / math.sqrt(2) / (ONE_ROUNDING * change) * size / JITTER
        for roughness, change, error, value, of_plain in np.sqrt(sums)
        if change
        and error < MOST_ERROR * value
        and roughness > max(ROUGH * error, BEYOND_FLOAT32 * max(SINGLE * value, of_plain))
    ]
    if (unit := max(units, default=0.0)) < LEAST_UNIT:
        return None
    return TF32 if unit < BFLOAT16_FROM else Arithmetic.of("bfloat16")


def _roughness(xp: Any, got: Stored, true: Stored, got_there: Stored, true_there: Stored, plain: Stored) -> list[Any]:
    """The squared norms of the error's change, the truth's change, the error, the truth and plain code's error."""
    parts = got_there - true_there - (got - true), true_there - true, got - true, true, plain - true
    return [xp.sum(xp.where(xp.isfinite(part), part, 0) ** 2) for part in parts]
