"""What `forward` and `reverse` share: the mathematics of the rule, and its arithmetic in the caller's dtypes."""

from __future__ import annotations

from collections.abc import Iterator

from .._backend.guard import attempt
from .._function import Mode
from .._results.wording import in_prose
from ._check import Experiment, Outcome, Vacuous
from ._target import Target

EAGER_IS_RIGHT = (
    "The eager rule is right, so the fault comes with compiling: unless the function hides state or an effect from "
    "the compiler, tell the compiler's authors."
)


def first_order(target: Target, mode: Mode) -> Iterator[Outcome]:
    names = in_prose(leaf.path for leaf in target.own.inputs)
    yield Experiment(lambda: _against_truth(target, mode), f"Differentiating in {names}", mode, plain=True)


def _against_truth(target: Target, mode: Mode) -> Iterator[Outcome]:
    if mode == "reverse":
        target = target.hooked
    comparison = target.held.truth.first_order(mode, target.routes_differ)
    eager = target.uncompiled()
    if comparison.fault and eager is not target and attempt(lambda: eager.held.truth.first_order(mode).holds) is True:
        yield comparison.followed_by(EAGER_IS_RIGHT)
    elif target.function.cut and comparison.holds:
        yield Vacuous("No result requires grad, and none depends on the arguments: there is nothing to differentiate.")
    else:
        yield comparison
