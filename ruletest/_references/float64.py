"""The function in float64, as the truth for the same function in a narrower dtype at the same rounded inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._evaluator import Directions, Evaluator, Mode
from .._guard import Raised, attempt
from .._numerics.formats import FORMATS, Host, Vector, largest, rounded
from .._numerics.tolerances import COARSEST, DISTINCT, MARGIN, ROUNDINGS
from .base import Comparison, compare

DIGITS = 0.6  # A narrow kernel must keep this share of its digits. Fast approximations give up the rest.
ADVICE = "Look for an overflow, a cancellation or a sum in the narrow dtype, or a branch that only it takes."


@dataclass(frozen=True)
class Float64:
    wide: Evaluator  # It stands at the candidate's point.
    dtype: str  # This is the candidate's.

    def expected(self, candidate: Evaluator, mode: Mode | None) -> list[Host]:
        """NaN stands for a true result that the candidate's dtype cannot hold."""
        found = self.wide.derive(mode, candidate.directions(mode))
        limits = (2.0 ** (FORMATS[leaf.dtype].highest - 2) for leaf in candidate.targets(mode))
        return [np.where(np.abs(host) < limit, host, np.nan) for host, limit in zip(found, limits, strict=True)]

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        wide, directions, leaves = self.wide, candidate.directions(mode), candidate.targets(mode)
        got, expected = candidate.derive(mode, directions), self.expected(candidate, mode)

        def noise() -> list[Vector]:
            conditioning = wide.noise(mode, directions, size=MARGIN * candidate.epsilon)
            scatter = self._scatter(candidate, mode, [a - b for a, b in zip(got, expected, strict=True)])
            # A rule may recover a slope from a rounded output, as 1 - tanh(x)**2 does.
            reach = max(1.0, min(map(largest, candidate.point)))
            floor = ROUNDINGS * candidate.epsilon * max(map(largest, wide.value)) / reach
            found: list[Vector] = []
            for i, (leaf, rounding) in enumerate(zip(leaves, wide.noise(mode, directions), strict=True)):
                # Rounding that costs a tenth is a fault, unless the true result is zero and float64 has only rounding.
                size = largest(expected[i])
                own = (
                    MARGIN * scatter[i] if size <= largest(rounding) else min(MARGIN * scatter[i], COARSEST / 2 * size)
                )
                faint = max(largest(got[i]), size) < floor / COARSEST
                found.append(conditioning[i] + own + 2.0 ** FORMATS[leaf.dtype].lowest + floor * faint)
            return found

        labels, tolerance = (f"in {self.dtype}", "in float64"), candidate.epsilon**DIGITS
        return compare(candidate, mode, got, expected, labels, noise, advice=ADVICE, tolerance=tolerance)

    def _scatter(self, candidate: Evaluator, mode: Mode | None, errors: Sequence[Host]) -> list[float]:
        """How much the error changes from one point to the next, as rounding does and a wrong formula does not."""
        rng, found = candidate.rng("precision"), [0.0] * len(errors)
        size = max(
            1 / DISTINCT, MARGIN * candidate.epsilon
        )  # This changes every rounding, but hardly a formula's error.
        for _ in range(MARGIN):
            moved = candidate.jittered(rng, size)
            pairs = zip(candidate.directions(mode), candidate.sources(mode), strict=True)
            given = [rounded(np.asarray(d * rng.uniform(1 - size, 1 + size, x.shape)), x.dtype) for d, x in pairs]

            def error(moved: Evaluator = moved, given: Directions = given) -> list[Host]:
                return list(map(np.subtract, moved.derive(mode, given), self.wide.at(moved.point).derive(mode, given)))

            if not isinstance(there := attempt(error), Raised):  # The point may be off the edge of the domain.
                found = [max(most, largest(np.asarray(a - b))) for most, a, b in zip(found, there, errors, strict=True)]
        return found
