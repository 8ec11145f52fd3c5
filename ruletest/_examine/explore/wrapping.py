"""Offsets that wrap in 32 bits. An array whose slices lie far apart reaches them without having many entries."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._backend.guard import Raised, attempt
from ..._checks import Check, Experiment, Outcome, Target, Vacuous, Violation
from ..._checks._constants import Constants
from ..._function import Evaluator, Leaf
from ..._function.leaves import dense_strides
from ..._numerics.formats import FORMATS
from ..._truth import Route

WRAP = 2**31  # From this count of entries on, an offset in 32 bits is negative.
ALIGNMENT = 64  # A stride is a multiple of this, so that a kernel's vector loads stay aligned.
MOST_ARRAYS = 8  # So many arguments, so many constants and so many cotangents are each spread out alone.
STRAYED = re.compile("out of (bounds|range)")
ADVICE = "Look for an index that is multiplied by a stride in 32 bits, as `tl.program_id` and `tl.arange` give it."


def run(target: Target) -> Iterator[Outcome]:
    """In reverse mode alone, since in forward mode torch gives a tangent all the memory that its primal spans."""
    own, constants = target.own, Constants.of(target)

    def with_input(i: int, leaf: Leaf) -> Evaluator:
        return replace(own, inputs=(*own.inputs[:i], leaf, *own.inputs[i + 1 :]), known_value=None)

    def with_constant(i: int, leaf: Leaf) -> Evaluator:
        return own.computing(constants.laid_out((*constants.leaves[:i], leaf, *constants.leaves[i + 1 :])))

    def with_cotangent(i: int, leaf: Leaf) -> Evaluator:
        return replace(own, outputs=(*own.outputs[:i], leaf, *own.outputs[i + 1 :]))

    kinds = (("", own.inputs, with_input), ("", constants.leaves, with_constant))
    for prefix, leaves, variant in (*kinds, ("the cotangent of ", own.outputs, with_cotangent)):
        floating = [(i, leaf) for i, leaf in enumerate(leaves) if leaf.size and leaf.dtype in FORMATS]
        for i, leaf in floating[:MOST_ARRAYS]:
            for axis in (axis for axis, length in enumerate(leaf.shape) if length > 1):
                near, far = (variant(i, _spread(target, leaf, axis, reach)) for reach in (leaf.size, WRAP))
                label = f"axis {axis} of {prefix}{leaf.path} spread over 2^31 entries"
                yield Experiment(partial(_against_near, target, near, far, label), f"with {label} the function")


def _spread(target: Target, leaf: Leaf, axis: int, reach: int) -> Leaf:
    """The last slice along the axis starts at least so many entries after the first.

    As many lie before the array, so that an offset which wraps stays in our memory, and ends no process or device.
    """
    slice_shape = [1 if k == axis else length for k, length in enumerate(leaf.shape)]
    strides = list(dense_strides(slice_shape, range(len(slice_shape))))
    least = max(math.ceil(reach / (leaf.shape[axis] - 1)), leaf.size)
    strides[axis] = math.ceil(least / ALIGNMENT) * ALIGNMENT
    margin, spread = WRAP if reach == WRAP else ALIGNMENT, target.backend.spread
    assert spread
    return replace(leaf, view=lambda array: spread(array, strides, margin))


def _against_near(target: Target, near: Evaluator, far: Evaluator, label: str) -> Iterator[Outcome]:
    """The two differ in the length of one stride alone, so a fault with any gap is not put down to an offset."""
    directions = near.sharing_directions(target.own).directions("reverse")
    near.sample("reverse")
    route = Route(near, ("far apart", "close together"), advice=ADVICE)
    comparisons = attempt(lambda: list(route.compare_call(far, "reverse", directions)))
    if not isinstance(comparisons, Raised):
        yield from (comparison.under(f"With {label}: ") for comparison in comparisons)
    elif isinstance(comparisons.error, IndexError) or STRAYED.search(str(comparisons)):
        yield Violation(f"With {label} the function raises {comparisons.located()}\n{ADVICE}")
    else:  # Many libraries know their limit, and say so.
        yield Vacuous(f"with {label} the function raises {comparisons}")


CHECK = Check("layout", run)
