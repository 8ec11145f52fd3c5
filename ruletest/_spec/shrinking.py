"""Makes a failing example as small and plain as it can, within a bounded effort."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from .._results.result import Result
from .._support.errors import SpecError
from . import drawing
from .definition import Definition
from .domains.base import SIMPLIFICATIONS, Recipe, Rejected
from .examples import Example, make

# Hypothesis has this many draws to find a first smaller failure. Repeats and larger examples cost no evaluation.
DRAWS = 60
VALUE_SHARE = 3  # One part in this many of the evaluations is kept for plainer values.


class Shrinker:
    """`fails` runs the one check again, and gives the same failure if it recurs."""

    def __init__(
        self, definition: Definition, example: Example, result: Result, fails: Callable[[Example], Result | None]
    ) -> None:
        self.definition, self.fails = definition, fails
        self.example, self.result = example, result
        self._outcomes = {example.fingerprint: True}
        self._left = 0

    def shrink(self, evaluations: int) -> None:
        if self.example.recipe.literal:
            return  # An explicit example is shown as its author wrote it.
        self._left = evaluations - evaluations // VALUE_SHARE
        original = self.example.recipe
        drawing.search(self._smaller(original), self.attempt, DRAWS, original.seed)
        self._left = max(self._left, 0) + evaluations // VALUE_SHARE
        with suppress(drawing.Enough):
            self._simplify()

    def borrow(self, recipe: Recipe) -> None:
        """Try the recipe that another failure shrank to: one fault fails many checks."""
        self._left = 1
        self.attempt(recipe)

    def attempt(self, recipe: Recipe) -> bool:
        current = self.example
        if not self.definition.dimensions.admits(recipe.layout.sizes):
            return False
        try:
            example = make(self.definition, recipe, current.name, current.point)
        except (Rejected, SpecError):
            return False
        if example.fingerprint in self._outcomes:
            return self._outcomes[example.fingerprint]
        if example.size > current.size or example.reached != current.reached or not example.wrt:
            return False
        if self._left <= 0:
            raise drawing.Enough
        self._left -= 1
        result = self.fails(example)
        self._outcomes[example.fingerprint] = result is not None
        if result is not None:
            self.example, self.result = example, result
        return result is not None

    def _smaller(self, recipe: Recipe) -> st.SearchStrategy[Recipe]:
        layout, dimensions = recipe.layout, self.definition.dimensions
        picks = {key: index for key, (index, _) in self.example.options.items()}

        def up_to(size: int) -> st.SearchStrategy[int]:
            return st.integers(min(size, 1), size)

        def assemble(sizes: dict[str, int], rank: int, batch: tuple[int, ...], complex: bool, drawn: Any) -> Recipe:
            smaller = replace(layout.resized(**sizes), batch=batch[len(batch) - rank :])
            return replace(recipe, layout=smaller, complex=complex, picks=picks, drawn=drawn)

        return st.builds(
            assemble,
            st.fixed_dictionaries({name: up_to(layout.sizes[name]) for name in dimensions.free}),
            st.integers(min(len(layout.batch), int(dimensions.rank == 0)), len(layout.batch)),
            st.tuples(*map(up_to, layout.batch)),
            st.booleans() if recipe.complex else st.just(False),
            st.fixed_dictionaries(self.definition.strategies),
        )

    def _simplify(self) -> None:
        """All the arguments at once, then each that can be plainer still."""
        names = [name for name in self.example.values if name not in self.example.static]
        # Filling a special argument with ones would move it to another point.
        special = {*self.example.reached, *self.example.recipe.equal}
        for group in (names, *([name] for name in names)):
            recipe = self.example.recipe
            worst = max(recipe.plain.get(name, len(SIMPLIFICATIONS)) for name in group)
            for level in range(len(SIMPLIFICATIONS) - 1 if special & set(group) else 0, worst):
                before = self.example
                self.attempt(replace(recipe, plain={**recipe.plain, **dict.fromkeys(group, level)}))
                if self.example is not before:
                    break
