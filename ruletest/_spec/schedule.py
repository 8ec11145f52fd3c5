"""Which examples a spec gets at each level, and which checks each example gets."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st

from .._checks import checks_at
from .._domains.arrays import Floating
from .._domains.base import Recipe, Rejected
from .._domains.shapes import Layout
from .._errors import SpecError
from .._guard import Raised, attempt
from .._places import raised_at
from .._results import QUICK_CHECKS, Level
from . import drawing
from .definition import Definition
from .examples import Example, make
from .points import QUICK, STANDARD, Points, option_sets

# Three examples cover two layouts and both kinds of number.
RANDOM = {Level.QUICK: 3, Level.STANDARD: 3, Level.DEEP: 6}
# Only the structure varies in an example from a strategy.
FROM_STRATEGY = {Level.QUICK: 5, Level.STANDARD: 10, Level.DEEP: 30}
OPTION_SETS = 24  # The deep level draws this many random examples for combinations of options.
ATTEMPTS = 50  # With this many seeds, an assumption that holds one time in five fails once in 70,000.
# These compile every operation again for several more shapes: half of the time on an engine that compiles.
FIRST_ONLY = ("chunks", "compiled")
LARGEST = 6  # Hypothesis draws no longer dimension than this.


@dataclass(frozen=True)
class Trial:
    example: Example
    checks: tuple[str, ...]
    dtypes: tuple[str, ...] = ()
    order: int | None = None


def mix(*parts: object) -> int:
    """A 32-bit seed that depends on nothing but the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


class Schedule:
    """`few_shapes`: each new shape costs a compilation, so the standard level keeps to the two shared layouts."""

    def __init__(self, definition: Definition, level: Level, seed: int, *, few_shapes: bool) -> None:
        self.definition, self.level, self.seed, self.few_shapes = definition, level, seed, few_shapes
        self.has_complex = any(isinstance(p, Floating) and p.complex is True for p in definition.parts.values())

    def trials(self) -> Iterator[Trial]:
        definition, level = self.definition, self.level
        full = checks_at(level)
        frugal = self.few_shapes and level is not Level.DEEP
        cheap = tuple(name for name in full if name in QUICK_CHECKS or (name == "chunks" and not frugal))
        examples = [self._ordinary(recipe, index) for index, recipe in enumerate(self._recipes())]
        first = examples[0]
        for index, example in enumerate(examples):
            narrow = index == 0 or (level is Level.DEEP and index < RANDOM[Level.STANDARD])
            left_out = FIRST_ONLY + ("higher-order",) * (not example.recipe.complex) if frugal and index else ()
            checks = tuple(name for name in full if name not in left_out)
            yield Trial(example, checks, definition.dtypes if narrow else ())
        for index, picks in enumerate(self._other_options(examples), start=len(examples)):
            complex = self.has_complex and level is Level.DEEP and index % 2 == 1
            recipe = replace(first.recipe, picks=picks, seed=mix(self.seed, index), complex=complex)
            if extra := self._attempt(recipe, index)[0]:
                yield Trial(extra, full if level is Level.DEEP else cheap, order=2 if level is Level.DEEP else None)
        for named in definition.examples:
            yield Trial(self._explicit(named.name, named.values, first.recipe), full, definition.dtypes)
        for point in Points(definition, first.recipe, level, few_shapes=self.few_shapes).find(
            first.options, self.has_complex
        ):
            wanted = point.main and (not frugal or point.example.point not in set(STANDARD) - set(QUICK))
            second = level is Level.DEEP or (level is Level.STANDARD and wanted)
            order = 2 if level is Level.DEEP and not point.main else None
            yield Trial(point.example, (*QUICK_CHECKS, "higher-order") if second else QUICK_CHECKS, order=order)

    def _recipes(self) -> list[Recipe]:
        definition, dimensions = self.definition, self.definition.dimensions
        count = (FROM_STRATEGY if definition.strategies else RANDOM)[self.level]
        if definition.strategies and self.few_shapes and self.level is not Level.DEEP:
            count = RANDOM[self.level]
        sizes = st.fixed_dictionaries(dict.fromkeys(dimensions.free, st.integers(1, LARGEST)))
        batches = st.lists(st.integers(1, 3), min_size=int(dimensions.rank == 0), max_size=3).map(tuple)
        structure = st.tuples(st.integers(0, 2**32), sizes, batches, st.fixed_dictionaries(definition.strategies))
        if isinstance(draws := attempt(lambda: drawing.sample(structure, count, self.seed)), Raised):
            problem = f"Hypothesis cannot draw the arguments of {definition.name}: {draws}"
            raise raised_at(draws.error, definition.place).mistake(problem, "Try the strategy's .example().")
        recipes = []
        for turn, (seed, sizes_drawn, batch, drawn) in enumerate(draws):
            layout = self._layout(turn, sizes_drawn, batch)
            complex = self.has_complex and turn % 3 == 2
            recipes.append(Recipe(layout, mix(self.seed, turn, seed), complex, turn, drawn=drawn))
        return recipes

    def _layout(self, turn: int, sizes: Mapping[str, int], batch: tuple[int, ...]) -> Layout:
        dimensions = self.definition.dimensions
        first, second = dimensions.layouts
        if turn in (0, 2):
            return first
        if self.level is Level.DEEP and turn >= RANDOM[Level.STANDARD] and turn % 3 != 2:
            drawn = replace(second.resized(**sizes), batch=batch if dimensions.batched else ())
            if dimensions.admits(drawn.sizes, smallest=1):
                return drawn
        # A second shape tells nothing about an elementwise function that does not broadcast.
        needless = self.few_shapes and self.definition.elementwise and not dimensions.broadcasts
        return first if needless else second

    def _attempt(self, recipe: Recipe, index: int) -> tuple[Example | None, str]:
        why = ""
        for retry in range(ATTEMPTS):
            try:
                example = make(self.definition, replace(recipe, seed=mix(recipe.seed, retry)), f"random {index + 1}")
            except Rejected as rejection:
                why = str(rejection)
            else:
                return example, ""
        return None, why

    def _ordinary(self, recipe: Recipe, index: int) -> Example:
        """An assumption may rule out a layout or some options, so others are tried before giving up."""
        why = ""
        for shift in range(LARGEST):
            for layout in (recipe.layout, *self.definition.dimensions.layouts):
                example, why = self._attempt(replace(recipe, turn=recipe.turn + shift, layout=layout), index)
                if example:
                    return example
        raise self.definition.place.mistake(
            f"found no example of {self.definition.name}: {why}",
            "Build the constraint into the domains, sizes= or a transform.",
        )

    def _other_options(self, examples: list[Example]) -> Iterator[dict[str, int]]:
        """The options that the random examples missed; at the deep level, their combinations."""
        options = examples[0].options
        if self.level is Level.DEEP:
            yield from option_sets(options, OPTION_SETS)
            return
        met = {(key, taken) for example in examples for key, taken in example.options.items()}
        missed = {
            key: [index for index in range(count) if (key, (index, count)) not in met]
            for key, (_, count) in options.items()
        }
        for turn in range(max(map(len, missed.values()), default=0)):
            yield {key: indices[turn] for key, indices in missed.items() if turn < len(indices)}

    def _explicit(self, name: str, values: Mapping[str, Any], base: Recipe) -> Example:
        try:
            return make(self.definition, replace(base, given=values, literal=True), name)
        except Rejected as rejection:
            problem = f"cannot complete the example {name!r} of {self.definition.name}: {rejection}"
            raise SpecError(problem, "Give that argument too.", *self.definition.place) from None
