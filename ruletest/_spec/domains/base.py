"""What a domain is, and the state of drawing one example from several."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._graph import flatten
from ..._support.calling import Asking
from .shapes import Layout, Shape

Host = NDArray[Any]

# Ways to make a failing input easier to read, the plainest first.
SIMPLIFICATIONS: tuple[Callable[[Host], Host], ...] = (np.ones_like, np.round, lambda value: np.round(value, 1))
# A point is missed by so many roundings at most. There a quotient such as sin(x) / x has lost every digit of its slope.
BESIDE = 4


def _first_row(source: Host, own: Host) -> Host:
    """The first row is the source's, or the first entry if there is no other row."""
    count = min(source.size, own.shape[-1] if own.ndim > 1 else 1)
    return np.concatenate([source.ravel()[:count], own.ravel()[count:]]).reshape(own.shape)


# For each point at which two arguments are tied, its forms. Each makes one's value from the other's and its own.
TIES: Mapping[str, Sequence[Callable[[Host, Host], Host]]] = {
    "equal": (lambda source, own: source.copy(),),
    "opposite": (lambda source, own: np.asarray(-source),),
    "shared": (
        _first_row,
        lambda source, own: np.full(own.shape, source.max()),
        lambda source, own: np.full(own.shape, source.min()),
    ),
}


class Rejected(Exception):
    """The recipe describes no example of the spec."""


class Domain:
    """The values that an argument can take. Make one with a function of `ruletest.domains`."""

    differentiable = False  # This is true if a drawn value can hold an array to differentiate.
    written = False  # This is true for a buffer that an in-place rule writes to.

    def draw(self, ctx: Context, key: str) -> Any:
        """A value on the host. `key` names this place among the spec's arguments."""
        raise NotImplementedError

    def parts(self) -> Sequence[tuple[str, Domain]]:
        """The domains inside this one, each with the suffix of its key."""
        return ()

    def shapes(self) -> Sequence[Shape]:
        return ()

    def askers(self) -> Sequence[Asking]:
        """Functions that read other arguments or dimensions."""
        return ()

    def mentions(self) -> Sequence[str]:
        """Other arguments that this domain names."""
        return ()

    def walk(self, key: str) -> Iterator[tuple[str, Domain]]:
        yield key, self
        for suffix, part in self.parts():
            yield from part.walk(key + suffix)


@dataclass(frozen=True)
class Recipe:
    """Everything that decides an example. Hypothesis draws and shrinks these; the values come from the seed."""

    layout: Layout
    seed: int
    complex: bool = False
    turn: int = 0  # Options that `picks` leaves open take their value at this index.
    real: tuple[str, ...] = ()  # The arrays at these keys stay real in a complex example.
    picks: Mapping[str, int] = field(default_factory=dict)  # This maps an option's key to the index of its value.
    # This maps a key to the value that a Hypothesis strategy drew.
    drawn: Mapping[str, Any] = field(default_factory=dict)
    # This maps an argument to the special point that it is at.
    special: Mapping[str, str] = field(default_factory=dict)
    variant: int = 0  # A special point may have several forms, and this picks one.
    # This maps an argument to a value, or to an `Asking` that gives one.
    given: Mapping[str, Any] = field(default_factory=dict)
    literal: bool = False  # In a literal recipe, given arrays keep their own shapes.
    equal: tuple[str, ...] = ()  # These arguments take the value of the first of them.
    tie: str = "equal"  # Or they are tied to it in this other way, which `TIES` has.
    beside: bool = False  # The arguments that reach the special point lie a few roundings beside it instead.
    plain: Mapping[str, int] = field(default_factory=dict)  # This maps an argument to its index in `SIMPLIFICATIONS`.


@dataclass(frozen=True)
class Drawn:
    """What is known about a floating array that a domain drew."""

    array: Host  # The array is held so that its id stays its own.
    admits: Callable[[Host], bool]
    space: Callable[[Host], Host] | None = None
    bounds: tuple[float, float] | None = None  # Its entries lie between these.


class Context:
    """Draws each argument once, when it is first needed, and notes what was drawn."""

    def __init__(self, domains: Mapping[str, Domain], recipe: Recipe) -> None:
        self.domains, self.recipe = domains, recipe
        self.values: dict[str, Any] = {}
        self.options: dict[str, tuple[int, int]] = {}  # Each key has the index taken and the number of choices.
        self.arrays: dict[int, Drawn] = {}  # The key is the array's id.
        self.fixed: list[Any] = []  # These values are not to be differentiated.
        self.spaces: dict[str, Callable[[Host], Host]] = {}  # The key is the array's path.
        self.bounds: dict[str, tuple[float, float]] = {}  # So it is here.
        self.fixed_paths: set[str] = set()
        self.reached: set[str] = set()  # These arguments had the special point that was asked of them.
        self._open: list[str] = []
        self._broadcasting = 0

    def argument(self, name: str) -> Any:
        if name not in self.values:
            if name in self._open:
                raise RecursionError(f"the domains of {' and '.join(self._open)} depend on each other")
            self._open.append(name)
            self.values[name] = drawn = self.domains[name].draw(self, name)
            self._locate(name, drawn)
            if name in self.recipe.given:
                self.values[name] = self._given(name, drawn)
            elif name in self.recipe.equal[1:]:
                self.values[name] = self._equal(name, drawn)
            self._open.pop()
        return self.values[name]

    def _locate(self, name: str, value: Any) -> None:
        """Note by path what is known of the arrays, so that it holds for those that replace them too."""
        graph = flatten(value, name)
        fixed = {id(leaf) for held in self.fixed for leaf in flatten(held).leaves}
        for index, leaf in enumerate(graph.leaves):
            if id(leaf) in fixed:
                self.fixed_paths.add(graph.path(index))
            elif known := self.arrays.get(id(leaf)):
                if known.space:
                    self.spaces[graph.path(index)] = known.space
                if known.bounds:
                    self.bounds[graph.path(index)] = known.bounds

    def _given(self, name: str, drawn: Any) -> Any:
        value = self.recipe.given[name]
        if isinstance(value, Asking):
            value = self.ask(value, name)
        if not isinstance(drawn, np.ndarray) or value is None:
            return value
        value = np.asarray(value)
        value = value.astype(np.result_type(value, drawn))
        return value if self.recipe.literal or value.ndim else np.full(drawn.shape, value)

    def _equal(self, name: str, drawn: Any) -> Any:
        source, known = self.argument(self.recipe.equal[0]), self.arrays.get(id(drawn))
        if known is None or id(source) not in self.arrays or source.dtype != drawn.dtype:
            return drawn
        if not (source.size and drawn.size) and self.recipe.tie == "shared":
            return drawn
        tied = TIES[self.recipe.tie][self.recipe.variant](source, drawn)
        if tied.shape != drawn.shape or not known.admits(tied):
            return drawn
        self.reached.add(name)
        return self._beside(tied, known.admits, known.space)

    def _beside(self, value: Host, admits: Callable[[Host], bool], space: Callable[[Host], Host] | None) -> Host:
        """On both sides of the point, or on the one that the domain has. A rounding of 0 counts as one of 1."""
        name = self._open[-1]
        if not self.recipe.beside or name not in self.reached:
            return value
        rng = self.rng(f"beside {name}")
        lengths = rng.integers(1, BESIDE, value.shape, endpoint=True) * np.spacing(np.abs(value) + (value == 0))
        for signs in (rng.choice([-1.0, 1.0], value.shape), 1.0, -1.0):
            step = np.asarray(signs * lengths, dtype=value.dtype)
            if admits(moved := np.asarray(value + (step if space is None else space(step)))):
                return moved
        return value

    def keep(
        self,
        value: Host,
        admits: Callable[[Host], bool],
        space: Callable[[Host], Host] | None,
        bounds: tuple[float, float] | None = None,
    ) -> Host:
        """Note a floating array, simplified if the recipe says so and the domain allows it."""
        if (level := self.recipe.plain.get(self._open[-1])) is not None:
            simple = np.asarray(SIMPLIFICATIONS[level](value))
            value = simple if admits(simple) else value
        value = self._beside(value, admits, space)
        self.arrays[id(value)] = Drawn(value, admits, space, bounds)
        return value

    def ask(self, asking: Asking, key: str) -> Any:
        """Call a function of other arguments, dimensions and `rng`. An argument hides a dimension of its name."""
        sizes = self.recipe.layout.sizes
        return asking(
            {
                name: self.argument(name) if name in self.domains else sizes[name] if name in sizes else self.rng(key)
                for name in asking.names
            }
        )

    def rng(self, key: str) -> np.random.Generator:
        """A stream for one place, so that a change to one argument leaves the others' values alone."""
        return np.random.default_rng([self.recipe.seed, zlib.crc32(key.encode())])

    def shape(self, shape: Shape) -> tuple[int, ...]:
        layout = self.recipe.layout
        if not shape.broadcasts:
            return shape.resolve(layout.sizes, layout.batch)
        self._broadcasting += 1
        return shape.resolve(layout.sizes, layout.batch_of(self._broadcasting - 1))

    def pick(self, key: str, count: int) -> int:
        """The index of an option. Options drift apart after their first round, so that combinations vary."""
        if count == 0:
            raise Rejected(f"{key} has no value to choose")
        turn = self.recipe.turn
        index = self.recipe.picks.get(key, turn + len(self.options) * (turn // count)) % count
        self.options[key] = (index, count)
        return index

    def is_at(self, point: str) -> bool:
        """Whether the argument that is being drawn is asked for that special point."""
        return self.recipe.special.get(self._open[-1]) == point

    def special(self, ordinary: Host, forms: Callable[[str], Sequence[Host]]) -> Host:
        """The form of the special point that this argument is at; `ordinary` if it is at none that it offers."""
        name = self._open[-1]
        offered = forms(self.recipe.special[name]) if name in self.recipe.special and ordinary.size else ()
        if self.recipe.variant >= len(offered):
            return ordinary
        self.reached.add(name)
        return np.array(offered[self.recipe.variant], dtype=ordinary.dtype, order="C")
