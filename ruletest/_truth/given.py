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
from .jacobian_entry import with_entry


@dataclass(frozen=True)
class GivenReference(Computed):
    shared: frozenset[int] = frozenset()  # The reference takes these inputs. It has no part in a module's parameters.

    def directions(self, candidate: Evaluator, mode: Mode | None) -> Directions:
        directions = candidate.directions(mode)
        if mode != "forward" or len(self.shared) == len(directions):
            return directions
        return [given if i in self.shared else None for i, given in enumerate(directions)]

    def expected(self, mode: Mode | None, directions: Directions) -> Sequence[Stored]:
        found, xp = self.evaluator.derive(mode, directions), self.evaluator.space.xp
        return [g if mode != "reverse" or i in self.shared else xp.full_like(g, np.nan) for i, g in enumerate(found)]

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        found = Computed.compare(replace(self, labels=("rule", "reference")) if mode else self, candidate, mode)
        if mode and found.fault and self._is_left_by_terms(candidate, mode):
            return Comparison()
        if mode and found.fault:
            ours, plain = candidate.on_host, replace(self, evaluator=self.evaluator.on_host)
            return with_entry(found, ours, mode, self.directions(ours, mode), partial(plain.expected, mode))
        tested = mode and not candidate.has_nan
        return replace(found, verified=self.shared, computed_in=candidate.computed_in) if tested else found

    def _is_left_by_terms(self, candidate: Evaluator, mode: Mode) -> bool:
        """Whether both derivatives are no more than the rounding of the value, as those of a saturated softmax are."""
        space, directions = candidate.space, self.directions(candidate, mode)

        def largest(arrays: Directions) -> float:
            return max((space.largest(each) for each in arrays if each is not None), default=0.0)

        slope = largest(directions) * largest(candidate.value) / max(1.0, largest(candidate.point))
        got, floor = candidate.derive(mode, directions), LEFT_BY_TERMS * DOUBLE * slope
        return all(map(space.is_finite, got)) and largest([*got, *self.expected(mode, directions)]) <= floor
