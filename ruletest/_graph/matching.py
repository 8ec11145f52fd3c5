"""Compares the structure of two graphs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._backend.guard import attempt
from .graph import Graph, Place
from .nodes import Node

_Child = tuple[int | None, Any]  # A child is a reference and its value.


@dataclass(frozen=True)
class Match:
    pairs: dict[int, int]  # This maps the references of one graph to those of the other.
    difference: str | None = None
    sharing: bool = False  # This is true if the graphs differ in what they share.


def correspond(
    graph: Graph, other: Graph, *, statics: bool = False, absent: Callable[[int, int], bool] | None = None
) -> Match:
    """Pair the nodes and leaves of two graphs. With `statics`, values such as strings must be equal too.

    `absent(side, reference)` tells whether the other graph may have None, or no such field, for a part of one.
    """
    pairs: dict[int, int] = {}
    taken: dict[int, int] = {}
    compared: set[tuple[int, int]] = set()
    pending: list[tuple[Place, _Child, _Child]] = [((-1, 0), (graph.top, graph.value), (other.top, other.value))]

    def may_lack(side: int, child: _Child) -> bool:
        return absent is not None and (child[1] is None if child[0] is None else absent(side, child[0]))

    while pending:
        place, (mine, left), (theirs, right) = pending.pop()
        if mine is None and theirs is None:
            if statics and not _equal(left, right):
                return Match(pairs, f"{graph.path_to(place)} is {left!r} in one and {right!r} in the other")
            continue
        if (left is None and may_lack(1, (theirs, right))) or (right is None and may_lack(0, (mine, left))):
            continue
        if (
            mine is None
            or theirs is None
            or (mine < 0) != (theirs < 0)
            or (mine >= 0 and type(left) is not type(right))
        ):
            kinds = f"{describe(left, mine)} in one and {describe(right, theirs)} in the other"
            return Match(pairs, f"{graph.path_to(place)} is {kinds}")
        if (mine, theirs) in compared:
            continue
        compared.add((mine, theirs))
        if not isinstance(left, tuple):  # Tuples are immutable, so sharing one makes no difference.
            if mine in pairs or theirs in taken:
                first, where = (mine, "first") if mine in pairs else (taken[theirs], "second")
                both = f"{graph.path_to(place)} and {graph.path_of(first)}"
                return Match(pairs, f"{both} are one object in the {where} value and two in the other", sharing=True)
            pairs[mine], taken[theirs] = theirs, mine
        if mine < 0:
            continue
        if statics and isinstance(left, set) and left != right:
            return Match(pairs, f"{graph.path_to(place)} is {left!r} in one and {right!r} in the other")
        twins = (graph.nodes[mine], other.nodes[theirs])
        labels = (_positions(twins[0]), _positions(twins[1]))
        for side, name in enumerate(("first", "second")):
            for label, position in labels[side].items():
                if label in labels[1 - side]:
                    continue
                if isinstance(left, list | tuple) or not may_lack(side, _child(twins[side], position)):
                    return Match(pairs, f"{graph.path_to(place)}{label.lstrip()} is only in the {name} value")
        for label, position in reversed(labels[0].items()):
            if label in labels[1]:
                pending.append(((mine, position), _child(twins[0], position), _child(twins[1], labels[1][label])))
    return Match(pairs)


def _child(node: Node, position: int) -> _Child:
    return node.links.get(position), node.children[position]


def _positions(node: Node) -> dict[str, int]:
    return {node.label(i) or f" .{node.key(i)}": i for i in range(len(node.children))}


def _equal(left: Any, right: Any) -> bool:
    # An opaque object may refuse to be compared.
    return left is right or attempt(lambda: bool(left == right) or bool(left != left and right != right)) is True


def describe(value: object, reference: int | None) -> str:
    """What a value is, for a message."""
    if value is None:
        return "None"
    if reference is not None and reference < 0 and not isinstance(value, float | complex):
        return "an array"
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def aligned(graph: Graph, other: Graph) -> list[Any]:
    """The other's leaves in this graph's order, since its keys may come in another. If they differ more, in its own."""
    match = correspond(graph, other)
    return other.leaves if match.difference else [other.at(match.pairs[~i]) for i in range(len(graph.leaves))]
