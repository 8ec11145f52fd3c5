"""Which examples a spec gets at each level, and which checks each example gets."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from hypothesis import strategies as st

from .._backend.guard import Raised, attempt
from .._checks import checks_at
from .._results.result import QUICK_CHECKS, Level
from .._support.errors import SpecError
from .._support.places import raised_at
from . import drawing
from .cost import Cost
from .definition import Definition
from .domains.arrays import Floating
from .domains.base import Recipe, Rejected
from .domains.shapes import Layout
from .examples import Example, make
from .growth import Dropped, Growth, Reach
from .points import QUICK, SHAPES, STANDARD, Points, option_sets

# Three examples cover two layouts and both kinds of number.
RANDOM = {Level.QUICK: 3, Level.STANDARD: 3, Level.DEEP: 6}
# Only the structure varies in an example from a strategy.
FROM_STRATEGY = {Level.QUICK: 5, Level.STANDARD: 10, Level.DEEP: 30}
OPTION_SETS = 24  # The deep level draws this many random examples for combinations of options.
ATTEMPTS = 50  # With this many seeds, an assumption that holds one time in five fails once in 70,000.
GROWN_ATTEMPTS = 8  # A grown example is costly to draw and may be dropped, so it gets only this many seeds.
# These compile every operation again for several more shapes: half of the time on an engine that compiles.
FIRST_ONLY = ("chunks", "compiled", "training")
# These run wherever an option or a length changes, since a kernel's other paths keep their own account of memory.
MEMORY_CHECKS = ("mutation", "chunks", "restore", "accumulate", "graph")
# A user's spec may have a square matrix of 257 rows, or a scan of as many steps with dozens of lines in each.
GENEROUS = Cost(entries=2**17, lines=2**14)
# The shipped suite has hundreds of specs. Each may have 257 rows beside short axes, or a square matrix of 33.
THRIFTY = Cost(entries=2**12, lines=2**8)
LARGEST = 6  # Hypothesis draws no longer dimension than this.


@dataclass(frozen=True)
class Trial:
    example: Example
    checks: tuple[str, ...]
    dtypes: tuple[str, ...] = ()
    order: int | None = None
    grown: bool = False  # The spec never promised this example, so it is dropped if it tests nothing.
    brief: bool = False  # The checks try few variations of the call.
    runs_in: str = "float64"  # The function gets its arguments in this dtype.


def mix(*parts: object) -> int:
    """A 32-bit seed that depends on nothing but the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def is_shipped(definition: Definition) -> bool:
    """A user's binding of a shipped spec stands in the user's file, and so is not."""
    return Path(definition.place.file).resolve().parent == Path(str(files("ruletest.specs"))).resolve()


class Schedule:
    """`few_shapes`: each new shape costs a compilation, so the shipped suite grows only at the deep level."""

    def __init__(self, definition: Definition, level: Level, seed: int, *, few_shapes: bool) -> None:
        self.definition, self.level, self.seed, self.few_shapes = definition, level, seed, few_shapes
        self.has_complex = any(isinstance(p, Floating) and p.complex is True for p in definition.parts.values())
        self.has_complex &= definition.admits_complex
        self.thrifty = is_shipped(definition) and level is not Level.DEEP
        self.grows = level is not Level.QUICK and not (few_shapes and self.thrifty)
        self.dropped: list[Dropped] = []  # `trials` lists here the grown examples that it could not give.

    def trials(self) -> Iterator[Trial]:
        definition, level = self.definition, self.level
        full, deep = checks_at(level), level is Level.DEEP
        frugal = self.few_shapes and not deep
        cheap = tuple(name for name in full if name in QUICK_CHECKS or (name in MEMORY_CHECKS and self.grows))
        examples = [self._ordinary(recipe, index) for index, recipe in enumerate(self._recipes())]
        first = examples[0]
        for index, example in enumerate(examples):
            narrow = index == 0 or (deep and index < RANDOM[Level.STANDARD])
            left_out = FIRST_ONLY + ("higher-order",) * (not example.recipe.complex) if frugal and index else ()
            checks = tuple(name for name in full if name not in left_out or name in cheap)
            yield Trial(
                example, checks, definition.dtypes if narrow else (), brief=frugal and (index > 0 or self.thrifty)
            )
        for index, (base, picks) in enumerate(list(self._other_options(examples)), start=len(examples)):
            complex = self.has_complex and deep and index % 2 == 1
            recipe = replace(base, picks=picks, seed=mix(self.seed, index), complex=complex)
            with suppress(Rejected):
                examples.append(self._drawn(recipe, f"random {index + 1}"))
                yield Trial(examples[-1], full if deep else cheap, order=2 if deep else None, brief=frugal)
        for named in definition.examples:
            yield Trial(self._explicit(named.name, named.values, first.recipe), full, definition.dtypes, brief=frugal)
        shapes = () if not self.grows else ("length-one",) if frugal else SHAPES
        for point in Points(definition, first.recipe, level, shapes=shapes).find(first.options, self.has_complex):
            wanted = point.main and (not frugal or point.example.point not in set(STANDARD) - set(QUICK))
            checks = cheap if point.example.point == "length-one" else QUICK_CHECKS
            checks += ("higher-order",) * (not point.first_order if deep else level is Level.STANDARD and wanted)
            yield Trial(point.example, checks, order=2 if deep and not point.main else None, brief=True)
        yield from (Trial(example, cheap, grown=True, brief=True) for example in self._grown(examples))

    def _grown(self, examples: list[Example]) -> Iterator[Example]:
        if not self.grows:
            return
        cost = THRIFTY if self.thrifty else GENEROUS
        reach = Reach(cost, many_shapes=not (self.thrifty or self.few_shapes), crossed=not self.thrifty)
        self.dropped = []
        for found in Growth(self.definition, examples, reach, self._beyond).examples():
            if isinstance(found, Dropped):
                self.dropped.append(found)
            else:
                yield found

    def _beyond(self, recipe: Recipe, name: str, point: str) -> Example:
        """A domain's own functions need not cope with every length."""
        seed = mix(self.seed, name, *recipe.picks.values())
        try:
            return self._drawn(replace(recipe, seed=seed), name, point, GROWN_ATTEMPTS)
        except SpecError as error:
            raise Rejected(error.problem) from None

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

    def _drawn(self, recipe: Recipe, name: str, point: str = "", attempts: int = ATTEMPTS) -> Example:
        """Raises `Rejected` if no seed gives an example."""
        for retry in range(attempts - 1):
            with suppress(Rejected):
                return make(self.definition, replace(recipe, seed=mix(recipe.seed, retry)), name, point)
        return make(self.definition, replace(recipe, seed=mix(recipe.seed, attempts - 1)), name, point)

    def _ordinary(self, recipe: Recipe, index: int) -> Example:
        """An assumption may rule out a layout or some options, so others are tried before giving up."""
        why = ""
        for shift in range(LARGEST):
            for layout in (recipe.layout, *self.definition.dimensions.layouts):
                try:
                    return self._drawn(replace(recipe, turn=recipe.turn + shift, layout=layout), f"random {index + 1}")
                except Rejected as rejection:
                    why = str(rejection)
        raise self.definition.place.mistake(
            f"found no example of {self.definition.name}: {why}",
            "Build the constraint into the domains, sizes= or a transform.",
        )

    def _other_options(self, examples: list[Example]) -> Iterator[tuple[Recipe, dict[str, int]]]:
        """The options that the random examples missed; at the deep level, their combinations.

        An array of another rank has other axes to choose from, so its layout gets examples too.
        """
        first, *others = examples
        met = {(key, taken) for example in examples for key, taken in example.options.items()}
        is_brief = self.level is Level.QUICK or (self.few_shapes and self.thrifty)
        for example in [first] if is_brief else [first, *others]:
            missed = {
                key: [index for index in range(count) if (key, (index, count)) not in met]
                for key, (_, count) in example.options.items()
            }
            met |= {(key, (index, count)) for key, (_, count) in example.options.items() for index in range(count)}
            if example is first and self.level is Level.DEEP:
                yield from ((first.recipe, picks) for picks in option_sets(first.options, OPTION_SETS))
                continue
            for turn in range(max(map(len, missed.values()), default=0)):
                yield example.recipe, {key: indices[turn] for key, indices in missed.items() if turn < len(indices)}

    def _explicit(self, name: str, values: Mapping[str, Any], base: Recipe) -> Example:
        try:
            return make(self.definition, replace(base, given=values, literal=True), name)
        except Rejected as rejection:
            problem = f"cannot complete the example {name!r} of {self.definition.name}: {rejection}"
            raise SpecError(problem, "Give that argument too.", *self.definition.place) from None
