"""The user's reference: a plain implementation, whose derivative the engine takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._function import Directions, Evaluator, Mode, Stored
from .._numerics.formats import DOUBLE
from .base import Comparison
from .comparing import LEFT_BY_TERMS
from .computed import Computed
from .directional import only
from .jacobian_entry import with_entry
from .noise import largest_among, slope_of_terms


@dataclass(frozen=True)
class GivenReference(Computed):
    shared: frozenset[int] = frozenset()  # The reference takes these inputs. It has no part in a module's parameters.

    def directions(self, candidate: Evaluator, mode: Mode | None) -> Directions:
        directions = candidate.directions(mode)
        if mode != "forward" or len(self.shared) == len(directions):
            return directions
        return only(directions, self.shared)

    def expected(self, mode: Mode | None, directions: Directions) -> Sequence[Stored]:
        results, xp = self.evaluator.derive(mode, directions), self.evaluator.space.xp
        if mode != "reverse":
            return results
        return [gradient if i in self.shared else xp.full_like(gradient, np.nan) for i, gradient in enumerate(results)]

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        if mode is None:
            return super().compare(candidate, None)
        comparison = Computed.compare(replace(self, labels=("rule", "reference")), candidate, mode)
        if comparison.fault:
            if self._is_left_by_terms(candidate, mode):
                return Comparison()
            host, plain = candidate.on_host, replace(self, evaluator=self.evaluator.on_host)
            return with_entry(comparison, host, mode, self.directions(host, mode), partial(plain.expected, mode))
        if candidate.has_nan:
            return comparison
        return replace(comparison, verified=self.shared, computed_in=candidate.computed_in)

    def _is_left_by_terms(self, candidate: Evaluator, mode: Mode) -> bool:
        """Whether both derivatives are no more than the rounding of the value, as those of a saturated softmax are."""
        space, directions = candidate.space, self.directions(candidate, mode)
        floor = LEFT_BY_TERMS * DOUBLE * slope_of_terms(candidate, directions)
        got = candidate.derive(mode, directions)
        return (
            all(map(space.is_finite, got)) and largest_among(space, [*got, *self.expected(mode, directions)]) <= floor
        )
