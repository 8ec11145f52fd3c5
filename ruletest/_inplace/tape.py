"""Runs the calls of a program on buffers, and later their pullbacks in reverse order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._backend.protocol import Array, Backend
from .._graph import flatten
from .._rules import tape
from .._rules.engine import Engine
from .._rules.tape import Lanes
from .._support.errors import UsageError
from .call import Call
from .cell import Buffer, Cell
from .rule import Access, HasRule, Rule


class Tape:
    """What a program receives first. It never repairs memory: a pullback sees what the later ones left.

    The methods whose names start with `_` are for the rest of this package, and not for a user's program.
    """

    def __init__(self, backend: Backend, forward: Lanes | None = None) -> None:
        self._backend, self._storage, self._engine = backend, backend.storage(), Engine(backend)
        self._forward = forward  # In forward mode, these are the lanes of the tangents.
        self._pullbacks: tape.ReverseTrace[Lanes] = tape.ReverseTrace()
        self._cells: set[Cell] = set()

    @property
    def xp(self) -> Any:
        return self._backend.xp

    def buffer(self, array: Array) -> Buffer:
        """A new buffer that holds a copy of a constant array."""
        return self._allocate(array)

    def zeros(self, shape: Sequence[int], dtype: Any) -> Buffer:
        """A new buffer of zeros."""
        return self._allocate(self.xp.zeros(tuple(shape), dtype=dtype))

    def write(self, target: Buffer, source: Buffer) -> None:
        """Copy one buffer into another. Like any in-place rule, this undoes its own write in its pullback."""
        into, origin = self._cell(target, "The target of write()"), self._live(source, "The source of write()")
        if (into.shape, into.kind) != (origin.shape, origin.kind):
            raise UsageError(f"Cannot write a {origin} into a {into}.")
        saved = into.read()
        into.write(origin.read())
        into.scratch_of = None

        def pull(lanes: Lanes) -> None:
            cotangent = into.peek_shadow()
            into.clear_shadow()
            origin.add_to_shadow(cotangent)
            into.write(saved)

        if self._forward is None:
            self._pullbacks.append(pull)
        else:
            into.replace_shadow(origin.peek_shadow())

    def call(self, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Apply an in-place spec, a pure spec or a function of `(xp, *arrays)` to buffers. The results are buffers."""
        if not isinstance(rule, HasRule):
            return self._call_pure(rule, args, kwargs)
        call = self._call_in_place(rule._rule, rule._rule.bind(args, kwargs))
        if faults := call.broken_aliases():
            raise UsageError(f"In {call.rule.name}, {faults[0]}")
        return call.shaped(call.results)

    def _on_pullback(self, step: Callable[[Lanes], None]) -> None:
        """In reverse mode, the step runs after the pullbacks of later calls and before those of earlier ones."""
        self._pullbacks.append(step)

    def _unwind(self, lanes: Lanes) -> None:
        self._pullbacks.unwind(lanes)

    def _call_in_place(self, rule: Rule, given: Mapping[str, Any]) -> Call:
        arguments = dict(given)
        for name, value in given.items():
            what = f"The argument {name} of {rule.name}"
            if rule.access(name) is Access.READ and not isinstance(value, Cell):
                if self._backend.owns(value):
                    arguments[name] = self._allocate(value)
            elif rule.reads(name):
                self._live(value, what)
            else:
                self._cell(value, what)
        call = Call(rule, self._backend, self._storage, arguments)
        self._cells.update(call.fresh)
        live = call.outputs()
        for cell in call.written:
            cell.scratch_of = None if cell in live else rule.name
        if self._forward is None:
            self._pullbacks.append(call.pull)
        else:
            call.push(self._forward)
        return call

    def _call_pure(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = getattr(function, "name", None) or getattr(function, "__name__", repr(function))
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        cells = {
            key: self._live(value, f"The argument {key} of {name}")
            for key, value in given.items()
            if isinstance(value, Cell)
        }
        moving = [key for key, cell in cells.items() if cell.floating]

        def on_memory(*arrays: Array) -> Any:
            values = given | {key: cell.read() for key, cell in cells.items() if not cell.floating}
            values.update(zip(moving, arrays, strict=True))
            return function(self.xp, *(values[n] for n in range(len(args))), **{key: values[key] for key in kwargs})

        def leaves(*arrays: Array) -> list[Array]:
            return flatten(on_memory(*arrays)).leaves

        inputs = [cells[key] for key in moving]
        graph = flatten(on_memory(*(cell.read() for cell in inputs)))
        outputs = [self._allocate(leaf) for leaf in graph.leaves]
        if self._forward is None:
            self._pullbacks.append(lambda lanes: self._pull_pure(leaves, inputs, outputs, lanes))
        else:
            self._push_pure(leaves, inputs, outputs, self._forward)
        return graph.rebuild(outputs)

    def _push_pure(self, f: Callable[..., Any], inputs: list[Cell], outputs: list[Cell], lanes: Lanes) -> None:
        tangents = tuple(cell.peek_shadow() for cell in inputs)
        if any(tangent is not None for tangent in tangents):
            jvp = self._engine.jvp_many if lanes else self._engine.jvp
            for cell, tangent in zip(outputs, jvp(f, tuple(cell.read() for cell in inputs), tangents)[1], strict=True):
                cell.add_to_shadow(tangent)

    def _pull_pure(self, f: Callable[..., Any], inputs: list[Cell], outputs: list[Cell], lanes: Lanes) -> None:
        cotangents = [cell.peek_shadow() for cell in outputs]
        if inputs and any(cotangent is not None for cotangent in cotangents):
            vjp = self._engine.vjp_many if lanes else self._engine.vjp
            # The pullback is taken at what memory holds now.
            pullback = vjp(f, tuple(cell.read() for cell in inputs))[1]
            for cell, cotangent in zip(inputs, pullback(cotangents), strict=True):
                cell.add_to_shadow(cotangent)

    def _allocate(self, array: Array) -> Cell:
        if not self._backend.owns(array):
            raise UsageError(f"A buffer needs a {self._backend.name} array, not a {type(array).__name__}.")
        cell = Cell(self._backend, self._storage, array)
        self._cells.add(cell)
        return cell

    def _cell(self, value: object, what: str) -> Cell:
        if not isinstance(value, Cell):
            raise UsageError(f"{what} must be a buffer, not a {type(value).__name__}. Make one with tape.buffer().")
        if value not in self._cells:
            raise UsageError(f"{what} is a buffer of another run. A program must make its buffers each time it runs.")
        return value

    def _live(self, value: object, what: str) -> Cell:
        cell = self._cell(value, what)
        if cell.scratch_of is not None:
            raise UsageError(f"{what} is undefined: {cell.scratch_of} used that buffer as scratch. Write to it first.")
        return cell
