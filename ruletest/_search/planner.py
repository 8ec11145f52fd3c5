"""Which inputs are tried: other lengths, mostly of one dimension at a time, and then the pairs of options.

Each input takes the options that meet the most pairs which no input has met yet. So a few dozen cover every pair,
where the product would take thousands.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, count, product
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._function.effort import Effort

# Each length is just past a block of 8 to 256 and a multiple of none. The tails are 1 and 3 long in turn.
PAST_BLOCKS = (9, 19, 33, 67, 129, 257)
PAST_BLOCKS_TOGETHER = PAST_BLOCKS[:3]  # With every dimension long at once, as at the corner of a tiling, these fit.
MOST_BORROWED = 8  # Each costs a check, so a dimension is given at most this many of the other dimensions' lengths.
LADDER = object()  # This factor stands beside the source's own. Its values are the indices of the ladders.

Input = TypeVar("Input", covariant=True)
Ladder = Sequence[Mapping[Any, int]]  # These new lengths of some dimensions ascend. The last that fits is taken.
Row = Mapping[Any, int]  # This has the index of a value for each factor.
Setting = tuple[Hashable, int]  # This is one entry of a row.


class Factor(NamedTuple):
    """Something that takes one of a few values, as an option does. The first input has the value at index 0."""

    values: int
    ordinary: int  # So many of the first values may go with anything. The others are tried only on purpose.
    is_paired: bool = True


class Source(Protocol[Input]):
    """The inputs of one function: from a spec's domains, or from a plain call."""

    @property
    def lengths(self) -> Mapping[Any, int]:
        """The length of each dimension in the first input."""

    @property
    def factors(self) -> Mapping[Any, Factor]: ...

    def own_lengths(self) -> Iterable[tuple[Any, int]]:
        """Further lengths, each with its dimension, that this source has a reason to try."""

    def make(self, ladder: Ladder, row: Row) -> tuple[Input, Row] | None:
        """An input, and the values that it really has. With an empty ladder the lengths are left to the source."""


class Planner(Generic[Input]):
    """`known` has the rows of the inputs that have been tried already."""

    def __init__(self, source: Source[Input], effort: Effort, seed: int, known: Iterable[Row] = ()) -> None:
        self._source, self._effort = source, effort
        self._ladders = list(_ladders(source, effort))
        self._uses: Counter[Setting] = Counter()
        pairs = self._pairs()
        order = np.random.default_rng(seed % 2**63).permutation(len(pairs))  # No option is favoured under the cap.
        self.unmet = dict.fromkeys(frozenset(pairs[index]) for index in order)
        for row in known:
            self._meet(row)

    def resized(self) -> Iterator[Input]:
        """One input for each ladder."""
        for index in range(len(self._ladders)):
            made = list(self._made({LADDER: index}))
            if not made:
                self.unmet = {pair: None for pair in self.unmet if (LADDER, index) not in pair}
            yield from made

    def crossed(self) -> Iterator[Input]:
        """Each value that is tried only on purpose, and then the pairs that are still unmet."""
        for name, factor in self._source.factors.items():
            for value in range(factor.ordinary, factor.values):
                yield from self._made({name: value})
        for _ in range(self._effort.most_pairs):
            if not self.unmet:
                return
            pair = next(iter(self.unmet))
            del self.unmet[pair]  # The function may refuse the pair, and then it is not tried again.
            yield from self._made(dict(pair))

    def _pairs(self) -> list[tuple[Setting, Setting]]:
        """A factor with one ordinary value has that wherever it is not named, so that value needs no pairs."""
        factors = self._source.factors
        settings = [
            (name, value)
            for name, factor in factors.items()
            for value in range(0 if factor.ordinary > 1 else 1, factor.values)
            if factor.is_paired
        ]
        pairs: list[tuple[Setting, Setting]] = [(a, b) for a, b in combinations(settings, 2) if a[0] != b[0]]
        if self._effort.crosses_lengths:
            extremes = [(LADDER, index) for index, ladder in enumerate(self._ladders) if _is_extreme(ladder)]
            pairs += product(extremes, ((name, value) for name, value in settings if value < factors[name].ordinary))
        return pairs

    def _made(self, named: Row) -> Iterator[Input]:
        """At most one input. If the best values for the other factors give none, they take their first ones."""
        ladder = self._ladders[named[LADDER]] if LADDER in named else ()
        best, plain = self._completed(named), {**dict.fromkeys(self._source.factors, 0), **named}
        for row in [best] if best == plain else [best, plain]:
            if made := self._source.make(ladder, {name: row[name] for name in self._source.factors}):
                self._meet({**made[1], LADDER: named[LADDER]} if ladder else made[1])
                yield made[0]
                return

    def _completed(self, named: Row) -> Row:
        """With a value for each other factor: the one that meets the most pairs, and then the least used."""
        row = dict(named)

        def gain(setting: Setting) -> tuple[int, int]:
            return sum(frozenset((setting, other)) in self.unmet for other in row.items()), -self._uses[setting]

        for name, factor in self._source.factors.items():
            if name not in row:
                row[name] = max(((name, value) for value in range(factor.ordinary)), key=gain)[1]
        return row

    def _meet(self, row: Row) -> None:
        self._uses.update(row.items())
        for pair in combinations(row.items(), 2):
            self.unmet.pop(frozenset(pair), None)


def _ladders(source: Source[Any], effort: Effort) -> Iterator[Ladder]:
    """The short lengths come first."""
    first = source.lengths
    borrowed = sorted(set(first.values()) - {0})[:MOST_BORROWED] if effort.related_lengths else []
    singles = dict.fromkeys([*product(first, (*effort.lengths, *borrowed)), *source.own_lengths()])
    for dimension, length in sorted(singles, key=lambda single: single[1]):
        if length != first.get(dimension):
            yield [{dimension: length}]
    if len(first) > 1 or (first and 2 not in effort.lengths):
        yield [dict.fromkeys(first, 2)]  # At this length all axes are equal too.
    for dimension in first:
        yield [{dimension: length} for length in PAST_BLOCKS]
    if effort.related_lengths and len(first) > 1:
        yield [dict(zip(first, count(length, 2))) for length in PAST_BLOCKS_TOGETHER]


def _is_extreme(ladder: Ladder) -> bool:
    """Whether it gives one dimension its shortest or its longest length."""
    return list(ladder[-1].values()) in ([1], [PAST_BLOCKS[-1]])
