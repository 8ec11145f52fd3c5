"""A program on buffers, seen from outside as a pure function that the engine can differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._backend import registry
from .._backend.protocol import Array, Backend, FlatRule, Formula
from .._graph import flatten
from .._rules.adapter import is_floating
from .._rules.engine import Engine
from .._rules.tape import Lanes
from .._support.errors import Unsupported
from .cell import Cell
from .tape import Tape

Tangents = Sequence[Array | None]
Body = Callable[[Tape, list[Cell]], list[Cell]]


class Program:
    """Every evaluation starts on fresh buffers. A pullback undoes the writes, so each runs the program anew."""

    def __init__(self, backend: Backend, body: Body) -> None:
        self.backend, self.body = backend, body

    def run(self, xs: Sequence[Array]) -> list[Array]:
        tape = Tape(self.backend)
        return [cell.read() for cell in self.body(tape, [tape._allocate(x) for x in xs])]

    def push(self, xs: Sequence[Array], tangents: Tangents, lanes: Lanes = ()) -> list[Array]:
        tape = Tape(self.backend, lanes)
        inputs = [tape._allocate(x) for x in xs]
        for cell, tangent in zip(inputs, tangents, strict=True):
            cell.add_to_shadow(tangent)
        return [cell.read_shadow(lanes) for cell in self.body(tape, inputs) if cell.floating]

    def pull(self, xs: Sequence[Array], cotangents: Tangents, lanes: Lanes = ()) -> list[Array]:
        tape = Tape(self.backend)
        inputs = [tape._allocate(x) for x in xs]
        for cell, cotangent in zip(self.body(tape, inputs), cotangents, strict=True):
            cell.add_to_shadow(cotangent)
        tape._unwind(lanes)
        return [cell.read_shadow(lanes) for cell in inputs if cell.floating]

    def rule(self, name: str) -> FlatRule:
        """The program as a primitive for the engine."""
        jvp, vjp = (partial(self._formula, name, mode) for mode in ("JVP", "pullback"))
        return FlatRule(name, self.backend.storage().seal(self.run), jvp(False), vjp(False), jvp(True), vjp(True))

    def _formula(self, name: str, mode: str, chunked: bool) -> Formula:
        sweep = self.push if mode == "JVP" else self.pull

        def refuse(*args: object) -> list[Array | None]:
            raise Unsupported(f"the {mode} of {name} works on memory, and cannot be differentiated again")

        def formula(xs: Sequence[Array], ys: Sequence[Array], directions: Tangents) -> list[Array | None]:
            targets = ys if mode == "JVP" else xs
            present = [direction for direction in directions if direction is not None]
            if not present:
                return [None] * len(targets)
            count, lanes = len(xs), tuple(present[0].shape[:1]) if chunked else ()

            def opaque(arrays: Sequence[Array]) -> list[Array]:
                rest = iter(arrays[count:])
                return sweep(
                    arrays[:count], [None if direction is None else next(rest) for direction in directions], lanes
                )

            # Left open to the engine, a second derivative would follow the primal's writes and not the rule.
            sealed = FlatRule(name, self.backend.storage().seal(opaque), refuse, refuse)
            results = iter(self.backend.install(sealed)([*xs, *present]))
            return [next(results) if is_floating(self.backend, target) else None for target in targets]

        return formula


def program(function: Callable[..., Any], engine: str | Engine) -> Callable[..., Any]:
    """Make `function(tape, *args)` a pure function of `*args`, which the engine can differentiate once.

    The function gets a new buffer for each array among the arguments. It returns buffers, in tuples, lists or dicts.
    """
    backend = registry.load(engine if isinstance(engine, str) else engine.name)
    backend.storage()  # An engine without storage must refuse now.
    name = getattr(function, "__name__", "the program")

    def pure(*args: Any, **kwargs: Any) -> Any:
        # One graph an argument, so that an array passed twice gets two buffers on every engine alike.
        graphs = {key: flatten(value) for key, value in (*enumerate(args), *kwargs.items())}
        template = None

        def body(tape: Tape, inputs: list[Cell]) -> list[Cell]:
            nonlocal template
            cells = iter(inputs)
            values = {key: graph.rebuild([next(cells) for _ in graph.leaves]) for key, graph in graphs.items()}
            result = function(tape, *(values[n] for n in range(len(args))), **{key: values[key] for key in kwargs})
            outputs: list[Cell] = []

            def place(value: object) -> int:
                outputs.append(tape._live(value, f"What {name} returns"))
                return len(outputs) - 1

            template = _mapped(place, result)
            return outputs

        installed = backend.install(Program(backend, body).rule(name))
        arrays = installed([leaf for graph in graphs.values() for leaf in graph.leaves])
        return _mapped(arrays.__getitem__, template)

    pure.__name__ = pure.__qualname__ = name
    pure.__doc__ = function.__doc__
    return pure


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return None if value is None else function(value)
