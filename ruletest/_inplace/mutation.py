"""The `mutation` check of an in-place spec: it writes what it declares, and computes what its pure twin does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array
from .._comparison import Trial, compare, conclude, derivative_name, line, noise, together
from .._errors import SpecError, Unsupported, quote
from .._graph import flatten
from .._results import Result, Status
from .._subject import Misshapen, Mode, Subject
from .._subject.leaves import FORMATS
from .differences import change
from .view import packed

if TYPE_CHECKING:
    from .._problem import Problem
    from .bench import Bench

STAGES: dict[Mode, str] = {"forward": "jvp", "reverse": "vjp"}


def check_mutation(bench: Bench, problem: Problem) -> Iterator[Result]:
    if faults := list(_primal_faults(bench, problem)):
        yield problem.result("mutation", Status.FAIL, "\n".join(faults))
        return
    twin = None if bench.view.rule.pure is None else _twin(bench, problem)
    try:
        value = _concluded(problem, "", list(_value_trials(bench, problem, twin)))
    except Misshapen as error:
        value = problem.result("mutation", Status.FAIL, f"The results do not match {_pure_name(bench)}'s. {error}")
    yield value
    if value.status.failed:
        return
    for mode in problem.modes():
        faults = list(_formula_faults(bench, problem, STAGES[mode])) if problem.case.subject == "rule" else []
        if faults:
            yield problem.result("mutation", Status.FAIL, "\n".join(faults), mode=mode)
        elif twin is not None and twin.refusal(mode) is None:
            yield _concluded(problem, mode, [_derivative_trial(bench, problem.subject, twin, mode)])
        elif problem.case.subject == "rule":
            notes = (
                (f"not compared with {_pure_name(bench)}: {quote(why)}",)
                if twin and (why := twin.refusal(mode))
                else ()
            )
            yield problem.result("mutation", Status.PASS, mode=mode, notes=notes)


def _concluded(problem: Problem, mode: str, trials: list[Trial]) -> Result:
    """The comparisons of bits have passed by now, so there is a pass even with nothing else to compare."""
    result = conclude(problem, "mutation", mode, trials)
    return problem.result("mutation", Status.PASS, mode=mode) if result.status is Status.SKIPPED else result


def _primal_faults(bench: Bench, problem: Problem) -> Iterator[str]:
    call = bench.start(problem)
    before, after = bench.initial(problem.case.args), bench.contents(call)
    for name, cell in call.cells.items():
        if cell not in call.written and (difference := change(name, before[name], after[name])):
            yield (
                f"The call writes to {name}, which is read-only: {difference}. "
                "Work on a copy, or declare it with inplace.updated() or inplace.scratch()."
            )
    yield from call.broken_aliases()


def _formula_faults(bench: Bench, problem: Problem, stage: str) -> Iterator[str]:
    """A pullback may write where the call did, in order to restore. A JVP may not write at all."""
    for lanes in bench.widths(stage):
        call = bench.start(problem)
        watched = {cell: name for name, cell in call.cells.items() if stage == "jvp" or cell not in call.written}
        watched |= {cell: name for cell, name in call.outputs().items() if cell in call.fresh}
        before = {cell: problem.backend.to_host(cell.read()) for cell in watched}
        seeded = dict.fromkeys(call.cells.values()) if stage == "jvp" else call.outputs()
        bench.seed(seeded, problem.subject.rng("mutation"), lanes)
        (call.push if stage == "jvp" else call.pull)(lanes)
        for cell, name in watched.items():
            if difference := change(name, before[cell], problem.backend.to_host(cell.read())):
                yield f"The {'chunked ' if lanes else ''}{stage} writes to {name}: {difference}."


def _pure_name(bench: Bench) -> str:
    name = getattr(bench.view.rule.pure, "__name__", "<lambda>")
    return "the pure function" if name == "<lambda>" else f"the pure {name}"


def _twin(bench: Bench, problem: Problem) -> Subject:
    rule, count = bench.view.rule, len(bench.start(problem).outputs())

    def pure(arguments: Mapping[str, Any]) -> Any:
        assert rule.pure is not None
        given = {name: arguments[name] for name in rule.pure_parameters}
        leaves = flatten(rule.pure(problem.backend.xp, **given)).leaves
        if len(leaves) != count:
            raise rule.place.mistake(
                f"{_pure_name(bench)} returns {len(leaves)} arrays, but {rule.name} produces {count}",
                "It must return the results, and then the other outputs and updated arguments, each once.",
            )
        return packed(leaves)

    return problem.subject.computing(problem.binding.flat(bench.gauged(pure)))


def _value_trials(bench: Bench, problem: Problem, twin: Subject | None) -> Iterable[Trial]:
    subject = problem.subject
    for name in bench.view.overwritten:
        if problem.backend.dtype(bench.arguments(problem.case.args)[name]) in FORMATS:
            yield _without_contents(bench, problem, name)
    if twin is not None:
        measure = together(lambda: noise(subject), lambda: noise(twin))
        comparison = compare(subject.value, twin.value, subject.outputs, line(subject), measure)
        yield Trial(
            comparison, lambda d: f"The value is not that of {_pure_name(bench)}.\n{d.words('in place', 'pure')}"
        )


def _without_contents(bench: Bench, problem: Problem, name: str) -> Trial:
    """An output buffer may be uninitialised, so not even a product with zero may involve it."""
    subject, xp = problem.subject, problem.backend.xp

    def poisoned(*arrays: Array) -> Any:
        pairs = zip(bench.view.names, arrays, strict=True)
        return problem.case.fn(*(xp.full_like(array, np.nan) if own == name else array for own, array in pairs))

    try:
        value = subject.computing(problem.binding.flat(poisoned)).value
    except (SpecError, Unsupported):
        raise
    except Exception:  # it looked at the NaN, and objected
        value = [np.full_like(y, np.nan) for y in subject.value]
    return Trial(
        compare(value, subject.value, subject.outputs, line(subject), lambda: noise(subject)),
        lambda d: (
            f"{name} is declared an output, but what it held before shows in the results. Overwrite all of it "
            f"without reading it, or declare it with inplace.updated().\n{d.words(f'with NaN in {name}', 'otherwise')}"
        ),
    )


def _derivative_trial(bench: Bench, subject: Subject, twin: Subject, mode: Mode) -> Trial:
    ours = subject.sample(mode)
    measure = together(lambda: noise(subject, mode, ours.seeds), lambda: noise(twin, mode, ours.seeds))
    comparison = compare(ours.derivative, twin.derive(mode, ours.seeds), subject.targets(mode), line(subject), measure)
    what = derivative_name(mode)
    return Trial(
        comparison, lambda d: f"The {what} is not that of {_pure_name(bench)}.\n{d.words('in place', 'pure', what)}"
    )
