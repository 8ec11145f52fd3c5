"""Finds the leaves of a model that are frozen on purpose, on an engine that has no `requires_grad` to say so."""

from __future__ import annotations

from .._backend import registry
from .._backend.guard import Raised, attempt
from .._checks import Target

NO_GRADIENT = "a Python number beside arrays that gets no gradient is a hyperparameter"
STOPPED = "a model's array that is used only through stop_gradient is a buffer"


def without_frozen(target: Target) -> Target:
    """The target with those leaves as constants. What `wrt` names is always differentiated."""
    case, function, own = target.case, target.function, target.own
    if case.wrt is not None or not case.scalars:
        return target
    numbers, parameters = _numbers_beside_arrays(target), function.parameters()
    if not (numbers or parameters) or own.refusal("reverse"):
        return target
    flat = {
        i
        for i, gradient in enumerate(own.sample("reverse").derivative)
        if own.space.is_finite(gradient) and not own.space.largest(gradient)
    }
    frozen = dict.fromkeys(sorted(numbers & flat), NO_GRADIENT)
    if parameters & flat:
        frozen |= dict.fromkeys(sorted(parameters & flat & _stopped(target)), STOPPED)
    if not 0 < len(frozen) < len(own.inputs):
        return target
    return target.variant(constants={own.inputs[i].path: why for i, why in frozen.items()})


def _numbers_beside_arrays(target: Target) -> set[int]:
    """The inputs that are Python numbers inside an argument that holds arrays too."""
    graph, beside_arrays = target.function.graph, set[int]()
    for name in target.case.names:
        leaves = graph.under(name)
        numbers = {i for i in leaves if registry.owner(graph.leaves[i]) is None}
        if len(numbers) < len(leaves):
            beside_arrays |= numbers
    return {i for i, leaf in enumerate(target.function.active) if leaf in beside_arrays}


def _stopped(target: Target) -> set[int]:
    own = target.own

    def ask() -> list[int]:
        with own.running():
            return target.backend.stopped(own.f, own.arguments())

    stopped = attempt(ask)
    return set() if isinstance(stopped, Raised) else set(stopped)
