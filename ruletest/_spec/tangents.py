"""Between the tangents that formulas see, which mirror their values, and the flat lists that backends pass."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

from .. import _graph
from .._backend import Array, Backend
from .._graph import Graph, gather
from .._graph.algebra import shares
from .._subject import Misshapen
from ..formulas import Chunk
from .calling import Asking


class Misfit(Misshapen):
    """A formula gave a tangent for something that has none. It fails the `primal` check."""


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def is_floating(backend: Backend, array: Array) -> bool:
    return "float" in (dtype := backend.dtype(array)) or "complex" in dtype


class Mirror:
    """One argument, or the result, with the leaves that have tangents."""

    def __init__(
        self, backend: Backend, graph: Graph, fixed: Collection[str] = (), splits: list[str] | None = None
    ) -> None:
        self.backend, self.graph = backend, graph
        self.splits = splits  # collects where a formula gave one shared array two different tangents
        held = {index for path in fixed for index in graph.under(path)}
        self.moves = [index not in held and is_floating(backend, leaf) for index, leaf in enumerate(graph.leaves)]

    def tangent(self, leaves: Sequence[Array], seeds: Sequence[Array | None], chunk: Chunk) -> Any:
        """The seeds in the value's form. An absent one is a zero, and what has no tangent is `None`."""
        if not any(self.moves):
            return None
        filled = [
            None if not moves else self.zeros(leaf, chunk) if seed is None else seed
            for leaf, seed, moves in zip(leaves, seeds, self.moves, strict=True)
        ]
        return self.graph.rebuild(filled)

    def zeros(self, leaf: Array, chunk: Chunk) -> Array:
        xp = self.backend.xp
        zeros = xp.zeros_like(leaf)
        return xp.broadcast_to(zeros, (*chunk, *leaf.shape)) if chunk else zeros

    def seeds(
        self, tangent: Any, leaves: Sequence[Array], chunk: Chunk, formula: Asking, noun: str
    ) -> list[Array | None]:
        """What a formula returned, as one array or `None` a leaf."""
        if tangent is None:
            return [None] * len(leaves)
        if leaves and not self.graph.nodes:
            parts = [[tangent]]
        else:
            try:
                found = gather(self.graph, tangent)
            except _graph.Misfit as misfit:
                raise Misfit(f"{_sentence(formula.what)} returns a {noun} that does not fit. {misfit}") from None
            parts = found.parts
            if self.splits is not None:
                messages = (f"In what {formula.what} returns, {split}" for split in found.splits)
                self.splits += [message for message in messages if message not in self.splits]
        seeds: list[Array | None] = []
        for index, given in enumerate(parts):
            if given and not self.moves[index]:
                path = self.graph.path(index)
                raise Misfit(f"{_sentence(formula.what)} returns a {noun} for {path}, which is not differentiable.")
            fitted = [self._fit(part, leaves[index], index, chunk, formula, noun) for part in given]
            # Cotangents add, but one array moves in one way.
            seeds.append(reduce(operator.add, fitted if noun == "cotangent" else fitted[:1]) if fitted else None)
        return shares(leaves, seeds) if noun == "cotangent" else seeds

    def _fit(self, seed: Any, leaf: Array, index: int, chunk: Chunk, formula: Asking, noun: str) -> Array:
        backend, expected = self.backend, (*chunk, *leaf.shape)
        if not backend.owns(seed):
            raise formula.place.mistake(
                f"{formula.what} returns a {type(seed).__name__} as the {noun} of {self.graph.path(index)}",
                "Return an array made with `xp`, or None for a zero.",
            )
        if tuple(seed.shape) != expected:
            remedy = "It must have the shape of its value"
            remedy += ", after the chunk axis." if chunk else "."
            raise formula.place.mistake(
                f"{formula.what} returns shape {tuple(seed.shape)} as the {noun} of {self.graph.path(index)},"
                f" not {expected}",
                remedy + (" formulas.unbroadcast sums over broadcast axes." if noun == "cotangent" else ""),
            )
        if "complex" in backend.dtype(seed) and "complex" not in backend.dtype(leaf):
            if noun == "cotangent":
                return backend.xp.real(seed)  # a real argument moves only along the real axis
            problem = f"{formula.what} returns a complex tangent for {self.graph.path(index)}, which is real"
            raise formula.place.mistake(problem, "Take the real part.")
        return seed
