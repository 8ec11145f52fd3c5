"""A piece of an engine's mutable memory, with the memory for its tangent or cotangent."""

from __future__ import annotations

from typing import Any, Protocol

from .._backend.protocol import Array, Backend, Storage
from .._rules.adapter import is_floating
from .._rules.tape import Lanes


class Buffer(Protocol):
    """Memory on a tape, as a program sees it: something to pass to the tape's methods."""

    shape: tuple[int, ...]
    dtype: Any


class Cell(Buffer):
    """A buffer as the tape sees it. Its shadow holds the tangent in forward mode and the cotangent in reverse."""

    def __init__(self, backend: Backend, storage: Storage, array: Array) -> None:
        self.shape = tuple(array.shape)
        self.dtype = array.dtype
        self.xp, self.storage = backend.xp, storage
        self.kind = backend.dtype(array)
        self.floating = is_floating(backend, array)
        self.data = storage.allocate(array)
        self._shadow: Any = None  # `None` stands for zeros until something is added.
        self.scratch_of: str | None = None  # This names the call that used the cell as scratch.

    def __repr__(self) -> str:
        return f"<{self.kind} buffer of shape {self.shape}>"

    def read(self) -> Array:
        return self.storage.read(self.data)

    def write(self, array: Array) -> None:
        self.storage.write(self.data, array)

    def peek_shadow(self) -> Array | None:
        """`None` for a (co)tangent that nothing was added to."""
        return None if self._shadow is None else self.storage.read(self._shadow)

    def read_shadow(self, lanes: Lanes) -> Array:
        shadow = self.peek_shadow()
        return self.xp.zeros(lanes + self.shape, dtype=self.dtype) if shadow is None else shadow

    def clear_shadow(self) -> None:
        self._shadow = None

    def add_to_shadow(self, array: Array | None) -> None:
        if array is None or not self.floating:
            return
        if array.dtype != self.dtype:
            array = self.xp.astype(array if "complex" in self.kind else self.xp.real(array), self.dtype)
        if self._shadow is None:
            self._shadow = self.storage.allocate(array)
        else:
            self.storage.write(self._shadow, self.storage.read(self._shadow) + array)

    def replace_shadow(self, array: Array | None) -> None:
        """Start afresh, perhaps with another number of lanes."""
        self.clear_shadow()
        self.add_to_shadow(array)
