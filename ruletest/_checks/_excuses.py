"""Two kinds of point at which a right rule can fail a check, and the second hearing that each gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._comparison import ROUNDINGS
from .._oracle import Site
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host, Leaf
from .._subject.leaves import epsilon, largest
from ._first_order import site_of

Attempt = Callable[[Problem, str], list[Result]]

# These compare two routes to one derivative, and at a tie each route may pick another valid slope.
TIE_BREAKING = ("primal", "adjoint", "chunks", "layout", "precision", "compiled")
MOST_SYMMETRIC = 4  # inputs tried one at a time


def within_symmetry(problem: Problem, name: str, results: list[Result], attempt: Attempt) -> list[Result]:
    """A rule for symmetric matrices need only be right along symmetric directions. If so, all later checks use them."""
    subject = problem.subject
    if problem.case.spaces is not None:
        return results
    pairs = enumerate(zip(subject.point, subject.inputs, strict=True))
    candidates = [i for i, (x, leaf) in pairs if subject.spaces[i] is None and _is_hermitian(x, leaf)]
    trials = [[i] for i in candidates[:MOST_SYMMETRIC]] + ([candidates] if len(candidates) > 1 else [])
    for chosen in trials:
        spaces = [_hermitian if i in chosen else space for i, space in enumerate(subject.spaces)]
        restricted = problem.on(replace(subject, spaces=spaces))
        again = attempt(restricted, name)
        if _cleared(again):
            problem.become(restricted)
            paths = ", ".join(subject.inputs[i].path for i in chosen)
            return _noted(again, f"{paths}: symmetric, and the rule is right along symmetric directions only")
    return results


def off_the_kink(problem: Problem, name: str, results: list[Result], attempt: Attempt) -> list[Result]:
    if name not in TIE_BREAKING or not any(result.status is Status.FAIL and result.mode for result in results):
        return results
    site = site_of(problem, problem.wide)
    if (site.joint().smooth | ~np.isfinite(site.field.y)).all() or not (near := Site(problem.subject).neighbours):
        return results
    again = {(result.mode, result.dtype): result for result in attempt(problem.on(near[0].subject), name)}
    note = "not smooth here, where more than one slope is valid, so a nearby point was judged instead"
    second = [again.get((r.mode, r.dtype), r) if r.status is Status.FAIL and r.mode else r for r in results]
    return [new if new is old else _noted([new], note)[0] for old, new in zip(results, second, strict=True)]


def _cleared(results: list[Result]) -> bool:
    statuses = {result.status for result in results}
    return Status.PASS in statuses and statuses <= {Status.PASS, Status.SKIPPED}


def _noted(results: list[Result], note: str) -> list[Result]:
    return [replace(result, notes=(*result.notes, note)) for result in results]


def _hermitian(matrix: Host) -> Host:
    return np.asarray((matrix + matrix.conj().mT) / 2)


def _is_hermitian(x: Host, leaf: Leaf) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < (1 if leaf.complex else 2):
        return False
    # The entries may have been computed, as sums of this many products.
    return largest(x - _hermitian(x)) <= min(ROUNDINGS * x.shape[-1] * epsilon(leaf.dtype), 2.0**-6) * largest(x)
