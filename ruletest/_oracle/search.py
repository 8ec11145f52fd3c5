"""Finds the input entries that a disagreement comes from, in a number of evaluations that barely grows with size."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from .._subject.leaves import Vector
from .claims import Claim
from .slope import Slope

SMALL = 32  # entries: differencing each costs about what bisection does in a large array
SUSPECTS = 2


def errors(claim: Claim, weights: Vector, step: float) -> tuple[Vector, Vector]:
    """For a small part: the rule's slope of the weighted outputs in each entry, and a rough true one."""
    site, part, predict = claim.site, claim.part, claim.predictor(weights)
    got, true = np.zeros(part.size), np.zeros(part.size)
    for entry in map(int, np.flatnonzero(claim.direction)):
        unit = site.unit(part, entry)
        got[entry] = predict(unit) / unit[entry]
        true[entry] = _weighted(claim, weights, site.column(part, entry, step)) / unit[entry]
    return got, true


def suspects(claim: Claim, vector: Vector, weights: Vector, slope: Slope) -> Iterator[int]:
    """The likeliest first. Each has yet to be shown wrong."""
    site, part = claim.site, claim.part
    if part in site.culprits and part.size > SMALL:
        yield site.culprits[part]
    if part.size <= SMALL:
        got, true = errors(claim, weights, slope.step)
        misses = np.where(vector != 0, np.nan_to_num(np.abs(got - true)), -1.0)
        yield from (int(entry) for entry in np.argsort(-misses)[:SUSPECTS] if vector[entry])
        return
    predict = claim.predictor(weights)
    yield bisect(vector, lambda v: predict(v) - _weighted(claim, weights, site.rough(part, v, slope.step)))
    if claim.mode == "reverse":  # where a wrong factor is largest
        yield int(np.argmax(np.where(vector != 0, np.nan_to_num(np.abs(claim.derivative), posinf=0.0), -1.0)))


def kinks(claim: Claim, slope: Slope) -> Iterator[int]:
    """A few entries at which the port bends."""
    field, part, span = claim.site.field, claim.part, claim.port.span
    bent = np.flatnonzero((slope.usable & ~slope.smooth)[span]) + span.start

    def bend(output: int, vector: Vector) -> float:
        sides = (field.displaced({part: vector}, sign * slope.step)[output] for sign in (1, -1))
        return float(sum(sides) - 2 * field.y[output])

    for output in dict.fromkeys(map(int, bent[[0, -1]] if bent.size else ())):
        yield bisect(claim.direction, lambda vector, output=output: bend(output, vector))  # type: ignore[misc]


def bisect(vector: Vector, share: Callable[[Vector], float]) -> int:
    """Follow the half of the vector that has more of an additive quantity, down to one entry."""
    entries, total = np.flatnonzero(vector), share(vector)
    while entries.size > 1:
        first, second = entries[: entries.size // 2], entries[entries.size // 2 :]
        half = np.zeros(vector.size)
        half[first] = vector[first]
        found = share(half)
        entries, total = (second, total - found) if abs(total - found) > abs(found) else (first, found)
    return int(entries[0])


def _weighted(claim: Claim, weights: Vector, slopes: Vector) -> float:
    chosen = weights != 0
    return float(slopes[claim.port.span][chosen] @ weights[chosen])
