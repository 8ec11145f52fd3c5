"""Which examples a spec gets at each level, and which checks each example gets."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st

from .._backend.guard import Raised, attempt
from .._checks import checks_at
from .._function.effort import FEW_ENTRIES, OWN_POINTS, Effort
from .._numerics.formats import SINGLE, epsilon
from .._results.result import QUICK_CHECKS, Level
from .._support.errors import SpecError
from .._support.places import raised_at
from . import drawing
from .definition import Definition
from .domains.arrays import Floating
from .domains.base import Recipe, Rejected
from .domains.shapes import Layout
from .examples import Example, make
from .growth import Growth
from .points import Point, Points, option_sets

ATTEMPTS = 50  # With this many seeds, an assumption that holds one time in five fails once in 70,000.
GROWN_ATTEMPTS = 8  # A grown example is costly to draw and may be dropped, so it gets only this many seeds.
# These run wherever an option or a length changes, since a kernel's other paths keep their own account of memory.
MEMORY_CHECKS = ("mutation", "chunks", "restore", "accumulate", "graph")
FIXED_LAYOUTS = 3  # So many random examples have the two fixed layouts: real, real and complex.
LARGEST = 6  # Hypothesis draws no longer dimension than this.


@dataclass(frozen=True)
class Trial:
    example: Example
    checks: tuple[str, ...]
    effort: Effort
    dtypes: tuple[str, ...] = ()
    order: int | None = None
    grown: bool = False  # The spec never promised this example, so it is dropped if it tests nothing.
    runs_in: str = "float64"  # The function gets its arguments in this dtype.


def mix(*parts: object) -> int:
    """A 32-bit seed that depends on nothing but the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


class Schedule:
    def __init__(self, definition: Definition, level: Level, effort: Effort, seed: int) -> None:
        self.definition, self.effort, self.seed = definition, effort, seed
        self.has_complex = any(isinstance(p, Floating) and p.complex is True for p in definition.parts.values())
        self.has_complex &= definition.admits_complex
        self.dropped: dict[str, str] = {}  # `trials` says here, by name, why it could not give a grown example.
        self._dtypes = tuple(name for name in definition.dtypes if effort.sixteen_bits or epsilon(name) <= SINGLE)
        self._every_check = checks_at(level)
        self._first_order = tuple(name for name in self._every_check if name in QUICK_CHECKS)
        with_memory = (*QUICK_CHECKS, *MEMORY_CHECKS) if effort.grows else QUICK_CHECKS
        self._with_memory = tuple(name for name in self._every_check if name in with_memory)

    def trials(self) -> Iterator[Trial]:
        examples: list[Example] = []
        for trial in self._random():
            examples.append(trial.example)
            yield trial
        for named in self.definition.examples:
            example = self._explicit(named.name, named.values, examples[0].recipe)
            yield Trial(example, self._every_check, self._later_effort(), self._dtypes)
        yield from self._special(examples[0])
        if self.effort.grows:
            yield from self._grown(examples)

    def _later_effort(self) -> Effort:
        return replace(self.effort, most_entries=FEW_ENTRIES, variations=self.effort.later_variations)

    def _random(self) -> Iterator[Trial]:
        effort, dtypes = self.effort, self._dtypes
        examples = [self._ordinary(recipe, index) for index, recipe in enumerate(self._recipes())]
        yield Trial(examples[0], self._every_check, replace(effort, most_entries=FEW_ENTRIES), dtypes)
        for index, example in enumerate(examples[1:], start=1):
            left_out = effort.first_example_only + (() if example.recipe.complex else effort.first_layout_only)
            checks = tuple(name for name in self._every_check if name not in left_out or name in self._with_memory)
            yield Trial(example, checks, self._later_effort(), dtypes if index < effort.narrow_examples else ())
        for index, (base, picks) in enumerate(self._other_options(examples), start=len(examples)):
            complex = self.has_complex and effort.option_sets > 0 and index % 2 == 1
            recipe = replace(base, picks=picks, seed=mix(self.seed, index), complex=complex)
            with suppress(Rejected):
                example = self._drawn(recipe, f"random {index + 1}")
                if effort.option_sets:
                    yield Trial(example, self._every_check, self._later_effort(), order=2)
                else:
                    yield Trial(example, self._with_memory, self._later_effort())

    def _special(self, first: Example) -> Iterator[Trial]:
        points = Points(self.definition, first.recipe, self.effort)
        for point in points.find(first.options, self.has_complex):
            checks = self._with_memory if point.example.point == "length-one" else self._first_order
            if self._wants_higher_order(point):
                checks += ("higher-order",)
            order = 2 if self.effort.every_form and not point.main else None
            yield Trial(point.example, checks, self.effort.at_one_of_many(0), order=order)

    def _wants_higher_order(self, point: Point) -> bool:
        if "higher-order" not in self._every_check or point.first_order:
            return False
        if self.effort.every_form:
            return True
        is_own = any(own.name == point.example.point for own in self.definition.points)
        name, chosen = OWN_POINTS if is_own else point.example.point, self.effort.higher_order_at
        return point.main and (chosen is None or name in chosen)

    def _grown(self, examples: list[Example]) -> Iterator[Trial]:
        growth = Growth(self.definition, examples, self.effort, self._beyond)
        self.dropped = growth.dropped
        checks = self._with_memory if self.effort.memory_at_lengths or self.definition.writes else self._first_order
        effort = replace(self.effort.at_one_of_many(0), most_calls=self.effort.grown_calls)
        yield from (Trial(example, checks, effort, grown=True) for example in growth.examples())

    def _beyond(self, recipe: Recipe, name: str, point: str) -> Example:
        """A domain's own functions need not cope with every length."""
        seed = mix(self.seed, name, *recipe.picks.values())
        try:
            return self._drawn(replace(recipe, seed=seed), name, point, GROWN_ATTEMPTS)
        except SpecError as error:
            raise Rejected(error.problem) from None

    def _recipes(self) -> list[Recipe]:
        definition, dimensions = self.definition, self.definition.dimensions
        count = self.effort.drawn_examples if definition.strategies else self.effort.random_examples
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
        if self.effort.drawn_layouts and turn >= FIXED_LAYOUTS and turn % 3 != 2:
            drawn = replace(second.resized(**sizes), batch=batch if dimensions.batched else ())
            if dimensions.admits(drawn.sizes, smallest=1):
                return drawn
        # A second shape tells nothing about an elementwise function that does not broadcast.
        is_alike = self.definition.elementwise and not dimensions.broadcasts
        return second if self.effort.second_layout and (self.effort.new_programs or not is_alike) else first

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
        """The options that the random examples missed, or with more effort their combinations.

        An array of another rank has other axes to choose from, so its layout gets examples too.
        """
        first, *others = examples
        met = {(key, taken) for example in examples for key, taken in example.options.items()}
        for example in [first, *others] if self.effort.options_in_each_layout else [first]:
            missed = {
                key: [index for index in range(count) if (key, (index, count)) not in met]
                for key, (_, count) in example.options.items()
            }
            met |= {(key, (index, count)) for key, (_, count) in example.options.items() for index in range(count)}
            if example is first and self.effort.option_sets:
                yield from ((first.recipe, picks) for picks in option_sets(first.options, self.effort.option_sets))
                continue
            for turn in range(max(map(len, missed.values()), default=0)):
                yield example.recipe, {key: indices[turn] for key, indices in missed.items() if turn < len(indices)}

    def _explicit(self, name: str, values: Mapping[str, Any], base: Recipe) -> Example:
        try:
            return make(self.definition, replace(base, given=values, literal=True), name)
        except Rejected as rejection:
            problem = f"cannot complete the example {name!r} of {self.definition.name}: {rejection}"
            raise SpecError(problem, "Give that argument too.", *self.definition.place) from None
