"""A flat function at a point: its value, its JVPs and its VJPs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from .._backend.guard import Raised, attempt
from .._backend.protocol import Array, Backend, Flat
from .._numerics.allowance import Arithmetic
from .._numerics.formats import DOUBLE, epsilon
from .._numerics.tolerances import coarsest_pass
from .._rules.fit import misfit
from .._support.errors import Misshapen, Unsupported
from .case import TangentSpace
from .jit_cache import JitCache
from .leaves import Leaf
from .runtime import Runtime
from .space import HostSpace, Space, Stored

Mode = Literal["forward", "reverse"]
MODES: tuple[Mode, ...] = ("forward", "reverse")
Directions = Sequence[Stored | None]  # These are tangents or cotangents, and None is a zero.

NEARBY_STEP = 2.0**-8  # A move by this share changes every result visibly, and stays within most domains.
NEARBY_ROUNDINGS = 8  # In 16 bits it takes a move by so many roundings to change most entries at all.
LOSS_COTANGENTS = (-1 / 2, -1 / 4, -1 / 8, -1 / 16)  # These are exact in every dtype, and none is 1.


def derivative_name(mode: Mode | None) -> str:
    return {"forward": "tangent", "reverse": "gradient", None: ""}[mode]


def direction_name(mode: Mode) -> str:
    return "tangent" if mode == "forward" else "cotangent"


@dataclass(frozen=True)
class Sample:
    """One call of a rule."""

    directions: Directions
    value: list[Stored]
    derivative: list[Stored]
    dtypes: list[str | None]  # The engine gave the derivative in these.


@dataclass(eq=False)
class Evaluator:
    """Every call gets fresh arrays and the same global state. What the user's code raises comes out as `Raised`.

    The point, the directions and the results are arrays of `space`.
    """

    backend: Backend
    space: Space
    f: Flat
    inputs: tuple[Leaf, ...]
    outputs: tuple[Leaf, ...]
    point: Sequence[Stored]
    tangent_spaces: Sequence[TangentSpace | None]
    seed: int
    runtime: Runtime
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    known_value: list[Stored] | None = None
    inside: Callable[[], Arithmetic | None] = lambda: None  # This finds a format that is narrower than the dtypes.
    coarsest: float = coarsest_pass(DOUBLE)  # A comparison that could miss a larger relative error decides nothing.
    accuracy: float = 0.0  # The rule is declared to be off by this share at most.
    hidden: float = 0.0  # An error of this share is too small to show in the caller's narrower dtype.
    unseen: float = 0.0  # Once that has been granted as a waiver, this share is allowed too.
    cancelled: float = 0.0  # A derivative may be the difference of terms with this much rounding.
    order: int = 0  # The user's function was differentiated so many times to give this one.
    arrays_of: int = 0  # If so, this counts the inputs of the user's function, without the directions.
    jit: JitCache | None = None
    compiled: bool = False  # Every call goes through the jit cache, those of the derivatives too.
    trusted: bool = False  # No later call overwrites a result, so results need no copy.
    laid_out: Callable[[Sequence[Stored], list[Array]], list[Array]] | None = None  # It makes arguments share memory.
    kept: dict[Hashable, Any] = field(default_factory=dict, init=False)  # This holds what was measured at the point.
    _samples: dict[Mode, Sample | Raised] = field(default_factory=dict, init=False)
    _directions: dict[Mode, list[Stored]] = field(default_factory=dict, init=False)
    _narrow: Evaluator | None = field(default=None, init=False)

    @cached_property
    def value(self) -> list[Stored]:
        return self.evaluate(self.point) if self.known_value is None else self.known_value

    @cached_property
    def dtype(self) -> str:
        """The narrowest, in or out."""
        return max({leaf.dtype for leaf in (*self.inputs, *self.outputs)}, key=lambda name: (epsilon(name), name))

    @property
    def epsilon(self) -> float:
        return epsilon(self.dtype)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        """The narrowest format that the function computes in. Finding it may cost calls."""
        inside = self.inside()
        return inside if inside and inside.unit > self.epsilon else Arithmetic.of(self.dtype)

    @property
    def size(self) -> int:
        """The count of real numbers in the arguments and results."""
        return sum(leaf.size for leaf in (*self.inputs, *self.outputs))

    @property
    def computed_in(self) -> str:
        """The narrowest dtype among the inputs, and their device."""
        leaf = max(self.inputs, key=lambda leaf: epsilon(leaf.dtype))
        return f"{leaf.dtype} on {self.backend.location(leaf.like)}"

    @property
    def has_nan(self) -> bool:
        """Whether the value does."""
        return any(not self.space.is_finite(y) and np.isnan(self.space.to_host(y)).any() for y in self.value)

    @cached_property
    def on_host(self) -> Evaluator:
        """The same function and point, in NumPy arrays."""
        if isinstance(self.space, HostSpace):
            return self
        point, value = (list(map(self.space.to_host, arrays)) for arrays in (self.point, self.value))
        return replace(self, space=HostSpace(self.backend), point=point, known_value=value)

    def at(self, point: Sequence[Stored]) -> Evaluator:
        return replace(self, point=point, known_value=None)

    def computing(self, f: Flat) -> Evaluator:
        """Another implementation of the same function."""
        return replace(self, f=f, known_value=None, jit=None)

    def moved(self, steps: Sequence[Stored], inward: bool = False) -> Evaluator:
        """At a point displaced within the tangent spaces, and exact in the inputs' dtypes.

        With `inward`, a step that would leave the range of its array turns back, since domains are intervals.
        """
        point = []
        for index, (x, step, leaf) in enumerate(zip(self.point, steps, self.inputs, strict=True)):
            if inward and leaf.size and not leaf.complex:
                step = self.space.apply(_inward, x, step)
            total = self.space.apply(_wide_sum if epsilon(leaf.dtype) == DOUBLE else plus, x, self.project(index, step))
            point.append(self.space.rounded(total, leaf.dtype))
        return self.at(point)

    def jittered(self, rng: np.random.Generator, size: float) -> Evaluator:
        """With each entry moved by up to that share of itself. Zeros stay, since they are often structure.

        All but a move by the last digits of float64 stay within the range of each array.
        """
        pairs = zip(self.point, self.inputs, strict=True)
        steps = [self.space.apply(_relative, x, self.space.uniform(leaf, rng), size) for x, leaf in pairs]
        return self.moved(steps, inward=size > DOUBLE**0.5)

    def nearby(self, rng: np.random.Generator) -> Evaluator:
        """At a point whose results differ visibly, but close enough to stay in most domains. Failing that, here."""
        moved = self.jittered(rng, max(NEARBY_STEP, NEARBY_ROUNDINGS * self.epsilon))
        return moved if moved.is_defined_like(self) else self

    def is_defined_like(self, other: Evaluator) -> bool:
        """Whether the function accepts this point, and has a finite value wherever the other has."""
        if isinstance(value := attempt(lambda: self.value), Raised):
            return False
        space, pairs = self.space, zip(value, other.value, strict=True)
        return all(space.is_finite(a) or space.is_finite(space.apply(where_finite, a, b)) for a, b in pairs)

    def sources(self, mode: Mode | None) -> tuple[Leaf, ...]:
        """The leaves that a mode's directions belong to. The mode None stands for the value, here and below."""
        return {"forward": self.inputs, "reverse": self.outputs, None: ()}[mode]

    def targets(self, mode: Mode | None) -> tuple[Leaf, ...]:
        return self.inputs if mode == "reverse" else self.outputs

    def project(self, index: int, tangent: Stored) -> Stored:
        if (projection := self.tangent_spaces[index]) is None:
            return tangent
        if isinstance(self.space, HostSpace):
            return np.array(projection(np.asarray(tangent)), dtype=tangent.dtype, order="C")
        with self.backend.promotion():
            return projection(self.space.xp.astype(tangent, self.space.xp.float64))

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that leaving a check out changes no other."""
        return np.random.default_rng([self.seed % 2**63, *purpose.encode()])

    def draw(self, mode: Mode, rng: np.random.Generator) -> list[Stored]:
        """Random tangents or cotangents, which are zero where the primal is not finite.

        A narrow loss gets a power of two, since the rounding of any other cotangent would be a bias in every gradient.
        """
        space, directions = self.space, []
        for leaf, primal in zip(self.sources(mode), self.point if mode == "forward" else self.value, strict=True):
            direction = space.random(leaf, rng, leaf.dtype)
            if mode == "reverse" and leaf.size == 1 and epsilon(leaf.dtype) > DOUBLE:
                direction = space.xp.full_like(direction, float(rng.choice(LOSS_COTANGENTS)))
            directions.append(direction if space.is_finite(primal) else space.apply(where_finite, direction, primal))
        return directions

    def directions(self, mode: Mode | None) -> list[Stored]:
        """The tangents or cotangents that all checks start from."""
        if mode is not None and mode not in self._directions:
            self._directions[mode] = self._narrow.directions(mode) if self._narrow else self.draw(mode, self.rng(mode))
        return [] if mode is None else self._directions[mode]

    def sharing_directions(self, narrow: Evaluator) -> Evaluator:
        """This one, from now on with the directions of the same function in other dtypes, so that results compare."""
        self._narrow = narrow
        return self

    @contextmanager
    def running(self, calls: int = 1) -> Iterator[None]:
        """Every use of the engine goes inside this."""
        with self.runtime.running(calls), self.setting():
            yield

    def arrays(self, values: Directions, leaves: Sequence[Leaf]) -> list[Array]:
        """Fresh arrays of the engine."""
        pairs = zip(values, leaves, strict=True)
        return [None if each is None else leaf.view(self.space.fresh(each, leaf)) for each, leaf in pairs]

    def arguments(self, point: Iterable[Stored] | None = None) -> list[Array]:
        """A point, by default this one, as fresh arrays of the engine. No point outside the bounds gets that far."""
        arrays = []
        for x, leaf in zip(self.point if point is None else point, self.inputs, strict=True):
            if leaf.bounds and not leaf.admits(*self.space.ends(x)):
                raise Unsupported(f"{leaf.path} would leave its domain")
            arrays.append(leaf.view(self.space.fresh(x, leaf)))
        return self.laid_out(self.point, arrays) if self.laid_out and point is None else arrays

    def direction_arrays(self, mode: Mode, directions: Directions) -> list[Array]:
        if mode == "forward":
            directions = [None if given is None else self.project(i, given) for i, given in enumerate(directions)]
        return self.arrays(directions, self.sources(mode))

    def results(
        self, arrays: Sequence[Array | None], mode: Mode | None = None, lanes: tuple[int, ...] = ()
    ) -> list[Stored]:
        """Copies of what the engine returned, with zeros for None. `lanes` is the shape of a leading chunk axis."""
        leaves, what = self.targets(mode), derivative_name(mode) or "value"
        if len(arrays) != len(leaves):
            raise Misshapen(f"There are {len(arrays)} arrays for the {what}s of {len(leaves)}.")
        results = []
        for index, (array, leaf) in enumerate(zip(arrays, leaves, strict=True)):
            shape = (*lanes, *leaf.shape)
            values = self.space.zeros(shape, leaf) if array is None else self.space.stored(array, not self.trusted)
            if problem := misfit(values, shape, complex=leaf.complex):
                raise Misshapen(f"The {what} of {leaf.path} {problem}.")
            values = values.astype(np.complex128, copy=False) if leaf.complex else values
            results.append(self.project(index, values) if mode == "reverse" and not lanes else values)
        return results

    def evaluate(self, point: Iterable[Stored]) -> list[Stored]:
        with self.running():
            return self.results(self.call(self.arguments(point)))

    def call(self, xs: Sequence[Array]) -> list[Array]:
        """The outputs, on the engine's arrays."""
        return self._call("value", self.f, xs)

    def _call(self, key: str, f: Flat, xs: Sequence[Array]) -> list[Array]:
        if self.compiled and self.jit and (program := self.jit.under(key).get(self.backend, f, at_once=True)):
            if not isinstance(outputs := attempt(lambda: self.backend.call(program, xs)), Raised):
                return outputs
            self.jit.under(key).give_up()
        return self.backend.call(f, xs)

    def is_repeatable(self) -> bool:
        """Whether another call gives the same value, but for its last few digits."""
        space, pairs = self.space, zip(self.value, self.evaluate(self.point), strict=True)
        return all(space.largest(space.apply(minus, a, b)) <= self.epsilon**0.5 * space.largest(a) for a, b in pairs)

    def run(self, mode: Mode, xs: Sequence[Array], given: Sequence[Array | None]) -> tuple[list[Array], list[Array]]:
        """The outputs and the derivative, on the engine's arrays."""
        if self.compiled:
            count, eager = len(xs), replace(self, compiled=False)
            arrays = self._call(mode, lambda zs: list(chain(*eager.run(mode, zs[:count], zs[count:]))), [*xs, *given])
            return arrays[: len(self.outputs)], arrays[len(self.outputs) :]
        if mode == "forward":
            return self.backend.jvp(self.f, xs, given)
        outputs, pullback = self.backend.vjp(self.f, xs)
        return outputs, pullback(given)

    def derive(self, mode: Mode | None, directions: Directions) -> list[Stored]:
        """The JVP or the VJP."""
        if mode is None:
            return self.value
        if directions is self._directions.get(mode) or (self._narrow and directions is self._narrow.directions(mode)):
            return self.sample(mode).derivative
        with self.running():
            return self.results(self.run(mode, self.arguments(), self.direction_arrays(mode, directions))[1], mode)

    def measure(self, mode: Mode, directions: Directions) -> Sample:
        """The derivative, with the value that came with it."""
        with self.running():
            if mode == "forward" or self.compiled:
                outputs, derivative = self.run(mode, self.arguments(), self.direction_arrays(mode, directions))
                value = self.results(outputs)
            else:  # The value is read first, in case the pullback overwrites it.
                outputs, pullback = self.backend.vjp(self.f, self.arguments())
                value, derivative = self.results(outputs), pullback(self.direction_arrays(mode, directions))
                del pullback  # It holds the arguments and all that was saved, which can go before the copies are made.
            del outputs
            dtypes = [None if array is None else self.backend.dtype(array) for array in derivative]
            return Sample(directions, value, self.results(derivative, mode), dtypes)

    def sample(self, mode: Mode) -> Sample:
        """The rule at `directions`, called once for all checks."""
        self.refusal(mode)
        if isinstance(sample := self._samples[mode], Raised):
            raise sample
        return sample

    def refusal(self, mode: Mode) -> Raised | None:
        """What the first derivative raises in this mode, if anything."""
        if mode not in self._samples:
            self._samples[mode] = self._first_sample(mode)
        outcome = self._samples[mode]
        return outcome if isinstance(outcome, Raised) else None

    def _first_sample(self, mode: Mode) -> Sample | Raised:
        """What is kept for all the checks adds to the peak of memory, so nothing is kept twice or in vain."""
        sample = attempt(lambda: self.measure(mode, self.directions(mode)))
        if isinstance(sample, Raised):
            self._directions.pop(mode, None)
            # The traceback of an exception holds the arrays of the call.
            return Raised(Unsupported(str(sample.error))) if sample.declined else sample
        if self.known_value and all(map(self.space.same_bits, sample.value, self.known_value)):
            return replace(sample, value=self.known_value)
        return sample


def minus(xp: Any, one: Stored, other: Stored) -> Stored:
    return one - other


def where_finite(xp: Any, values: Stored, mask: Stored) -> Stored:
    """The values, with zeros where the second array is not finite."""
    return xp.where(xp.isfinite(mask), values, 0)


def in_float64(xp: Any, values: Stored) -> Stored:
    """A complex array, which only the host has, is that wide already."""
    return values if xp is np else xp.astype(values, xp.float64, copy=False)


def plus(xp: Any, x: Stored, step: Stored) -> Stored:
    return x + step


def _wide_sum(xp: Any, x: Stored, step: Stored) -> Stored:
    return in_float64(xp, x) + step


def _relative(xp: Any, x: Stored, shares: Stored, size: float) -> Stored:
    return where_finite(xp, x, x) * shares * size


def _inward(xp: Any, x: Stored, step: Stored) -> Stored:
    """An entry that has no room on either side, as in a constant array, moves towards zero, or up from it."""
    below, above = xp.min(x) - x, xp.max(x) - x
    for turned in (-step, xp.where(x > 0, -xp.abs(step), xp.abs(step))):
        step = xp.where((step < below) | (step > above), turned, step)
    return step
