"""Through the engine's compiler, value and derivative are what they are eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._backend import Flat
from .._comparison import Trial, alike, conclude
from .._problem import Problem
from .._results import Level, Result, Status
from .._subject import Mode, Subject
from .._subject.subject import Seeds

CHECK = "compiled"
ADVICE = "Look for Python state that is read once when the function is traced, or an effect that is not declared."


def run(problem: Problem) -> Iterator[Result]:
    backend, subject, deep = problem.backend, problem.subject, problem.case.level is Level.DEEP
    if problem.replay.draws:
        yield problem.result(CHECK, Status.SKIPPED, "compiled code may draw other random numbers")
        return
    if backend.compiles_python and not deep and CHECK not in problem.case.require | problem.case.named:
        yield problem.result(CHECK, Status.SKIPPED, f"{backend.name} compiles slowly, so only at the deep level")
        return
    try:
        if backend.compiles_python:
            f = problem.binding.flat(around=backend.compile(_apply))
        else:
            f = backend.compile(subject.f)
    except Exception as error:
        yield problem.refused(CHECK, "", error)
        return
    for mode in problem.modes() if deep and not backend.compiles_python else problem.modes()[-1:]:
        try:
            # At a second point, anything that was frozen in the first trace shows.
            points = dict.fromkeys((subject, subject.elsewhere(subject.rng(CHECK))))
            trials = (trial for eager in points for trial in _trials(eager, f, mode, subject.seeds(mode)))
            yield conclude(problem, CHECK, mode, trials)
        except Exception as error:
            yield problem.refused(CHECK, mode, error, "compiling")


def _apply(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _trials(eager: Subject, f: Flat, mode: Mode, seeds: Seeds) -> Iterator[Trial]:
    got, expected = eager.computing(f).measure(mode, seeds), eager.measure(mode, seeds)
    yield from alike(eager, mode, got, expected, ("compiled", "eager"), ADVICE)
