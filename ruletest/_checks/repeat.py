"""A rule keeps no state between calls: not for a second pullback, an interleaved call, or an earlier result."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .._function import Evaluator, Mode, Stored
from .._numerics.precision import MOST_NOISE
from .._truth import Comparison, Noise, compare
from ._check import Check, Experiment, Outcome
from ._target import Target

REORDERED = 2**14  # Another order of summing can move a result that cancels by this many roundings.
STATE = "The rule keeps state between calls: look for a shared workspace, or a saved value that it uses up."
REUSED = "A later call overwrote an earlier result: the rule returns a buffer that it uses again."


def run(target: Target) -> Iterator[Outcome]:
    if not target.own.is_repeatable() and all(target.held.truth.first_order(mode).doubt for mode in target.modes):
        yield Comparison(
            doubt="the function gives another value at each call, as it would with a random generator of its own"
        )
        return
    for mode in target.modes:
        yield Experiment(partial(_repeats, target.own, mode), "a repeated call", mode)


def _repeats(own: Evaluator, mode: Mode) -> Iterator[Outcome]:
    first, rng = own.sample(mode), own.rng("repeat")
    other = own.nearby(rng)

    # The noise of a rule with state is that very state, so only what another order of summing explains counts.
    share = min(max(REORDERED * own.epsilon, MOST_NOISE["float32"]), MOST_NOISE["bfloat16"])
    noise = Noise.of(own, mode).at_most(share * max(map(own.space.largest, first.derivative)))

    def same(kind: Mode | None, later: list[Stored], earlier: list[Stored]) -> Comparison:
        labels = "after another call", "when returned"
        return compare(own, kind, later, earlier, labels, Noise.of(own, kind).at_most(0.0), advice=REUSED)

    def once(copies: list[Stored], kept: list[Stored]) -> list[Stored]:
        """A large array that is kept already need not be kept again."""
        return [old if own.space.same_bits(new, old) else new for new, old in zip(copies, kept, strict=True)]

    def called_again() -> Iterator[Outcome]:
        with own.running(calls=2):
            outputs, arrays = own.run(mode, own.arguments(), own.direction_arrays(mode, first.directions))
            value = once(own.results(outputs), first.value)
            derivative = once(own.results(arrays, mode), first.derivative)
            own.run(mode, other.arguments(), own.direction_arrays(mode, own.draw(mode, rng)))
            value_later, derivative_later = own.results(outputs), own.results(arrays, mode)
        yield compare(own, mode, derivative, first.derivative, ("called again", "at first"), noise, advice=STATE)
        yield same(mode, derivative_later, derivative)
        yield same(None, value_later, value)

    yield from called_again()
    if mode == "forward":
        return

    def pulled() -> list[Stored]:
        return own.results(pullback(own.direction_arrays(mode, first.directions)), mode)

    with own.running(calls=2):
        pullback = own.backend.vjp(own.f, own.arguments())[1]
        own.backend.vjp(own.f, other.arguments())
        interleaved = pulled()
    labels = "with another call before the pullback", "without"
    yield compare(own, mode, interleaved, first.derivative, labels, noise, advice=STATE)
    del interleaved  # It may be large, and the next experiment makes another.

    def second_pullback() -> Iterator[Outcome]:
        with own.running():
            second = pulled()
        labels = "from a second pullback", "from the first"
        yield compare(own, mode, second, first.derivative, labels, noise, advice=STATE)

    yield Experiment(second_pullback, "a second pullback", fragile=True)


CHECK = Check("repeat", run)
