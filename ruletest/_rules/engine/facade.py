"""The public `Engine`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from ..._backend import registry
from ..._backend.protocol import MODES, Backend
from ..._graph import show
from ..._support.errors import UsageError, suggest
from .call import FlatCall
from .lanes import Lanes, select


@cache
def engine(name: str) -> Engine:
    """The engine of the backend with this name."""
    return Engine(registry.load(name))


class Engine:
    """Forward and reverse mode. Calls nest, and cotangents are adjoints under Re<u, v> on every engine.

    Floating arrays are differentiated; integer arrays and Python numbers are constants. A tangent mirrors its
    value, and `None` or an absent field is a zero. Each argument has its own, even if two share an array.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __repr__(self) -> str:
        return f"ruletest.engine({self.name!r})"

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def xp(self) -> Any:
        """The array namespace that specs are written against."""
        return self._backend.xp

    def offers(self, mode: str) -> bool:
        """Whether the engine has "forward" mode, "reverse" mode, or "chunks" of several tangents at once."""
        if mode not in MODES:
            raise UsageError(f"There is no mode {mode!r}. {suggest(mode, MODES)}")
        return mode in self._backend.modes

    def jvp(self, f: Callable[..., Any], args: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        """The value of `f(*args)` and its tangent."""
        call = FlatCall(self._backend, f, args)
        tangent = call.push(call.read(tangents))
        return call.value, call.output.write(tangent)

    def jvp_many(
        self, f: Callable[..., Any], args: tuple[Any, ...], tangents: Any, *, width: int | None = None
    ) -> tuple[Any, Any]:
        """`jvp` for k tangents, `width` at a time (by default all at once).

        A tuple of tangents whose arrays have a leading axis of length k gives a tangent stacked likewise.
        A list of k tuples gives a list of k tangents.
        """
        call = FlatCall(self._backend, f, args)
        lanes = Lanes(self._backend, width)
        if isinstance(tangents, list):
            count = len(tangents)
            directions = lanes.stack([call.read(tangent) for tangent in tangents], call.arrays)
        else:
            directions = call.read(tangents, stacked=True)
            count = lanes.count(directions, "tangent")
        results = lanes.map(call.push, directions, count)
        if isinstance(tangents, list):
            return call.value, [call.output.write(select(results, lane)) for lane in range(count)]
        return call.value, call.output.write(results, (count,))

    def vjp(self, f: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        """The value of `f(*args)`, and a pullback from its cotangent to a tuple with one for each argument."""
        call = FlatCall(self._backend, f, args)
        pull = call.record()
        return call.value, lambda cotangent: call.write(pull(call.output.read(cotangent)))

    def vjp_many(
        self, f: Callable[..., Any], args: tuple[Any, ...], *, width: int | None = None
    ) -> tuple[Any, ManyPullback]:
        """`vjp` with a pullback for k cotangents, which handles `width` at a time (by default all at once)."""
        call = FlatCall(self._backend, f, args)
        pullback = ManyPullback(call, Lanes(self._backend, width))
        return call.value, pullback

    def grad(self, f: Callable[..., Any], wrt: int | tuple[int, ...] = 0) -> Callable[..., Any]:
        """The gradient of a real scalar function in the argument at position `wrt`, or a tuple for a tuple."""
        positions = wrt if isinstance(wrt, tuple) else (wrt,)

        def gradient(*args: Any, **kwargs: Any) -> Any:
            if not all(isinstance(position, int) and 0 <= position < len(args) for position in positions):
                raise UsageError(f"wrt={wrt!r} does not give positions among the call's {len(args)} arguments.")
            call = FlatCall(self._backend, lambda *moved: f(*moved, **kwargs), args, positions)
            pull = call.record()
            value = call.value
            if not self._backend.owns(value) or value.shape != () or "float" not in self._backend.dtype(value):
                raise UsageError(f"grad needs a real scalar array, but the function returned {show(value)}. Use vjp.")
            gradients = call.write(pull([self.xp.ones_like(value)]))
            chosen = tuple(gradients[position] for position in positions)
            return chosen if isinstance(wrt, tuple) else chosen[0]

        return gradient


class ManyPullback:
    """What `Engine.vjp_many` returns."""

    def __init__(self, call: FlatCall, lanes: Lanes) -> None:
        self._call, self._lanes, self._pull = call, lanes, call.record()

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        """For a cotangent whose arrays have a leading axis of length k, the arguments' cotangents, stacked likewise."""
        directions = self._call.output.read(cotangent, stacked=True)
        count = self._lanes.count(directions, "cotangent")
        return self._call.write(self._lanes.map(self._pull, directions, count), (count,))

    def each(self, cotangents: Iterable[Any]) -> list[tuple[Any, ...]]:
        """For k cotangents, a list of k results."""
        output = self._call.output
        rows = [output.read(cotangent) for cotangent in cotangents]
        results = self._lanes.map(self._pull, self._lanes.stack(rows, output.arrays), len(rows))
        return [self._call.write(select(results, lane)) for lane in range(len(rows))]
