"""Examples beyond the two small layouts: other lengths, pairs of options, and mixed real and complex arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from .._function.effort import Effort
from .._search import Factor, Ladder, Planner, Row
from .cost import UNLIMITED, Cost, TooCostly, measure
from .definition import Definition
from .domains.arrays import Floating
from .domains.base import Recipe, Rejected
from .domains.shapes import Dimension, Layout
from .examples import Example

SLACK = 64  # The longest length may be so much longer than planned, in order to be a multiple that `sizes=` asks for.
NUMBERS = "<numbers>"  # This factor stands beside the options, whose keys never start with "<".
UNMIXED = 2  # The first kinds of number are all real and all complex. Many functions refuse the mixed ones.


class Growth:
    """The source of a spec's inputs. `draw` gives an example for a recipe, a name and a point, or raises `Rejected`."""

    def __init__(
        self,
        definition: Definition,
        examples: Sequence[Example],
        effort: Effort,
        draw: Callable[[Recipe, str, str], Example],
    ) -> None:
        self._definition, self._dimensions, self._draw = definition, definition.dimensions, draw
        self._base = replace(examples[0].recipe, turn=0)
        self._numbers = _kinds_of_number(definition)
        first = measure(definition, lambda: examples[0], UNLIMITED).cost
        self._most = Cost(2 * first.entries + effort.grown_entries, 2 * first.lines + effort.grown_lines)
        self.lengths = {each: self._dimensions.layouts[0].length(each) for each in self._dimensions.variable}
        self.factors = {
            key: Factor(count, count) for example in reversed(examples) for key, (_, count) in example.options.items()
        }
        self.factors[NUMBERS] = Factor(len(self._numbers), min(len(self._numbers), UNMIXED), effort.crosses_lengths)
        known = (_row(example, int(example.recipe.complex)) for example in examples)
        self._planner = Planner(self, effort, self._base.seed, known)
        self.dropped: dict[str, str] = {}  # This says, by name, why a length was left out.

    def examples(self) -> Iterator[Example]:
        yield from self._planner.resized()
        yield from self._planner.crossed()
        if unmet := len(self._planner.unmet):
            self.dropped["pairs"] = f"{unmet} pairs of options and lengths are beyond the cap on examples"

    def own_lengths(self) -> Iterator[tuple[Dimension, int]]:
        for name, listed in self._dimensions.listed.items():
            yield from ((name, length) for length in listed[len(self._dimensions.layouts) :])

    def make(self, ladder: Ladder, row: Row) -> tuple[Example, Row] | None:
        complex, real = self._numbers[row[NUMBERS]]
        recipe = replace(self._base, picks=row, complex=complex, real=real)
        layouts = [self._layout(lengths, SLACK if len(ladder) > 1 else 0) for lengths in ladder]
        recipes = [replace(recipe, layout=layout) for layout in layouts if layout] if ladder else [recipe]
        # What the spec lists itself need not be afforded.
        is_stated = not ladder or ladder[0].keys() <= self._dimensions.listed.keys()
        is_one = len(ladder) == 1 and set(ladder[0].values()) == {1} and not is_stated
        example = self._longest(recipes, "length-one" if is_one else "", is_stated)
        return (example, _row(example, row[NUMBERS])) if example else None

    def _layout(self, lengths: Mapping[Dimension, int], slack: int) -> Layout | None:
        if len(lengths) == 1:
            [(dimension, length)] = lengths.items()
            return self._dimensions.resized(dimension, length, slack)
        layout = self._dimensions.layouts[0].with_lengths(lengths)
        return layout if self._dimensions.admits(layout.sizes, smallest=1) else None

    def _longest(self, recipes: Sequence[Recipe], point: str, is_stated: bool) -> Example | None:
        """The last that can be drawn and afforded. A product may overflow at one length and not at a shorter one."""
        best, best_is_finite, name, why = None, False, "", ""
        for recipe in recipes:
            name = self._name(recipe)
            draw = partial(self._draw, recipe, name, point)
            try:
                example, _, finite = (draw(), None, True) if is_stated else measure(self._definition, draw, self._most)
            except TooCostly as excess:
                why = str(excess)
                break
            except Rejected as rejection:
                why = str(rejection)
                continue
            if finite or not best_is_finite:
                best, best_is_finite = example, finite
        if best:
            self.dropped.pop(name, None)
        elif why and recipes[0].layout != self._base.layout:
            self.dropped[name] = why
        return best

    def _name(self, recipe: Recipe) -> str:
        layout, first = recipe.layout, self._base.layout
        changes = [f"{name}={size}" for name, size in layout.sizes.items() if size != first.sizes[name]]
        if layout.batch != first.batch:
            changes.append(f"batch {layout.batch}")
        changes += [f"real {name}" for name in recipe.real]
        return f"grown {', '.join(changes) or 'options'}"


def _row(example: Example, numbers: int) -> Row:
    return {NUMBERS: numbers, **{key: index for key, (index, _) in example.options.items()}}


def _kinds_of_number(definition: Definition) -> list[tuple[bool, tuple[str, ...]]]:
    """Real, complex, and complex with one array real. A buffer that is written must be able to hold the result."""
    parts = {key: part for key, part in definition.parts.items() if isinstance(part, Floating) and part.complex}
    either = [key for key, part in parts.items() if part.complex is True and definition.admits_complex]
    if not either:
        return [(False, ())]
    buffers = (each for name, domain in definition.domains.items() if domain.written for each in domain.walk(name))
    written = {name for key, part in buffers for name in (key, *part.mentions())}
    alone = [key for key in either if len(parts) > 1 and key not in written]
    return [(False, ()), (True, ()), *((True, (key,)) for key in alone)]
