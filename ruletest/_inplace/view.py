"""One call of an in-place rule as a pure function, so that finite differences and the ordinary checks apply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._backend.protocol import Array, Backend, FlatRule
from .._support.errors import UsageError
from .call import Call
from .cell import Cell
from .program import Program
from .rule import Access, Rule
from .tape import Tape


@dataclass(frozen=True)
class View:
    """It returns the results and then the other written memory, each once. Scratch is left out."""

    rule: Rule
    backend: Backend
    names: tuple[str, ...]  # These arguments get a buffer of their own.
    static: Mapping[str, Any]
    # This maps an argument to the one whose buffer it is given.
    shared: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rule: Rule, backend: Backend, arguments: Mapping[str, Any]) -> View:
        """With a buffer for each array argument."""
        names = tuple(name for name, value in arguments.items() if backend.owns(value))
        for name in rule.written:
            if name not in names:
                kind = type(arguments[name]).__name__
                raise UsageError(f"The argument {name} of {rule.name} is a {kind}, not a {backend.name} array.")
        return cls(rule, backend, names, {name: value for name, value in arguments.items() if name not in names})

    @property
    def written(self) -> set[str]:
        """The buffers that the call may write to."""
        return {self.shared.get(name, name) for name in self.rule.written}

    @property
    def overwritten(self) -> list[str]:
        """The buffers whose old contents must not matter."""
        users = {name: [name, *(k for k, owner in self.shared.items() if owner == name)] for name in self.names}
        return [name for name in self.names if all(self.rule.access(user) is Access.OUTPUT for user in users[name])]

    def call(self, tape: Tape, cells: Sequence[Cell]) -> Call:
        buffers = dict(zip(self.names, cells, strict=True))
        shared = {name: buffers[owner] for name, owner in self.shared.items()}
        return tape._call_in_place(self.rule, {**self.static, **buffers, **shared})

    def start(self, arrays: Sequence[Array]) -> Call:
        """Run the primal on buffers that hold the arrays, and leave the rest of the call to the caller."""
        tape = Tape(self.backend)
        return self.call(tape, [tape._allocate(array) for array in arrays])

    @property
    def program(self) -> Program:
        return Program(self.backend, lambda tape, cells: list(self.call(tape, cells).outputs()))

    def plain(self, arguments: Mapping[str, Any]) -> Any:
        """The primal alone. An engine that differentiates this follows the writes itself."""
        return packed(self.program.run([arguments[name] for name in self.names]))

    def installed(self, arguments: Mapping[str, Any], wrap: Callable[[FlatRule], FlatRule] | None = None) -> Any:
        """As a primitive, which the engine differentiates with the rule's formulas."""
        rule = self.program.rule(self.rule.name)
        return packed(self.backend.install(wrap(rule) if wrap else rule)([arguments[name] for name in self.names]))


def packed(arrays: Sequence[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
