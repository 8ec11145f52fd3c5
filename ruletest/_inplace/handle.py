"""What a rule's author saves, clears and restores with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from .._backend.protocol import Array
from .._rules.fit import misfit
from .._support.errors import SpecError, suggest
from .._support.places import mistake
from .cell import Cell


class Caller(Protocol):
    """What a handle needs of the call that it belongs to."""

    @property
    def name(self) -> str: ...

    copies: dict[Cell, Array]
    written: set[Cell]
    lanes: tuple[int, ...]
    stage: str


class Handle:
    """One argument's buffer and its (co)tangent, during one call. Everything that it gives out is a copy."""

    def __init__(self, call: Caller, name: str, cell: Cell) -> None:
        self.name = name
        self._call, self._cell = call, cell

    def __repr__(self) -> str:
        return f"memory.{self.name}"

    @property
    def value(self) -> Array:
        """What the buffer holds now."""
        return self._cell.read()

    @property
    def before(self) -> Array:
        """What it held before the call: the saved copy, or else the contents of a buffer that is only read."""
        if self._cell in self._call.copies:
            return self._cell.storage.read(self._call.copies[self._cell])
        if self._cell in self._call.written:
            raise self._unsaved("before")
        return self.value

    @property
    def tangent(self) -> Array:
        """The tangent that the buffer has now. In a chunked formula it has a leading chunk axis."""
        self._require("tangent", "jvp")
        return self._cell.read_shadow(self._call.lanes)

    @property
    def cotangent(self) -> Array:
        """The cotangent that the buffer has now. In a chunked formula it has a leading chunk axis."""
        self._require("cotangent", "vjp")
        return self._cell.read_shadow(self._call.lanes)

    def save(self) -> None:
        """Keep a copy of the contents. The first copy of a call stands."""
        if self._cell not in self._call.copies:
            self._call.copies[self._cell] = self._cell.read()

    def restore(self) -> None:
        """Write the saved copy back."""
        if self._cell not in self._call.copies:
            raise self._unsaved("restore()")
        self._cell.write(self._call.copies[self._cell])

    def clear(self) -> None:
        """Set the (co)tangent to zero."""
        self._require("clear()", "jvp", "vjp", floating=False)
        self._cell.clear_shadow()

    def accumulate(self, change: Array) -> None:
        """Add to the (co)tangent. A real buffer takes the real part."""
        self._require("accumulate()", "jvp", "vjp")
        if problem := misfit(change, self._call.lanes + self._cell.shape):
            raise mistake(
                f"what {self}.accumulate() was given {problem}",
                "Sum over the axes that were broadcast, and keep the chunk axis in front.",
            )
        self._cell.add_to_shadow(change)

    def _require(self, member: str, *stages: str, floating: bool = True) -> None:
        if self._call.stage not in stages:
            raise mistake(
                f"the {self._call.stage} of {self._call.name} uses {self}.{member}",
                f"That belongs in the {' or '.join(stages)}.",
            )
        if floating and not self._cell.floating:
            raise mistake(f"{self}.{member} is used, but {self.name} is of dtype {self._cell.kind}", "Leave it out.")

    def _unsaved(self, member: str) -> SpecError:
        return mistake(
            f"{self}.{member} needs a saved copy of {self.name}, and there is none",
            f"Call {self}.save() in {self._call.name}, before it writes.",
        )


class Memory:
    """A handle for each array argument, as `memory.a`. Its own methods act on every argument that is written."""

    def __init__(self, handles: Mapping[str, Handle], written: tuple[str, ...]) -> None:
        self._handles, self._written = handles, [handles[name] for name in written]

    def __getattr__(self, name: str) -> Handle:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._handles:
            raise mistake(f"there is no memory.{name}: no array argument has that name", suggest(name, self._handles))
        return self._handles[name]

    def save(self) -> None:
        for handle in self._written:
            handle.save()

    def clear(self) -> None:
        for handle in self._written:
            handle.clear()

    def restore(self) -> None:
        for handle in self._written:
            handle.restore()
