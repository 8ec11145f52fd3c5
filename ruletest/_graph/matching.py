"""Compares the structure of two graphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .nodes import Node

if TYPE_CHECKING:
    from .graph import Graph, Place


@dataclass(frozen=True)
class Match:
    pairs: dict[int, int]  # from the references of one graph to those of the other
    difference: str | None = None
    sharing: bool = False  # whether the difference is one of sharing


def correspond(graph: Graph, other: Graph, *, statics: bool = False) -> Match:
    """Pair the nodes and leaves of two graphs. With `statics`, values such as strings must be equal too."""
    pairs: dict[int, int] = {}
    taken: dict[int, int] = {}
    compared: set[tuple[int, int]] = set()
    pending: list[tuple[Place, int | None, int | None, Any, Any]] = [
        ((-1, 0), graph.top, other.top, graph.value, other.value)
    ]
    while pending:
        place, mine, theirs, left, right = pending.pop()
        if mine is None and theirs is None:
            if statics and not _equal(left, right):
                return Match(pairs, f"{graph.path_to(place)} is {left!r} in one and {right!r} in the other")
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
        if not isinstance(left, tuple):  # whether two tuples are one object makes no difference
            if mine in pairs or theirs in taken:
                first, where = (mine, "first") if mine in pairs else (taken[theirs], "second")
                both = f"{graph.path_to(place)} and {graph.path_of(first) or 'the whole'}"
                return Match(pairs, f"{both} are one object in the {where} value and two in the other", sharing=True)
            pairs[mine], taken[theirs] = theirs, mine
        if mine < 0:
            continue
        node, twin = graph.nodes[mine], other.nodes[theirs]
        labels, twin_labels = _positions(node), _positions(twin)
        if labels.keys() != twin_labels.keys():
            odd = next(label for label in (*labels, *twin_labels) if (label in labels) != (label in twin_labels))
            side = "first" if odd in labels else "second"
            return Match(pairs, f"{graph.path_to(place)}{odd.lstrip(' ')} is only in the {side} value")
        if statics and isinstance(left, set) and left != right:
            return Match(pairs, f"{graph.path_to(place)} is {left!r} in one and {right!r} in the other")
        for label, position in reversed(labels.items()):
            at = twin_labels[label]
            pending.append(
                (
                    (mine, position),
                    node.links.get(position),
                    twin.links.get(at),
                    node.children[position],
                    twin.children[at],
                )
            )
    return Match(pairs)


def _positions(node: Node) -> dict[str, int]:
    return {node.label(i) or f" .{node.key(i)}": i for i in range(len(node.children))}


def _equal(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right) or bool(left != left and right != right)
    except Exception:  # an opaque object may refuse to be compared
        return False


def describe(value: object, reference: int | None) -> str:
    """What a value is, for a message."""
    if value is None:
        return "None"
    if reference is not None and reference < 0 and not isinstance(value, float | complex):
        return "an array"
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"
