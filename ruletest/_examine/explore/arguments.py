"""A call's arguments as arrays and options, and the call that some changes make of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._backend import registry
from ..._function import Case, FlatFunction
from ..._function.flat import MODULE_ROOT
from ..._function.leaves import keeps_custom, laid, strides_like
from ..._graph import Graph
from ..._graph.roles import open_sparse
from ..._numerics.formats import FORMATS, Host, epsilon, wide_copy
from .packing import NAMES_THE_LONGEST, packing_of
from .resizing import resized, resized_integers

# The lengths that are first tried differ by less than this factor, which bounds how far a kernel reads past an array.
OVERRUN = 4

Edit = Callable[[Host, np.random.Generator], Host]


class Axis(NamedTuple):
    leaf: int
    axis: int


@dataclass(frozen=True)
class Option:
    """Where a Python number, flag or word lies among the arguments."""

    node: int
    position: int


@dataclass(frozen=True, eq=False)
class Change:
    """One way in which an input differs from the given one."""

    words: str  # These follow "with", as in "with x 30 times larger".
    lengths: Mapping[Axis, int] = field(default_factory=dict)
    edits: Mapping[int, Edit] = field(default_factory=dict)  # These go by leaf, and apply to the resized array.
    options: Mapping[Option, Any] = field(default_factory=dict)
    zeroes: bool = False  # Exact zeros may put many of a function's inner steps at their kinks at once.
    dtype: str = ""  # Every real floating array that is wider becomes this.


class Arguments:
    """`hosts` has the values of every array that can be changed, by leaf. Floating ones are in float64."""

    def __init__(self, case: Case) -> None:
        function = FlatFunction(case)
        self.graph = graph = function.graph
        self.hosts = {i: host for i, leaf in enumerate(graph.leaves) if (host := _host(leaf)) is not None}
        self.differentiated = set(function.active)
        if not case.backend.tracks_scalars:  # A copy of an array is not marked as the array was.
            case = replace(case, wrt=tuple(map(graph.path, function.active)))
        self.case = case
        # A module, like a sparse array, keeps its shapes and its settings, and only its values can change.
        wholes = [
            n
            for n, node in enumerate(graph.nodes)
            if case.backend.buffers(node.source) is not None or node.source is case.fn or open_sparse(node.source)
        ]
        inside = _nodes_below(graph, wholes)
        self.parameters = {~child for n in inside for child in graph.nodes[n].links.values() if child < 0}
        self.options = {
            Option(n, position): child
            for n, node in enumerate(graph.nodes)
            for position, child in enumerate(node.children)
            if n not in inside and position not in node.links and isinstance(child, int | float | str | Enum)
        }
        # A reference or a surrogate does not get the parameters of a module that is the function.
        self.private = set(graph.under(MODULE_ROOT))
        free = {i: host for i, host in self.hosts.items() if i not in self.parameters}
        floating = {i: host for i, host in free.items() if host.dtype.kind in "fc"}
        self.packings = {i: cuts for i, host in free.items() if (cuts := packing_of(host, self.path(i), floating))}
        # An option that bounds the lengths of the sequences follows them, and is not varied by itself.
        stated = [option for option in self.options if self.packings and NAMES_THE_LONGEST.search(self.path(option))]
        self._bounds = {option: bound for option in stated if type(bound := self.options.pop(option)) is int}

    def path(self, place: int | Option) -> str:
        if isinstance(place, Option):
            return self.graph.path_to((place.node, place.position))
        return self.graph.path(place)

    @property
    def on_host(self) -> bool:
        """On a GPU, an index out of range can be fatal to the process, so nothing is guessed there."""
        return all("cpu" in str(getattr(self.graph.leaves[i], "device", "cpu")).lower() for i in self.hosts)

    def shapes(self, changes: Sequence[Change]) -> dict[int, tuple[int, ...]]:
        lengths = {axis: length for change in changes for axis, length in change.lengths.items()}
        return {i: tuple(lengths.get(Axis(i, k), n) for k, n in enumerate(x.shape)) for i, x in self.hosts.items()}

    def values(self, changes: Sequence[Change]) -> dict[int, Host]:
        """The same changes always give the same values."""
        shapes = self.shapes(changes)
        moves = {move for i, host in self.hosts.items() for move in zip(host.shape, shapes[i], strict=True)}
        by_leaf = {}
        for i, host in self.hosts.items():
            is_free_integer = host.dtype.kind in "iu" and i not in self.parameters
            resize = partial(resized_integers, moves=moves) if is_free_integer else resized
            if packing := self.packings.get(i):
                host = packing.resized(host, shapes[i][0], packing.total(shapes))
            else:
                host = resize(host, shapes[i], self._rng(i, "sizes"))
            for change in changes:
                if i in change.edits:
                    host = np.asarray(change.edits[i](host, self._rng(i, change.words)), host.dtype)
            by_leaf[i] = host
        return by_leaf

    def has_room(self, changes: Sequence[Change]) -> bool:
        """Whether each packed axis has a sequence at least, and an entry for each."""
        shapes = self.shapes(changes)
        sizes = ((each.count(shapes[i][0]), each.total(shapes)) for i, each in self.packings.items())
        return all(0 < count <= total for count, total in sizes)

    def _longest(self, hosts: Mapping[int, Host]) -> int:
        return max(int(packing.lengths(hosts[i]).max(initial=0)) for i, packing in self.packings.items())

    def leaves_its_range(self, changes: Sequence[Change]) -> bool:
        """Whether an argument that may be meant for probabilities or sizes gets other values than those."""
        pairs = ((self.hosts[i], host) for i, host in self.values(changes).items() if i not in self.parameters)
        return not all(keeps_custom((a.min(), a.max()), (b.min(), b.max())) for a, b in pairs if b.dtype.kind == "f")

    def changed(self, changes: Sequence[Change], beyond: int | None = None, on_host: bool = False) -> Case:
        """The call with those changes, over fresh arrays. With `beyond`, the memory after each holds that number."""
        case, graph = self.case, copy(self.graph)
        graph.nodes = graph.nodes.copy()
        hosts = self.values(changes)
        options = {option: value for change in changes for option, value in change.options.items()}
        for option, bound in self._bounds.items():
            is_exact = bound == self._longest(self.hosts)
            options[option] = self._longest(hosts) if is_exact else max(bound, self._longest(hosts))
        for option, value in options.items():
            graph.nodes[option.node] = node = copy(graph.nodes[option.node])
            node.children = [value if at == option.position else child for at, child in enumerate(node.children)]
        narrow = max((change.dtype for change in changes), default="")
        leaves = list(graph.leaves)
        for i, host in hosts.items():
            leaves[i] = self._like(i, host, beyond, on_host, narrow)
        values = graph.rebuild(leaves)
        unshared = any(self.private.intersection(change.edits) for change in changes)
        return replace(
            case,
            fn=values[MODULE_ROOT] if MODULE_ROOT in values.keys() - case.kwargs.keys() else case.fn,
            args=tuple(values[name] for name in case.names),
            kwargs={name: values[name] for name in case.kwargs},
            reference=None if unshared else case.reference,
        )

    def _like(self, index: int, host: Host, beyond: int | None, on_host: bool, narrow: str) -> Any:
        """The values as an array of the leaf's engine, dtype, device and order of axes."""
        leaf = self.graph.leaves[index]
        if (owner := registry.owner(leaf)) is None or isinstance(leaf, np.generic):
            return type(leaf)(host[()])
        dtype = owner.dtype(leaf)
        if narrow and owner is self.case.backend and host.dtype.kind == "f":
            dtype = max(dtype, narrow, key=epsilon)
        if beyond is not None:
            memory = np.append(host, np.full(OVERRUN * host.size, beyond, host.dtype))
            return owner.from_host(memory, dtype, leaf)[: host.size].reshape(host.shape)
        return owner.from_host(laid(host, strides_like(leaf, host.shape)), dtype, None if on_host else leaf)

    def _rng(self, index: int, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.case.options.seed % 2**63, index, *purpose.encode()])


def _host(leaf: Any) -> Host | None:
    """None for what has no numbers to vary, such as a random key or an empty array."""
    if (owner := registry.owner(leaf)) is None:
        return np.asarray(leaf)
    dtype = owner.dtype(leaf)
    if owner.objection(leaf) or 0 in leaf.shape or not (dtype in FORMATS or dtype.startswith(("int", "uint", "bool"))):
        return None
    host = np.asarray(owner.to_host(leaf))
    return wide_copy(host) if dtype in FORMATS else host.copy()


def _nodes_below(graph: Graph, tops: Sequence[int]) -> set[int]:
    reached, pending = set(tops), list(tops)
    while pending:
        fresh = {child for child in graph.nodes[pending.pop()].links.values() if child >= 0} - reached
        reached |= fresh
        pending.extend(fresh)
    return reached
