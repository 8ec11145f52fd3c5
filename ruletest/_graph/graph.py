"""A value taken apart: its leaves, their paths, and how to put it together around other leaves."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from .nodes import Node, Roots

Place = tuple[int, int]  # A place is a node, or -1 above the root, and a position among its children.

PATH_STEPS = 24  # A longer path is shortened, so that a message stays readable and its cost does not grow.
PATH_END = 4  # A shortened path keeps this many steps at each end.

T = TypeVar("T")


def without_collection(work: Callable[..., T], *args: Any) -> T:
    """Making a large graph makes no garbage, yet the collector's passes over it would take two thirds of the time."""
    if not gc.isenabled():
        return work(*args)
    gc.disable()
    try:
        return work(*args)
    finally:
        gc.enable()


class Graph:
    """Made by `flatten`. A reference is `n` for `nodes[n]`, `~i` for `leaves[i]`, or None for a static value."""

    def __init__(
        self,
        root: str,
        nodes: list[Node],
        leaves: list[Any],
        node_places: list[Place],
        leaf_places: list[Place],
        top: int | None,
        finished: list[int] | None = None,
    ) -> None:
        self.root = root
        self.nodes = nodes
        self.leaves = leaves
        self.node_places = node_places  # A place records where the walk first reached a node or leaf.
        self.leaf_places = leaf_places
        self.top = top
        self.finished = finished or []  # Children come before their parents here, unless a cycle prevents it.
        self.unseen: list[tuple[int, int, str]] = []
        self.static: Any = None  # This is the value itself if `top` is None.

    @property
    def value(self) -> Any:
        """What was flattened."""
        return self.static if self.top is None else self.at(self.top)

    @property
    def objects(self) -> list[Any]:
        """The containers."""
        return [node.source for node in self.nodes if not isinstance(node, Roots)]

    @property
    def opaque(self) -> list[tuple[str, str]]:
        """(path, why) for what could not be looked into or copied. A rebuilt value shares it with the original."""
        return [(self.path_to((parent, position)), why) for parent, position, why in self.unseen]

    def at(self, reference: int) -> Any:
        return self.leaves[~reference] if reference < 0 else self.nodes[reference].source

    def rebuild(self, leaves: Sequence[Any]) -> Any:
        """The value in fresh containers, with the same sharing and cycles, around the given leaves."""
        if len(leaves) != len(self.leaves):
            raise ValueError(f"{self.root or 'The value'} has {len(self.leaves)} leaves, but {len(leaves)} were given.")
        if not self.nodes:
            return leaves[0] if self.leaves else self.static
        return without_collection(self.rebuild_nodes, leaves)[0]

    def rebuild_nodes(self, leaves: Sequence[Any], given: Mapping[int, Any] | None = None) -> list[Any]:
        """Everything that `rebuild` makes, by reference. The `given` objects stand in for those nodes and leaves."""
        nodes, order = self.nodes, self._order
        made = [node.empty() for node in nodes]
        made.extend(reversed(leaves))  # In reverse order, made[~i] is leaves[i].
        if given:
            order = [index for index in order if index not in given]
            for reference, value in given.items():
                made[reference] = value
        for index in order:
            node = nodes[index]
            children = node.children.copy()
            for position, reference in node.links.items():
                children[position] = made[reference]
            made[index] = node.finish(made[index], children)
        return made

    def overwrite(self, leaves: Sequence[Any], statics: Mapping[int, Mapping[int, Any]] | None = None) -> Any:
        """Put leaves, and `statics` by node and position, into the original containers. Tuples are made anew."""
        if not self.nodes:
            return self.rebuild(leaves)
        made = [node.source for node in self.nodes]
        made.extend(reversed(leaves))
        for index in self._order:
            node = self.nodes[index]
            changes = {at: made[child] for at, child in node.links.items() if made[child] is not node.children[at]}
            changes.update(statics.get(index, {}) if statics else {})
            if changes:
                made[index] = node.refill([changes.get(at, child) for at, child in enumerate(node.children)])
        return made[0]

    @cached_property
    def _order(self) -> list[int]:
        """Children first, except that a node waits for any immutable child, which does not exist until finished."""
        nodes = self.nodes
        exists = [node.mutable for node in nodes]
        waiting: dict[int, list[int]] = defaultdict(list)
        missing: dict[int, int] = {}
        order = []
        for index in self.finished:
            if absent := [child for child in nodes[index].links.values() if child >= 0 and not exists[child]]:
                missing[index] = len(absent)
                for child in absent:
                    waiting[child].append(index)
                continue
            ready = [index]
            while ready:
                order.append(done := ready.pop())
                exists[done] = True
                for parent in waiting.pop(done, ()):
                    missing[parent] -= 1
                    if not missing[parent]:
                        ready.append(parent)
        return order

    def unbuildable(self) -> list[Node]:
        """The nodes on or above a cycle that has no mutable node."""
        return [self.nodes[index] for index in set(self.finished).difference(self._order)]

    def above_leaves(self, leaves: Iterable[int] | None = None) -> set[int]:
        """The nodes from which one of the leaves (by default any) can be reached."""
        parents = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for reference in node.links.values():
                parents[reference].append(index)
        reached: set[int] = set()
        pending = [~i for i in (range(len(self.leaves)) if leaves is None else leaves)]
        while pending:
            fresh = set(parents[pending.pop()]) - reached
            reached |= fresh
            pending.extend(fresh)
        return reached

    def path(self, leaf: int) -> str:
        """The route by which a leaf was first reached, as in `p.layers[2].w`."""
        return self.path_to(self.leaf_places[leaf])

    def path_of(self, reference: int) -> str:
        return self.path_to(self.leaf_places[~reference] if reference < 0 else self.node_places[reference])

    def path_to(self, place: Place) -> str:
        steps = PATH_STEPS + self._named
        labels = self._labels(place, steps + 1)
        if len(labels) <= steps:
            return self.root + "".join(labels)
        depth, anchor = self._ancestry[place[0]]
        start = self.path_to(self.node_places[anchor])
        return f"{start}<{depth + 1 - 2 * PATH_END} more steps>{''.join(labels[-PATH_END:])}"

    @property
    def _named(self) -> int:
        """1 if the first label of a path is a root's name, and so no step; else 0."""
        return int(bool(self.nodes) and isinstance(self.nodes[0], Roots))

    def _labels(self, place: Place, limit: int) -> list[str]:
        """The last steps of the route to a place."""
        labels: list[str] = []
        while place[0] >= 0 and len(labels) < limit:
            labels.append(self.nodes[place[0]].label(place[1]))
            place = self.node_places[place[0]]
        return labels[::-1]

    @cached_property
    def _ancestry(self) -> list[tuple[int, int]]:
        """Each node's depth, and its ancestor at the depth where a shortened path breaks off."""
        ancestry = [(-self._named, 0)]
        for index, (parent, _) in enumerate(self.node_places[1:], start=1):
            depth, anchor = ancestry[parent]
            ancestry.append((depth + 1, index if depth < PATH_END else anchor))
        return ancestry

    def find(self, path: str) -> int | None:
        """The reference of the container or leaf at a path, by any route."""
        if self.top is None or not path.startswith(self.root):
            return None
        pending = [(self.top, len(self.root))]
        tried = set(pending)
        while pending:
            reference, done = pending.pop()
            if done == len(path):
                return reference
            if reference < 0:
                continue
            node = self.nodes[reference]
            for position, child in node.links.items():
                label = node.label(position)
                if not path.startswith(label, done) and isinstance(node.source, tuple):
                    label = f"[{position}]"  # A named tuple's fields can be given by index too.
                if path.startswith(label, done) and (step := (child, done + len(label))) not in tried:
                    tried.add(step)
                    pending.append(step)
        if " more steps>" in path:
            return next((~i for i in range(len(self.leaves)) if self.path(i) == path), None)
        return None

    def under(self, path: str) -> list[int]:
        """The leaves that can be reached from a path; none if there is no such path."""
        start = self.find(path)
        return [] if start is None else self.below(start)

    def below(self, reference: int) -> list[int]:
        """The leaves that can be reached from a reference."""
        reached, pending = {reference}, [reference]
        while pending:
            if (current := pending.pop()) >= 0:
                fresh = set(self.nodes[current].links.values()) - reached
                reached |= fresh
                pending.extend(fresh)
        return sorted(~reference for reference in reached if reference < 0)
