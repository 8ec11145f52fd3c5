"""Through the engine's compiler, value and derivative are what they are eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._backend.guard import Raised, attempt
from .._backend.protocol import Flat
from .._function import Evaluator, Mode
from .._numerics.formats import COMPLEX_OF, is_complex
from .._truth import Comparison, Route
from ._check import Check, Experiment, Outcome, Violation
from ._first_order import EAGER_IS_RIGHT
from ._target import Target

ADVICE = "Look for Python state that is read once when the function is traced, or an effect that is not declared."
EAGER_IS_WRONG = "The eager rule is wrong, so mend that first."
EAGER_IS_UNDECIDED = "Whether the eager rule is right could not be decided."


def needs(target: Target) -> str | None:
    backend, options = target.backend, target.case.options
    if target.own.runtime.draws:
        return "compiled code may draw other random numbers"
    is_wanted = options.effort.slow_compilers or "compiled" in options.require | options.named
    if backend.compiles_python and not is_wanted and not target.case.is_compiled:
        return f"{backend.name} compiles slowly, so only at the deep level"
    return None


def run(target: Target) -> Iterator[Outcome]:
    backend, options = target.backend, target.case.options
    if not backend.compiles_python:
        with target.own.running(calls=0):
            f = backend.compile(target.own.f)
        modes = target.modes if options.effort.every_mode else target.modes[-1:]
        for mode in modes:
            yield Experiment(partial(_against_eager, target, [f], mode), "compiling", mode)
        return
    for mode in target.modes[-1:]:
        yield Experiment(partial(_in_callers_dtypes, target, mode), "compiling", mode)
        if "float32" in options.dtypes:  # A spec's arguments are float64, for which a compiler has other kernels.
            yield Experiment(partial(_in_float32, target, mode), "compiling", mode, "float32", optional=True)


def _in_callers_dtypes(target: Target, mode: Mode) -> Iterator[Outcome]:
    """If the caller has compiled the function, it may be with other settings than ours, so both ways are compared."""
    backend, own = target.backend, target.own
    if not target.survey.inside.needs_compiler:
        with own.running():
            faults = backend.misdeclared(lambda: own.measure(mode, own.directions(mode)))
        yield from map(Violation, faults)
    with own.running(calls=0):
        f = target.function.flat(around=backend.compile(_apply))
    yield from _against_eager(target, [own.f, f] if target.case.is_compiled else [f], mode)


def _in_float32(target: Target, mode: Mode) -> Iterator[Outcome]:
    narrow = target.retyped(_single)
    with narrow.running(calls=0):
        f = target.function.flat(retype=_single, around=target.backend.compile(_apply))
    yield from _against_eager(replace(target, own=narrow), [f], mode)


def _single(dtype: str) -> str:
    return COMPLEX_OF["float32"] if is_complex(dtype) else "float32"


def _apply(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _against_eager(target: Target, compiled: list[Flat], mode: Mode) -> Iterator[Outcome]:
    own, eager = target.own, target.uncompiled().own
    # At a second point, anything that was frozen in the first trace shows.
    for plain in dict.fromkeys((eager, eager.nearby(own.rng("compiled")))):
        route = Route(plain, ("compiled", "eager"), advice=ADVICE)
        for f in compiled:
            candidate = replace(own.computing(f), point=plain.point).sharing_directions(plain)
            comparisons = list(route.compare_call(candidate, mode, plain.directions(mode)))
            if faulty := next((comparison for comparison in comparisons if comparison.fault), None):
                yield _judged_by_truth(replace(target, own=plain), candidate, mode, faulty)
            else:
                yield from comparisons


def _judged_by_truth(eager: Target, candidate: Evaluator, mode: Mode, difference: Comparison) -> Comparison:
    """Which of two routes that differ is wrong. Neither need be, since a compiler keeps more digits between steps."""
    rule = attempt(lambda: eager.held.truth.first_order(mode))
    if isinstance(rule, Raised) or rule.doubt:
        verdict = EAGER_IS_UNDECIDED
    elif rule.fault:
        verdict = EAGER_IS_WRONG
    else:
        verdict = EAGER_IS_RIGHT
        wider = eager.truth.own_dtype(mode)
        if wider and not wider.compare(candidate, None).fault and (derivative := wider.compare(candidate, mode)).holds:
            return Comparison(derivative.resolution)
    return difference.followed_by(verdict)


CHECK = Check("compiled", run, needs=needs, compares_routes=True)
