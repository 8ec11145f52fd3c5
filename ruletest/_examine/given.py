"""Makes a differentiable function of a plain one and its `grad=`, `vjp=` or `jvp=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._backend.protocol import Array, FlatRule
from .._function import MODES, Case
from .._graph import flatten, flatten_all
from .._numerics.formats import same_bits
from .._rules.adapter import Fit, RuleAdapter, Tangents
from .._support.errors import Misshapen, Unsupported, UsageError

Function = Callable[..., Any]
NO_CHUNKS: Mapping[str, str] = dict.fromkeys(
    MODES, "the rule has no chunked form, so a loop would be compared with itself"
)


class Given:
    def __init__(self, grad: Function | None, vjp: Function | None, jvp: Function | None) -> None:
        if grad and vjp:
            raise UsageError("grad= and vjp= both give the reverse rule. Pass one of them.")
        self.grad, self.vjp, self.jvp = grad, vjp, jvp
        # A routine that returns nothing has these arguments as its result. The first call tells which they are.
        self.filled: tuple[str, ...] | None = None

    def __bool__(self) -> bool:
        return bool(self.grad or self.vjp or self.jvp)

    def attached_to(self, case: Case) -> Function:
        def ruled(*args: Any, **kwargs: Any) -> Any:
            call = _GivenRule(self, case, {**dict(zip(case.names, args, strict=True)), **kwargs})
            forward, reverse = call.jvp if self.jvp else None, call.vjp if self.grad or self.vjp else None
            outputs = case.backend.install(FlatRule(case.label.spec, call.primal, forward, reverse))(call.leaves)
            return call.output.graph.rebuild(outputs)

        return ruled


class _GivenRule(RuleAdapter):
    """The arguments are the positional ones, and then any keyword arguments."""

    def __init__(self, given: Given, case: Case, arguments: Mapping[str, Any]) -> None:
        super().__init__(case.backend, arguments)
        self.given, self.case = given, case
        self.declared = self._under(case.mutates)
        self.moving = self._under(case.wrt) if case.wrt is not None else list(filter(self._is_tracked, self.inputs))

    def _under(self, paths: Sequence[str]) -> list[str]:
        return [name for name, mirror in self.inputs.items() if any(map(mirror.graph.under, paths))]

    def _is_tracked(self, name: str) -> bool:
        mirror = self.inputs[name]
        return any(moves and self.backend.tracks(x) for x, moves in zip(mirror.graph.leaves, mirror.moves, strict=True))

    def _call(self, function: Function, arguments: Mapping[str, Any], *more: Any) -> Any:
        positional = [arguments[name] for name in self.case.names]
        return function(*positional, *more, **{name: arguments[name] for name in self.case.kwargs})

    def _on_copies(self, arguments: dict[str, Any], names: Sequence[str]) -> tuple[Any, dict[str, Any]]:
        """The formulas must see the arguments as they were, so the function writes to copies of these."""
        copies = dict(arguments)
        if names and self.backend.mutable:
            graph = flatten_all({name: arguments[name] for name in names})
            copy = partial(self.backend.xp.asarray, copy=True)
            copies |= graph.rebuild([copy(x) if self.backend.owns(x) else x for x in graph.leaves])
        return self._call(self.case.fn, copies), copies

    def _differs(self, one: Any, other: Any) -> bool:
        pairs = zip(flatten(one).leaves, flatten(other).leaves, strict=True)
        return any(self.backend.owns(a) and not same_bits(*map(self.backend.to_host, (a, b))) for a, b in pairs)

    def evaluate(self, arguments: dict[str, Any]) -> Any:
        first = self.given.filled is None
        result, after = self._on_copies(arguments, list(arguments) if first else self.given.filled or self.declared)
        if self.given.filled is None:
            written = [
                name for name in arguments if name in self.declared or self._differs(arguments[name], after[name])
            ]
            self.given.filled = tuple(written) if result is None else ()
            if result is not None and written != self.declared:  # The `mutation` check must see an undeclared write.
                return self.evaluate(arguments)
        if filled := [after[name] for name in self.given.filled]:
            result = filled[0] if len(filled) == 1 else tuple(filled)
        graph = flatten(self.case.select(result), scalars=True)
        numbers = [type(y) in (float, complex) for y in graph.leaves]
        return graph.rebuild([np.asarray(y) if number else y for y, number in zip(graph.leaves, numbers, strict=True)])

    @property
    def _read(self) -> list[str]:
        """The differentiated arguments without the buffers that are filled, which a formula may leave out."""
        return [name for name in self.moving if name not in (self.given.filled or ())] or self.moving

    def jvp(self, xs: Sequence[Array], ys: Sequence[Array], flat: Tangents) -> list[Array | None]:
        assert self.given.jvp
        tangents = self.tangents(xs, flat)
        names = self.moving if _takes(self.given.jvp, self.case, len(self.moving)) else self._read
        returned = self._call(self.given.jvp, self.arguments(xs), *(tangents[name] for name in names))
        return self.output.flat(returned, ys, "tangent", "the rule", _as_array)

    def vjp(self, xs: Sequence[Array], ys: Sequence[Array], flat: Tangents) -> list[Array | None]:
        arguments, cotangent = self.arguments(xs), self.output.tangent(ys, flat)
        fit: Fit = _as_array
        if self.given.vjp is None:
            if len(ys) != 1 or self.given.grad is None:
                raise Unsupported("grad= is for a function with one result; pass vjp= instead")
            returned, [weights] = self._call(self.given.grad, arguments), flatten(cotangent).leaves

            def chained(slope: Any, x: Array, path: str) -> Array:
                return _chain(weights, _as_array(slope, x, path), x)

            fit = chained
        elif _takes(self.given.vjp, self.case, 1):
            returned = self._call(self.given.vjp, arguments, cotangent)
        else:
            returned = self._call(self.given.vjp, arguments)(cotangent)
        by_name = self._by_name(returned)
        parts = (mirror.flat(by_name.get(name), x, "gradient", "the rule", fit) for name, mirror, x in self.split(xs))
        return [gradient for part in parts for gradient in part]

    def _by_name(self, returned: Any) -> Mapping[str, Any]:
        """From one gradient, a sequence of them, or a dict of them by the arguments' names."""
        several = isinstance(returned, tuple | dict) or (isinstance(returned, list) and len(self.moving) > 1)
        if len(self._read) == 1 and (not several or (len(self.moving) == 1 and self.inputs[self._read[0]].graph.nodes)):
            return {self._read[0]: returned}
        if isinstance(returned, dict) and set(returned) <= set(self.inputs):
            return returned
        if isinstance(returned, tuple | list):
            for names in (self.moving, self._read, self.case.names):
                if len(returned) == len(names):
                    return dict(zip(names, returned, strict=True))
        wanted = ", ".join(self._read)
        raise Misshapen(f"The rule must return a tuple with a gradient for each of {wanted}. Or choose with wrt=.")


def _as_array(given: Any, leaf: Array, path: str) -> Array:
    return np.asarray(given) * 1.0 if isinstance(given, list | int | float | complex) else given


def _takes(function: Function, case: Case, more: int) -> bool:
    """Whether a formula takes so many arguments after the function's own."""
    try:
        inspect.signature(function).bind(*[None] * (len(case.names) + more), **dict.fromkeys(case.kwargs))
    except TypeError:
        return False
    except ValueError:  # A built-in has no signature.
        pass
    return True


def _chain(cotangent: Array, slope: Array, x: Array) -> Array:
    """The VJP, from the gradient of a scalar, an elementwise derivative, or a dense or sparse Jacobian."""
    out, given = tuple(cotangent.shape), tuple(slope.shape)
    if "complex" in str(cotangent.dtype):  # This is a holomorphic derivative, and not a gradient.
        slope = slope.conj()
    if type(slope).__module__.startswith("scipy.sparse"):
        if given == (cotangent.size, x.size):
            return (slope.T @ cotangent.reshape(-1)).reshape(x.shape)
    elif not out or given == out == tuple(x.shape):
        return cotangent * slope
    elif given == (*out, *x.shape):
        return (cotangent.reshape((*out, *[1] * x.ndim)) * slope).sum(tuple(range(len(out))))
    raise Misshapen(
        f"grad= gave shape {given}, for an argument of shape {tuple(x.shape)} and a result of shape {out}. "
        "That is neither an elementwise derivative nor a Jacobian: pass vjp= instead."
    )
