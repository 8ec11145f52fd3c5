"""What `forward` and `reverse` share: the rule against finite differences, and against itself in float64."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._evaluator import Mode
from .._numerics.formats import largest
from .._numerics.tolerances import COARSEST, MARGIN
from .._references import Comparison, Float64
from ._check import Experiment, Outcome, Vacuous
from ._target import Target


def first_order(target: Target, mode: Mode) -> Iterator[Outcome]:
    inputs = target.own.inputs
    names = ", ".join(leaf.path for leaf in inputs[:MARGIN]) + (", ..." if len(inputs) > MARGIN else "")
    yield Experiment(lambda: _against_differences(target, mode), f"Differentiating in {names}", mode, plain=True)


def _against_differences(target: Target, mode: Mode) -> Iterator[Outcome]:
    found = target.first_order(mode)
    if target.function.cut and found.holds:
        yield Vacuous("No result requires grad, and none depends on the arguments: there is nothing to differentiate.")
        return
    if target.why_no_kernel:
        found = replace(found, notes=(*found.notes, f"judged by finite differences, since {target.why_no_kernel}"))
    if target.why_narrow and not target.kernel:
        found = replace(found, notes=(*found.notes, f"differenced in {target.dtype}, since {target.why_narrow}"))
    yield found
    if found.holds and target.widest(mode) is not target.own:
        yield from _in_own_dtype(target, mode, smooth=not found.waivers)


def _in_own_dtype(target: Target, mode: Mode, smooth: bool) -> Iterator[Comparison]:
    """A pass in float64 must not stand for a derivative that is plainly wrong in the dtype that training uses."""
    own, reference = target.own, Float64(target.wide, target.dtype)
    pairs = list(zip(own.sample(mode).derivative, reference.expected(own, mode), strict=True))
    lost = any((~np.isfinite(got) & np.isfinite(true)).any() for got, true in pairs)
    # At a kink the two dtypes may break a tie differently, and only the `precision` check can follow that up.
    far = smooth and any(largest(np.asarray(got - true)) > COARSEST * largest(true) for got, true in pairs)
    suspect = (lost or far) and all(np.isfinite(y).all() for y in own.value) and not target.random
    if suspect and (found := reference.compare(own, mode)).fault:
        yield found
