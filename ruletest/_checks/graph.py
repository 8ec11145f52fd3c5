"""Shared and cyclic arguments and results keep their shape and get the right derivative.

One array passed twice, and views that overlap, must give the sum of what separate copies give.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .._backend.guard import Raised, attempt
from .._function import Mode
from .._graph import flatten, memory, sharing
from .._graph.matching import correspond
from ._aliasing import overlapping, tied
from ._check import Check, Holds, Outcome, Vacuous, Violation
from ._target import Target

NOTHING_SHARED = Vacuous("nothing is shared or cyclic here, and no two arguments could be made to share memory")


def run(target: Target) -> Iterator[Outcome]:
    case = target.case
    if (statement := case.structure) is not None:
        fault = _called(target, around=lambda fn, *args, **kwargs: statement(args, fn(*args, **kwargs)))
        yield Violation(f"The result does not have the structure that the spec states: {fault}") if fault else Holds()
    yield from _against_reference(target)
    # Only now have the formulas run, and later they also meet sharing that is made up, which they need not mirror.
    if target.modes and (splits := case.splits()):
        yield Violation(f"{splits[0]}.\nWhat is shared has one tangent: accumulate into tangents.zero() of the value.")


def each_mode(target: Target, mode: Mode) -> Iterator[Outcome]:
    yield from [*_where_shared(target, mode), *tied(target, mode), *overlapping(target, mode)] or [NOTHING_SHARED]


def as_given(target: Target, mode: Mode) -> Iterator[Outcome]:
    """With only the sharing that the arguments and the result have already."""
    yield from list(_where_shared(target, mode)) or [NOTHING_SHARED]


def _called(target: Target, fn: Callable[..., Any] | None = None, around: Any = None) -> Any:
    """The result of one call on fresh arguments with the caller's sharing and overlap."""
    own, function = target.own, target.function
    with own.running():
        return function.call(memory.lay_out(function.graph.leaves, function.leaves(own.arguments())), fn, around)


def _against_reference(target: Target) -> Iterator[Outcome]:
    case, result = target.case, target.function.result
    # The formula of a spec's rule is the primal that the rule itself runs.
    reference = case.formula if case.label.subject == "native" else case.reference
    if reference is None or not result.nodes:
        return
    if isinstance(expected := attempt(lambda: flatten(_called(target, reference), "out")), Raised):
        return  # The `primal` check reports it.
    # Two equal arrays serve as well as one returned twice, but two objects do not serve as one.
    if any(child >= 0 for graph in (result, expected) for child in sharing.shared(graph, range(len(graph.leaves)))):
        if (match := correspond(result, expected)).sharing:
            yield Violation(f"The result (first) and the reference's (second) differ: {match.difference}.")
        elif match.difference is None:
            yield Holds()


def _where_shared(target: Target, mode: Mode) -> Iterator[Outcome]:
    """A cycle cannot be taken apart into copies, so here finite differences of the graph as it is decide."""
    function = target.function
    shared = [
        *sharing.shared(function.graph, function.active).items(),
        *sharing.shared(function.result, function.kept).items(),
    ]
    if any(child >= 0 for child, _ in shared):
        where = " and ".join(phrase for _, phrase in shared)
        comparison = target.held.truth.first_order(mode).under(
            f"The derivative is wrong on a graph in which {where}.\n"
        )
        yield replace(comparison, notes=(), warnings=(), verified=frozenset())


CHECK = Check("graph", run, each_mode)
