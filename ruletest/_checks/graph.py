"""Shared and cyclic arguments and results keep their shape and get the right derivative.

One array passed twice, and views that overlap, must give the sum of what separate copies give.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .._errors import SpecError
from .._graph import flatten, memory, sharing
from .._graph.matching import correspond
from .._problem import Problem
from .._results import Result, Status
from .._subject import MODES, Mode
from ._aliasing import CHECK, overlapping, tied
from ._first_order import against_oracle

# From the most telling outcome of an experiment to the least.
PRECEDENCE = (Status.FAIL, Status.ERROR, Status.PASS, Status.INCONCLUSIVE, Status.SKIPPED)


def run(problem: Problem) -> Iterator[Result]:
    modes, binding = problem.modes(), problem.binding  # running the modes lets the formulas show their splits
    shape = [*_statement(problem), *_against_reference(problem), *_splits(problem)]
    if shape:
        yield _most_telling(shape)
    shared = [
        *sharing.shared(binding.graph, binding.active).items(),
        *sharing.shared(binding.result, binding.kept).items(),
    ]
    known = len(problem.case.splits)
    for mode in modes:
        outcomes = [*_where_shared(problem, mode, shared)]
        if problem.case.inplace is None:  # an in-place spec's view copies its arguments into buffers of its own
            outcomes += [*tied(problem, mode), *overlapping(problem, mode)]
        if outcomes:
            yield _most_telling(outcomes)
        elif not shape:
            reason = "nothing is shared or cyclic here, and no two arguments could be made to share memory"
            yield problem.result(CHECK, Status.SKIPPED, reason, mode=mode)
    del problem.case.splits[known:]  # a rule need not mirror sharing that ruletest made up


def _most_telling(results: list[Result]) -> Result:
    chosen = min(results, key=lambda result: (PRECEDENCE.index(result.status), -(result.resolution or 0)))
    if chosen.status is not Status.PASS:
        return chosen
    notes = (note for result in results for note in (*result.notes, result.reason) if note)
    return replace(chosen, notes=tuple(dict.fromkeys(notes)))


def _called(problem: Problem, fn: Callable[..., Any] | None = None, around: Any = None) -> Any:
    """The result of one call on fresh arguments with the caller's sharing and overlap."""
    subject, binding = problem.subject, problem.binding
    with subject.running():
        leaves = binding.leaves(subject.arrays(subject.point, subject.inputs))
        return binding.call(memory.lay_out(binding.graph.leaves, leaves), fn, around)


def _statement(problem: Problem) -> Iterator[Result]:
    if (statement := problem.case.structure) is not None:
        fault = _called(problem, around=lambda fn, *args, **kwargs: statement(args, fn(*args, **kwargs)))
        yield _verdict(problem, fault and f"The result does not have the structure that the spec states: {fault}")


def _against_reference(problem: Problem) -> Iterator[Result]:
    case, result = problem.case, problem.binding.result
    # The reference of a spec's rule is the primal that the rule itself runs.
    if case.reference is None or not result.nodes or not (case.reference_derivative or case.subject == "native"):
        return
    try:
        expected = flatten(_called(problem, case.reference), "out")
    except SpecError:
        raise
    except Exception:  # the `primal` check reports it
        return
    # Two equal arrays serve as well as one returned twice, but two objects do not serve as one.
    if any(child >= 0 for graph in (result, expected) for child in sharing.shared(graph, range(len(graph.leaves)))):
        if (match := correspond(result, expected)).sharing:
            yield _verdict(problem, f"The result (first) and the reference's (second) differ: {match.difference}.")
        elif match.difference is None:
            yield _verdict(problem, None)


def _splits(problem: Problem) -> Iterator[Result]:
    if problem.case.splits:
        advice = "What is shared has one tangent: accumulate into tangents.zero() of the value."
        yield _verdict(problem, f"{problem.case.splits[0]}.\n{advice}")


def _verdict(problem: Problem, fault: str | None) -> Result:
    return problem.result(CHECK, Status.FAIL if fault else Status.PASS, fault or "")


def _where_shared(problem: Problem, mode: Mode, shared: list[tuple[int, str]]) -> Iterator[Result]:
    """A cycle cannot be taken apart into copies, so here the oracle's verdict on the graph as it is counts."""
    if not shared:
        return
    found = [result for result in problem.findings if result.check == mode]
    if not any(result.check in MODES for result in problem.findings) and any(child >= 0 for child, _ in shared):
        found = [against_oracle(problem, mode)]
    for result in found[:1]:
        where = " and ".join(phrase for _, phrase in shared)
        reason = result.reason
        if result.status is Status.FAIL:
            reason = f"The derivative is wrong on a graph in which {where}.\n{reason}"
        yield replace(result, check=CHECK, reason=reason, notes=(), evaluations=0)
