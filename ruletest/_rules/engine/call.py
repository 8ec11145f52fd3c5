"""A function of value graphs, differentiated as a flat one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._backend import registry
from ..._backend.protocol import Array, Backend
from ..._support.errors import Unsupported, UsageError
from ..adapter import is_floating
from .value import Directions, Value


class FlatCall:
    """`f(*args)` as a flat function of the floating arrays in the arguments at `positions` (by default all)."""

    output: Value  # This is set once the function has run.
    value: Any

    def __init__(
        self, backend: Backend, f: Callable[..., Any], args: tuple[Any, ...], positions: Sequence[int] | None = None
    ) -> None:
        if not isinstance(args, tuple):
            raise UsageError(f"args must be a tuple, not of type {type(args).__name__}. For one argument write (x,).")
        self.backend, self.f, self.args = backend, f, args
        self.inputs = {
            n: Value(backend, arg, f"args[{n}]", "tangent", lambda leaf: is_floating(backend, leaf))
            for n, arg in enumerate(args)
            if positions is None or n in positions
        }
        for value in self.inputs.values():
            for place, array in zip(value.places, value.arrays, strict=True):
                if not backend.owns(array):
                    kind = type(array).__name__
                    raise UsageError(f"{value.graph.path(place)} is of type {kind}, not a {backend.name} array.")
        self.arrays = [array for value in self.inputs.values() for array in value.arrays]
        if not self.arrays:
            raise UsageError(
                "There is no floating array to differentiate among the arguments."
                " Python numbers are constants: convert them with engine.xp.asarray."
            )

    def flat(self, arrays: Sequence[Array]) -> list[Array]:
        # The walker would take results of an unregistered type for constants.
        if any(registry.owner(array) is None for array in arrays):
            raise UsageError(
                f"The {self.backend.name} backend is not registered, so its arrays cannot be found in a result."
                " Give it a `ruletest.backends` entry point, named after the engine's module."
            )
        parts = self._split(arrays)
        args = [self.inputs[n].around(parts[n]) if n in parts else arg for n, arg in enumerate(self.args)]
        self.output = Value(self.backend, self.f(*args), "out", "cotangent", self.backend.owns)
        return list(self.output.arrays)

    def _split(self, items: Sequence[Any]) -> dict[int, list[Any]]:
        remaining = iter(items)
        return {n: [next(remaining) for _ in value.arrays] for n, value in self.inputs.items()}

    def _finish(self, outputs: Sequence[Array]) -> None:
        """Replace the engine's tracers with their values."""
        self.value = self.output.around(outputs)
        self.output.arrays = list(outputs)

    def read(self, tangents: tuple[Any, ...], *, stacked: bool = False) -> Directions:
        if not isinstance(tangents, tuple) or len(tangents) != len(self.args):
            got = f"{len(tangents)}" if isinstance(tangents, tuple) else f"a value of type {type(tangents).__name__}"
            raise UsageError(f"Expected a tuple of {len(self.args)} tangents, one for each argument, but got {got}.")
        return [direction for n, value in self.inputs.items() for direction in value.read(tangents[n], stacked=stacked)]

    def write(self, directions: Directions, lanes: tuple[int, ...] = ()) -> tuple[Any, ...]:
        parts = self._split(directions)
        return tuple(self.inputs[n].write(parts[n], lanes) if n in parts else None for n in range(len(self.args)))

    def push(self, directions: Directions, *, chunked: bool = False) -> Directions:
        self._require("forward")
        if all(direction is None for direction in directions):
            self._finish(self.flat(self.arrays))
            return [None] * len(self.output.arrays)
        outputs, tangents = self.backend.jvp(self.flat, self.arrays, directions, chunked=chunked)
        self._finish(outputs)
        return tangents

    def record(self) -> Callable[..., Directions]:
        self._require("reverse")
        outputs, pullback = self.backend.vjp(self.flat, self.arrays, nested=True)
        self._finish(outputs)

        def pull(directions: Directions, *, chunked: bool = False) -> Directions:
            absent = all(direction is None for direction in directions)
            return [None] * len(self.arrays) if absent else pullback(directions, chunked=chunked)

        return pull

    def _require(self, mode: str) -> None:
        if mode not in self.backend.modes:
            raise Unsupported(f"{self.backend.name} has no {mode} mode")
