"""The special points of a spec: where real faults cluster, and random values never land."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._backend.guard import Raised, attempt
from .._function.effort import DEEP, STANDARD, Effort
from .._support.errors import SpecError
from .definition import Definition
from .domains.base import TIES, Context, Recipe, Rejected
from .examples import Example, make

DEGENERATE = {"length-one": 1, "empty": 0}
SHAPES = (*DEGENERATE, "scalar")
# Removable singularities lie at these points. Each has a twin a few roundings beside it, such as "near-zero".
APPROACHED = ("zero", "one", "minus-one", "integers", "identity", "equal")
NEAR, IGNORED = "near-", "ignored"
POINTS = (*DEEP.value_points, *TIES, *SHAPES, *(NEAR + name for name in APPROACHED), IGNORED)

# These are met in pairs, as in 0**2, since a formula's singular factors cancel only there.
CROSSED = ("zero", "one", "integers")
PAIRED_ARGUMENTS = 3  # Pairs grow as the square, and later arguments are mostly weights and options.
OPTION_SETS = 8  # This many sets for each point cover every value of a few options, within minutes for a whole suite.


@dataclass(frozen=True)
class Point:
    example: Example
    main: bool  # One form of each kind of point is the main one, and gets the costliest checks.
    first_order: bool = False  # No higher derivative is checked here.


def option_sets(options: Mapping[str, tuple[int, int]], limit: int) -> list[dict[str, int]]:
    """Combinations of options other than the first values, those with the fewest changes first."""
    sets: list[dict[str, int]] = []
    for changes in range(1, len(options) + 1):
        for keys in itertools.combinations(options, changes):
            for indices in itertools.product(*(range(1, options[key][1]) for key in keys)):
                if len(sets) >= limit and changes > 1:
                    return sets
                sets.append(dict(zip(keys, indices, strict=True)))
    return sets


class Points:
    """Each point is tried on each argument; the domains that do not have it say so by not reaching it."""

    def __init__(self, definition: Definition, base: Recipe, effort: Effort) -> None:
        self.definition, self.base, self.effort = definition, base, effort
        self.arguments = [
            name for name, domain in definition.domains.items() if any(part.shapes() for _, part in domain.walk(name))
        ]

    def find(self, options: Mapping[str, tuple[int, int]], has_complex: bool) -> Iterator[Point]:
        seen: set[bytes] = set()
        for point in self._all(options, has_complex):
            if point.example.fingerprint not in seen:
                seen.add(point.example.fingerprint)
                yield point

    def _all(self, options: Mapping[str, tuple[int, int]], has_complex: bool) -> Iterator[Point]:
        yield from self._own(self.base)
        yield from self._values(self.base, self.effort.value_points, every_form=self.effort.every_form)
        yield from self._equal(self.base)
        yield from self._shapes()
        if self.effort.every_form:
            yield from self._further_forms(options, has_complex)

    def _further_forms(self, options: Mapping[str, tuple[int, int]], has_complex: bool) -> Iterator[Point]:
        yield from self._pairs()
        others = [replace(self.base, picks=picks) for picks in option_sets(options, OPTION_SETS)]
        names = (*STANDARD.value_points, "imaginary")
        for base in [*others, replace(self.base, complex=True)] if has_complex else others:
            points = (*self._own(base), *self._values(base, names, every_form=False), *self._equal(base))
            yield from (replace(point, main=False) for point in points)
        for base in (self.base, *others):
            yield from (Point(e, main=False, first_order=True) for e in (*self._ties(base), *self._ignored(base)))
        yield from (Point(example, main=False, first_order=True) for example in self._beside())

    def _make(self, base: Recipe, point: str, where: Sequence[str] = (), **changes: Any) -> Example | None:
        name = f"special {point}" + (f" in {', '.join(where)}" if where and len(self.arguments) > 1 else "")
        try:
            return make(self.definition, replace(base, **changes), name, point)
        except Rejected:
            return None
        except SpecError:
            if point in SHAPES:  # A domain's own functions need not cope with these.
                return None
            raise

    def _own(self, base: Recipe) -> Iterator[Point]:
        for point in self.definition.points:
            if example := self._make(base, point.name, given=point.values):
                yield Point(example, main=True)

    def _values(self, base: Recipe, names: Sequence[str], *, every_form: bool) -> Iterator[Point]:
        for name in names:
            main = True
            for variant in itertools.count() if every_form else (0,):
                examples = self._alone_and_together(base, name, variant)
                if examples is None:
                    break
                for example in examples:
                    yield Point(example, main)
                    main = False

    def _alone_and_together(self, base: Recipe, name: str, variant: int) -> list[Example] | None:
        """`None` once no argument has this form of the point."""

        def at(arguments: Sequence[str]) -> Example | None:
            return self._make(base, name, arguments, special=dict.fromkeys(arguments, name), variant=variant)

        offering = self._offering(replace(base, special=dict.fromkeys(self.arguments, name), variant=variant))
        if not offering:
            return None
        groups = [[argument] for argument in offering] if self.effort.each_argument_special else []
        return [example for group in (*groups, offering) if (example := at(group))]

    def _offering(self, recipe: Recipe) -> list[str]:
        ctx = Context(self.definition.domains, recipe)
        if isinstance(attempt(lambda: [ctx.argument(argument) for argument in self.arguments]), Raised):
            # `make` reports the exception, if it comes at a point that is used.
            return self.arguments if recipe.variant == 0 else []
        return [argument for argument in self.arguments if argument in ctx.reached]

    def _equal(self, base: Recipe) -> Iterator[Point]:
        arguments = self.arguments[:PAIRED_ARGUMENTS]
        groups: list[tuple[str, ...]] = list(itertools.combinations(arguments, 2))
        if len(self.arguments) > 2:
            groups.append(tuple(self.arguments))
        for group in groups:
            # Whichever domain is the narrower supplies the value.
            orders = (group[start:] + group[:start] for start in range(len(group)))
            tried = (self._make(base, "equal", group, equal=order) for order in orders)
            if example := next((e for e in tried if e and len(e.reached) == len(group) - 1), None):
                yield Point(example, main=True)

    def _ties(self, base: Recipe) -> Iterator[Example]:
        """Ties between two arguments that need not have one shape, or that hold only in part."""
        floating = [name for name in self.arguments if self.definition.domains[name].differentiable]
        for pair in itertools.permutations(floating[:PAIRED_ARGUMENTS], 2):
            for tie in ("shared", "opposite") if floating.index(pair[0]) < floating.index(pair[1]) else ("shared",):
                for variant in range(len(TIES[tie])):
                    example = self._make(base, tie, pair, equal=pair, tie=tie, variant=variant)
                    if example and example.reached:
                        yield example

    def _ignored(self, base: Recipe) -> Iterator[Example]:
        for argument in self.arguments:
            for variant in itertools.count():
                example = self._make(base, IGNORED, [argument], special={argument: IGNORED}, variant=variant)
                if example is None or not example.reached:
                    break
                yield example

    def _beside(self) -> Iterator[Example]:
        """What is stated of a point holds beside it too, since no difference can tell the two apart."""
        exact = (*self._values(self.base, APPROACHED, every_form=False), *self._equal(self.base))
        for at in (point.example for point in exact):
            where = at.recipe.equal or list(at.recipe.special)
            near = self._make(at.recipe, NEAR + at.point, where, beside=True)
            if near and near.fingerprint != at.fingerprint:
                yield replace(near, exemptions=(*at.exemptions, *near.exemptions))

    def _pairs(self) -> Iterator[Point]:
        for pair in itertools.combinations(self.arguments[:PAIRED_ARGUMENTS], 2):
            for names in itertools.permutations(CROSSED, 2):
                example = self._make(self.base, "+".join(names), pair, special=dict(zip(pair, names, strict=True)))
                if example and len(example.reached) == 2:
                    yield Point(example, main=False)

    def _shapes(self) -> Iterator[Point]:
        for name, size in DEGENERATE.items():
            layouts = list(self.definition.dimensions.degenerate(size)) if name in self.effort.shape_points else []
            for layout in layouts if self.effort.every_form or size else layouts[:2]:
                if example := self._make(self.base, name, layout=layout):
                    yield Point(example, main=False)
        if "scalar" in self.effort.shape_points and self.definition.elementwise and self.base.layout.batch:
            scalar = self._make(self.base, "scalar", layout=replace(self.base.layout, batch=()))
            if scalar:
                yield Point(scalar, main=False)
