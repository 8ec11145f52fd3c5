"""Traces a difference between two JVPs or VJPs to one entry of the Jacobian, which no random direction scales."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Mode
from .._function.leaves import joined, spans, split
from .._numerics.bisection import Indices, heaviest
from .._numerics.formats import Host, Vector
from .base import Comparison
from .comparing import tolerance
from .vectors import Blocks


def with_entry(
    failure: Comparison,
    candidate: Evaluator,
    mode: Mode,
    directions: Directions,
    expected: Callable[[Directions], Sequence[Host]],
) -> Comparison:
    """The fault, led by a wrong entry of the Jacobian. It stays as it is if no single entry shows it."""
    sources, targets, evidence = candidate.sources(mode), candidate.targets(mode), failure.evidence
    if evidence is None or any(candidate.tangent_spaces):  # A unit vector need not lie in a tangent space.
        return failure
    direction = joined([np.zeros(leaf.size) if d is None else d for d, leaf in zip(directions, sources, strict=True)])
    span = next(span for span, leaf in zip(spans(targets), targets, strict=True) if leaf.path == evidence.leaf)

    def both(entries: Indices, values: Vector | float) -> tuple[Vector, Vector]:
        vector = np.zeros(direction.size)
        vector[entries] = values
        parts = split(vector, sources)
        return joined(candidate.derive(mode, parts))[span], joined(expected(parts))[span]

    def search() -> tuple[int, int, float, float]:
        """Both sides are linear in the direction, so the half with the larger gap holds a wrong entry."""
        suspects = np.flatnonzero(direction)
        target = int(np.argmax(_gaps(*both(suspects, direction[suspects]))))
        source = heaviest(suspects, lambda half: _gaps(*both(half, direction[half]))[target])
        got, true = both(np.array([source]), 1.0)
        return source, span.start + target, float(got[target]), float(true[target])

    if not direction.any() or isinstance(entry := attempt(search), Raised):
        return failure
    source, target, got, true = entry
    # A NaN in the rule survives a factor of zero, so it leads to no entry in particular.
    if not abs(got - true) > tolerance(candidate) * abs(true):
        return failure
    names = Blocks(sources).entry(source), Blocks(targets).entry(target)
    where = "d {} / d {}".format(*(names if mode == "reverse" else reversed(names)))
    share = abs(got - true) / (abs(true) or abs(got))
    evidence = replace(evidence, where=where, got=got, expected=true, bar=None, discrepancy=share)
    return replace(failure.under(f"{where}:  rule {got:.10g}   reference {true:.10g}\n"), evidence=evidence)


def _gaps(got: Vector, expected: Vector) -> Vector:
    return np.nan_to_num(np.abs(got - expected))
