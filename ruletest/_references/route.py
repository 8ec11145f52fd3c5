"""Another route through the same rule: compiled, in another layout, or with shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._evaluator import Directions, Evaluator, Mode
from .._numerics.comparison import Noise
from .base import Comparison, Computed, compare


@dataclass(frozen=True)
class Route(Computed):
    """The plain route, whose noise stands for both, since the other may be slow or may be noisy by its fault."""

    def noise(self, candidate: Evaluator, mode: Mode | None, directions: Directions) -> Noise:
        return lambda: self.evaluator.noise(mode, directions)

    def compare_call(self, candidate: Evaluator, mode: Mode, directions: Directions) -> Iterator[Comparison]:
        """The value and then the derivative, as one call of the rule gives them on each route."""
        plain, got = self.evaluator, candidate.measure(mode, directions)
        expected = plain.sample(mode) if directions is plain.directions(mode) else plain.measure(mode, directions)
        for kind, ours, theirs in ((None, got.value, expected.value), (mode, got.derivative, expected.derivative)):
            noise = self.noise(candidate, kind, directions if kind else ())
            yield compare(plain, kind, ours, theirs, self.labels, noise, heading=self.heading, advice=self.advice)
