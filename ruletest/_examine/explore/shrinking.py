"""The inputs around one at which `explore` found a failure, for the shrinker."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._results.result import Result
from .arguments import Change
from .dimensions import Dimension, Resizing
from .trials import key_of


class Changes(NamedTuple):
    causes: Sequence[Change]  # In the end, the rule is right without any one of these.
    cuts: Sequence[Change] = ()  # These only make the input smaller.


@dataclass(frozen=True)
class SmallerChanges:
    """`examine` gives the failure that some changes bring about, if any."""

    examine: Callable[[Sequence[Change]], Result | None]
    failure: Result
    movable: Sequence[Dimension]

    def failure_at(self, candidate: Changes) -> Result | None:
        failure = self.examine([*candidate.causes, *candidate.cuts])
        if failure is None or (failure.check, failure.raised) != (self.failure.check, self.failure.raised):
            return None
        # The short axes may show a fault of their own, which the causes do not explain.
        return None if candidate.cuts and self.examine(candidate.cuts) else failure

    def key(self, candidate: Changes) -> Hashable:
        return key_of([*candidate.causes, *candidate.cuts])

    def reduced(self, failing: Changes) -> Iterator[Changes]:
        if len(failing.causes) > 1:
            for left_out in reversed(failing.causes):
                yield Changes([cause for cause in failing.causes if cause is not left_out])

    def dimensions(self, failing: Changes) -> list[Dimension]:
        """Those that a cause has resized, and then those that share no axis with them."""
        resized = list(_lengths(failing.causes))
        taken = {slot for dimension in resized for slot in dimension.slots}
        return resized + [dimension for dimension in self.movable if taken.isdisjoint(dimension.slots)]

    def shorter_lengths(self, failing: Changes, dimension: Dimension) -> range:
        length = _lengths(failing.causes).get(dimension, dimension.length)
        # Below the given length the cause would be another: a short axis, and not a long one.
        return range(dimension.length + 1 if length > dimension.length else 1, length)

    def resized(self, failing: Changes, dimension: Dimension, length: int) -> Changes:
        def with_length(changes: Sequence[Change]) -> list[Change]:
            others = (each for each in changes if not (isinstance(each, Resizing) and each.dimension is dimension))
            return [dimension.at(length), *others]

        if dimension in _lengths(failing.causes):
            return Changes(with_length(failing.causes), failing.cuts)
        return Changes(failing.causes, with_length(failing.cuts))

    def plainer(self, failing: Changes) -> Iterable[Changes]:
        """The values follow from the caller's own, which the caller knows."""
        return ()


def _lengths(changes: Sequence[Change]) -> dict[Dimension, int]:
    return {change.dimension: change.length for change in changes if isinstance(change, Resizing)}
