"""Reads a tangent alongside its primal, field by field and by name."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from .._support.errors import UsageError, suggest
from . import memory, nodes
from .graph import Graph, Place
from .matching import describe
from .sparse import Sparse
from .walk import flatten


class Misfit(UsageError):
    """A tangent does not have the structure of its primal. The message names the path."""


@dataclass(frozen=True)
class Extra:
    """What the tangent has where the primal has nothing to differentiate."""

    node: int
    key: Any
    position: int | None  # This counts the node's children, and is None if there is no such field.
    reference: int  # This refers to the tangent's graph.


@dataclass
class Gathered:
    tangent: Graph
    # For each leaf of the primal, this lists the distinct arrays or numbers that were given for it.
    parts: list[list[Any]]
    # Each message says where one array or object was given more than one tangent.
    splits: list[str] = field(default_factory=list)
    extras: list[Extra] = field(default_factory=list)
    primals: dict[int, int] = field(default_factory=dict)  # This maps the tangent's references to the primal's.


def gather(graph: Graph, tangent: Any, *, strict: bool = True) -> Gathered:
    """The tangent's entries for each leaf of the graph.

    Any record (a dict, named tuple or object) may stand for any other, and a list for a tuple. None, or a field that
    is left out, is a zero. An entry for a field that is static or does not exist is a `Misfit` if `strict`, and is
    otherwise listed in `extras`.
    """
    return _Reader(graph, flatten(tangent, graph.root, scalars=True), strict).read()


class _Reader:
    def __init__(self, graph: Graph, tangent: Graph, strict: bool) -> None:
        self.graph, self.tangent, self.strict = graph, tangent, strict
        self.gathered = Gathered(tangent, [[] for _ in graph.leaves])
        self.first_places: dict[int, Place] = {}
        self.node_places: dict[int, Place] = {}
        self.pending: list[tuple[Place, int, int | None, Any]] = []
        self.fruitful: set[int] | None = None

    def read(self) -> Gathered:
        graph, tangent = self.graph, self.tangent
        if graph.top is not None:
            self.pending.append(((-1, 0), graph.top, tangent.top, tangent.value))
        elif tangent.top is not None:
            self.extra(Extra(-1, None, 0, tangent.top), graph.value)
        paired: set[tuple[int, int]] = set()
        while self.pending:
            place, mine, theirs, given = self.pending.pop()
            if theirs is None:
                self.static(place, mine, given)
            elif (mine, theirs) not in paired:
                paired.add((mine, theirs))
                self.gathered.primals.setdefault(theirs, mine)
                if mine >= 0 and isinstance(node := graph.nodes[mine], Sparse):
                    self.leaf((mine, 0), ~node.links[0], node.entries(given))
                elif (mine < 0) != (theirs < 0):
                    raise self.wrong_kind(place, mine, describe(given, theirs))
                elif mine < 0:
                    self.leaf(place, ~mine, given)
                else:
                    self.container(place, mine, theirs)
        return self.gathered

    def static(self, place: Place, mine: int, given: Any) -> None:
        if given is None or (type(given) is tuple and not given and mine >= 0):
            return
        if mine < 0 and type(given) is int:
            if given:  # A plain 0, as `sum([])` gives, is a zero of any shape.
                self.leaf(place, ~mine, float(given))
        elif self.graph.below(mine):
            raise self.wrong_kind(place, mine, describe(given, None))

    def wrong_kind(self, place: Place, mine: int, given: str) -> Misfit:
        expected = describe(self.graph.at(mine), mine)
        return Misfit(f"{self.graph.path_to(place)} is {expected}, but its tangent is {given}.")

    def leaf(self, place: Place, index: int, given: Any) -> None:
        parts = self.gathered.parts[index]
        if not parts:
            self.first_places[index] = place
        elif any(memory.same_view(given, part) for part in parts):
            return
        else:
            first, second = self.graph.path_to(self.first_places[index]), self.graph.path_to(place)
            routes = f"{first} and {second} are one array" if first != second else f"{first} is reached twice"
            self.gathered.splits.append(f"{routes}, but its tangent is split in two")
        parts.append(given)

    def container(self, place: Place, mine: int, twin: int) -> None:
        node, given = self.graph.nodes[mine], self.tangent.nodes[twin]
        if (first := self.node_places.setdefault(mine, place)) != place and node.mutable and self.holds_leaf(twin):
            routes = f"{self.graph.path_to(first)} and {self.graph.path_to(place)}"
            self.gathered.splits.append(f"{routes} are one object, but its tangent is split in two")
        positions = _fields(node)
        if _is_sequence(node) and _is_sequence(given):
            if (length := len(node.source)) != len(given.source):
                path = self.graph.path_to(place)
                raise Misfit(f"{path} has {length} items, but its tangent has {len(given.source)}.")
            if not (_is_named(node) and _is_named(given)):
                positions = {given.key(position): position for position in range(length)} | positions
        elif _is_sequence(given) and not _is_named(given):
            raise self.wrong_kind(place, mine, describe(given.source, 0))
        for at in reversed(range(len(given.children))):
            key, child, theirs = given.key(at), given.children[at], given.links.get(at)
            position = positions.get(key)
            if position is not None and position in node.links:
                self.pending.append(((mine, position), node.links[position], theirs, child))
            elif position is None and (member := self.member(node, key)) is not None:
                self.pending.append((member, self.graph.nodes[member[0]].links[member[1]], theirs, child))
            elif theirs is not None:
                self.extra(Extra(mine, key, position, theirs), None if position is None else node.children[position])

    def member(self, node: nodes.Node, key: Any) -> Place | None:
        """Where a module keeps the parameter, buffer or submodule of this name."""
        if isinstance(node, nodes.Object):
            for position, table in node.links.items():
                if node.holds_members(position):
                    members = self.graph.nodes[table]
                    if (at := _fields(members).get(key)) is not None and at in members.links:
                        return table, at
        return None

    def holds_leaf(self, reference: int) -> bool:
        """Whether a part of the tangent has any number in it."""
        if self.fruitful is None:
            self.fruitful = self.tangent.above_leaves()
        return reference < 0 or reference in self.fruitful

    def extra(self, extra: Extra, static: Any) -> None:
        if self.tangent.at(extra.reference) is static or not self.holds_leaf(extra.reference):
            return  # This is the primal's own constant or a container without numbers, so it is no tangent.
        if not self.strict:
            self.gathered.extras.append(extra)
        elif extra.position is not None:
            path = self.graph.path_to((extra.node, extra.position))
            raise Misfit(f"There is a tangent for {path}, which is {describe(static, None)} and is not differentiable.")
        else:
            node, owner = self.graph.nodes[extra.node], self.graph.path_of(extra.node)
            label = f"[{extra.key!r}]" if isinstance(node.source, dict | list) else f".{extra.key}"
            hint = suggest(str(extra.key), map(str, _fields(node))) if node.children else ""
            raise Misfit(f"There is a tangent for {owner}{label}, but {owner} has no such field. {hint}".rstrip())


def _fields(node: nodes.Node) -> dict[Any, int]:
    return {node.key(position): position for position in range(len(node.children))}


def _is_sequence(node: nodes.Node) -> bool:
    return isinstance(node.source, tuple | list | deque) and not isinstance(node, nodes.Registered)


def _is_named(node: nodes.Node) -> bool:
    return bool(node.children) and isinstance(node.key(0), str)
