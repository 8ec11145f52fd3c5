"""Examples beyond the two small layouts: other lengths, pairs of options, and mixed real and complex arguments.

One dimension changes at a time. Each example takes the options and the kind of number that meet the most pairs which
no example has met yet, so a few dozen cover every pair where the product would take thousands.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from .cost import UNLIMITED, Cost, TooCostly, measure
from .definition import Definition
from .domains.arrays import Floating
from .domains.base import Recipe, Rejected
from .domains.shapes import PAST_BLOCKS, WHOLE_BLOCKS, Dimension, Layout
from .examples import Example

SLACK = 64  # A length may be so much longer than planned, in order to be a multiple that `sizes=` asks for.
MOST_CROSSINGS = 32  # So many further examples are spent on the pairs that the others left.

LENGTH, NUMBERS = "<length>", "<numbers>"  # These factors stand beside the options, whose keys never start with "<".
UNMIXED = 2  # The first kinds of number are all real and all complex.
Setting = tuple[str, int]  # This is a factor with the index of its value.
Pair = frozenset[Setting]


@dataclass(frozen=True)
class Reach:
    """How far a spec grows."""

    cost: Cost  # An example may cost this much more than twice what the first one does.
    many_shapes: bool  # Each dimension takes several lengths, and not the longest alone.
    crossed: bool  # The shortest and the longest length of each dimension meet every option.


class Move(NamedTuple):
    """A change of lengths. Its layouts ascend, and the last that can be drawn and afforded is taken."""

    layouts: Sequence[Layout]
    extreme: bool = False
    point: str = ""
    stated: bool = False  # The spec lists these lengths itself, so they need not be afforded.


class Dropped(NamedTuple):
    name: str
    reason: str


class Growth:
    """`draw` gives an example for a recipe, a name and a point, or raises `Rejected`."""

    def __init__(
        self,
        definition: Definition,
        examples: Sequence[Example],
        reach: Reach,
        draw: Callable[[Recipe, str, str], Example],
    ) -> None:
        self.definition, self.reach, self.draw = definition, reach, draw
        self.base = replace(examples[0].recipe, turn=0)
        self.numbers = _kinds_of_number(definition)
        self.counts = {key: count for example in reversed(examples) for key, (_, count) in example.options.items()}
        self.counts[NUMBERS] = len(self.numbers)
        self.moves = self._moves()
        own = measure(definition, lambda: examples[0], UNLIMITED).cost
        self.most = Cost(2 * own.entries + reach.cost.entries, 2 * own.lines + reach.cost.lines)
        self.wanted = self._pairs()
        self.uses: Counter[Setting] = Counter()
        for example in examples:
            self._meet(example, {NUMBERS: int(example.recipe.complex)})

    def examples(self) -> Iterator[Example | Dropped]:
        for index in range(len(self.moves)):
            yield self._example({LENGTH: index})
        for _ in range(MOST_CROSSINGS):
            if not self.wanted:
                return
            pair = next(iter(self.wanted))
            del self.wanted[pair]  # An assumption may rule the pair out, and then it is not tried again.
            if isinstance(found := self._example(dict(pair)), Example):
                yield found
        if self.wanted:
            yield Dropped("pairs", f"{len(self.wanted)} pairs of options and lengths are beyond the cap on examples")

    def _moves(self) -> list[Move]:
        dimensions, many = self.definition.dimensions, self.reach.many_shapes
        first, variable = dimensions.layouts[0], dimensions.variable

        def admitted(*groups: Mapping[Dimension, int]) -> list[Layout]:
            layouts = (first.with_lengths(lengths) for lengths in groups)
            return [layout for layout in layouts if dimensions.admits(layout.sizes, smallest=1)]

        def resized(dimension: Dimension, *lengths: int, slack: int = 0) -> list[Layout]:
            return [layout for length in lengths if (layout := dimensions.resized(dimension, length, slack))]

        moves = [Move(resized(each, *PAST_BLOCKS, slack=SLACK), extreme=True) for each in variable]
        for name, listed in dimensions.listed.items():
            moves += [Move(admitted({name: length}), stated=True) for length in listed[len(dimensions.layouts) :]]
        # With every length at 2, the axes are equal too.
        moves += [Move(admitted(dict.fromkeys(variable, 2)))]
        if many or not moves[-1].layouts:
            moves += [Move(resized(each, 2)) for each in variable]
            for group in (variable, *itertools.combinations(variable, 2)) if len(variable) > 1 else ():
                moves += [Move(admitted(dict.fromkeys(group, _length(first, group[0]) or PAST_BLOCKS[0])))]
        if many:
            moves += [Move(resized(each, length)) for each in variable for length in (PAST_BLOCKS[1], WHOLE_BLOCKS)]
            together = (dict(zip(variable, itertools.count(length, 2))) for length in PAST_BLOCKS[:3])
            moves += [Move(admitted(*together))]
        if self.reach.crossed:
            moves += [Move([layout], extreme=True, point="length-one") for layout in dimensions.degenerate(1)]
        seen, distinct = list(dimensions.layouts), []
        for move in moves:
            if move.layouts and move.layouts[-1] not in seen:
                seen.append(move.layouts[-1])
                distinct.append(move)
        return distinct

    def _pairs(self) -> dict[Pair, None]:
        """What is to be met, in a fixed order. A setting that need meet no other stands alone."""
        settings = [(key, index) for key, count in self.counts.items() if count > 1 for index in range(count)]
        mixed = [(key, index) for key, index in settings if key == NUMBERS and index >= UNMIXED]
        paired = settings if self.reach.crossed else [each for each in settings if each[0] != NUMBERS]
        pairs = [(one, other) for one, other in itertools.combinations(paired, 2) if one[0] != other[0]]
        extremes = [(LENGTH, index) for index, move in enumerate(self.moves) if move.extreme and self.reach.crossed]
        pairs += itertools.product(extremes, (each for each in settings if each not in mixed))
        return dict.fromkeys(map(frozenset, [*((each,) for each in mixed), *pairs]))

    def _completed(self, row: dict[str, int]) -> dict[str, int]:
        """With a value for each open factor: the one that meets the most pairs, and then the least used.

        Many functions refuse mixed arguments, so those are never left to chance: a length would be lost with them.
        """
        row = dict(row)
        for key, count in self.counts.items():

            def gain(index: int, key: str = key) -> tuple[int, int]:
                settings = {*row.items(), (key, index)}
                return sum(pair <= settings for pair in self.wanted), -self.uses[key, index]

            row.setdefault(key, max(range(min(count, UNMIXED) if key == NUMBERS else count), key=gain))
        return row

    def _meet(self, example: Example, row: Mapping[str, int]) -> None:
        met = {*row.items(), *((key, index) for key, (index, _) in example.options.items())}
        self.wanted = {pair: None for pair in self.wanted if not pair <= met}
        self.uses.update(met)

    def _example(self, given: dict[str, int]) -> Example | Dropped:
        """If the best options give no example, those that are not given take their first values."""
        move = self.moves[given[LENGTH]] if LENGTH in given else Move([self.base.layout], stated=True)
        for row in (self._completed(given), {**dict.fromkeys(self.counts, 0), **given}):
            if isinstance(found := self._longest(move, row), Example):
                self._meet(found, {key: row[key] for key in (LENGTH, NUMBERS) if key in row})
                break
        return found

    def _longest(self, move: Move, row: Mapping[str, int]) -> Example | Dropped:
        complex, real = self.numbers[row[NUMBERS]]
        found, sound, why = None, False, ""
        for layout in move.layouts:
            recipe = replace(self.base, layout=layout, picks=row, complex=complex, real=real)
            name = self._name(recipe)
            draw = partial(self.draw, recipe, name, move.point)
            try:
                example, _, finite = (draw(), None, True) if move.stated else measure(self.definition, draw, self.most)
            except TooCostly as excess:
                return found or Dropped(name, str(excess))
            except Rejected as rejection:
                why = str(rejection)
                continue
            # A product may overflow at one length and not at a shorter one.
            if finite or not sound:
                found, sound = example, finite
        return found or Dropped(name, why)

    def _name(self, recipe: Recipe) -> str:
        layout, first = recipe.layout, self.base.layout
        changes = [f"{name}={size}" for name, size in layout.sizes.items() if size != first.sizes[name]]
        changes += [f"batch {layout.batch}"] * (layout.batch != first.batch)
        changes += [f"real {name}" for name in recipe.real]
        return f"grown {', '.join(changes) or 'options'}"


def _length(layout: Layout, dimension: Dimension) -> int | None:
    return layout.sizes[dimension] if isinstance(dimension, str) else dict(enumerate(layout.batch)).get(dimension)


def _kinds_of_number(definition: Definition) -> list[tuple[bool, tuple[str, ...]]]:
    """Real, complex, and complex with one array real. A buffer that is written must be able to hold the result."""
    parts = {key: part for key, part in definition.parts.items() if isinstance(part, Floating) and part.complex}
    either = [key for key, part in parts.items() if part.complex is True and definition.admits_complex]
    buffers = (each for name, domain in definition.domains.items() if domain.written for each in domain.walk(name))
    written = {name for key, part in buffers for name in (key, *part.mentions())}
    alone = [key for key in either if len(parts) > 1 and key not in written]
    return [(False, ()), *[(True, ())] * bool(either), *((True, (key,)) for key in alone)]
