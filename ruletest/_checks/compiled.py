"""Through the engine's compiler, value and derivative are what they are eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .._backend import Flat
from .._evaluator import Mode
from .._references import Route
from .._results import Level
from ._check import Check, Experiment, Outcome
from ._target import Target

ADVICE = "Look for Python state that is read once when the function is traced, or an effect that is not declared."


def needs(target: Target) -> str | None:
    backend, options = target.backend, target.case.options
    if target.own.runtime.draws:
        return "compiled code may draw other random numbers"
    if (
        backend.compiles_python
        and options.level is not Level.DEEP
        and "compiled" not in options.require | options.named
    ):
        return f"{backend.name} compiles slowly, so only at the deep level"
    return None


def run(target: Target) -> Iterator[Outcome]:
    backend, deep = target.backend, target.case.options.level is Level.DEEP
    with target.own.running(calls=0):
        f = (
            target.function.flat(around=backend.compile(_apply))
            if backend.compiles_python
            else backend.compile(target.own.f)
        )
    for mode in target.modes if deep and not backend.compiles_python else target.modes[-1:]:
        yield Experiment(partial(_against_eager, target, f, mode), "compiling", mode)


def _apply(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _against_eager(target: Target, f: Flat, mode: Mode) -> Iterator[Outcome]:
    own = target.own
    # At a second point, anything that was frozen in the first trace shows.
    for eager in dict.fromkeys((own, own.nearby(own.rng("compiled")))):
        route = Route(eager, ("compiled", "eager"), advice=ADVICE)
        yield from route.compare_call(eager.computing(f), mode, own.directions(mode))


CHECK = Check("compiled", run, needs=needs, compares_routes=True)
