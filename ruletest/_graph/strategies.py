"""A Hypothesis strategy for value graphs. Hypothesis draws and shrinks a plan; the values come from a seed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._support.errors import UsageError

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

INDICES = 64  # A plan names its parts modulo their number, so that it stays valid when shrinking removes one.


class Pair(NamedTuple):
    first: Any
    rest: Any


@dataclass(eq=False)
class Record:
    first: Any = None
    rest: Any = None


@dataclass(frozen=True, eq=False)
class Frozen:
    first: Any = None
    rest: Any = None


class Plain:
    pass


class Slotted:
    __slots__ = ("first", "rest")


CONTAINERS = (list, dict, tuple, Pair, Record, Frozen, Plain, Slotted)  # Hypothesis shrinks towards the first.
CONSTANTS = (None, 3, "label")


def graphs(
    *,
    max_nodes: int = 6,
    shapes: Sequence[tuple[int, ...]] = ((2,),),
    complex: bool = False,
    sharing: bool = True,
    cycles: bool = True,
    views: bool = True,
    scalars: bool = False,
) -> SearchStrategy[Any]:
    """A Hypothesis strategy for value graphs over NumPy arrays of the given shapes, with one array at least.

    A graph has up to `max_nodes` containers, of eight kinds, and as many arrays. `sharing` lets a container or array
    be reached twice, `cycles` a container from itself, and `views` arrays overlap. `complex` adds complex arrays and
    `scalars` Python floats. A failing graph shrinks towards a list of one array.
    """
    from hypothesis import strategies as st

    if not isinstance(max_nodes, int) or max_nodes < 1:
        raise UsageError(f"max_nodes must be an integer of 1 or more, not {max_nodes!r}.")
    if not shapes or not all(isinstance(shape, tuple) for shape in shapes):
        raise UsageError(f"shapes must list one tuple or more, as in [(2,), (2, 3)], not {shapes!r}.")
    index = st.integers(0, INDICES - 1)
    wanted = {"real": True, "view": views, "complex": complex, "float": scalars, "constant": True}
    kinds = [kind for kind, is_wanted in wanted.items() if is_wanted]
    leaf = st.tuples(index, st.sampled_from(kinds), st.sampled_from(list(shapes)), index)
    ties = [tie for tie, is_wanted in {"array": sharing, "container": sharing, "cycle": cycles}.items() if is_wanted]
    return st.builds(
        _build,
        st.sampled_from(CONTAINERS),
        st.lists(st.tuples(index, st.sampled_from(CONTAINERS)), max_size=max_nodes - 1),
        st.lists(leaf, min_size=1, max_size=max_nodes),
        st.lists(st.tuples(st.sampled_from(ties), index, index), max_size=max_nodes) if ties else st.just([]),
        st.integers(0, 2**16),
    )


def _build(
    root: type,
    containers: list[tuple[int, type]],
    leaves: list[tuple[int, str, tuple[int, ...], int]],
    ties: list[tuple[str, int, int]],
    seed: int,
) -> Any:
    """A tree of containers, leaves hung on it, and then further references: `n` to container n, `~i` to leaf i."""
    kinds, parents = [root], [0]
    members: list[list[int]] = [[]]
    for parent, kind in containers:
        parents.append(parent % len(kinds))
        members[parents[-1]].append(len(kinds))
        kinds.append(kind)
        members.append([])
    values = _leaves(leaves, np.random.default_rng(seed))
    for number, (parent, *_) in enumerate(leaves):
        members[parent % len(kinds)].append(~number)
    for tie, source, target in ties:
        source %= len(kinds)
        if tie == "array":
            members[source].append(~(target % len(values)))
        elif tie == "container" and (later := range(source + 1, len(kinds))):
            # An edge to a later container cannot close a cycle.
            members[source].append(later[target % len(later)])
        elif tie == "cycle" and not issubclass(kinds[source], tuple):
            ancestor = source
            for _ in range(target % len(kinds)):
                ancestor = parents[ancestor]
            members[source].append(ancestor)
    return _assemble(kinds, members, values)


def _leaves(plan: list[tuple[int, str, tuple[int, ...], int]], rng: np.random.Generator) -> list[Any]:
    values: list[Any] = []
    memories: list[Any] = []
    room = 2 * max(prod(shape) for _, _, shape, _ in plan) + 1  # This fits a view of any shape that skips entries.
    for _, kind, shape, pick in plan:
        size = prod(shape)
        if kind == "view" and memories:
            step, offset = 1 + pick // 2 % 2, 1 - pick % 2
            values.append(memories[pick // 4 % len(memories)][offset::step][:size].reshape(shape))
        elif kind == "float" and values:
            values.append(float(rng.standard_normal()))
        elif kind == "constant" and values:
            values.append(CONSTANTS[pick % len(CONSTANTS)])
        else:
            memories.append(rng.standard_normal(room) + (1j * rng.standard_normal(room) if kind == "complex" else 0))
            values.append(memories[-1][:size].reshape(shape))
    return values


def _assemble(kinds: list[type], members: list[list[int]], values: list[Any]) -> Any:
    made: list[Any] = [None if issubclass(kind, tuple) else kind() for kind in kinds] + values[::-1]
    # A tuple holds only later containers, so the tuples can be made from the last to the first.
    for number in sorted(range(len(kinds)), key=lambda number: (made[number] is not None, -number)):
        kind, children = kinds[number], [made[member] for member in members[number]]
        first, rest = children[0] if children else None, children[1:]
        if kind is tuple or kind is Pair:
            made[number] = tuple(children) if kind is tuple else Pair(first, rest)
        elif kind is list:
            made[number].extend(children)
        elif kind is dict:
            made[number].update((f"k{position}", child) for position, child in enumerate(children))
        else:
            object.__setattr__(made[number], "first", first)
            object.__setattr__(made[number], "rest", rest)
    return made[0]
