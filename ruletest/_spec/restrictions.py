"""What a spec's options make of the trials that its schedule gives, and of their cases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._function import Case
from .._numerics.formats import is_complex
from .._results.result import EVERY_ARGUMENT, Result, Status
from .definition import Definition
from .schedule import Trial

FLOAT64_REFUSED = 'if the function does not take float64, list what it takes, as in .options(dtypes=("bfloat16",))'


def restricted(definition: Definition, trials: Iterable[Trial]) -> Iterator[Trial]:
    """Without the checks and orders that are left out, and once for each dtype that a kernel runs in."""
    left_out = definition.skip | ({"higher-order"} if definition.order == 1 else set())
    for trial in trials:
        checks = tuple(name for name in trial.checks if name not in left_out)
        order = min(filter(None, (trial.order, definition.order)), default=None)
        for dtype in definition.runs_in:
            if is_complex(dtype) == trial.example.recipe.complex or definition.origin is None:
                yield replace(trial, checks=checks, order=order, runs_in=dtype)


def as_kernel(case: Case, trial: Trial) -> Case:
    """In a narrow dtype, the primal in float64 is the truth for the derivative as well as for the value."""
    return case if trial.runs_in in ("float64", "complex128") else replace(case, reference=case.formula)


def advised(definition: Definition, results: list[Result]) -> list[Result]:
    """A function that someone bound in order to check it has not passed if it never ran, and float64 is often why."""
    if definition.origin is None or not results or any(result.status is Status.PASS for result in results):
        return results
    first, advice = results[0], (FLOAT64_REFUSED,) if definition.runs_in == ("float64",) else ()
    if not any(result.status.failed for result in results):
        first = replace(first, status=Status.INCONCLUSIVE, unverified=(EVERY_ARGUMENT,))
    return [replace(first, notes=(*first.notes, *advice)), *results[1:]]
