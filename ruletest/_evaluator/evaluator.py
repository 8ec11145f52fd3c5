"""A flat function at a point: its value, its JVPs and its VJPs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from .._backend import Array, Backend, Flat
from .._errors import Misshapen
from .._fit import misfit
from .._guard import Raised, attempt
from .._numerics import noise
from .._numerics.formats import Host, Vector, epsilon, finite, largest, reals, rounded, same_bits, wide_copy
from .._numerics.tolerances import CANCELLATION, MARGIN, NEARBY, RELATIVE_TOLERANCE, ROUNDINGS
from .._numerics.yardstick import Arithmetic
from .case import Space
from .jit_cache import JitCache
from .leaves import Leaf
from .runtime import Runtime

Mode = Literal["forward", "reverse"]
MODES: tuple[Mode, ...] = ("forward", "reverse")
Directions = Sequence[Host | None]  # These are tangents or cotangents, and None is a zero.


def derivative_name(mode: Mode | None) -> str:
    return {"forward": "tangent", "reverse": "gradient", None: ""}[mode]


def direction_name(mode: Mode) -> str:
    return "tangent" if mode == "forward" else "cotangent"


def require_fit(array: Any, leaf: Leaf, shape: tuple[int, ...], mode: Mode | None) -> None:
    if problem := misfit(array, shape, complex=leaf.complex):
        raise Misshapen(f"The {derivative_name(mode) or 'value'} of {leaf.path} {problem}.")


def _inward(xp: Any, x: Host, step: Any, leaf: Leaf) -> Any:
    """An entry that has no room on either side, as in a constant array, moves towards zero."""
    step = xp.where(xp.isfinite(step), step, 0)
    if leaf.size and not leaf.complex:
        low, high = xp.min(x), xp.max(x)
        for turned in (-step, -xp.abs(step) * xp.sign(x)):
            step = xp.where((x + step < low) | (x + step > high), turned, step)
    return step


@dataclass(frozen=True)
class Sample:
    """One call of a rule."""

    directions: Directions
    value: list[Host]
    derivative: list[Host]
    dtypes: list[str | None]  # The engine gave the derivative in these.


@dataclass(eq=False)
class Evaluator:
    """Every call gets fresh arrays and the same global state. What the user's code raises comes out as `Raised`."""

    backend: Backend
    f: Flat
    inputs: tuple[Leaf, ...]
    outputs: tuple[Leaf, ...]
    point: Sequence[Host]
    spaces: Sequence[Space | None]
    seed: int
    runtime: Runtime
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    known_value: list[Host] | None = None
    accuracy: float = 0.0  # The rule is declared to be off by this share at most.
    unseen: float = 0.0  # An error of this share is too small to show in the caller's narrower dtype.
    cancelled: float = 0.0  # A derivative may be the difference of terms with this much rounding.
    order: int = 0  # The user's function was differentiated so many times to give this one.
    jit: JitCache | None = None
    compiled: bool = False  # Every call goes through the jit cache, those of the derivatives too.
    _samples: dict[Mode, Sample | Raised] = field(default_factory=dict, init=False)
    _directions: dict[Mode, list[Host]] = field(default_factory=dict, init=False)

    @cached_property
    def value(self) -> list[Host]:
        return self.evaluate(self.point) if self.known_value is None else self.known_value

    @cached_property
    def epsilon(self) -> float:
        """The unit roundoff of the narrowest dtype, in or out."""
        return max(epsilon(leaf.dtype) for leaf in (*self.inputs, *self.outputs))

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic.of(max((leaf.dtype for leaf in (*self.inputs, *self.outputs)), key=epsilon))

    @property
    def tolerance(self) -> float:
        """The relative difference that is always allowed between two results."""
        return max(RELATIVE_TOLERANCE, ROUNDINGS * self.epsilon, self.accuracy, self.unseen)

    @property
    def computed_in(self) -> str:
        """The narrowest dtype among the inputs, and their device."""
        leaf = max(self.inputs, key=lambda leaf: epsilon(leaf.dtype))
        return f"{leaf.dtype} on {getattr(leaf.like, 'device', 'cpu')}"

    @property
    def step(self) -> float:
        """The share of itself by which an entry moves to a nearby point."""
        return max(NEARBY, MARGIN * ROUNDINGS * self.epsilon)

    # A check that computes with the point, the directions or the results does so through these, on the host or not.

    @property
    def xp(self) -> Any:
        return np

    def reduce(self, statistic: Callable[..., list[Host]], *arrays: Any) -> list[Vector]:
        """The small results of `statistic(xp, *arrays)`, on the host."""
        return [np.asarray(each, np.float64).reshape(-1) for each in statistic(np, *arrays)]

    def largest(self, array: Host) -> float:
        return largest(np.asarray(array))

    def is_finite(self, array: Host) -> bool:
        return bool(np.isfinite(array).all())

    def same_bits(self, one: Host, other: Host) -> bool:
        return same_bits(one, other)

    def snapshot(self, array: Array) -> Host:
        """The present contents of an array of the engine."""
        return np.array(self.backend.to_host(array))

    def rounded(self, array: Host, dtype: str) -> Host:
        return rounded(np.asarray(array), dtype)

    def random(self, leaf: Leaf, rng: np.random.Generator) -> Host:
        return leaf.random(rng)

    def shares(self, leaf: Leaf, rng: np.random.Generator) -> Host:
        """Uniform numbers between -1 and 1."""
        return leaf.shaped(rng.uniform(-1, 1, leaf.size))

    def at(self, point: Sequence[Host]) -> Evaluator:
        return replace(self, point=point, known_value=None)

    def computing(self, f: Flat) -> Evaluator:
        """Another implementation of the same function."""
        return replace(self, f=f, known_value=None, jit=None)

    def moved(self, steps: Sequence[Host]) -> Evaluator:
        """At a point displaced within the tangent spaces, and exact in the inputs' dtypes."""
        pairs = enumerate(zip(self.point, steps, strict=True))
        return self.at([self.rounded(x + self.project(i, step), self.inputs[i].dtype) for i, (x, step) in pairs])

    def moved_inside(self, steps: Sequence[Host]) -> Evaluator:
        """Like `moved`, but a step that would leave the range of its array turns back, since domains are intervals."""
        triples = zip(self.point, steps, self.inputs, strict=True)
        return self.moved([_inward(self.xp, x, step, leaf) for x, step, leaf in triples])

    def jittered(self, rng: np.random.Generator, size: float) -> Evaluator:
        """With each entry moved by up to that share of itself. Zeros stay, since they are often structure."""
        pairs = zip(self.point, self.inputs, strict=True)
        return self.moved([leaf.shaped(finite(reals(x)) * size * rng.uniform(-1, 1, leaf.size)) for x, leaf in pairs])

    def nearby(self, rng: np.random.Generator) -> Evaluator:
        """At a point whose results differ visibly, but close enough to stay in most domains. Failing that, here."""
        pairs = zip(self.point, self.inputs, strict=True)
        moved = self.moved_inside([x * (self.step * self.shares(leaf, rng)) for x, leaf in pairs])
        return moved if moved.is_defined_like(self) else self

    def is_defined_like(self, other: Evaluator) -> bool:
        """Whether the function accepts this point, and has a finite value wherever the other has."""
        if isinstance(value := attempt(lambda: self.value), Raised):
            return False
        pairs = zip(value, other.value, strict=True)
        return all(self.is_finite(a) or self.is_finite(a[self.xp.isfinite(b)]) for a, b in pairs)

    def sources(self, mode: Mode | None) -> tuple[Leaf, ...]:
        """The leaves that a mode's directions belong to. The mode None stands for the value, here and below."""
        return {"forward": self.inputs, "reverse": self.outputs, None: ()}[mode]

    def targets(self, mode: Mode | None) -> tuple[Leaf, ...]:
        return self.inputs if mode == "reverse" else self.outputs

    def project(self, index: int, tangent: Host) -> Host:
        space = self.spaces[index]
        return tangent if space is None else np.array(space(np.asarray(tangent)), dtype=tangent.dtype, order="C")

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that leaving a check out changes no other."""
        return np.random.default_rng([self.seed % 2**63, *purpose.encode()])

    def draw(self, mode: Mode, rng: np.random.Generator) -> list[Host]:
        """Random tangents or cotangents, which are zero where the primal is not finite."""
        directions = [self.random(leaf, rng) for leaf in self.sources(mode)]
        for direction, primal in zip(directions, self.point if mode == "forward" else self.value, strict=True):
            if not (defined := np.isfinite(primal)).all():
                direction[~defined] = 0
        return directions

    def directions(self, mode: Mode | None) -> list[Host]:
        """The tangents or cotangents that all checks start from."""
        if mode is not None and mode not in self._directions:
            self._directions[mode] = self.draw(mode, self.rng(mode))
        return [] if mode is None else self._directions[mode]

    def share_directions(self, other: Evaluator) -> None:
        """Start from the directions of the same function in a narrower dtype, so that their results compare."""
        self._directions = {mode: other.directions(mode) for mode in MODES}

    @contextmanager
    def running(self, calls: int = 1) -> Iterator[None]:
        """Every use of the engine goes inside this."""
        with self.runtime.running(calls), self.setting():
            yield

    def arrays(self, hosts: Directions, leaves: Sequence[Leaf]) -> list[Array]:
        make, pairs = self.backend.from_host, zip(hosts, leaves, strict=True)
        return [None if host is None else x.view(make(x.laid(np.asarray(host)), x.dtype, x.like)) for host, x in pairs]

    def arguments(self) -> list[Array]:
        """The point, as fresh arrays of the engine."""
        return self.arrays(self.point, self.inputs)

    def direction_arrays(self, mode: Mode, directions: Directions) -> list[Array]:
        if mode == "forward":
            directions = [None if given is None else self.project(i, given) for i, given in enumerate(directions)]
        return self.arrays(directions, self.sources(mode))

    def hosts(
        self, arrays: Sequence[Array | None], mode: Mode | None = None, lanes: tuple[int, ...] = ()
    ) -> list[Host]:
        """Copies of a result, with zeros for None. `lanes` is the shape of a leading chunk axis."""
        leaves = self.targets(mode)
        if len(arrays) != len(leaves):
            what = derivative_name(mode) or "value"
            raise Misshapen(f"There are {len(arrays)} arrays for the {what}s of {len(leaves)}.")
        hosts = [self.received(x, leaf, (*lanes, *leaf.shape), mode) for x, leaf in zip(arrays, leaves, strict=True)]
        return [self.project(i, host) for i, host in enumerate(hosts)] if mode == "reverse" and not lanes else hosts

    def received(self, array: Array | None, leaf: Leaf, shape: tuple[int, ...], mode: Mode | None) -> Host:
        host = np.zeros(shape) if array is None else wide_copy(self.backend.to_host(array))
        require_fit(host, leaf, shape, mode)
        return host.astype(np.complex128, copy=False) if leaf.complex else host

    def evaluate(self, point: Sequence[Host]) -> list[Host]:
        with self.running():
            return self.hosts(self.call(self.arrays(point, self.inputs)))

    def call(self, xs: Sequence[Array]) -> list[Array]:
        """The outputs, on the engine's arrays."""
        return self._call("value", self.f, xs)

    def _call(self, key: str, f: Flat, xs: Sequence[Array]) -> list[Array]:
        if self.compiled and self.jit and (program := self.jit.under(key).get(self.backend, f, at_once=True)):
            if not isinstance(found := attempt(lambda: self.backend.call(program, xs)), Raised):
                return found
            self.jit.under(key).give_up()
        return self.backend.call(f, xs)

    def is_repeatable(self) -> bool:
        """Whether another call gives the same value, but for its last few digits."""
        pairs = zip(self.value, self.evaluate(self.point), strict=True)
        return all(self.largest(a - b) <= self.epsilon**0.5 * self.largest(a) for a, b in pairs)

    def run(self, mode: Mode, xs: Sequence[Array], given: Sequence[Array | None]) -> tuple[list[Array], list[Array]]:
        """The outputs and the derivative, on the engine's arrays."""
        if self.compiled:
            count, eager = len(xs), replace(self, compiled=False)
            found = self._call(mode, lambda zs: list(chain(*eager.run(mode, zs[:count], zs[count:]))), [*xs, *given])
            return found[: len(self.outputs)], found[len(self.outputs) :]
        if mode == "forward":
            return self.backend.jvp(self.f, xs, given)
        outputs, pullback = self.backend.vjp(self.f, xs)
        return outputs, pullback(given)

    def derive(self, mode: Mode | None, directions: Directions) -> list[Host]:
        """The JVP or the VJP."""
        if mode is None:
            return self.value
        if directions is self._directions.get(mode):
            return self.sample(mode).derivative
        with self.running():
            return self.hosts(self.run(mode, self.arguments(), self.direction_arrays(mode, directions))[1], mode)

    def measure(self, mode: Mode, directions: Directions) -> Sample:
        """The derivative, with the value that came with it."""
        with self.running():
            xs, given = self.arguments(), self.direction_arrays(mode, directions)
            if mode == "forward" or self.compiled:
                outputs, derivative = self.run(mode, xs, given)
                value = self.hosts(outputs)
            else:  # The value is read first, in case the pullback overwrites it.
                outputs, pullback = self.backend.vjp(self.f, xs)
                value, derivative = self.hosts(outputs), pullback(given)
            dtypes = [None if array is None else self.backend.dtype(array) for array in derivative]
            return Sample(directions, value, self.hosts(derivative, mode), dtypes)

    def sample(self, mode: Mode) -> Sample:
        """The rule at `directions`, called once for all checks."""
        self.refusal(mode)
        if isinstance(sample := self._samples[mode], Raised):
            raise sample
        return sample

    def refusal(self, mode: Mode) -> Raised | None:
        """What the first derivative raises in this mode, if anything."""
        if mode not in self._samples:
            self._samples[mode] = attempt(lambda: self.measure(mode, self.directions(mode)))
        outcome = self._samples[mode]
        return outcome if isinstance(outcome, Raised) else None

    def noise(
        self, mode: Mode | None = None, directions: Directions = (), size: float = 0.0, pooled: bool = True
    ) -> list[Vector]:
        """How far rounding may move each entry of the value or of a derivative, margin included.

        It is how the result scatters when the inputs move by their last bits, or by the share `size` of themselves.
        """
        centre = [reals(host) for host in self.derive(mode, directions)]

        def result(moved: Evaluator, given: Directions) -> list[Vector]:
            found = attempt(lambda: moved.derive(mode, given))  # The point may be off the edge of the domain.
            return centre if isinstance(found, Raised) else [reals(host) for host in found]

        def perturbed(share: float, turn: int) -> list[Vector]:
            rng = self.rng(f"noise {turn}")
            given = [
                None if d is None else rounded(np.asarray(d * (1 + share * rng.uniform(-1, 1, x.shape))), x.dtype)
                for d, x in zip(directions, self.sources(mode), strict=True)
            ]
            return result(self.jittered(rng, share), given)

        def scaled(factor: float) -> list[Vector]:
            found = result(self, [None if given is None else np.asarray(factor * given) for given in directions])
            return found if found is centre else [block / factor for block in found]

        length = max((largest(given) for given in directions if given is not None), default=0.0)
        slope = length * max(map(largest, self.value), default=0.0) / max(1.0, *map(largest, self.point))
        faint = CANCELLATION * self.epsilon * max(slope, *map(largest, centre), 0.0)
        size = size or noise.jitter(max(epsilon(leaf.dtype) for leaf in self.inputs))
        found = noise.scatter(perturbed, centre, size, faint, linear=mode is not None)
        if mode is not None:
            whole = max(map(largest, (*centre, *self.sample(mode).derivative)), default=0.0)
            found = list(map(np.maximum, found, noise.direction_rounding(scaled, centre, whole)))
        return [MARGIN * (noise.pooled(block) if pooled else block) for block in found]
