"""What `forward` and `reverse` share: the mathematics of the rule, and its arithmetic in the caller's dtypes."""

from __future__ import annotations

from collections.abc import Iterator

from .._evaluator import Mode
from ._check import Experiment, Outcome, Vacuous
from ._target import Target

NAMED = 4  # The message of an exception lists so many arguments.


def first_order(target: Target, mode: Mode) -> Iterator[Outcome]:
    inputs = target.own.inputs
    names = ", ".join(leaf.path for leaf in inputs[:NAMED]) + (", ..." if len(inputs) > NAMED else "")
    yield Experiment(lambda: _against_truth(target, mode), f"Differentiating in {names}", mode, plain=True)


def _against_truth(target: Target, mode: Mode) -> Iterator[Outcome]:
    found = target.held.truth.first_order(mode, target.routes_differ)
    if target.function.cut and found.holds:
        yield Vacuous("No result requires grad, and none depends on the arguments: there is nothing to differentiate.")
    else:
        yield found
