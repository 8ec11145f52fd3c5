"""Only declared memory changes: not the arguments, the tangents and cotangents, or what a pullback saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from .._backend.protocol import Array
from .._function import Mode, Stored
from ._check import Check, Experiment, Holds, Outcome, Vacuous, Violation
from ._target import Target


def run(target: Target) -> Iterator[Outcome]:
    function = target.function
    allowed = {*target.survey.recorded, *function.under(target.case.mutates, "mutates")}
    if written := [i for i in target.survey.changed if i not in allowed]:
        allowed |= _buffers(target) | _declared_to_engine(target)
    if paths := [function.graph.path(i) for i in written if i not in allowed]:
        yield Violation(
            f"The call overwrites {', '.join(paths)} without declaring it.\n"
            f"Work on a copy, or tell the engine of the write, or pass mutates={paths!r}."
        )
    elif not target.backend.mutable:
        yield Vacuous(f"{target.backend.name} arrays cannot be written to")
    else:
        for mode in target.modes:
            yield Experiment(partial(_writes, target, mode, allowed), "The rule", mode, plain=True)


def _writes(target: Target, mode: Mode, allowed: set[int]) -> Iterator[Outcome]:
    rule, victims = ("JVP", _forward) if mode == "forward" else ("pullback", _reverse)
    if overwritten := " and ".join(victims(target, allowed)):
        yield Violation(f"The {rule} overwrites {overwritten}, which other operations may still read.\nWork on a copy.")
    yield Holds()


def _buffers(target: Target) -> set[int]:
    graph = target.function.graph
    buffers = {id(buffer) for node in graph.objects for buffer in target.backend.buffers(node) or ()}
    return {i for i, leaf in enumerate(graph.leaves) if id(leaf) in buffers}


def _declared_to_engine(target: Target) -> set[int]:
    evaluator, backend, call = target.own, target.backend, _Watched(target)
    with evaluator.running(), backend.declared_writes() as declared:
        backend.call(call, evaluator.arguments())
    return {i for i, leaf in enumerate(call.leaves) if backend.owns(leaf) and declared(leaf)}


class _Watched:
    """The flat function, which keeps hold of the leaves that it was called with."""

    def __init__(self, target: Target) -> None:
        self.function = target.function
        self.leaves: list[Any] = []

    def __call__(self, xs: Sequence[Array]) -> list[Array]:
        self.leaves = self.function.leaves(xs)
        return self.function.collect(self.function.call(self.leaves), self.leaves)

    def victims(self, allowed: set[int]) -> list[str]:
        changed = self.function.changed(self.leaves)
        return [f"the argument {self.function.graph.path(i)}" for i in changed if i not in allowed]


def _snapshot(target: Target, arrays: Sequence[Array]) -> list[Stored]:
    return [target.own.space.stored(array) for array in arrays]


def _changed(target: Target, arrays: Sequence[Array], before: Sequence[Stored]) -> list[int]:
    space = target.own.space
    return [i for i, array in enumerate(arrays) if not space.same_bits(space.stored(array), before[i])]


def _forward(target: Target, allowed: set[int]) -> Iterator[str]:
    evaluator, call = target.own, _Watched(target)
    with evaluator.running():
        tangents = evaluator.direction_arrays("forward", evaluator.directions("forward"))
        before = _snapshot(target, tangents)
        target.backend.jvp(call, evaluator.arguments(), tangents)
    yield from call.victims(allowed)
    for i in _changed(target, tangents, before):
        if target.function.active[i] not in allowed:
            yield f"the tangent of {evaluator.inputs[i].path}"


def _reverse(target: Target, allowed: set[int]) -> Iterator[str]:
    evaluator, call = target.own, _Watched(target)
    with evaluator.running():
        cotangents = evaluator.direction_arrays("reverse", evaluator.directions("reverse"))
        outputs, pullback = target.backend.vjp(call, evaluator.arguments())
        cotangents_before, outputs_before = _snapshot(target, cotangents), _snapshot(target, outputs)
        pullback(cotangents)
    yield from call.victims(allowed)
    for i in _changed(target, cotangents, cotangents_before):
        yield f"the cotangent of {evaluator.outputs[i].path}"
    declared = {id(call.leaves[i]) for i in allowed}
    for i in _changed(target, outputs, outputs_before):
        if id(outputs[i]) not in declared:
            yield f"the result {evaluator.outputs[i].path}"


CHECK = Check("mutation", run)
