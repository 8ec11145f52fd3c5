"""The inputs that follow from a plain call, in the order in which they are tried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from ..._search import Factor, Ladder, Planner, Row
from .arguments import Change
from .dimensions import Dimension, Shapes
from .options import other_options
from .trials import Trials, key_of
from .values import Values

MULTIPLES = (2, 3)  # A loop over tiles of the given length then runs an even and an odd number of times.


def inputs(trials: Trials, shapes: Shapes, values: Values) -> Iterator[tuple[str, Sequence[Change]]]:
    """Those that the function accepts, each under the name of its kind: single changes first, and then pairs."""
    yield from (("values", changes) for changes in values.singly() if trials.admits(changes))
    discrete = [change for change in values.discrete() if trials.admits([change])]
    # A reference may well offer more labels and options than the function does.
    guesses = (*_ignored_labels(trials, values), *other_options(trials))
    discrete += [change for change in guesses if trials.accepts([change])]
    yield from (("options" if change.options else "values", [change]) for change in discrete)

    options, source = trials.arguments.case.options, _Source(shapes, discrete)
    planner = Planner(source, options.effort, options.seed)
    yield from (("sizes", changes) for changes in planner.resized())

    # An epsilon or a limit acts only on values of its own size.
    numbers = {option: c for c in discrete for option, value in c.options.items() if isinstance(value, float)}
    for number, scaled in product(numbers.values(), values.scaled()):
        if scaled and trials.accepts(changes := [*scaled, number]):
            yield "combinations", changes

    # With every axis longer and every array moved behind them, one or two options meet all of those at once.
    background = [*shapes.all_longer(), *(change for change in values.ordinary() if trials.accepts([change]))]
    if len(background) > 1 and shapes.accepts(background):
        source.background = background
        yield "combinations", background
    yield from (("combinations", changes) for changes in planner.crossed())


class _Source:
    """The changes to one option, or to one array, are the values of one factor.

    The caller's own options are the ones that matter most, so only they go with anything.
    """

    def __init__(self, shapes: Shapes, discrete: Sequence[Change]) -> None:
        self._shapes = shapes
        self._changes: dict[Hashable, list[Change]] = defaultdict(list)
        for change in discrete:
            self._changes[frozenset((*change.options, *change.edits))].append(change)
        self._made = {key_of([change]) for change in discrete}
        self.lengths = {dimension: dimension.length for dimension in shapes.dimensions}
        self.factors = {name: Factor(1 + len(changes), ordinary=1) for name, changes in self._changes.items()}
        self.background: Sequence[Change] = ()

    def own_lengths(self) -> Iterator[tuple[Dimension, int]]:
        for dimension, length in self.lengths.items():
            yield dimension, self._shapes.unlike(length)
            if self._shapes.arguments.case.options.effort.related_lengths:
                yield from ((dimension, multiple * length) for multiple in MULTIPLES)

    def make(self, ladder: Ladder, row: Row) -> tuple[Sequence[Change], Row] | None:
        changes = self._shapes.longest(ladder) if ladder else list(self.background)
        changes += [self._changes[name][value - 1] for name, value in row.items() if value]
        if not changes or key_of(changes) in self._made or not (ladder or self._shapes.accepts(changes)):
            return None
        self._made.add(key_of(changes))
        return changes, row


def _ignored_labels(trials: Trials, values: Values) -> Iterator[Change]:
    for change, clamped in values.ignored_labels():
        if clamped is None or not trials.agree([change], [clamped]):
            yield change
