"""Finds by trying which axes must keep one length, and gives them other lengths."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, count, islice

from ..._results.wording import listed
from ..._search import Ladder
from .arguments import OVERRUN, Axis, Change, Option
from .resizing import every_third, is_mask, is_sorted, reaching
from .trials import Trials

MOST_GROWN = 2**19  # Arguments grow to this many entries in all, or to twice their given count.
MOST_TOGETHER = 2**16  # They grow to this many when every axis is long at once.
EVERY_SUBSET = 7  # The subsets of so many axes take 127 tries.
MOST_ALONE = 8  # Among more axes of one length than that, only this many are tried alone.
MOST_PARTNERS = 8  # Pairs grow as the square of the count, so an axis is tried together with at most this many others.

Slot = Axis | Option  # An integer option may state a length too.


@dataclass(frozen=True, eq=False)
class Dimension:
    """Lengths that move together. Each is a multiple of the dimension's, plus an offset."""

    name: str
    length: int
    slots: Mapping[Slot, tuple[int, int]]
    indices: tuple[int, ...] = ()  # These leaves hold positions along it.

    def at(self, length: int) -> Resizing:
        lengths = {slot: factor * length + offset for slot, (factor, offset) in self.slots.items()}
        reach = self.indices if length >= 2 * self.length else ()
        return Resizing(
            f"{self.name} at length {length} instead of {self.length}",
            lengths={slot: n for slot, n in lengths.items() if isinstance(slot, Axis)},
            edits=dict.fromkeys(reach, partial(reaching, self.length, length)),
            options={slot: n for slot, n in lengths.items() if isinstance(slot, Option)},
            dimension=self,
            length=length,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Resizing(Change):
    dimension: Dimension
    length: int


class Shapes:
    """`dimensions` can change their lengths, and `rigid` names the axes that cannot. A module keeps its shapes."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.arguments = arguments = trials.arguments
        self._groups: dict[int, list[Slot]] = defaultdict(list)
        for leaf, host in arguments.hosts.items():
            if leaf not in arguments.parameters:
                for axis, length in enumerate(host.shape):
                    self._groups[length].append(Axis(leaf, axis))
        for option, value in arguments.options.items():
            if type(value) is int and value in self._groups and value > 1:
                self._groups[value].append(option)
        self.dimensions: list[Dimension] = []
        for length in sorted(self._groups):
            self._divide(length)
        for length in sorted(self._groups):
            self._relate(length)
        self.dimensions = [replace(each, indices=tuple(self._indices(each))) for each in self.dimensions]
        self._joints: dict[frozenset[Dimension], Dimension] = {}
        self.rigid = [self._name([slot]) for n in self._groups for slot in self._left(n) if isinstance(slot, Axis)]

    def accepts(self, changes: Sequence[Change]) -> bool:
        return self._fits(changes) and self.trials.accepts(changes)

    def admits(self, changes: Sequence[Change]) -> bool:
        return self._fits(changes) and self.trials.admits(changes)

    def _fits(self, changes: Sequence[Change]) -> bool:
        return self._entries(changes) <= max(MOST_GROWN, 2 * self._entries(())) and self.arguments.has_room(changes)

    def near(self, dimension: Dimension, length: int, beside: Sequence[Change] = ()) -> Resizing | None:
        """That length, or one close to it: the function may need an even one, a multiple, or a power of two."""
        given, power = dimension.length, 1 << (length - 1).bit_length()
        for n in dict.fromkeys((length, length + 1, math.ceil(length / given) * given, power)):
            if n != given and self.admits([*beside, change := dimension.at(n)]):
                return change
        return None

    def longest(self, ladder: Ladder) -> list[Change]:
        """The changes for the last of those lengths that fit, or for lengths close to them."""
        for lengths in reversed(ladder):
            changes = [dimension.at(length) for dimension, length in lengths.items()]
            if len(lengths) > 1 and self._entries(changes) <= MOST_TOGETHER:
                return self._together(lengths)
            if len(lengths) == 1 and self._fits(changes):
                [(dimension, length)] = lengths.items()
                nearby = (self.near(each, length) for each in (dimension, *self._with_others(dimension)))
                return list(islice(filter(None, nearby), 1))
        return []

    def all_longer(self) -> list[Change]:
        """Every dimension past twice its length, and no two equal if that can be helped."""
        lengths: dict[Dimension, int] = {}
        for dimension in self.dimensions:
            lengths[dimension] = max([2 * dimension.length, *lengths.values()]) + 1
        return self._together(lengths)

    def _together(self, lengths: Mapping[Dimension, int]) -> list[Change]:
        """A dimension that cannot follow the earlier ones stays as it is."""
        changes: list[Change] = []
        for dimension, length in lengths.items():
            if length != dimension.length and (change := self.near(dimension, length, changes)):
                changes.append(change)
        return changes

    def _entries(self, changes: Sequence[Change]) -> int:
        return sum(map(math.prod, self.arguments.shapes(changes).values()))

    def _with_others(self, dimension: Dimension) -> Iterator[Dimension]:
        """An axis may be free to be shorter than another and not longer. Then they have to grow together."""
        peers = [each for each in self.dimensions if each.length == dimension.length and each is not dimension]
        for others in [[peer] for peer in peers[:MOST_PARTNERS]] + ([peers] if len(peers) > 1 else []):
            group = [each for each in self.dimensions if each is dimension or each in others]
            slots = {slot: relation for each in group for slot, relation in each.slots.items()}
            yield self._joints.setdefault(frozenset(group), Dimension(self._name(list(slots)), dimension.length, slots))

    def _indices(self, dimension: Dimension) -> Iterator[int]:
        """The integer arrays in which the function refuses the dimension's length, until the dimension is longer."""
        arguments, n = self.arguments, dimension.length
        if not arguments.on_host:
            return
        for leaf, host in arguments.hosts.items():
            is_fixed = leaf in arguments.parameters or leaf in arguments.packings
            if host.dtype.kind not in "iu" or is_fixed or is_mask(host) or is_sorted(host):
                continue
            # An array that is resized with the dimension may be a permutation of it, and a narrow one would overflow.
            resized = any(isinstance(slot, Axis) and slot.leaf == leaf for slot in dimension.slots)
            if not resized and host.itemsize > 1 and host.max() < n <= OVERRUN * (host.max() + 1):
                past = Change(f"an index of {n}", edits={leaf: lambda x, rng: every_third(x, n)})
                if not self.accepts([past]) and self.accepts([dimension.at(2 * n), past]):
                    yield leaf

    def unlike(self, length: int) -> int:
        """The next length that no axis has, so that no axis fits it by chance."""
        return next(n for n in count(length + 1) if n not in self._groups)

    def _left(self, length: int) -> list[Slot]:
        taken = {slot for dimension in self.dimensions for slot in dimension.slots}
        return [slot for slot in self._groups[length] if slot not in taken]

    def _divide(self, length: int) -> None:
        """The smallest sets of axes of one length that can move without the rest."""
        # An axis of length 1 that grows alone would be broadcast against the others, which is another use.
        for subset in sorted(self._subsets(self._groups[length]), key=len, reverse=length == 1):
            if set(subset) <= set(self._left(length)):
                self._try(length, dict.fromkeys(subset, (1, 0)))
        if len(self._groups[length]) > EVERY_SUBSET:
            self._try(length, dict.fromkeys(self._left(length), (1, 0)))
        # An axis may be unable to move without another that can move alone.
        for peer in [each for each in self.dimensions if each.length == length > 1][:MOST_PARTNERS]:
            for slot in self._left(length)[:MOST_PARTNERS]:
                self._try(length, {**peer.slots, slot: (1, 0)})

    def _subsets(self, slots: list[Slot]) -> list[tuple[Slot, ...]]:
        """Among many axes: a few alone, all of them, and those at one position from the front or the back."""
        if len(slots) <= EVERY_SUBSET:
            return [subset for size in range(len(slots)) for subset in combinations(slots, size + 1)]
        alike: dict[int, list[Slot]] = defaultdict(list)
        for slot in slots:
            if isinstance(slot, Axis):
                alike[slot.axis].append(slot)
                alike[slot.axis - self.arguments.hosts[slot.leaf].ndim].append(slot)
        alone = [(slot,) for slot in slots[:MOST_ALONE]]
        return list(dict.fromkeys([*alone, *map(tuple, alike.values()), tuple(slots)]))

    def _relate(self, length: int) -> None:
        """Axes that cannot move alone may move with those that are one longer, or some times as long."""
        for other in sorted(n for n in self._groups if n > length > 1):
            shorter, longer = self._left(length), self._left(other)
            if shorter and longer and (other % length == 0 or other == length + 1):
                relation = divmod(other, length)
                self._try(length, dict.fromkeys(shorter, (1, 0)) | dict.fromkeys(longer, relation))

    def _try(self, length: int, slots: Mapping[Slot, tuple[int, int]]) -> None:
        if not any(isinstance(slot, Axis) for slot in slots):
            return
        dimension = Dimension(self._name(list(slots)), length, slots)
        lengths = dict.fromkeys((self.unlike(length), 2 * length, length // 2) if length > 1 else [self.unlike(1)])
        if any(self.trials.overruns([dimension.at(n)]) for n in lengths if 0 < n <= OVERRUN * length):
            return
        if any(self.accepts([dimension.at(n)]) for n in lengths if n > 1):
            self.dimensions.append(dimension)

    def _name(self, slots: Sequence[Slot]) -> str:
        path = self.arguments.path
        names = [f"axis {slot.axis} of {path(slot.leaf)}" if isinstance(slot, Axis) else path(slot) for slot in slots]
        return f"{names[0]} (and {listed(names[1:])})" if len(names) > 1 else names[0]
