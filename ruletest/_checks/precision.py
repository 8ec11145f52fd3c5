"""In a narrow dtype, value and derivative are those of the truth at the same rounded inputs, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._function import MODES, Evaluator, Mode, Stored
from .._numerics.formats import COMPLEX_OF, SINGLE, epsilon, is_complex
from .._truth import OwnDtype
from ._check import Check, Experiment, Outcome, Vacuous, of_other_function
from ._target import Target

LEAN = 1 / 4  # A cotangent leans this far towards each of three things, so that its entries stay about as large.


def needs(target: Target) -> str | None:
    if target.truth.why_narrow:
        return f"there is nothing to hold it against: {target.truth.why_narrow}"
    if target.truth.own_dtype(None) is None and not target.case.options.dtypes:
        return "the arguments are float64, and no narrower dtype was asked for"
    return None


def each_mode(target: Target, mode: Mode) -> Iterator[Outcome]:
    if reference := target.truth.own_dtype(mode):
        yield from _against(target, target.own, reference, mode)


def run(target: Target) -> Iterator[Outcome]:
    for dtype in target.case.options.dtypes:
        yield Experiment(partial(_narrowed, target, dtype), f"in {dtype} the function", dtype=dtype)


def _narrowed(target: Target, dtype: str) -> Iterator[Outcome]:
    if any(leaf.complex for leaf in target.own.inputs) and dtype not in COMPLEX_OF:
        yield Vacuous(f"{dtype} has no complex form")
        return
    narrow = target.retyped(lambda name: COMPLEX_OF[dtype] if is_complex(name) else dtype)
    wide = target.wide.at(narrow.point).sharing_directions(narrow)
    # A spec's examples are tiny, so in float32 their statistics would add nothing to the entries.
    reference = OwnDtype(wide, partial(target.truth.without_rules, narrow, wide), statistics=epsilon(dtype) > SINGLE)
    reference.excuses_ties = target.excuses_ties
    for mode in target.modes:
        yield Experiment(partial(_against, target, narrow, reference, mode), CHECK.doing, mode)


def _against(target: Target, narrow: Evaluator, reference: OwnDtype, mode: Mode) -> Iterator[Outcome]:
    narrow.sample(mode)
    if (value := reference.compare(narrow, None)).fault and target.truth.random:
        yield of_other_function(target, value, narrow, mode)
        return
    if value.fault:
        yield value
    comparison = reference.compare(narrow, mode)
    if comparison.doubt and comparison.verified and not reference.is_reference:
        # The mathematics has been verified, and an array whose plain code is as noisy has nothing more to show.
        yield replace(comparison, doubt="", verified=frozenset(), notes=tuple(comparison.doubt.splitlines()))
    else:
        yield replace(comparison, verified=frozenset(), notes=())
    real_arrays = not any(leaf.complex for leaf in narrow.outputs) and any(leaf.size > 1 for leaf in narrow.outputs)
    if mode == "reverse" and reference.statistics and real_arrays:
        # Terms of one sign make a sum in 16 bits fall short, and an engine's own code may keep its sums so.
        lenient = replace(reference, find_plain=lambda: reference.plain, trusts_plain=True)
        if (comparison := lenient.along(narrow, mode, _coherent(narrow))).fault:
            yield comparison.under("With a cotangent that leans towards the result: ")


def _coherent(narrow: Evaluator) -> list[Stored]:
    """Cotangents that lean towards a constant and towards the result, as those of real losses do.

    A rule's terms in the mean of the cotangent, or in its product with the result, shrink with the width of a row if
    the cotangent is purely random. Weights of both signs would scatter the constant again, so it is also turned by the
    sign with which each result depends on the argument's entry in its place.
    """
    space, sample, cotangents = narrow.space, narrow.sample("reverse"), []
    drawn = narrow.draw("reverse", narrow.rng("coherent"))
    for random, first, y, leaf in zip(drawn, sample.directions, narrow.value, narrow.outputs, strict=True):
        gradients = zip(sample.derivative, narrow.inputs, strict=True)
        alike = (gradient for gradient, x in gradients if x.shape == leaf.shape and not x.complex)
        leaning = space.apply(_leaning, random, y, first, next(alike, 0.0))
        cotangents.append(random if leaf.size == 1 else space.rounded(leaning, leaf.dtype))
    return cotangents


def _leaning(xp: Any, drawn: Stored, value: Stored, cotangent: Stored, gradient: Stored) -> Stored:
    lean = xp.sign(value) + xp.sign(gradient * cotangent) + 1
    return drawn / 2 + xp.where(xp.isfinite(value) & xp.isfinite(lean), lean, 0) * LEAN


CHECK = Check(
    "precision",
    run,
    each_mode,
    needs=needs,
    after=MODES,
    doing="in one of the two dtypes the rule",
    compares_routes=True,
)
