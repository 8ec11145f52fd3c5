"""The examples around a failing one, for the shrinker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st

from .._results.result import Result
from .._search import Shrinker
from .._support.errors import SpecError
from . import drawing
from .definition import Definition
from .domains.base import SIMPLIFICATIONS, Recipe, Rejected
from .domains.shapes import Dimension
from .examples import Example, make

# Hypothesis has this many draws to find a first smaller failure. Repeats and larger examples cost no run.
DRAWS = 60


@dataclass(frozen=True)
class SmallerExamples:
    definition: Definition
    failure_at: Callable[[Example], Result | None]

    def key(self, candidate: Example) -> bytes:
        return candidate.fingerprint

    def reduced(self, failing: Example) -> Iterator[Example | None]:
        recipe, layout = failing.recipe, failing.recipe.layout
        if recipe.complex:
            yield self.instead_of(failing, replace(recipe, complex=False, real=()))
        if len(layout.batch) > (0 if self.definition.dimensions.rank else 1):
            for batch in dict.fromkeys((layout.batch[1:], layout.batch[:-1])):
                yield self.instead_of(failing, replace(recipe, layout=replace(layout, batch=batch)))

    def dimensions(self, failing: Example) -> list[Dimension]:
        """Under a condition such as "m >= n", a dimension may have room only once another is short."""
        dimensions = self.definition.dimensions
        again = (name for name in dimensions.constrained if name in dimensions.free)
        return [*dimensions.free, *range(len(failing.recipe.layout.batch)), *again]

    def shorter_lengths(self, failing: Example, dimension: Dimension) -> list[int]:
        layout, admits = failing.recipe.layout, self.definition.dimensions.admits
        return [n for n in range(1, layout.length(dimension)) if admits(layout.with_lengths({dimension: n}).sizes)]

    def resized(self, failing: Example, dimension: Dimension, length: int) -> Example | None:
        layout = failing.recipe.layout.with_lengths({dimension: length})
        return self.instead_of(failing, replace(failing.recipe, layout=layout))

    def plainer(self, failing: Example) -> Iterator[Example | None]:
        """All the arguments at once, then each that can be plainer still."""
        recipe, names = failing.recipe, [name for name in failing.values if name not in failing.static]
        special = {*failing.reached, *recipe.equal}
        for group in (names, *([name] for name in names)):
            present = min(recipe.plain.get(name, len(SIMPLIFICATIONS)) for name in group)
            # Filling a special argument with ones would move it to another point.
            plainest = len(SIMPLIFICATIONS) - 1 if special.intersection(group) else 0
            for level in range(plainest, present):
                yield self.instead_of(failing, replace(recipe, plain={**recipe.plain, **dict.fromkeys(group, level)}))

    def instead_of(self, failing: Example, recipe: Recipe) -> Example | None:
        """The recipe's example with the same options, unless it is larger or lies at another point."""
        picks = {key: index for key, (index, _) in failing.options.items()}
        try:
            example = make(self.definition, replace(recipe, picks=picks), failing.name, failing.point)
        except (Rejected, SpecError):
            return None
        return example if example.size <= failing.size and example.reached == failing.reached and example.wrt else None

    def shrink_drawn(self, shrinker: Shrinker[Example]) -> None:
        """Only Hypothesis knows what is smaller among the values of a strategy."""

        def fails(drawn: Mapping[str, Any]) -> bool:
            candidate = self.instead_of(shrinker.best, replace(shrinker.best.recipe, drawn=drawn))
            shrinker.adopts(candidate)
            return candidate is not None and shrinker.outcomes[candidate.fingerprint]

        if self.definition.strategies:
            drawing.search(st.fixed_dictionaries(self.definition.strategies), fails, DRAWS, shrinker.best.recipe.seed)
