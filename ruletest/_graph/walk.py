"""The walker: one iterative, identity-memoised pass that turns a value into a `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._backend.registry import EngineTooOld
from .._support.errors import UsageError
from . import nodes, roles
from .graph import Graph, without_collection
from .roles import Opaque, Opener, Role

# The limit counts containers and leaves together. A walk reaches this many in seconds and a few hundred megabytes.
NODE_LIMIT = 1_000_000

_STATIC, _SCALAR, _VALUE = Role.STATIC, Role.SCALAR, Role.VALUE  # Looking up an enum's member is slow.
_ARRAYS: set[type] = set()  # The fast path knows arrays by the types that were met so far.
# A container's role is not cached here, because an engine may register its type later.
_ROLES: dict[type, Role | Opener] = dict(roles.BUILT_IN)


def flatten(value: Any, root: str = "x", *, scalars: bool = False) -> Graph:
    """Take a value apart. With `scalars`, Python floats and complex numbers are leaves too."""
    if type(value) in _ARRAYS and not _holds_objects(value):
        return Graph(root, [], [value], [], [(-1, 0)], ~0)
    return _flatten(value, root, None, scalars, sparse=False)


def flatten_all(
    roots: Mapping[str, Any], *, scalars: bool = False, sparse: bool = False, whole: Iterable[object] = ()
) -> Graph:
    """Take several named values apart together, so that what they share stays shared. Rebuilds as a dict.

    With `sparse`, an engine's sparse array is no leaf, but a container of its stored values. The objects in `whole`
    are not looked into.
    """
    named = dict(roots)
    return _flatten(named, "", nodes.Roots(named), scalars, sparse, whole)


def _flatten(
    value: Any, root: str, top: nodes.Node | None, scalars: bool, sparse: bool, whole: Iterable[object] = ()
) -> Graph:
    flat = _flat(value, root, top) if type(value) in (tuple, list, dict) else None
    if flat is not None and not (sparse and any(map(roles.open_sparse, flat.leaves))):
        return flat
    unregistered: set[type] = set()
    kept = set(map(id, whole))
    while True:
        walk = _Walk(root, scalars, sparse, unregistered, kept)
        graph = without_collection(walk.run, value, top)
        if unbuildable := walk.registered and graph.unbuildable():
            # A constructor needs finished children, so a cycle of registered nodes is closed through attributes.
            unregistered |= {type(node.source) for node in unbuildable if isinstance(node, nodes.Registered)}
        elif shared := walk.better_shared(graph):
            kept |= shared
        else:
            return graph


def _flat(value: Any, root: str, top: nodes.Node | None) -> Graph | None:
    """The fast path: a tuple, list or dict of distinct arrays."""
    leaves = list(value.values() if type(value) is dict else value)
    if not leaves or len(leaves) >= NODE_LIMIT or not _ARRAYS.issuperset(map(type, leaves)):
        return None
    if len(set(map(id, leaves))) < len(leaves) or any(map(_holds_objects, leaves)):
        return None
    if type(value) is dict:
        if not all(type(key) is str for key in value):
            return None
        node = top or nodes.Dict(value)
    else:
        node = (nodes.Tuple if type(value) is tuple else nodes.List)(value, leaves.copy())
    node.links = {position: ~position for position in range(len(leaves))}
    return Graph(root, [node], leaves, [(-1, 0)], [(0, position) for position in node.links], 0, [0])


def _holds_objects(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.hasobject


class _Walk:
    """One depth-first pass. `unregistered` types are opened as plain objects, and `kept` objects not at all."""

    def __init__(self, root: str, scalars: bool, sparse: bool, unregistered: set[type], kept: set[int]) -> None:
        self.graph = Graph(root, [], [], [], [], None)
        self.roles = _ROLES | {float: Role.VALUE, complex: Role.VALUE} if scalars else _ROLES.copy()
        self.sparse = sparse
        self.unregistered = unregistered
        self.seen: dict[int, int | None] = dict.fromkeys(kept)
        self.stack: list[tuple[int, Iterator[tuple[int, Any]]]] = []
        self.holds_values: set[int] = set()  # These nodes hold an immutable leaf, directly or through tuples.
        self.registered = False
        self.classes: dict[type, Any] = {}  # This keeps one instance of each class that was opened as an object.

    def run(self, value: Any, top: nodes.Node | None) -> Graph:
        graph, stack, known = self.graph, self.stack, self.roles
        if top is not None:
            top.links = {}
        graph.static = value
        graph.top = self.visit(value, -1, 0) if top is None else self.enter(top, -1, 0)
        while stack:
            index, children = stack[-1]
            node, depth = graph.nodes[index], len(stack)
            for position, child in children:
                if known.get(type(child)) is _STATIC:
                    continue
                if (reference := self.visit(child, index, position)) is not None:
                    node.links[position] = reference
                    if len(stack) > depth:
                        break
            else:
                stack.pop()
                graph.finished.append(index)
                if index in self.holds_values and isinstance(node.source, tuple):
                    # Python shares equal tuples as it pleases, so the values in one are independent at each place.
                    del self.seen[id(node.source)]
                    self.holds_values.add(graph.node_places[index][0])
        return graph

    def visit(self, value: Any, parent: int, position: int) -> int | None:
        """The value's reference, or None if it is static."""
        role = self.roles.get(type(value)) or self.learn(value)
        if role is _STATIC or role is _SCALAR:
            return None
        if role is _VALUE:
            self.holds_values.add(parent)
            return self.add_leaf(value, parent, position)
        if id(value) in self.seen:
            return self.seen[id(value)]
        opened: nodes.Node | Opaque | None
        if callable(role):
            outcome = attempt(lambda: role(value))
            opened = _unopened(type(value), outcome) if isinstance(outcome, Raised) else outcome
        elif _holds_objects(value):
            opened = Opaque("an array of Python objects is not looked into")
        elif not self.sparse or (opened := roles.open_sparse(value)) is None:
            self.seen[id(value)] = reference = self.add_leaf(value, parent, position)
            return reference
        if isinstance(opened, nodes.Node):
            return self.enter(opened, parent, position)
        if opened is not None:
            self.graph.unseen.append((parent, position, opened.why))
        self.seen[id(value)] = None
        return None

    def learn(self, value: Any) -> Role | Opener:
        kind = type(value)
        role = attempt(lambda: roles.role_of(value, registered=kind not in self.unregistered))
        if isinstance(role, Raised):
            if isinstance(role.error, EngineTooOld):
                raise role.error from None
            why = _unopened(kind, role)
            return lambda _: why
        self.roles[kind] = role
        if isinstance(role, Role):
            _ROLES[kind] = role
        return role

    def add_leaf(self, value: Any, parent: int, position: int) -> int:
        graph = self.graph
        if type(value) not in _ARRAYS and type(value) not in (float, complex):
            _ARRAYS.add(type(value))
        graph.leaves.append(value)
        graph.leaf_places.append((parent, position))
        self.enforce_limit()
        return -len(graph.leaves)

    def enter(self, node: nodes.Node, parent: int, position: int) -> int:
        graph = self.graph
        self.seen[id(node.source)] = index = len(graph.nodes)
        graph.nodes.append(node)
        graph.node_places.append((parent, position))
        self.stack.append((index, enumerate(node.children)))
        if type(node) is nodes.Object:
            self.classes[type(node.source)] = node.source
        elif isinstance(node, nodes.Registered):
            self.registered = True
        elif isinstance(node, nodes.Dict | nodes.DictObject):
            above = graph.nodes[parent] if parent >= 0 else None
            if isinstance(node, nodes.Dict) and isinstance(above, nodes.Object):
                node.members = above.holds_members(position)
            if not all(type(key) is str or roles.is_constant(key) for key in node.keys):
                graph.unseen.append((parent, position, "the keys of a dict are not looked into"))
        self.enforce_limit()
        return index

    def enforce_limit(self) -> None:
        graph = self.graph
        if len(graph.nodes) + len(graph.leaves) > NODE_LIMIT:
            name = graph.root or graph.nodes[0].label(len(graph.nodes[0].children) - 1 - self.roots_left())
            raise UsageError(
                f"{name} takes the value graph past ruletest's limit of {NODE_LIMIT:,} nodes (containers and arrays)."
                " Check a smaller instance, or gather the numbers into fewer arrays."
            )

    def roots_left(self) -> int:
        return sum(1 for _ in self.stack[0][1])

    def better_shared(self, graph: Graph) -> set[int]:
        """The ids of objects that were opened, turned out to hold no leaf, and should not be copied."""
        kinds = {kind for kind, instance in self.classes.items() if roles.keeps_identity(instance)}
        if not kinds:
            return set()
        fruitful = graph.above_leaves()
        return {
            id(node.source) for n, node in enumerate(graph.nodes) if type(node.source) in kinds and n not in fruitful
        }


def _unopened(kind: type, raised: Raised) -> Opaque:
    return Opaque(f"an object of type {kind.__qualname__} could not be opened ({raised})")
