"""In a narrow dtype, value and derivative are those of float64 at the same rounded inputs, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .._evaluator import Evaluator, Mode
from .._numerics.formats import COMPLEX_OF, is_complex
from .._references import FiniteDifferences, Float64
from ._check import Check, Experiment, Outcome, Vacuous
from ._target import Target


def needs(target: Target) -> str | None:
    if target.why_narrow:
        return f"there is nothing to hold it against: {target.why_narrow}"
    if target.wide is target.own and not target.case.options.dtypes:
        return "the arguments are float64, and no narrower dtype was asked for"
    return None


def run(target: Target) -> Iterator[Outcome]:
    if target.wide is not target.own:
        yield from _each_mode(target, target.own, Float64(target.wide, target.dtype))
    for dtype in target.case.options.dtypes:
        yield Experiment(partial(_narrowed, target, dtype), f"in {dtype} the function", dtype=dtype)


def _narrowed(target: Target, dtype: str) -> Iterator[Outcome]:
    if any(leaf.complex for leaf in target.own.inputs) and dtype not in COMPLEX_OF:
        yield Vacuous(f"{dtype} has no complex form")
        return
    narrow = target.retyped(lambda given: COMPLEX_OF[dtype] if is_complex(given) else dtype)
    yield from _each_mode(target, narrow, Float64(target.wide.at(narrow.point), dtype))


def _each_mode(target: Target, narrow: Evaluator, reference: Float64) -> Iterator[Outcome]:
    def against_float64(mode: Mode) -> Iterator[Outcome]:
        narrow.sample(mode)
        if (value := reference.compare(narrow, None)).fault and target.random:  # Another dtype draws other numbers.
            yield FiniteDifferences(narrow).compare(narrow, mode)
        else:
            yield value
            yield reference.compare(narrow, mode)

    for mode in target.modes:
        yield Experiment(partial(against_float64, mode), "in one of the two dtypes the rule", mode)


CHECK = Check("precision", run, needs=needs, compares_routes=True)
