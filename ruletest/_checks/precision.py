"""In a narrow dtype, value and derivative are those of float64 at the same rounded inputs, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._comparison import (
    COARSEST,
    JITTER,
    JITTERS,
    NOISE_MARGIN,
    ROUNDINGS,
    Trial,
    compare,
    conclude,
    derivative_name,
    line,
    noise,
)
from .._oracle import Site, judge
from .._problem import Problem
from .._results import Result, Status
from .._subject import Host, Mode, Subject
from .._subject.leaves import COMPLEX_OF, FORMATS, Vector, is_complex, largest, rounded
from .._subject.subject import Seeds
from ._first_order import as_result

CHECK = "precision"
DIGITS = 0.6  # the share of its digits that a narrow kernel must keep: fast approximations give up the rest
RESHUFFLE = 2.0**-6  # a relative move that changes every rounding, but hardly changes a wrong formula's error
ADVICE = "Look for an overflow, a cancellation or a sum in the narrow dtype, or a branch that only it takes."


def run(problem: Problem) -> Iterator[Result]:
    subject, wide = problem.subject, problem.wide
    if problem.why_narrow:
        yield problem.result(CHECK, Status.SKIPPED, f"there is nothing to hold it against: {problem.why_narrow}")
    elif wide is not subject:
        yield from _hold(problem, subject, problem.dtype)
    elif not problem.case.dtypes:
        yield problem.result(CHECK, Status.SKIPPED, "the arguments are float64, and no narrower dtype was asked for")
    for dtype in () if problem.why_narrow else problem.case.dtypes:
        if any(leaf.complex for leaf in subject.inputs) and dtype not in COMPLEX_OF:
            yield problem.result(CHECK, Status.SKIPPED, f"{dtype} has no complex form", dtype=dtype)
            continue
        try:
            narrow = problem.retyped(partial(_narrowed, dtype))
        except Exception as error:
            yield replace(problem.refused(CHECK, "", error, f"in {dtype} the function"), dtype=dtype)
        else:
            yield from _hold(problem, narrow, dtype)


def _narrowed(dtype: str, given: str) -> str:
    return COMPLEX_OF[dtype] if is_complex(given) else dtype


def _hold(problem: Problem, narrow: Subject, dtype: str) -> Iterator[Result]:
    wide = problem.wide.at(narrow.point)
    for mode in problem.modes():
        try:
            if error := narrow.refusal(mode):
                raise error
            trials = [_trial(narrow, wide, None, (), dtype), _trial(narrow, wide, mode, narrow.seeds(mode), dtype)]
            if trials[0].comparison.difference and problem.random:  # another dtype draws other numbers
                yield as_result(problem, CHECK, mode, judge(Site(narrow), mode), dtype=dtype)
            else:
                yield conclude(problem, CHECK, mode, trials, dtype=dtype)
        except Exception as error:
            yield replace(problem.refused(CHECK, mode, error, "in one of the two dtypes the rule"), dtype=dtype)


def _trial(narrow: Subject, wide: Subject, mode: Mode | None, seeds: Sequence[Host], dtype: str) -> Trial:
    leaves = narrow.targets(mode) if mode else narrow.outputs

    def both(low: Subject, high: Subject, given: Seeds) -> tuple[Sequence[Host], Sequence[Host]]:
        if mode is None:
            return low.value, high.value
        return low.sample(mode).derivative if given is seeds else low.derive(mode, given), high.derive(mode, given)

    got, expected = both(narrow, wide, seeds)
    ranges = [FORMATS[leaf.dtype] for leaf in leaves]
    expected = [np.where(np.abs(e) < 2.0 ** (r[2] - 2), e, np.nan) for e, r in zip(expected, ranges, strict=True)]

    def own_rounding() -> list[Vector]:
        """How much the error changes from one point to the next, as rounding does and a wrong formula does not."""
        rng, found = narrow.rng(CHECK), [0.0] * len(leaves)
        size = max(RESHUFFLE, JITTER * narrow.epsilon)
        for _ in range(JITTERS):
            low = narrow.moved(narrow.jittered(rng, size))
            pairs = zip(seeds, narrow.sources(mode) if mode else (), strict=True)
            given = [rounded(np.asarray(s * rng.uniform(1 - size, 1 + size, x.shape)), x.dtype) for s, x in pairs]
            try:
                ours, theirs = both(low, wide.at(low.point), given)
            except Exception:  # off the edge of the domain
                continue
            for i in range(len(leaves)):
                found[i] = max(found[i], largest(np.asarray(ours[i] - theirs[i] - got[i] + expected[i])))
        # Rounding that costs a tenth is a fault, unless the true result is zero and float64 too has only rounding.
        sizes = zip(map(largest, expected), map(largest, noise(wide, mode, seeds)), strict=True)
        limits = [np.inf if size <= rounding else COARSEST * size for size, rounding in sizes]
        return [np.asarray(min(NOISE_MARGIN * f, limit)) for f, limit in zip(found, limits, strict=True)]

    def measure() -> list[Vector]:
        conditioning = noise(wide, mode, seeds, size=JITTER * narrow.epsilon)
        # A rule may recover a slope from a rounded output, as 1 - tanh(x)^2 does; and tiny numbers are flushed.
        reach = max(1.0, min(largest(x) for x in narrow.point))
        floor = ROUNDINGS * narrow.epsilon * max(map(largest, wide.value)) / reach
        return [
            given + own + 2.0 ** form[1] + (floor if max(largest(a), largest(b)) < floor / COARSEST else 0.0)
            for given, own, form, a, b in zip(conditioning, own_rounding(), ranges, got, expected, strict=True)
        ]

    comparison = compare(got, expected, leaves, max(line(narrow), narrow.epsilon**DIGITS), measure)
    what = derivative_name(mode) if mode else ""
    return Trial(comparison, lambda found: f"{found.words(f'in {dtype}', 'in float64', what)}\n{ADVICE}")
