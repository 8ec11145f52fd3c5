"""The adapter from a user's formulas, whose tangents mirror their values, to a rule on flat lists of arrays."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from .._backend import registry
from .._backend.protocol import Array, Backend
from .._graph import Graph, Misfit, flatten, gather
from .._graph.algebra import shares
from .._support.errors import Misshapen

Chunk = tuple[int, ...]
Tangents = Sequence[Array | None]
Fit = Callable[[Any, Array, str], Array]  # It takes what was returned for a leaf, the leaf and its path.


def is_floating(backend: Backend, value: object) -> bool:
    """Whether the value is a real or complex floating array, of this engine or another."""
    owner = backend if backend.owns(value) else registry.owner(value)
    return owner is not None and owner.dtype(value).startswith(("float", "bfloat", "complex"))


class Mirror:
    """One argument, or the result, with the leaves that have tangents."""

    def __init__(self, backend: Backend, graph: Graph, fixed: Collection[str] = ()) -> None:
        self.backend, self.graph = backend, graph
        held = {index for path in fixed for index in graph.under(path)}
        self.moves = [
            index not in held and backend.owns(leaf) and is_floating(backend, leaf)
            for index, leaf in enumerate(graph.leaves)
        ]

    def tangent(self, leaves: Sequence[Array], flat: Tangents, chunk: Chunk = ()) -> Any:
        """The tangents in the value's form. An absent one is a zero, and what has no tangent is `None`."""
        if not any(self.moves):
            return None
        triples = zip(leaves, flat, self.moves, strict=True)
        return self.graph.rebuild(
            [(self._zeros(x, chunk) if t is None else t) if moves else None for x, t, moves in triples]
        )

    def _zeros(self, leaf: Array, chunk: Chunk) -> Array:
        zeros = self.backend.xp.zeros_like(leaf)
        return self.backend.xp.broadcast_to(zeros, (*chunk, *leaf.shape)) if chunk else zeros

    def flat(
        self, tangent: Any, leaves: Sequence[Array], noun: str, author: str, fit: Fit, splits: list[str] | None = None
    ) -> list[Array | None]:
        """What a formula returned, as an array or `None` for each leaf.

        `splits` collects the places where it gave one shared array two different tangents.
        """
        if tangent is None:
            return [None] * len(leaves)
        parts: Sequence[Sequence[Any]] = [[tangent]]
        if self.graph.nodes or not leaves:
            try:
                gathered = gather(self.graph, tangent)
            except Misfit as misfit:
                raise Misshapen(
                    f"{author[0].upper()}{author[1:]} returns a {noun} that does not fit. {misfit}"
                ) from None
            parts = gathered.parts
            if splits is not None:
                messages = (f"In what {author} returns, {split}" for split in gathered.splits)
                splits += [message for message in messages if message not in splits]
        flat: list[Array | None] = []
        for index, given in enumerate(parts):
            fitted = [fit(part, leaves[index], self.graph.path(index)) for part in given]
            # Cotangents add, but one array moves in one way.
            flat.append(reduce(operator.add, fitted[:1] if noun == "tangent" else fitted) if fitted else None)
        return flat if noun == "tangent" else shares(leaves, flat)


class RuleAdapter(ABC):
    """One call of a rule. Each argument has its own leaves, so that the engine adds up the gradients of shared ones."""

    output: Mirror  # The primal sets this.

    def __init__(self, backend: Backend, arguments: Mapping[str, Any], fixed: Collection[str] = ()) -> None:
        self.backend = backend
        self.inputs = {name: Mirror(backend, flatten(value, name), fixed) for name, value in arguments.items()}
        self.leaves = [leaf for mirror in self.inputs.values() for leaf in mirror.graph.leaves]

    @abstractmethod
    def evaluate(self, arguments: dict[str, Any]) -> Any:
        """The primal's result."""

    def split(self, flat: Sequence[Any]) -> Iterator[tuple[str, Mirror, Sequence[Any]]]:
        start = 0
        for name, mirror in self.inputs.items():
            yield name, mirror, flat[start : (start := start + len(mirror.moves))]

    def arguments(self, xs: Sequence[Array]) -> dict[str, Any]:
        # An argument without arrays is passed as it came, since an option may be compared by identity.
        return {name: m.graph.rebuild(leaves) if leaves else m.graph.value for name, m, leaves in self.split(xs)}

    def tangents(self, xs: Sequence[Array], flat: Tangents, chunk: Chunk = ()) -> dict[str, Any]:
        pairs = zip(self.split(xs), self.split(flat), strict=True)
        return {name: mirror.tangent(leaves, own, chunk) for (name, mirror, leaves), (_, _, own) in pairs}

    def primal(self, xs: Sequence[Array]) -> list[Array]:
        self.output = Mirror(self.backend, flatten(self.evaluate(self.arguments(xs)), "out"))
        return list(self.output.graph.leaves)
