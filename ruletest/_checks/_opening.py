"""Turns a case into a problem, leaving out the arguments that the function cannot be differentiated in at all."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from .. import _registry
from .._case import Case
from .._errors import Unsupported, UsageError, quote
from .._graph import flatten_all
from .._problem import Problem, Replay
from .._subject import MODES, Untestable
from .._subject.binding import roots
from .._subject.leaves import FORMATS

MOST_TRIED = 8  # arguments tried one at a time


def needs_float64(case: Case) -> bool:
    if case.backend.mutable:  # spares a walk: only JAX, of the shipped engines, has to be told
        return False
    leaves = [leaf for leaf in flatten_all(roots(case)).leaves if str(leaf.dtype) in FORMATS]
    deciding = [leaf for leaf in leaves if case.backend.owns(leaf)] or leaves
    return not deciding or any(str(leaf.dtype) in ("float64", "complex128") for leaf in deciding)


def open_problem(case: Case, replay: Replay) -> tuple[Problem, dict[str, str]]:
    """The problem, and for each argument that has no derivative in any mode, why not."""
    problem = _with_scalars_if_possible(case, replay)
    inputs = problem.subject.inputs
    if not 1 < len(inputs) <= MOST_TRIED or not _offers_nothing(problem):
        return problem, {}
    left_out = {}
    for leaf in inputs:
        with suppress(Untestable):
            if _offers_nothing(alone := _reopened(problem, (leaf.path,))):
                left_out[leaf.path] = quote(alone.subject.refusal("reverse") or Unsupported())
    if not 0 < len(left_out) < len(inputs):
        return problem, {}
    return _reopened(problem, tuple(leaf.path for leaf in inputs if leaf.path not in left_out)), left_out


def _offers_nothing(problem: Problem) -> bool:
    return all(isinstance(problem.subject.refusal(mode), Unsupported) for mode in reversed(MODES))


def _reopened(problem: Problem, wrt: tuple[str, ...]) -> Problem:
    problem.replay.restore()
    # The arguments that are left out become constants of the function, which other cases no longer share.
    return Problem(replace(problem.case, wrt=wrt, shortcut=None), problem.replay)


def _with_scalars_if_possible(case: Case, replay: Replay) -> Problem:
    """A Python float is often an option, which the function needs to be a real number and not an array."""
    if not case.scalars or case.wrt is not None or not _has_scalars(case):
        return Problem(case, replay)
    try:
        problem = Problem(case, replay)
        if problem.modes() and all(isinstance(problem.subject.refusal(mode), Unsupported | None) for mode in MODES):
            return problem
    except UsageError:
        raise
    except Exception:  # if the floats are not to blame, the second try raises the same
        pass
    replay.restore()
    try:
        return Problem(replace(case, scalars=False), replay)
    except Untestable:
        return Problem(case, replay)


def _has_scalars(case: Case) -> bool:
    return any(_registry.owner(leaf) is None for leaf in flatten_all(roots(case), scalars=True).leaves)
