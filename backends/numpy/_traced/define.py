"""Ways to define a traced operation. Every rule takes (co)tangents with or without a leading chunk axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ruletest._backend.protocol import Array
from ruletest._rules.tape import Lanes, Primitive, Tracer, apply
from ruletest._support.errors import Unsupported

from .namespace import OPERATIONS, xp

Arrays = Sequence[Array]
Tangents = Sequence[Array | None]
Map = Callable[[Array, Lanes], Array]
Term = Callable[..., Array]


def array(value: object) -> Array:
    return value if isinstance(value, np.ndarray | Tracer) else xp.asarray(value)


def is_complex(value: Array) -> bool:
    return isinstance(value, complex) or (hasattr(value, "dtype") and value.dtype.kind == "c")


def conj(value: Array) -> Array:
    return np.conj(value) if is_complex(value) else value


def cast(tangent: Array, dtype: np.dtype[np.generic]) -> Array:
    if tangent.dtype == dtype:
        return tangent
    return (tangent if dtype.kind == "c" else tangent.real).astype(dtype)


def align(tangent: Array, lanes: Lanes, ndim: int) -> Array:
    """Pad the axes behind the chunk axis, so that it does not take part in broadcasting."""
    missing = len(lanes) + ndim - tangent.ndim
    if not lanes or missing <= 0:
        return tangent
    return tangent.reshape(lanes + (1,) * missing + tangent.shape[1:])


def spread(tangent: Array, y: Array, lanes: Lanes) -> Array:
    """An aligned tangent in the output's shape and dtype."""
    shape = lanes + y.shape
    return cast(tangent if tangent.shape == shape else np.broadcast_to(tangent, shape), y.dtype)


def collect(cotangent: Array, x: Array, lanes: Lanes) -> Array:
    """The adjoint of broadcasting and promoting `x`."""
    shape = lanes + x.shape
    if cotangent.shape != shape:
        padded = lanes + (1,) * (cotangent.ndim - len(shape)) + x.shape
        axes = tuple(axis for axis, length in enumerate(padded) if length != cotangent.shape[axis])
        cotangent = cotangent.sum(axis=axes, keepdims=True).reshape(shape)
    return cast(cotangent, x.dtype)


def linear(name: str, x: Array, primal: Callable[[Array], Array], push: Map, pull: Map) -> Array:
    """Apply a real-linear function, given its form for a chunk and its adjoint."""
    primitive = Primitive(
        name,
        lambda xs: [primal(xs[0])],
        lambda xs, ys, tangents, lanes: [push(tangents[0], lanes)],
        lambda xs, ys, cotangents, lanes, wanted: [pull(cotangents[0], lanes)],
    )
    return apply(primitive, (x,))[0]


def broadcasting(name: str, primal: Term, *terms: tuple[Term, Term] | None) -> Term:
    """A function that broadcasts its arguments. Each has a JVP and a VJP term, of (tangent, *arguments, result)."""

    def term(position: int) -> tuple[Term, Term]:
        pair = terms[position]
        if pair is None:
            raise Unsupported(f"the NumPy engine has no derivative rule for argument {position + 1} of {name}")
        return pair

    def push(xs: Arrays, ys: Arrays, tangents: Tangents, lanes: Lanes) -> Tangents:
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                part = term(position)[0](align(tangent, lanes, ys[0].ndim), *xs, ys[0])
                total = part if total is None else total + part
        return [spread(total, ys[0], lanes)]

    def pull(xs: Arrays, ys: Arrays, cotangents: Tangents, lanes: Lanes, wanted: Sequence[bool]) -> Tangents:
        return [
            collect(term(position)[1](cotangents[0], *xs, ys[0]), x, lanes) if wanted[position] else None
            for position, x in enumerate(xs)
        ]

    primitive = Primitive(name, lambda xs: [primal(*xs)], push, pull)

    def function(*xs: Array) -> Array:
        if len(xs) != len(terms):
            raise Unsupported(f"the NumPy engine has no derivative rule for {name} of {len(xs)} arguments")
        return apply(primitive, xs)[0]

    return function


def smooth(name: str, primal: Term, *partials: Term | None) -> None:
    """Register a real or holomorphic elementwise function by its partial derivatives, of (*arguments, result)."""

    def terms(partial: Term) -> tuple[Term, Term]:
        return lambda t, *values: t * partial(*values), lambda t, *values: t * conj(partial(*values))

    OPERATIONS[name] = broadcasting(name, primal, *(partial and terms(partial) for partial in partials))
