"""The experiments of `training` in which something happens between two passes: a step, a write, or a second update."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._backend.guard import Raised
from .._backend.protocol import Array, Flat
from .._backend.training import Training
from .._function import Evaluator, Stored
from .._truth import Comparison, compare
from ._check import Experiment, Outcome, Violation, warning
from ._target import Target

STALE = "Look for a copy of an argument that is kept between calls."


def in_session(own: Evaluator, training: Training, f: Flat) -> Evaluator:
    return replace(own.computing(f), setting=training.session)


def accumulation(target: Target, training: Training) -> Iterator[Outcome]:
    """Two microbatches on the same arrays, and then two steps of an optimiser: to a nearby point, and back."""
    assert training.parameters
    own, loop = target.own, in_session(target.own, training, target.own.f)
    directions, base = own.directions("reverse"), own.sample("reverse").derivative
    parameters = training.parameters(own.f, own.arguments())

    def backward(factor: float = 1.0) -> list[Stored]:
        with loop.running():
            cotangents = own.direction_arrays("reverse", [factor * each for each in directions])
            return own.results(parameters.backward(cotangents), "reverse")

    def after_step(there: Evaluator, expected: list[Stored], recorded: bool) -> Comparison:
        parameters.update(there.arguments(), recorded=recorded)
        labels = "after a step of the optimiser", "on fresh arrays"
        return compare(own, "reverse", backward(), expected, labels, advice=STALE)

    # A call on other arrays would refresh a cache, so this one comes before the steps.
    near = own.nearby(own.rng("optimiser"))
    at_near = near.derive("reverse", directions)
    backward()
    advice = "Two microbatches must add up: look for a rule that reads or writes .grad, or returns a buffer it reuses."
    total = [each / 1.5 for each in backward(0.5)]
    yield compare(own, "reverse", total, base, ("over two microbatches, rescaled,", "over one"), advice=advice)
    yield after_step(near, at_near, recorded=True)
    cause = "The rule misses a write through .data, as some optimisers make."
    yield warning(after_step(own, base, recorded=False), cause)


def later_writes(target: Target, training: Training) -> Iterator[Outcome]:
    """After a later operation has overwritten what the rule saved, the engine should raise, and not compute."""
    for what in ("argument", "result"):
        yield Experiment(partial(_overwritten, target, training, what), f"a write to the {what}s")


def _overwritten(target: Target, training: Training, what: str) -> Iterator[Outcome]:
    own, loop = target.own, in_session(target.own, training, target.own.f)

    def gradient() -> list[Stored]:
        assert training.overwrite
        with loop.running():
            xs = own.arguments()
            outputs, pullback = own.backend.vjp(own.f, xs)
            written = xs if what == "argument" else outputs
            for array in written:
                training.overwrite(array)
            return own.results(pullback(own.direction_arrays("reverse", own.directions("reverse"))), "reverse")

    with suppress(Raised):
        comparison = compare(
            own, "reverse", gradient(), own.sample("reverse").derivative, ("after the write", "otherwise")
        )
        if comparison.fault:
            cause = f"A later in-place write to the {what}s changes the gradient without an error"
            yield warning(comparison, f"{cause}, so keep tensors with save_for_backward and not on ctx.")


def state_in_pullback(target: Target) -> Iterator[Outcome]:
    """A checkpoint inside the function runs its forward again, and with it the update of running statistics."""
    own, function, written = target.own, target.function, target.survey.changed
    leaves: list[Any] = []

    def f(xs: list[Array]) -> list[Array]:
        leaves[:] = function.leaves(xs)
        return function.collect(function.call(leaves), leaves)

    if not (state := [i for i in written if i not in function.active and own.backend.owns(function.graph.leaves[i])]):
        return
    with own.running():
        pullback = own.backend.vjp(f, own.arguments())[1]  # type: ignore[arg-type]
        before = {i: own.space.stored(leaves[i]) for i in state}
        pullback(own.direction_arrays("reverse", own.directions("reverse")))
    if updated := [i for i in state if not own.space.same_bits(own.space.stored(leaves[i]), before[i])]:
        paths = ", ".join(map(function.graph.path, updated))
        words = f"The pullback updates {paths} a second time in each step, as a checkpointed batch norm does."
        yield Violation(words, fragile=True)
