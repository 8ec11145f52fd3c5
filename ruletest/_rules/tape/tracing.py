"""Tracers and primitives: what the two modes share.

Each differentiation opens a trace with a level above all earlier ones. A primitive is handled by the highest trace
among its inputs, which unwraps its own tracers and applies the primitive again. Formulas thus receive the tracers
of the lower levels, and that is all that higher order needs.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._backend.protocol import Array, Flat
from ..._support.errors import Unsupported

Lanes = tuple[int, ...]  # This is the leading shape of every direction: () for one, and (k,) for a chunk.
Tangents = Sequence[Array | None]

_levels = itertools.count()


class Primitive(NamedTuple):
    """An operation that the engine does not look into."""

    name: str
    primal: Flat
    # It takes the inputs, the outputs and the tangents.
    push: Callable[[Sequence[Array], Sequence[Array], Tangents, Lanes], Tangents]
    # It takes the inputs, the outputs, the cotangents, and a flag for each input whose gradient is needed.
    pull: Callable[[Sequence[Array], Sequence[Array], Tangents, Lanes, Sequence[bool]], Tangents]


class Tracer:
    """Stands for a value under differentiation. `link` is the trace's own: a tangent, or a place on the tape."""

    __slots__ = ("link", "trace", "value")

    def __init__(self, trace: Trace, value: Array, link: Any) -> None:
        self.trace, self.value, self.link = trace, value, link


class Trace(ABC):
    """One differentiation, open while its function runs."""

    def __init__(self, tracer: type[Tracer]) -> None:
        self.tracer = tracer
        self.level = next(_levels)
        self.open = True

    @abstractmethod
    def process(self, primitive: Primitive, xs: Sequence[Array]) -> list[Array]:
        """Apply a primitive to inputs among which this trace is the highest."""

    def unwrap(self, arrays: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        """The values and the links, which are `None` for what is constant to this trace."""
        values, links = [], []
        for array in arrays:
            mine = isinstance(array, Tracer) and array.trace is self
            values.append(array.value if mine else array)
            links.append(array.link if mine else None)
        return values, links

    def run(self, f: Flat, xs: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        """Call the function, close the trace and unwrap the outputs."""
        try:
            outputs = f(xs)
            for output in outputs:
                if isinstance(output, Tracer) and not output.trace.open:
                    raise _escaped("The function returns")
            return self.unwrap(outputs)
        finally:
            self.open = False


def apply(primitive: Primitive, xs: Sequence[Array]) -> list[Array]:
    top = None
    for x in xs:
        if isinstance(x, Tracer) and (top is None or x.trace.level > top.level):
            top = x.trace
    if top is None:
        return primitive.primal(xs)
    if not top.open:
        raise _escaped(f"{primitive.name} was given")
    return top.process(primitive, xs)


def concrete(array: Array) -> Array:
    """The plain value under any number of tracers."""
    while isinstance(array, Tracer):
        array = array.value
    return array


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc"


def require_fit(tangent: Array, primal: Array, lanes: Lanes, what: str) -> None:
    """Refuse a misshapen (co)tangent before broadcasting can hide it."""
    if tangent.shape != lanes + primal.shape:
        raise ValueError(f"{what} has shape {tangent.shape}, where {lanes + primal.shape} is needed")


def _escaped(start: str) -> Unsupported:
    return Unsupported(f"{start} a traced array that was kept from a differentiation that has ended")
