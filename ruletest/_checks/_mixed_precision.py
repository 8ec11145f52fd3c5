"""The experiments of `training` on mixed precision: a scaled loss, and autocast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._numerics.formats import FORMATS, Host, epsilon
from .._numerics.tolerances import COARSEST, ROUNDINGS
from .._numerics.yardstick import Arithmetic
from .._references import KernelReference, compare
from .._training import Training
from ._check import Holds, Outcome, Violation, warning
from ._kernel import cast, without_rules
from ._steps import in_session
from ._target import Target

SCALE = 2.0**10  # A dynamic loss scale settles near this, and a cotangent of that size still fits in float16.
SMALLEST = 2.0 ** FORMATS["float16"].lowest * epsilon("float16") * 2  # This is float16's least positive number.


def scaled_loss(target: Target) -> Iterator[Outcome]:
    """The scale is there to lift small float16 gradients, which it cannot do if they were rounded before it came."""
    own = target.own
    scaled = [SCALE * given for given in own.directions("reverse")]
    got = own.derive("reverse", scaled)
    if all(leaf.dtype != "float16" for leaf in (*own.inputs, *own.outputs)):
        labels = f"with the loss scaled by {SCALE:g}, rescaled,", "otherwise"
        advice = "The gradient must be in proportion to the cotangent."
        yield compare(own, "reverse", [g / SCALE for g in got], own.sample("reverse").derivative, labels, advice=advice)
        return
    truth = target.kernel.reference.truth if target.kernel else target.widest("reverse")
    for leaf, ours, true in zip(own.inputs, got, truth.derive("reverse", scaled), strict=True):
        if leaf.size and (share := own.reduce(_flushed, ours, true)[0][0] / leaf.size) > COARSEST / 2:
            yield Violation(
                f"With the loss scaled by {SCALE:g}, {share:.0%} of d/d{leaf.path} is zero although float16 could hold "
                "it. Look for a gradient that is rounded to float16 before the cotangent multiplies it.",
                fragile=True,
            )
    yield Holds()


def _flushed(xp: Any, got: Host, true: Host) -> list[Any]:
    return [xp.sum((got == 0) & (xp.abs(true) > ROUNDINGS * SMALLEST))]


def autocast(target: Target, training: Training) -> Iterator[Outcome]:
    """The function in float32 is the truth, and the engine's own derivative of it under autocast is the yardstick."""
    assert training.autocast
    own = target.own
    mixed = in_session(own, training, cast(own.backend, training.autocast(own.f), own.outputs))
    mixed.share_directions(own)
    pairs = zip(mixed.sample("reverse").derivative, own.sample("reverse").derivative, strict=True)
    if all(own.same_bits(*pair) for pair in pairs) or target.random or any(leaf.complex for leaf in own.outputs):
        yield Holds()
        return
    truth = replace(own, setting=training.session)
    reference = KernelReference(truth, partial(without_rules, mixed, truth), Arithmetic.of("bfloat16"))
    if (found := reference.compare(mixed, "reverse")).fault:
        found = replace(found, fault=f"Under autocast: {found.fault}")
        # Without plain code to compare with, the function itself may be what bfloat16 does not suit.
        yield found if reference.plain else warning(found)
    yield Holds()
