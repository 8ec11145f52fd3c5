"""The experiments of `training` on mixed precision: a scaled loss, and autocast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._backend.training import Training
from .._function import Stored
from .._numerics.allowance import Arithmetic
from .._numerics.formats import FORMATS, epsilon
from .._truth import OwnDtype, compare
from ._check import Holds, Outcome, Violation, warning
from ._steps import in_session
from ._target import Target

SCALE = 2.0**10  # A dynamic loss scale settles near this, and a cotangent of that size still fits in float16.
SMALLEST = 2.0 ** FORMATS["float16"].lowest * epsilon("float16") * 2  # This is float16's least positive number.
HELD = 16 * SMALLEST  # A gradient of this size survives the few roundings on its way.
MOST_FLUSHED = 0.05  # This share of a gradient may be flushed to zero in right code, where terms cancel.


def scaled_loss(target: Target) -> Iterator[Outcome]:
    """The scale is there to lift small float16 gradients, which it cannot do if they were rounded before it came."""
    own = target.own
    scaled = [SCALE * cotangent for cotangent in own.directions("reverse")]
    got = own.derive("reverse", scaled)
    if all(leaf.dtype != "float16" for leaf in (*own.inputs, *own.outputs)):
        labels = f"with the loss scaled by {SCALE:g}, rescaled,", "otherwise"
        advice = "The gradient must be in proportion to the cotangent."
        yield compare(own, "reverse", [g / SCALE for g in got], own.sample("reverse").derivative, labels, advice=advice)
        return
    truth = target.truth.evaluator("reverse")
    for leaf, ours, true in zip(own.inputs, got, truth.derive("reverse", scaled), strict=True):
        if leaf.size and (share := own.space.reduce(_flushed, ours, true)[0][0] / leaf.size) > MOST_FLUSHED:
            yield Violation(
                f"With the loss scaled by {SCALE:g}, {share:.0%} of d/d{leaf.path} is zero although float16 could hold "
                "it. Look for a gradient that is rounded to float16 before the cotangent multiplies it.",
                fragile=True,
            )
    yield Holds()


def _flushed(xp: Any, got: Stored, true: Stored) -> list[Any]:
    return [xp.sum((got == 0) & (xp.abs(true) > HELD))]


def autocast_dtypes(target: Target) -> tuple[str, ...]:
    """On an accelerator autocast uses float16 by default, whose range is small."""
    device, like = target.backend.device, target.own.inputs[0].like
    return ("bfloat16", "float16") if device and like is not None and device.is_accelerator(like) else ("bfloat16",)


def autocast(target: Target, training: Training, dtype: str) -> Iterator[Outcome]:
    """The function in float32 is the truth, and the engine's own derivative of it under autocast is the yardstick."""
    assert training.autocast
    own = target.own
    mixed = in_session(own, training, target.function.cast(training.autocast(own.f, dtype), own.outputs))
    arithmetic = max(Arithmetic.of(dtype), own.arithmetic, key=lambda each: each.unit)
    mixed = replace(mixed, inside=lambda: arithmetic).sharing_directions(own)
    pairs = zip(mixed.sample("reverse").derivative, own.sample("reverse").derivative, strict=True)
    if all(own.space.same_bits(*pair) for pair in pairs) or any(leaf.complex for leaf in own.outputs):
        yield Holds()
        return
    truth = replace(own, setting=training.session).sharing_directions(own)
    reference = OwnDtype(truth, partial(target.truth.without_rules, mixed, truth))
    if (comparison := reference.compare(mixed, "reverse")).fault and not target.truth.random:
        comparison = comparison.under(f"Under autocast to {dtype}: ")
        # The function itself may be what the dtype does not suit, if there is no plain code or the range is float16's.
        is_beyond_plain_code = (
            dtype == "bfloat16" and reference.plain and comparison.evidence and comparison.evidence.heat
        )
        yield comparison if is_beyond_plain_code else warning(comparison)
    yield Holds()
