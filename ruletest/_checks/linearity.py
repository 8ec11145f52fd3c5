"""A derivative is linear in its tangents or cotangents: at any scale, in sums, at zero, and one at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .._comparison import ROUNDINGS, Trial, compare, conclude, derivative_name, line, noise, seed_name, together
from .._problem import Problem
from .._results import Result
from .._subject import Host, Leaf, Mode, Subject
from .._subject.leaves import FORMATS, Vector, largest
from .._subject.subject import Seeds

CHECK = "linearity"
HEADROOM = 0.3  # of the range of exponents, kept free for the rule's intermediate results
WIDEST = "float32"  # its range binds float64 too, which may compute in float32 inside
MOST_SEPARATE = 6  # seeds passed one at a time; more go in groups


def run(problem: Problem) -> Iterator[Result]:
    for mode in problem.modes():
        try:
            yield conclude(problem, CHECK, mode, _trials(problem.subject, mode))
        except Exception as error:
            yield problem.refused(CHECK, mode, error, f"another {seed_name(mode)}")


def _trials(subject: Subject, mode: Mode) -> Iterator[Trial]:
    seeds, base = subject.seeds(mode), subject.sample(mode).derivative
    targets, seed = subject.targets(mode), seed_name(mode)

    def trial(
        got: Sequence[Host], expected: Sequence[Host], label: str, advice: str, *used: Seeds, factor: float = 1.0
    ) -> Trial:
        def rescaled(given: Seeds) -> list[Vector]:
            return [found / factor for found in noise(subject, mode, given)]

        measure = together(partial(noise, subject, mode, seeds), *(partial(rescaled, given) for given in used))
        comparison = compare(got, expected, targets, line(subject), measure)
        return Trial(comparison, lambda found: f"{found.words(label, 'expected', derivative_name(mode))}\n{advice}")

    for exponent in _exponents(subject, base):
        factor = -(2.0**exponent)
        scaled = [np.asarray(factor * s) for s in seeds]
        # An entry outside the normal range, before or after, says nothing.
        triples = zip(subject.derive(mode, scaled), base, targets, strict=True)
        got = [np.where(_subnormal(min(1, -factor) * b, leaf), b, d / factor) for d, b, leaf in triples]
        advice = f"The rule is not linear in its {seed}: look for a clip, a threshold, or a {seed} that is not used."
        yield trial(got, base, f"at {factor:.0e} times the {seed}, rescaled,", advice, scaled, factor=abs(factor))

    nothing = subject.derive(mode, [np.zeros_like(s) for s in seeds])
    got = [b + zero for b, zero in zip(base, nothing, strict=True)]
    yield trial(got, base, f"plus that for a zero {seed}", f"A zero {seed} must give a zero {derivative_name(mode)}.")

    others = subject.draw(mode, subject.rng(CHECK))
    rest = [np.asarray(s - other) for s, other in zip(seeds, others, strict=True)]
    advice = f"The rule is not additive in its {seed}."
    yield trial(_summed(subject, mode, [others, rest]), base, "in two parts", advice, others, rest)

    if len(seeds) > 1:
        count = min(len(seeds), MOST_SEPARATE)
        alone = [[s if i % count == turn else None for i, s in enumerate(seeds)] for turn in range(count)]
        # An absent seed spares a product of zero and infinity that a present one meets, or the reverse.
        got = [np.where(np.isfinite(d), d, b) for d, b in zip(_summed(subject, mode, alone), base, strict=True)]
        advice = f"The rule treats an absent {seed} otherwise than a zero, or lets one overwrite another's share."
        yield trial(got, base, f"one {seed} at a time", advice, *alone)


def _subnormal(values: Host, leaf: Leaf) -> Host:
    return np.asarray((values != 0) & (np.abs(values) < 2.0 ** FORMATS[leaf.dtype][1]))


def _summed(subject: Subject, mode: Mode, shares: Sequence[Seeds]) -> list[Host]:
    return [np.asarray(sum(parts)) for parts in zip(*(subject.derive(mode, given) for given in shares), strict=True)]


def _exponents(subject: Subject, base: Sequence[Host]) -> list[int]:
    """The tiniest and the hugest powers of two that keep everything within the normal range."""
    formats = [FORMATS[dtype] for dtype in {WIDEST, *(leaf.dtype for leaf in (*subject.inputs, *subject.outputs))}]
    lowest, highest = max(form[1] for form in formats), min(form[2] for form in formats)
    sizes = [math.log2(size) for size in map(largest, (*base, *subject.point, *subject.value)) if size]
    # A derivative that is only rounding may underflow without harm.
    floor = max(sizes, default=0.0) + math.log2(ROUNDINGS * subject.epsilon)
    tiny = lowest * (1 - HEADROOM) - min(0, *(max(size, min(floor, 0)) for size in sizes), 0) * 2
    huge = highest * (1 - HEADROOM) - max(0, *sizes, 0) * 2
    return sorted({math.ceil(min(tiny, -1)), math.floor(max(huge, 1))}, key=abs)
