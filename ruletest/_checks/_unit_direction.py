"""Shows a wrong higher derivative at unit directions, so that no random factor scales the numbers in its message.

A JVP or VJP is linear in its direction. So if its derivative is wrong for a random direction, it is wrong for one half
of that, and bisection ends at a single entry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Evaluator, Mode
from .._function.leaves import joined, spans, split
from .._numerics.bisection import Indices, heaviest
from .._numerics.formats import Vector, finite
from .._truth import Comparison, FiniteDifferences
from .._truth.directional import is_large, is_network
from .._truth.vectors import Blocks


def at_unit_directions(failure: Comparison, derived: Evaluator, mode: Mode, starts: Sequence[int]) -> Comparison:
    """The failure again at unit directions, if it shows there. Its message says for which directions its numbers hold.

    `derived` is itself a derivative, and the directions of each order begin at one of `starts` among its inputs.
    """
    words = f"for a random {' and '.join(derived.inputs[start].path for start in starts)}"
    # A unit vector need not lie in a tangent space, and the search is too slow for many entries.
    if not any(derived.tangent_spaces[starts[0] :]) and not (is_network(derived) or is_large(derived)):
        at_unit = attempt(lambda: _search(derived.on_host, mode, starts))
        if not isinstance(at_unit, Raised) and at_unit[0].fault:
            failure, words = at_unit
    evidence = failure.evidence and replace(failure.evidence, where=f"{failure.evidence.where}, {words}")
    return replace(failure.followed_by(f"These numbers are {words}."), evidence=evidence)


def _search(derived: Evaluator, mode: Mode, starts: Sequence[int]) -> tuple[Comparison, str]:
    point, places = joined(derived.point).copy(), spans(derived.inputs)
    suspicion, names = _suspicion(derived, mode), []
    for start, stop in zip(starts, [*starts[1:], len(places)], strict=True):
        direction = np.arange(places[start].start, places[stop - 1].stop)
        entry = heaviest(direction, partial(_with_only, suspicion, point, direction))
        point[direction] = direction == entry
        names.append(f"{Blocks(derived.inputs).entry(entry)} = 1")
    moved = derived.at(split(point, derived.inputs))
    return FiniteDifferences(moved).compare(moved, mode), f"for {' and '.join(names)}"


def _with_only(suspicion: Callable[[Vector], float], point: Vector, direction: Indices, kept: Indices) -> float:
    """The suspicion at the point with zeros at the indices of the direction that are not kept."""
    reduced = point.copy()
    reduced[direction] = 0.0
    reduced[kept] = point[kept]
    return suspicion(reduced)


def _suspicion(derived: Evaluator, mode: Mode) -> Callable[[Vector], float]:
    """How far the rule is from one central difference, at a point. This only guides the search, and judges nothing.

    A NaN in the rule survives a factor of zero. So there the search follows the size of the true entries behind it.
    """
    directions, forward = derived.directions(mode), mode == "forward"
    lost = ~np.isfinite(joined(derived.sample(mode).derivative))
    direction, other = joined(directions), joined(derived.directions("reverse" if forward else "forward"))
    other = other * lost if lost.any() else other
    tangent, cotangent = (direction, other) if forward else (other, direction)
    step = derived.epsilon ** (1 / 3)  # This balances a central difference's truncation against its rounding.

    def at(point: Vector) -> float:
        ahead, behind = (derived.evaluate(split(point + h * tangent, derived.inputs)) for h in (step, -step))
        slope = cotangent @ finite(joined(ahead) - joined(behind)) / (2 * step)
        if lost.any():
            return float(abs(slope))
        return float(abs(slope - other @ joined(derived.at(split(point, derived.inputs)).derive(mode, directions))))

    return at
