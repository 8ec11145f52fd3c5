"""References that another evaluator computes: plain code in the same dtypes, or another route through the rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._function import Directions, Evaluator, Mode, Stored
from .base import Comparison
from .comparing import Labels, compare
from .noise import Noise


@dataclass(frozen=True)
class Computed:
    """Another evaluator's result as the reference. Its error is the measured noise of the two."""

    evaluator: Evaluator
    labels: Labels = ("function", "reference")
    heading: str = ""
    advice: str = ""

    def directions(self, candidate: Evaluator, mode: Mode | None) -> Directions:
        return candidate.directions(mode)

    def expected(self, mode: Mode | None, directions: Directions) -> Sequence[Stored]:
        """NaN stands for an entry that the reference does not know."""
        return self.evaluator.derive(mode, directions)

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        directions = self.directions(candidate, mode)
        got, expected = candidate.derive(mode, directions), self.expected(mode, directions)
        noise = Noise.of(candidate, mode, directions) + Noise(self.evaluator, mode, directions)
        return compare(candidate, mode, got, expected, self.labels, noise, heading=self.heading, advice=self.advice)


@dataclass(frozen=True)
class Route:
    """The plain call as the reference for another route through the rule.

    Its noise stands for both routes, since the other may be slow, or may be noisy by its own fault.
    """

    plain: Evaluator
    labels: Labels
    advice: str = ""

    def compare_call(self, candidate: Evaluator, mode: Mode, directions: Directions) -> Iterator[Comparison]:
        """The value and then the derivative, as one call of the rule gives them on each route."""
        plain, got = self.plain, candidate.measure(mode, directions)
        expected = plain.sample(mode) if directions is plain.directions(mode) else plain.measure(mode, directions)
        for kind, ours, theirs in ((None, got.value, expected.value), (mode, got.derivative, expected.derivative)):
            yield compare(plain, kind, ours, theirs, self.labels, Noise.of(plain, kind, directions), advice=self.advice)
