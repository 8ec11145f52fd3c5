"""Reverse mode, and the tape that also orders the calls of in-place programs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..._backend.protocol import Array, Flat
from .tracing import Lanes, Primitive, Tangents, Trace, Tracer, apply, is_inexact, require_fit

State = TypeVar("State")


class ReverseTrace(Generic[State]):
    """Pullbacks in the order of their calls. It copies nothing and repairs nothing: that is each rule's duty."""

    def __init__(self) -> None:
        self._pullbacks: list[Callable[[State], None]] = []

    def append(self, pullback: Callable[[State], None]) -> None:
        self._pullbacks.append(pullback)

    def unwind(self, state: State) -> None:
        """Run every pullback, the latest first."""
        for pullback in reversed(self._pullbacks):
            pullback(state)


@dataclass
class _Sweep:
    """The cotangents of one pass over a tape, by place."""

    lanes: Lanes
    cotangents: dict[int, Array] = field(default_factory=dict)

    def add(self, places: Sequence[int | None], cotangents: Tangents) -> None:
        for place, cotangent in zip(places, cotangents, strict=True):
            if place is None or cotangent is None:
                continue
            earlier = self.cotangents.get(place)
            if earlier is not None:
                require_fit(cotangent, earlier, (), "One of two cotangents of an array")
                # The sum is not made in place, because either term may be the caller's own array.
                cotangent = earlier + cotangent
            self.cotangents[place] = cotangent


class _Reverse(Trace):
    def __init__(self, tracer: type[Tracer]) -> None:
        super().__init__(tracer)
        self.tape: ReverseTrace[_Sweep] = ReverseTrace()
        self._places = itertools.count()

    def wrap(self, values: Sequence[Array]) -> tuple[list[Array], list[int | None]]:
        places = [next(self._places) if is_inexact(value) else None for value in values]
        pairs = zip(values, places, strict=True)
        return [value if place is None else self.tracer(self, value, place) for value, place in pairs], places

    def process(self, primitive: Primitive, xs: Sequence[Array]) -> list[Array]:
        values, sources = self.unwrap(xs)
        ys = apply(primitive, values)
        outputs, places = self.wrap(ys)

        def pullback(sweep: _Sweep) -> None:
            cotangents = [None if place is None else sweep.cotangents.pop(place, None) for place in places]
            if all(cotangent is None for cotangent in cotangents):
                return
            for y, cotangent in zip(ys, cotangents, strict=True):
                if cotangent is not None:
                    require_fit(cotangent, y, sweep.lanes, f"A cotangent that reaches {primitive.name}")
            wanted = [source is not None for source in sources]
            sweep.add(sources, primitive.pull(values, ys, cotangents, sweep.lanes, wanted))

        self.tape.append(pullback)
        return outputs


def record(
    tracer: type[Tracer], f: Flat, xs: Sequence[Array]
) -> tuple[list[Array], Callable[[Tangents, Lanes], list[Array | None]]]:
    """The outputs of `f`, and a pullback that can be called many times."""
    trace = _Reverse(tracer)
    inputs, sources = trace.wrap(xs)
    outputs, places = trace.run(f, inputs)

    def pullback(cotangents: Tangents, lanes: Lanes) -> list[Array | None]:
        sweep = _Sweep(lanes)
        sweep.add(places, cotangents)
        trace.tape.unwind(sweep)
        return [None if source is None else sweep.cotangents.get(source) for source in sources]

    return outputs, pullback
