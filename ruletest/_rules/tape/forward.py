"""Forward mode: each tracer carries its tangent, or a chunk of them."""

from __future__ import annotations

from collections.abc import Sequence

from ..._backend.protocol import Array, Flat
from .tracing import Lanes, Primitive, Tangents, Trace, Tracer, apply, is_inexact, require_fit


class _Forward(Trace):
    def __init__(self, tracer: type[Tracer], lanes: Lanes) -> None:
        super().__init__(tracer)
        self.lanes = lanes

    def wrap(self, values: Sequence[Array], tangents: Tangents) -> list[Array]:
        return [
            value if tangent is None or not is_inexact(value) else self.tracer(self, value, tangent)
            for value, tangent in zip(values, tangents, strict=True)
        ]

    def process(self, primitive: Primitive, xs: Sequence[Array]) -> list[Array]:
        values, tangents = self.unwrap(xs)
        for value, tangent in zip(values, tangents, strict=True):
            if tangent is not None:
                require_fit(tangent, value, self.lanes, f"A tangent that reaches {primitive.name}")
        ys = apply(primitive, values)
        return self.wrap(ys, primitive.push(values, ys, tangents, self.lanes))


def push_forward(
    tracer: type[Tracer], f: Flat, xs: Sequence[Array], tangents: Tangents, lanes: Lanes
) -> tuple[list[Array], list[Array | None]]:
    """The outputs of `f` and their tangents."""
    trace = _Forward(tracer, lanes)
    return trace.run(f, trace.wrap(xs, tangents))
