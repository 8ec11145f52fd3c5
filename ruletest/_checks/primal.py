"""The rule's value is the function's, the function matches its reference, and tangents fit their primals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._comparison import Trial, compare, conclude, derivative_name, line, noise, together
from .._problem import Problem
from .._results import Result, Status
from .._subject import MODES, Misshapen, Mode, Subject
from .._subject.binding import MODULE_ROOT
from .._subject.leaves import FORMATS, epsilon, widened

CHECK = "primal"


def run(problem: Problem) -> Iterator[Result]:
    reference = None
    try:
        reference = _reference(problem)
    except Misshapen as error:
        yield problem.result(CHECK, Status.FAIL, f"The reference's result does not fit the function's. {error}")
        return
    except Exception as error:
        refused = problem.refused(CHECK, "", error, "the reference")
        yield replace(refused, status=Status.ERROR) if problem.case.reference_derivative else refused
    if misfit := next(_misfits(problem), None):
        yield problem.result(CHECK, Status.FAIL, misfit)
    elif problem.modes() or reference:
        yield conclude(problem, CHECK, "", _values(problem, reference))
    if reference and problem.case.reference_derivative:
        for mode in problem.modes():
            yield _derivative(problem, mode, *reference)


def _misfits(problem: Problem) -> Iterator[str]:
    subject = problem.subject
    for mode in MODES:
        if isinstance(error := subject.refusal(mode), Misshapen):
            yield str(error)
        elif error is None:
            for leaf, dtype in zip(subject.targets(mode), subject.sample(mode).dtypes, strict=True):
                if dtype in FORMATS and epsilon(dtype) > epsilon(leaf.dtype):
                    yield f"The {derivative_name(mode)} of {leaf.path} is {dtype}, but {leaf.path} is {leaf.dtype}."


def _reference(problem: Problem) -> tuple[Subject, Subject] | None:
    """The function and its reference, in float64 if both run there."""
    if (fn := problem.case.reference) is None:
        return None
    for subject in dict.fromkeys((problem.wide, problem.subject)):
        reference = subject.computing(problem.binding.flat(fn, str if subject is problem.subject else widened))
        try:
            return subject, replace(reference, known_value=reference.evaluate(reference.point))
        except Exception:
            if subject is problem.subject:
                raise
    return None


def _value_in(subject: Subject, mode: Mode) -> Trial:
    return Trial(
        compare(subject.sample(mode).value, subject.value, subject.outputs, line(subject), lambda: noise(subject)),
        lambda found: f"{found.words(f'in {mode} mode', 'plain call')}\nThe rule returns another value.",
    )


def _values(problem: Problem, pair: tuple[Subject, Subject] | None) -> Iterator[Trial]:
    yield from (_value_in(problem.subject, mode) for mode in problem.modes())
    if pair:
        own, reference = pair
        measure = together(lambda: noise(own), lambda: noise(reference))
        yield Trial(
            compare(own.value, reference.value, own.outputs, line(own), measure),
            lambda found: found.words("function", "reference"),
        )


def _derivative(problem: Problem, mode: Mode, own: Subject, reference: Subject) -> Result:
    if error := own.refusal(mode):
        return problem.refused(CHECK, mode, error, "in float64 the rule")
    # The reference has no share in the parameters of a module.
    parameters = set(problem.binding.graph.under(MODULE_ROOT))
    shared = [i for i, leaf in enumerate(problem.binding.active) if leaf not in parameters]
    seeds = [seed if mode == "reverse" or i in shared else None for i, seed in enumerate(own.seeds(mode))]
    try:
        expected = reference.derive(mode, seeds)
    except Exception as error:
        return problem.refused(CHECK, mode, error, "differentiating the reference")
    if mode == "reverse":
        expected = [g if i in shared else np.full_like(g, np.nan) for i, g in enumerate(expected)]
    measure = together(lambda: noise(own, mode, seeds), lambda: noise(reference, mode, seeds))
    comparison = compare(own.derive(mode, seeds), expected, own.targets(mode), line(own), measure)
    trial = Trial(comparison, lambda found: found.words("rule", "reference", derivative_name(mode)))
    result = conclude(problem, CHECK, mode, [trial])
    if result.status is Status.PASS and not any(np.isnan(y).any() for y in problem.subject.value):
        problem.verified.update(shared)
    return result
