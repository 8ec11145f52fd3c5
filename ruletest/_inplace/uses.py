"""Programs that use in-place code as a model does, on the engine's own buffers and under the engine's own AD."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from .._backend.protocol import Array, Flat
from .._graph import flatten
from .call import Call
from .cell import Cell
from .harness import Harness, squares
from .view import packed


class Placement(Enum):
    """Where the buffers lie."""

    OWN = auto()
    STRIDED = auto()  # Each is column-major, with gaps between its entries.
    VIEW = auto()  # Each that is written is the second half of a larger buffer.


class Buffers:
    """The memory of one run of a program.

    With a `twin`, a call is that function of the contents, and every reader gets a copy. No engine can refuse that,
    and no later write can disturb it.
    """

    def __init__(
        self, harness: Harness, arrays: Sequence[Array], placement: Placement = Placement.OWN, twin: Flat | None = None
    ) -> None:
        self.harness, self.view, self.twin = harness, harness.view, twin
        backend = self.backend = harness.view.backend
        storage = self.storage = backend.storage()
        self.cells = {name: Cell(backend, storage, x) for name, x in zip(self.view.names, arrays, strict=True)}
        self.given = dict(zip(self.view.names, arrays, strict=True))
        self.bases: list[Any] = []
        self.returned: list[Any] = []  # The last call gave these fresh results.
        for name, cell in self.cells.items():
            if placement is Placement.STRIDED:
                cell.data = backend.from_host(np.zeros((*cell.shape[::-1], 2)).T[1, ...], cell.kind, self.given[name])
                cell.write(self.given[name])
            elif placement is Placement.VIEW and name in self.view.written:
                self.bases.append(storage.allocate(backend.xp.stack([self.given[name]] * 2)))
                cell.data = storage.part(self.bases[-1], 1)
        self.scratch = [name for name in self.cells if name in self.view.written and name not in harness.destinations]

    def call(self) -> list[Array]:
        """The call's outputs, without their free signs. Unless they have any, they are the live memory itself."""
        before = [cell.read() for cell in self.cells.values()]
        if self.twin is None:
            call = Call(self.view.rule, self.backend, self.storage, self.harness.arguments(list(self.cells.values())))
            live = dict(zip(call.results, call.returned, strict=True))
            outputs = [live.get(cell, cell.data)[...] for cell in call.outputs()]
            self.returned = [live[cell] for cell in call.fresh]
        else:
            outputs = self.twin(before)
            for name, output in zip(self.harness.destinations, outputs, strict=True):
                if name is not None:
                    self.cells[name].write(output)
        return flatten(self.harness.unique(self.harness.arguments(before), packed(outputs))).leaves

    def load(self, contents: Mapping[str, Array]) -> None:
        """The new contents depend on the arguments, since JAX cannot transpose the write of a constant."""
        for name, array in contents.items():
            self.cells[name].write(array + 0 * self.given[name] if self.cells[name].floating else array)

    def read(self, arrays: Iterable[Any], *, live: bool) -> list[Array]:
        """The squares of buffers or arrays. The pullback of a live reader needs that memory as it is now."""
        copy = not live or self.twin is not None
        return squares(self.backend.xp, *(self.storage.read(array) if copy else array[...] for array in arrays))

    @property
    def inputs(self) -> list[Any]:
        return [cell.data for cell in self.cells.values()]

    @property
    def defined(self) -> list[Any]:
        """The buffers whose contents are defined after a call, to their signs."""
        unique = self.harness.gauge is None
        kept = (name for name in self.cells if name not in self.view.written or (unique and name not in self.scratch))
        return [self.cells[name].data for name in kept]


@dataclass(frozen=True)
class Use:
    doing: str  # This completes "a program that".
    body: Callable[[Buffers], list[Array]]
    placement: Placement = Placement.OWN

    def function(self, harness: Harness, twin: Flat | None = None) -> Callable[..., list[Array]]:
        """The program, as a pure function of the buffers' first contents."""
        backend = harness.view.backend

        def run(arrays: Sequence[Array]) -> list[Array]:
            return self.body(Buffers(harness, arrays, self.placement, twin))

        # Where arrays are not memory, a view of a buffer exists only inside a compiled program.
        staged = backend.compile(run) if self.placement is Placement.VIEW and not backend.mutable else run
        return lambda *arrays: staged(arrays)


def _around(memory: Buffers) -> list[Array]:
    before = memory.read(memory.inputs, live=False)
    return [*before, *memory.read([*memory.call(), *memory.defined], live=True)]


def _after_live_reader(memory: Buffers) -> list[Array]:
    before = memory.read(memory.inputs, live=True)
    return [*before, *memory.read(memory.call(), live=False)]


def _twice(contents: Mapping[str, Array], memory: Buffers) -> list[Array]:
    """The first call's fresh results are read only at the end, since the second may use their memory again."""
    first = memory.call()
    waits = [name is None for name in memory.harness.destinations] if memory.harness.gauge is None else []
    fresh = [y for y, waiting in zip(first, waits, strict=False) if waiting]
    between = memory.read(first, live=False)
    memory.load({**{name: memory.given[name] for name in memory.scratch}, **contents})
    return [*between, *memory.read([*memory.call(), *memory.defined, *fresh], live=True)]


def _then_overwritten(contents: Mapping[str, Array], memory: Buffers) -> list[Array]:
    outputs = memory.read(memory.call(), live=False)
    memory.load(contents)
    return outputs


def _within_larger(memory: Buffers) -> list[Array]:
    outputs = memory.read(memory.call(), live=False)
    halves = [memory.storage.read(base) for base in memory.bases]
    whole = memory.harness.gauge is None and not memory.scratch
    return [*outputs, *memory.read([base if whole else base[0, ...] for base in halves], live=False)]


AROUND = Use("reads the buffers before and after the call", _around)
STRIDED = Use("passes strided buffers", _around, Placement.STRIDED)
VIEWS = Use("passes views of larger buffers", _within_larger, Placement.VIEW)


def reuses(harness: Harness) -> Iterator[Use]:
    """The programs in which memory changes between an operation and its pullback."""
    view, backend = harness.view, harness.view.backend
    yield Use("needs the buffers' old contents for an earlier pullback", _after_live_reader)
    if harness.gauge is None:  # Otherwise the second call would start from signs that nothing fixes.
        yield Use("calls it twice on the same buffers", partial(_twice, {}))
    if (hosts := harness.other_data()) is None:
        return
    triples = zip(view.names, hosts, harness.args, strict=True)
    other = {name: backend.from_host(host, backend.dtype(like), like) for name, host, like in triples}
    yield Use("fills the buffers with other data and calls it again", partial(_twice, other))
    for name, array in other.items():
        yield Use(f"overwrites {name} after the call", partial(_then_overwritten, {name: array}))
