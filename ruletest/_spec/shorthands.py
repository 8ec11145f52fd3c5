"""Rules that follow from one statement: the partial derivatives of an elementwise function, or an adjoint."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

from .._graph import flatten, gather
from .._support.calling import Asking
from ..formulas import XP, Args, Array, Chunk, align, real_if, unbroadcast
from .definition import Definition


def _conjugate(xp: XP, value: Any) -> Any:
    if isinstance(value, int | float | complex):
        return value.conjugate()
    return xp.conj(value) if xp.isdtype(value.dtype, "complex floating") else value


class Partials:
    """An elementwise rule. A partial derivative is A, for dy = A dx, or a pair for dy = A dx + B conj(dx).

    Both formulas work on chunks. They leave out absent tangents, so that an infinite slope in one argument does not
    turn the derivative in another into NaN.
    """

    def __init__(self, definition: Definition, partials: Mapping[str, Asking]) -> None:
        self._definition, self._partials = definition, partials

    def _slopes(self, name: str, xp: XP, x: Args, y: Array) -> tuple[Any, Any]:
        partial = self._partials[name]
        if not hasattr(y, "shape"):
            problem = f"{self._definition.name} returns a {type(y).__name__}, but an elementwise rule needs one array"
            raise partial.place.mistake(problem, "Write its jvp and vjp.")
        slope = partial({"xp": xp, "y": y, **vars(x)})
        if slope is None:
            raise partial.place.mistake(f"{partial.what} returns nothing", "Return the derivative; 0 if it vanishes.")
        return (slope[0], slope[1]) if isinstance(slope, tuple) else (slope, None)

    def jvp(self, xp: XP, x: Args, y: Array, dx: Args, chunk: Chunk, moving: Collection[str]) -> Array:
        terms = []
        for name in (name for name in self._partials if name in moving):
            plain, conjugated = self._slopes(name, xp, x, y)
            tangent = align(xp, getattr(dx, name), y.ndim, chunk)
            terms.append(tangent * plain)
            if conjugated is not None:
                terms.append(_conjugate(xp, tangent) * conjugated)
        if not terms:
            return None
        total, shape = real_if(xp, reduce(operator.add, terms), y), (*chunk, *y.shape)
        if total.dtype != y.dtype:
            total = xp.astype(total, y.dtype)
        return total if tuple(total.shape) == shape else xp.broadcast_to(total, shape)

    def vjp(self, xp: XP, x: Args, y: Array, dy: Array, chunk: Chunk, moving: Collection[str]) -> dict[str, Array]:
        cotangents = {}
        for name in (name for name in self._partials if name in moving):
            plain, conjugated = self._slopes(name, xp, x, y)
            total, value = dy * _conjugate(xp, plain), getattr(x, name)
            if conjugated is not None:
                total = total + _conjugate(xp, dy) * conjugated
            total = unbroadcast(xp, total, value, chunk)
            cotangents[name] = total if total.dtype == value.dtype else xp.astype(total, value.dtype)
        return cotangents


def _moved(value: Any, tangent: Any) -> Any:
    """The value with its tangent in place of each array that has one."""
    graph = flatten(value)
    parts = gather(graph, tangent).parts
    return graph.rebuild([given[0] if given else leaf for leaf, given in zip(graph.leaves, parts, strict=True)])


def linear_jvp(definition: Definition) -> Callable[..., Any]:
    """A linear function is its own derivative."""

    def jvp(xp: XP, x: Args, dx: Args) -> Any:
        return definition.evaluate(xp, {name: _moved(value, getattr(dx, name)) for name, value in vars(x).items()})

    return jvp


def multilinear_jvp(definition: Definition) -> Callable[..., Any]:
    """The product rule: a term for each argument that moves."""

    def jvp(xp: XP, x: Args, dx: Args, moving: Collection[str]) -> Any:
        terms = [
            flatten(definition.evaluate(xp, {**vars(x), name: _moved(value, getattr(dx, name))}))
            for name, value in vars(x).items()
            if name in moving
        ]
        sums = [reduce(operator.add, leaves) for leaves in zip(*(term.leaves for term in terms), strict=True)]
        return terms[0].rebuild(sums) if terms else None

    return jvp
