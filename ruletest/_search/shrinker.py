"""Makes a failing input small: first fewer changes, then shorter axes, and last plainer values."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from .._results.result import Result

SHORTEST = 3  # A fault that shows at any length shows at one of the few shortest, which spares a bisection.
VALUE_SHARE = 1 / 3  # This share of the runs is kept for plainer values.

Input = TypeVar("Input")


class Enough(BaseException):
    """Ends a stage of shrinking. It is no `Exception`, because Hypothesis would take that for a failing value."""


class Source(Protocol[Input]):
    """The inputs around a failing one. None stands for one that cannot be made."""

    def failure_at(self, candidate: Input) -> Result | None:
        """Run the check again, and give the same failure if it recurs."""

    def key(self, candidate: Input) -> Hashable:
        """Inputs with one key are the same."""

    def reduced(self, failing: Input) -> Iterable[Input | None]:
        """Inputs that each lack something, such as a change, an axis or the imaginary parts."""

    def dimensions(self, failing: Input) -> Iterable[Any]:
        """Those that may be shortened, in order."""

    def shorter_lengths(self, failing: Input, dimension: Any) -> Sequence[int]:
        """In ascending order."""

    def resized(self, failing: Input, dimension: Any, length: int) -> Input | None: ...

    def plainer(self, failing: Input) -> Iterable[Input | None]:
        """Inputs whose numbers are easier to read, the plainest first."""


class Shrinker(Generic[Input]):
    """It holds the best input so far, so the search may be cut off at any time."""

    def __init__(self, source: Source[Input], failing: Input, failure: Result, most_runs: float = math.inf) -> None:
        self.best, self.failure = failing, failure
        self._source, self._most_runs = source, most_runs
        self._runs, self._stage_ends_at = 0, most_runs * (1 - VALUE_SHARE)
        self.outcomes = {source.key(failing): True}  # This tells, by key, whether each input that was tried fails.

    def shrink(self) -> None:
        with suppress(Enough):
            self._descend(self._source.reduced)
            for dimension in self._source.dimensions(self.best):
                self._shorten(dimension)
        self._stage_ends_at = self._most_runs
        with suppress(Enough):
            self._descend(self._source.plainer)

    def adopts(self, candidate: Input | None) -> bool:
        """Whether the input is new and fails. It is then the best. Raises `Enough` if no run is left for it."""
        if candidate is None or (key := self._source.key(candidate)) in self.outcomes:
            return False
        if self._runs >= self._stage_ends_at:
            raise Enough
        self._runs += 1
        failure = self._source.failure_at(candidate)
        self.outcomes[key] = failure is not None
        if failure is not None:
            self.best, self.failure = candidate, failure
        return failure is not None

    def _descend(self, candidates: Callable[[Input], Iterable[Input | None]]) -> None:
        while any(map(self.adopts, candidates(self.best))):
            pass

    def _shorten(self, dimension: Any) -> None:
        """Bisect between the lengths at which the failure is not known to show and the one at which it does."""
        lengths = self._source.shorter_lengths(self.best, dimension)
        low, high = 0, len(lengths)
        while low < high:
            middle = low if low < SHORTEST else (low + high) // 2
            if self.adopts(self._source.resized(self.best, dimension, lengths[middle])):
                high = middle
            else:
                low = middle + 1
