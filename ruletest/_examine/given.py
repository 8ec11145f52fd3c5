"""Makes a differentiable function of a plain one and its `grad=`, `vjp=` or `jvp=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from .._backend import Array, FlatRule
from .._case import Case
from .._errors import Unsupported, UsageError
from .._graph import Graph, Misfit, flatten, gather
from .._graph.algebra import shares
from .._subject import MODES, Misshapen
from .._subject.leaves import FORMATS

Function = Callable[..., Any]
NO_CHUNKS: Mapping[str, str] = dict.fromkeys(
    MODES, "the rule has no chunked form, so a loop would be compared with itself"
)


@dataclass(frozen=True)
class Given:
    grad: Function | None
    vjp: Function | None
    jvp: Function | None

    def __post_init__(self) -> None:
        if self.grad and self.vjp:
            raise UsageError("grad= and vjp= both give the reverse rule. Pass one of them.")

    def __bool__(self) -> bool:
        return bool(self.grad or self.vjp or self.jvp)

    def attached_to(self, case: Case) -> Function:
        def ruled(*args: Any, **kwargs: Any) -> Any:
            call = _Call(self, case, args, kwargs)
            forward, reverse = call.jvp if self.jvp else None, call.vjp if self.grad or self.vjp else None
            outputs = case.backend.install(FlatRule(case.spec, call.primal, forward, reverse))(call.leaves)
            return call.result.rebuild(outputs)

        return ruled


class _Call:
    """One call, whose arguments are the positional ones and then any keyword arguments."""

    def __init__(self, given: Given, case: Case, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.given, self.case, self.keywords = given, case, list(kwargs)
        self.graphs = [flatten(value, name) for name, value in (*zip(case.names, args, strict=True), *kwargs.items())]
        self.leaves = [leaf for graph in self.graphs for leaf in graph.leaves]
        self.result = flatten(None)
        self.moving = [i for i, graph in enumerate(self.graphs) if self._differentiated(graph)]

    def _differentiated(self, graph: Graph) -> bool:
        if self.case.wrt is not None:
            return any(graph.under(path) for path in self.case.wrt)
        return any(self._floating(leaf) and self.case.backend.tracks(leaf) for leaf in graph.leaves)

    def _floating(self, leaf: Array) -> bool:
        return self.case.backend.owns(leaf) and self.case.backend.dtype(leaf) in FORMATS

    def _values(self, leaves: Sequence[Array | None]) -> list[Any]:
        remaining = iter(leaves)
        return [graph.rebuild([next(remaining) for _ in graph.leaves]) for graph in self.graphs]

    def _apply(self, function: Function, xs: Sequence[Array], *seeds: Any) -> Any:
        values, count = self._values(xs), len(self.case.names)
        return function(*values[:count], *seeds, **dict(zip(self.keywords, values[count:], strict=True)))

    def _filled(self, seeds: Sequence[Array | None], primals: Sequence[Array]) -> list[Array | None]:
        make, dtype = self.case.backend.from_host, self.case.backend.dtype
        pairs = zip(seeds, primals, strict=True)
        return [make(np.zeros(x.shape), dtype(x)) if s is None and self._floating(x) else s for s, x in pairs]

    def primal(self, xs: Sequence[Array]) -> list[Array]:
        self.result = flatten(self._apply(self.case.fn, xs), "out", scalars=True)
        return [np.asarray(y) if type(y) in (float, complex) else y for y in self.result.leaves]

    def jvp(self, xs: Sequence[Array], ys: Sequence[Array], seeds: Sequence[Array | None]) -> list[Array | None]:
        assert self.given.jvp
        tangents = self._values(self._filled(seeds, xs))
        found = self._apply(self.given.jvp, xs, *(tangents[i] for i in self.moving))
        return [parts[0] if parts else None for parts in _parts(self.result, found)]  # one array moves in one way

    def vjp(self, xs: Sequence[Array], ys: Sequence[Array], seeds: Sequence[Array | None]) -> list[Array | None]:
        cotangents = self._filled(seeds, ys)
        if self.given.vjp is None:
            if len(ys) != 1 or self.given.grad is None:
                raise Unsupported("grad= is for a function with one result; pass vjp= instead")
            slopes = self._gradients(xs, self._apply(self.given.grad, xs))
            return [None if s is None else _chain(cotangents[0], s, x) for s, x in zip(slopes, xs, strict=True)]
        cotangent = self.result.rebuild(cotangents)
        if _takes(self.given.vjp, len(self.case.names) + 1, self.keywords):
            return self._gradients(xs, self._apply(self.given.vjp, xs, cotangent))
        return self._gradients(xs, self._apply(self.given.vjp, xs)(cotangent))

    def _gradients(self, xs: Sequence[Array], found: Any) -> list[Array | None]:
        """Of every leaf, from one gradient, a sequence of them, or a dict of them by the arguments' names."""
        names = [graph.root for graph in self.graphs]
        bare = len(self.moving) == 1 and (self.graphs[self.moving[0]].nodes or not isinstance(found, tuple | dict))
        if bare:
            by_place = {self.moving[0]: found}
        elif isinstance(found, dict) and set(found) <= set(names):
            by_place = {names.index(name): gradient for name, gradient in found.items()}
        elif isinstance(found, tuple | list) and len(found) in (len(self.moving), len(self.case.names)):
            by_place = dict(
                zip(self.moving if len(found) == len(self.moving) else range(len(found)), found, strict=True)
            )
        else:
            wanted = ", ".join(names[i] for i in self.moving)
            raise Misshapen(f"The rule must return a tuple with a gradient for each of {wanted}. Or choose with wrt=.")
        primals, gradients = iter(xs), []
        for i, graph in enumerate(self.graphs):
            summed = [reduce(add, parts) if parts else None for parts in _parts(graph, by_place.get(i))]
            gradients += shares([next(primals) for _ in summed], summed)
        return gradients


def _parts(graph: Graph, tangent: Any) -> Sequence[Sequence[Array]]:
    """The arrays given for each leaf."""
    if not graph.nodes and graph.leaves and isinstance(tangent, list | int | float | complex):
        return [[np.asarray(tangent) * 1.0]]
    try:
        return gather(graph, tangent).parts
    except Misfit as error:
        raise Misshapen(str(error)) from None


def _takes(function: Function, count: int, keywords: Sequence[str]) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # a built-in has no signature
        pass
    return True


def _chain(cotangent: Array, slope: Array, x: Array) -> Array:
    """The VJP, from the gradient of a scalar, an elementwise derivative or a Jacobian."""
    out, given = tuple(cotangent.shape), tuple(np.shape(slope))
    if "complex" in str(cotangent.dtype):  # a holomorphic derivative, not a gradient
        slope = slope.conj()
    if not out or given == out == tuple(x.shape):
        return cotangent * slope
    if given == (*out, *x.shape):
        return (cotangent.reshape((*out, *[1] * x.ndim)) * slope).sum(tuple(range(len(out))))
    raise Misshapen(
        f"grad= gave shape {given}, for an argument of shape {tuple(x.shape)} and a result of shape {out}. "
        "That is neither an elementwise derivative nor a Jacobian: pass vjp= instead."
    )
