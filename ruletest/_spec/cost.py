"""What an example costs, in counts that are the same on every machine.

A primal may loop over the entries, or over all their permutations, and its result may be far larger than its arguments.
So it runs once on NumPy, and is stopped when it has run too many of its own lines.
"""

from __future__ import annotations

import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from .._backend import registry
from .._backend.guard import Raised, guarded
from .._graph import flatten
from .._graph.memory import copy_leaves
from .._support.errors import SpecError
from .._support.places import is_ours
from .definition import Definition
from .examples import Example


class Cost(NamedTuple):
    entries: float  # The arguments have so many, or the result if it has more.
    lines: float  # Drawing the example and one call of the primal run so many of the spec's lines.


UNLIMITED = Cost(math.inf, math.inf)


class Measured(NamedTuple):
    example: Example
    cost: Cost
    finite: bool  # The primal has a finite value on NumPy. One that is written for another engine never has.


class TooCostly(BaseException):
    """It is no `Exception`, because it passes through the spec's code and whatever guards that."""


def measure(definition: Definition, draw: Callable[[], Example], most: Cost) -> Measured:
    backend = registry.load("numpy")
    xp, rewind, result = backend.xp, backend.checkpoint(), None
    with (
        _counting(definition, most.lines) as lines,
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        example = draw()
        entries = _entries(example.graph.leaves, most, "its arguments have")
        arguments = example.graph.rebuild(copy_leaves(example.graph.leaves))
        try:
            with suppress(Raised, SpecError), guarded():
                result = definition.evaluate(xp, arguments)
                if (gauge := definition.gauge) is not None:  # The checks see what it makes of the result.
                    result = gauge({"xp": xp, "x": gauge.args(arguments), "y": result})
        except MemoryError:
            raise TooCostly("the primal runs out of memory") from None
        finally:
            rewind()
    leaves = [leaf for leaf in flatten(result).leaves if isinstance(leaf, np.ndarray | np.generic)]
    finite = bool(leaves) and all(np.isfinite(y).all() for y in leaves if y.dtype.kind in "fc")
    return Measured(example, Cost(max(entries, _entries(leaves, most, "its result has")), lines()), finite)


def _entries(leaves: Sequence[Any], most: Cost, what: str) -> int:
    if (count := sum(map(np.size, leaves))) > most.entries:
        raise TooCostly(f"{what} more than {most.entries} entries")
    return count


@contextmanager
def _counting(definition: Definition, most: float) -> Iterator[Callable[[], int]]:
    """The spec's lines are those in the folder of its file, and in that of its primal."""
    primal = getattr(definition.primal, "__code__", None)
    folders = {os.path.dirname(file) for file in (definition.place.file, *([primal.co_filename] if primal else ()))}
    count = 0

    def line(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal count
        count += 1
        if count > most:
            raise TooCostly(f"the primal runs more than {most} lines")
        return line

    def call(frame: FrameType, event: str, argument: object) -> Any:
        return line if frame.f_code.co_filename.rpartition(os.sep)[0] in folders and not is_ours(frame) else None

    before = sys.gettrace()
    sys.settrace(call)
    try:
        yield lambda: count
    finally:
        sys.settrace(before)
