"""Only declared memory changes: not the arguments, the tangents and cotangents, or what a pullback saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._backend import Array
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host, Mode
from .._subject.leaves import same_bits

CHECK = "mutation"


def run(problem: Problem) -> Iterator[Result]:
    if problem.case.inplace is not None:
        yield from problem.case.inplace.check_mutation(problem)
        return
    binding = problem.binding
    allowed = {*problem.survey.recorded, *problem.declared}
    if written := [i for i in problem.survey.changed if i not in allowed]:
        allowed |= _buffers(problem) | _declared_to_engine(problem)
    if paths := [binding.graph.path(i) for i in written if i not in allowed]:
        reason = (
            f"The call overwrites {', '.join(paths)} without declaring it.\n"
            f"Work on a copy, or tell the engine of the write, or pass mutates={paths!r}."
        )
        yield problem.result(CHECK, Status.FAIL, reason)
    elif not problem.backend.mutable:
        yield problem.result(CHECK, Status.SKIPPED, f"{problem.backend.name} arrays cannot be written to")
    else:
        for mode in problem.modes():
            victims = _forward(problem, allowed) if mode == "forward" else _reverse(problem, allowed)
            yield _conclude(problem, mode, list(victims))


def _conclude(problem: Problem, mode: Mode, victims: list[str]) -> Result:
    if not victims:
        return problem.result(CHECK, Status.PASS, mode=mode)
    rule = "JVP" if mode == "forward" else "pullback"
    reason = f"The {rule} overwrites {' and '.join(victims)}, which other operations may still read.\nWork on a copy."
    return problem.result(CHECK, Status.FAIL, reason, mode=mode)


def _buffers(problem: Problem) -> set[int]:
    graph = problem.binding.graph
    buffers = {id(buffer) for node in graph.objects for buffer in problem.backend.buffers(node) or ()}
    return {i for i, leaf in enumerate(graph.leaves) if id(leaf) in buffers}


def _declared_to_engine(problem: Problem) -> set[int]:
    subject, backend, call = problem.subject, problem.backend, _Watched(problem)
    with subject.running(), backend.declared_writes() as declared:
        backend.call(call, subject.arrays(subject.point, subject.inputs))
    return {i for i, leaf in enumerate(call.leaves) if backend.owns(leaf) and declared(leaf)}


class _Watched:
    """The flat function, which keeps hold of the leaves that it was called with."""

    def __init__(self, problem: Problem) -> None:
        self.binding = problem.binding
        self.leaves: list[Any] = []

    def __call__(self, xs: Sequence[Array]) -> list[Array]:
        self.leaves = self.binding.leaves(xs)
        return self.binding.collect(self.binding.call(self.leaves), self.leaves)

    def victims(self, allowed: set[int]) -> list[str]:
        changed = self.binding.changed(self.leaves)
        return [f"the argument {self.binding.graph.path(i)}" for i in changed if i not in allowed]


def _snapshot(problem: Problem, arrays: Sequence[Array]) -> list[Host]:
    return [np.array(problem.backend.to_host(array)) for array in arrays]


def _changed(problem: Problem, arrays: Sequence[Array], before: Sequence[Host]) -> list[int]:
    return [i for i, array in enumerate(arrays) if not same_bits(problem.backend.to_host(array), before[i])]


def _forward(problem: Problem, allowed: set[int]) -> Iterator[str]:
    subject, call = problem.subject, _Watched(problem)
    with subject.running():
        tangents = subject.seed_arrays("forward", subject.seeds("forward"))
        before = _snapshot(problem, tangents)
        problem.backend.jvp(call, subject.arrays(subject.point, subject.inputs), tangents)
    yield from call.victims(allowed)
    for i in _changed(problem, tangents, before):
        if problem.binding.active[i] not in allowed:
            yield f"the tangent of {subject.inputs[i].path}"


def _reverse(problem: Problem, allowed: set[int]) -> Iterator[str]:
    subject, call = problem.subject, _Watched(problem)
    with subject.running():
        cotangents = subject.seed_arrays("reverse", subject.seeds("reverse"))
        outputs, pullback = problem.backend.vjp(call, subject.arrays(subject.point, subject.inputs))
        cotangents_before, outputs_before = _snapshot(problem, cotangents), _snapshot(problem, outputs)
        pullback(cotangents)
    yield from call.victims(allowed)
    yield from (f"the cotangent of {subject.outputs[i].path}" for i in _changed(problem, cotangents, cotangents_before))
    declared = {id(call.leaves[i]) for i in allowed}
    for i in _changed(problem, outputs, outputs_before):
        if id(outputs[i]) not in declared:
            yield f"the result {subject.outputs[i].path}"
