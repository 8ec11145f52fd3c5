"""Through the engine's compiler, value and derivative are what they are eagerly."""

from __future__ import annotations

from collections.abc import Iterator

from .._comparison import Trial, compare, conclude, derivative_name, line, noise
from .._problem import Problem
from .._results import Level, Result, Status
from .._subject import Mode, Subject

CHECK = "compiled"
ADVICE = "Look for Python state that is read once when the function is traced, or an effect that is not declared."


def run(problem: Problem) -> Iterator[Result]:
    backend, subject, deep = problem.backend, problem.subject, problem.case.level is Level.DEEP
    if problem.replay.draws:
        yield problem.result(CHECK, Status.SKIPPED, "compiled code may draw other random numbers")
        return
    if backend.compiles_python and not deep and CHECK not in problem.case.require:
        yield problem.result(CHECK, Status.SKIPPED, f"{backend.name} compiles slowly, so only at the deep level")
        return
    try:
        if backend.compiles_python:
            f = problem.binding.flat(around=backend.compile(_apply))  # type: ignore[arg-type]
        else:
            f = backend.compile(subject.f)
    except Exception as error:
        yield problem.refused(CHECK, "", error)
        return
    for mode in problem.modes() if deep and not backend.compiles_python else problem.modes()[-1:]:
        try:
            yield conclude(problem, CHECK, mode, _trials(subject, subject.computing(f), mode))
        except Exception as error:
            yield problem.refused(CHECK, mode, error, "compiling")


def _apply(fn: object, /, *args: object, **kwargs: object) -> object:
    return fn(*args, **kwargs)  # type: ignore[operator]


def _trials(subject: Subject, compiled: Subject, mode: Mode) -> Iterator[Trial]:
    """At the point, and then at another, where anything that was frozen in the first trace shows."""
    seeds = subject.seeds(mode)
    for eager in dict.fromkeys((subject, subject.elsewhere(subject.rng(CHECK)))):
        got = compiled.at(eager.point).measure(mode, seeds)
        expected = subject.sample(mode) if eager is subject else eager.measure(mode, seeds)
        yield Trial(
            compare(got.value, expected.value, subject.outputs, line(subject), lambda: noise(eager)),  # noqa: B023
            lambda found: f"{found.words('compiled', 'eager')}\n{ADVICE}",
        )
        yield Trial(
            compare(
                got.derivative,
                expected.derivative,
                subject.targets(mode),
                line(subject),
                lambda: noise(eager, mode, seeds),
            ),  # noqa: B023
            lambda found: f"{found.words('compiled', 'eager', derivative_name(mode))}\n{ADVICE}",
        )
