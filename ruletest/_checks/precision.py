"""In a narrow dtype, value and derivative are those of float64 at the same rounded inputs, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from .._evaluator import MODES, Evaluator, Mode
from .._numerics.formats import COMPLEX_OF, SINGLE, epsilon, is_complex
from .._references import FiniteDifferences, Float64, KernelReference
from .._references.kernel import coherent
from ._check import Check, Experiment, Outcome, Vacuous
from ._kernel import without_rules
from ._target import Target


def needs(target: Target) -> str | None:
    if target.kernel:
        return None
    if target.why_narrow:
        return f"there is nothing to hold it against: {target.why_narrow}"
    if target.wide is target.own and not target.case.options.dtypes:
        return "the arguments are float64, and no narrower dtype was asked for"
    return None


def run(target: Target) -> Iterator[Outcome]:
    if target.kernel:
        return
    if target.wide is not target.own:
        yield from _each_mode(target, target.own, Float64(target.wide, target.dtype), statistics=True)
    for dtype in target.case.options.dtypes:
        yield Experiment(partial(_narrowed, target, dtype), f"in {dtype} the function", dtype=dtype)


def _narrowed(target: Target, dtype: str) -> Iterator[Outcome]:
    if any(leaf.complex for leaf in target.own.inputs) and dtype not in COMPLEX_OF:
        yield Vacuous(f"{dtype} has no complex form")
        return
    narrow = target.retyped(lambda given: COMPLEX_OF[dtype] if is_complex(given) else dtype)
    # A spec's examples are tiny, so in float32 their statistics would add nothing to the entries.
    yield from _each_mode(target, narrow, Float64(target.wide.at(narrow.point), dtype), epsilon(dtype) > SINGLE)


def _each_mode(target: Target, narrow: Evaluator, reference: Float64, statistics: bool) -> Iterator[Outcome]:
    plain = KernelReference(reference.wide, partial(without_rules, narrow, reference.wide))
    statistics &= not any(leaf.complex for leaf in (*narrow.inputs, *narrow.outputs))

    def against_float64(mode: Mode) -> Iterator[Outcome]:
        narrow.sample(mode)
        if (value := reference.compare(narrow, None)).fault and target.random:  # Another dtype draws other numbers.
            yield FiniteDifferences(narrow).compare(narrow, mode)
            return
        yield value
        if statistics and not target.random and (found := plain.compare(narrow, mode)).fault:
            yield found
        yield reference.compare(narrow, mode)
        if statistics and not target.random:
            # The entries have been judged, so what the statistics cannot resolve leaves no doubt.
            yield from [replace(found, verified=frozenset())] * found.holds
            yield from _coherent(plain, narrow, mode)

    for mode in target.modes:
        yield Experiment(partial(against_float64, mode), "in one of the two dtypes the rule", mode)


def of_kernel(target: Target, mode: Mode) -> Iterator[Outcome]:
    """`forward` and `reverse` judge a kernel in its own dtype already, so this only adds another cotangent."""
    if target.kernel:
        yield replace(target.kernel.reference.compare(target.own, mode), verified=frozenset(), notes=())
        yield from _coherent(target.kernel.reference, target.own, mode)


def _coherent(reference: KernelReference, narrow: Evaluator, mode: Mode) -> Iterator[Outcome]:
    leans = mode == "reverse" and any(leaf.size > 1 for leaf in narrow.outputs)
    if leans and (found := reference.along(narrow, mode, coherent(narrow))).fault:
        yield replace(found, fault=f"With a cotangent that leans towards the result: {found.fault}")


CHECK = Check("precision", run, of_kernel, needs=needs, after=MODES, doing="the reference", compares_routes=True)
