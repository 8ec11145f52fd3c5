"""Operations on value graphs and their tangents, on any engine.

A tangent has its primal's containers and sharing. One piece of mutable memory has one tangent, whether it is reached
twice or through overlapping views; Python floats and immutable arrays have one at each place. An integer array's
tangent is None, and constants such as strings are carried along. None, or a field that is left out, is a zero.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ._graph import Graph, algebra, flatten, memory, nodes, show
from ._graph.comparing import first_difference
from ._graph.gathering import Gathered, Misfit, gather
from ._graph.matching import describe
from ._support.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "accumulate",
    "compare",
    "copy",
    "inner",
    "leaves",
    "opaque",
    "perturb",
    "random",
    "scale",
    "set_to_zero",
    "show",
    "zero",
]

T = TypeVar("T")


def leaves(value: Any, root: str = "x") -> dict[str, Any]:
    """The arrays and Python floats in the value, by path. A mutable array appears once."""
    graph = flatten(value, root, scalars=True)
    return {graph.path(index): leaf for index, leaf in enumerate(graph.leaves)}


def opaque(value: Any, root: str = "x") -> dict[str, str]:
    """By path, why an object cannot be copied or looked into. The other operations pass it along untouched."""
    return dict(flatten(value, root).opaque)


def copy(value: T) -> T:
    """A deep copy with the same sharing, overlap and cycles."""
    graph = flatten(value)
    copied: T = graph.rebuild(memory.copy_leaves(graph.leaves))
    return copied


def compare(first: Any, second: Any, *, tolerance: float = 0.0, root: str = "x") -> str | None:
    """The first difference in structure, sharing, overlap or value, with its path; None if there is none.

    Entries may differ by `tolerance` times their array's largest. NaN equals NaN, and an absent field a zero.
    """
    if not tolerance >= 0:
        raise UsageError(f"The tolerance must be zero or more, not {tolerance!r}.")
    return first_difference(flatten(first, root, scalars=True), flatten(second, root, scalars=True), tolerance)


def zero(primal: Any) -> Any:
    """The zero tangent."""
    return _tangent(primal, algebra.zero_like)


def random(primal: Any, seed: int | np.random.Generator = 0) -> Any:
    """A tangent of standard normal entries. The global random state is not used."""
    generator = np.random.default_rng(seed)

    def draw(leaf: Any) -> Any:
        values: NDArray[Any] = generator.standard_normal(algebra.shape_of(leaf))
        if algebra.is_complex(leaf):
            values = np.asarray(values + 1j * generator.standard_normal(values.shape))
        return algebra.from_host(values, leaf)

    return _tangent(primal, draw)


def scale(tangent: Any, factor: complex) -> Any:
    """A new tangent, `factor` times this one."""
    graph = flatten(tangent, scalars=True)
    scaled = [
        _times(graph, index, leaf, factor) if algebra.is_inexact(leaf) else memory.copy_leaf(leaf)
        for index, leaf in enumerate(graph.leaves)
    ]
    return graph.rebuild(memory.lay_out(graph.leaves, scaled))


def set_to_zero(tangent: Any) -> Any:
    """Clear the tangent in place and return it. Use the result: a tuple or a bare immutable array is made anew."""
    graph = flatten(tangent, scalars=True)
    zeros = [algebra.zero_like(leaf) if algebra.is_inexact(leaf) else None for leaf in graph.leaves]
    return graph.overwrite(algebra.store(graph.leaves, zeros))


def accumulate(total: Any, tangent: Any) -> Any:
    """Add the tangent to `total` in place and return that. Use the result, as for `set_to_zero`."""
    if total is None:
        return copy(tangent)
    graph = flatten(total, scalars=True)
    gathered = gather(graph, tangent, strict=False)
    _check_room(graph, gathered)
    sums = [
        None if amount is None else algebra.conform(leaf + amount, leaf)
        for leaf, amount in zip(graph.leaves, algebra.totals(graph, gathered), strict=True)
    ]
    # The copies are taken before `total` changes, since it may be an alias.
    copies = memory.copy_leaves(gathered.tangent.leaves) if gathered.extras else []
    stored = algebra.store(graph.leaves, sums)
    return graph.overwrite(stored, _adopt(graph, stored, gathered, copies))


def inner(first: Any, second: Any) -> float:
    """The real inner product Re<first, second>, in float64. Shared memory counts once."""
    graph = flatten(first, scalars=True)
    gathered = gather(graph, second, strict=False)
    for parts, leaf in zip(gathered.parts, graph.leaves, strict=True):
        if parts and not algebra.is_inexact(leaf):
            parts.clear()
        elif any(map(algebra.is_complex, parts)) and not algebra.is_complex(leaf):
            parts[:] = [part.real for part in parts]
    return algebra.pair(graph, algebra.totals(graph, gathered))


def perturb(primal: T, tangent: Any, step: float = 1.0) -> T:
    """A copy of the primal, moved by `step` times the tangent."""
    graph = flatten(primal, scalars=True)
    amounts = algebra.totals(graph, gather(graph, tangent), whole=True)
    moved = [
        memory.copy_leaf(leaf) if amount is None else algebra.conform(leaf + _times(graph, index, amount, step), leaf)
        for index, (leaf, amount) in enumerate(zip(graph.leaves, amounts, strict=True))
    ]
    perturbed: T = graph.rebuild(memory.lay_out(graph.leaves, moved))
    return perturbed


def _tangent(primal: Any, make: Callable[[Any], Any]) -> Any:
    graph = flatten(primal, scalars=True)
    wanted = algebra.differentiable(graph)
    values = [make(leaf) if wanted[index] else None for index, leaf in enumerate(graph.leaves)]
    return graph.rebuild(memory.lay_out(graph.leaves, values))


def _times(graph: Graph, index: int, amount: Any, factor: complex) -> Any:
    if algebra.is_complex(factor) and not algebra.is_complex(graph.leaves[index]):
        raise UsageError(f"{graph.path(index)} is real, so its tangent cannot be scaled by {factor!r}.")
    return algebra.conform(amount * factor, amount)


def _check_room(graph: Graph, gathered: Gathered) -> None:
    """Refuse, before anything is written, a field that the total can neither add to nor take on."""
    for extra in gathered.extras:
        node = graph.nodes[extra.node] if extra.node >= 0 else None
        if node is not None and extra.position is None:
            if not isinstance(node.source, dict):
                raise Misfit(f"{graph.path_of(extra.node)} has no field {extra.key!r} to add a tangent to.")
        elif (held := graph.value if node is None else node.children[extra.position or 0]) is not None:
            path = graph.path_to((extra.node, extra.position or 0))
            raise Misfit(f"{path} is {describe(held, None)}, so a tangent cannot be added to it.")


def _adopt(graph: Graph, stored: list[Any], gathered: Gathered, copies: list[Any]) -> dict[int, dict[int, Any]]:
    """Give the total copies of the fields that it lacked. Returns those that replace a None, by node and position."""
    filled: dict[int, dict[int, Any]] = defaultdict(dict)
    if gathered.extras:
        # An adopted field that refers back to the rest of the tangent must refer to the rest of the total.
        given = {
            theirs: stored[~mine] if mine < 0 else graph.nodes[mine].source
            for theirs, mine in gathered.primals.items()
            if mine < 0 or not isinstance(graph.nodes[mine], nodes.Tuple | nodes.TupleObject)
        }
        made = gathered.tangent.rebuild_nodes(copies, given)
        for extra in reversed(gathered.extras):
            if extra.position is None:
                graph.nodes[extra.node].source[extra.key] = made[extra.reference]
            else:
                filled[extra.node][extra.position] = made[extra.reference]
    return filled
