"""Reduces a failure to the fewest changes and the shortest axes that still show it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..._results.result import Result
from .arguments import Change
from .dimensions import Dimension, Resizing

SHORT = (1, 2, 3)  # A fault that shows at any length shows at one of these, which spares a bisection.


@dataclass
class Shrinker:
    """It holds the best input so far, so the search may be cut off at any time."""

    failure_at: Callable[[Sequence[Change]], Result | None]
    causes: list[Change]  # The rule is right without any one of these.
    failure: Result
    cuts: list[Change] = field(default_factory=list)  # These only make the input smaller.

    def shrink(self, dimensions: Sequence[Dimension]) -> None:
        for change in reversed(self.causes.copy()):
            if len(self.causes) > 1:
                self._adopt([cause for cause in self.causes if cause is not change], [])
        resized = {cause.dimension: cause.length for cause in self.causes if isinstance(cause, Resizing)}
        for dimension, length in resized.items():
            # Below the given length the cause would be another: a short axis, and not a long one.
            self._shorten(dimension, dimension.length if length > dimension.length else 0, length, is_cause=True)
        for dimension in dimensions:
            if not any(dimension.slots.keys() & other.slots.keys() for other in resized):
                self._shorten(dimension, 0, dimension.length, is_cause=False)

    def _shorten(self, dimension: Dimension, low: int, high: int, is_cause: bool) -> None:
        """Bisect between a length at which the failure is not known to show and one at which it does."""

        def put(changes: list[Change], length: int) -> list[Change]:
            others = [c for c in changes if not (isinstance(c, Resizing) and c.dimension is dimension)]
            return [dimension.at(length), *others]

        short = [low + step for step in SHORT]
        while high - low > 1:
            length = short.pop(0) if short else (low + high) // 2
            causes, cuts = (put(self.causes, length), self.cuts) if is_cause else (self.causes, put(self.cuts, length))
            low, high = (low, length) if self._adopt(causes, cuts) else (length, high)

    def _adopt(self, causes: list[Change], cuts: list[Change]) -> bool:
        found = self.failure_at([*causes, *cuts])
        if found is None or (found.check, found.raised) != (self.failure.check, self.failure.raised):
            return False
        if cuts and self.failure_at(cuts):  # The short axes show a fault of their own, which the causes do not explain.
            return False
        self.causes, self.cuts, self.failure = causes, cuts, found
        return True
