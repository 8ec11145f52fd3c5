"""The rule's value is the function's, the function matches its reference, and tangents fit their primals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from .._backend.guard import Raised, attempt
from .._function import MODES, Evaluator, Mode, derivative_name
from .._function.flat import MODULE_ROOT
from .._numerics.formats import FORMATS, epsilon
from .._results.result import Level
from .._support.errors import Misshapen
from .._truth import Computed, GivenReference, Reference, compare
from ._check import Check, Experiment, Outcome, Violation
from ._target import Target


def run(target: Target) -> Iterator[Outcome]:
    case, own = target.case, target.own
    for mode in MODES:
        if mode in case.options.modes and (refusal := own.refusal(mode)) and isinstance(refusal.error, Misshapen):
            yield Violation(str(refusal.error))
    for mode in target.modes:
        sample = own.sample(mode)
        for leaf, dtype in zip(own.targets(mode), sample.dtypes, strict=True):
            if dtype in FORMATS and epsilon(dtype) > epsilon(leaf.dtype):
                yield Violation(
                    f"The {derivative_name(mode)} of {leaf.path} is {dtype}, but {leaf.path} is {leaf.dtype}."
                )
        labels = f"in {mode} mode", "plain call"
        yield compare(own, None, sample.value, own.value, labels, advice="The rule returns another value.")
    if target.truth.reference and (wider := target.truth.own_dtype(None)):
        yield replace(wider.compare(own, None), doubt="")
    elif case.reference or case.formula:
        yield Experiment(partial(_against_reference, target), "the reference", plain=case.reference is not None)


def _against_reference(target: Target) -> Iterator[Outcome]:
    """In float64, if both the function and its reference run there."""
    for candidate in dict.fromkeys((target.wide, target.own)):
        plain = target.truth.computing(candidate, target.case.reference or target.case.formula)
        if not isinstance(value := attempt(partial(getattr, plain, "value")), Raised):
            break
    if isinstance(value, Raised) and isinstance(value.error, Misshapen):
        yield Violation(f"The reference's result does not fit the function's. {value.error}")
    if target.case.reference is None:
        yield Computed(plain).compare(candidate, None)
        return
    parameters = set(target.function.graph.under(MODULE_ROOT))
    shared = frozenset(i for i, leaf in enumerate(target.function.active) if leaf not in parameters)
    reference = GivenReference(plain, shared=shared)
    yield reference.compare(candidate, None)
    if target.case.surrogate:  # The reference then knows the value alone.
        return
    for mode in target.modes:
        yield Experiment(partial(_derivative, reference, candidate, mode), "differentiating the reference", mode)


def _derivative(reference: Reference, candidate: Evaluator, mode: Mode) -> Iterator[Outcome]:
    yield reference.compare(candidate, mode)


CHECK = Check("primal", run, level=Level.QUICK, compares_routes=True)
