"""A flat function at a point: its value and its derivatives, with host arrays in and out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np

from .._backend import Array, Backend, Flat
from .._case import Space
from .._errors import SpecError
from .leaves import Host, Leaf, epsilon, largest, reals, rounded, wide_copy
from .shortcut import Shortcut

Mode = Literal["forward", "reverse"]
MODES: tuple[Mode, ...] = ("forward", "reverse")
Seeds = Sequence[Host | None]  # tangents or cotangents; None is a zero
ELSEWHERE = 2.0**-2  # relative distance to a point whose results differ visibly, even in bfloat16


class Misshapen(Exception):
    """A result whose count, shape or kind does not fit."""


class Exited(Exception):
    """A call of `sys.exit`, as an exception that costs only the check that met it."""


@contextmanager
def no_exit() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise Exited(f"SystemExit({error.code!r}), as from sys.exit").with_traceback(error.__traceback__) from None


@dataclass
class Tally:
    """The calls of a function and its rules."""

    calls: int = 0


@dataclass(frozen=True)
class Sample:
    """One call of a rule."""

    seeds: Seeds
    value: list[Host]
    derivative: list[Host]
    dtypes: list[str | None]  # of the derivative, as the engine gave it


@dataclass(frozen=True, eq=False)
class Subject:
    """Every call gets fresh arrays and the same global state, so no call can disturb another."""

    backend: Backend
    f: Flat
    inputs: tuple[Leaf, ...]
    outputs: tuple[Leaf, ...]
    point: Sequence[Host]
    spaces: Sequence[Space | None]
    seed: int
    tally: Tally
    replay: Callable[[], object]
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    known_value: list[Host] | None = None
    cancelled: float = 0.0  # for a derivative: the rounding of the terms that it may be the difference of
    order: int = 0  # how often the user's function was differentiated to give this one
    shortcut: Shortcut | None = None
    staged: bool = False  # whether every call takes the shortcut, those of the derivatives too
    _samples: dict[Mode, Sample | Exception] = field(default_factory=dict, init=False)
    _seeds: dict[Mode, list[Host]] = field(default_factory=dict, init=False)

    @cached_property
    def value(self) -> list[Host]:
        return self.evaluate(self.point) if self.known_value is None else self.known_value

    @cached_property
    def epsilon(self) -> float:
        """The rounding of the narrowest dtype in or out."""
        return max(epsilon(leaf.dtype) for leaf in (*self.inputs, *self.outputs))

    def at(self, point: Sequence[Host]) -> Subject:
        return replace(self, point=point, known_value=None)

    def computing(self, f: Flat) -> Subject:
        """Another implementation of the same function."""
        return replace(self, f=f, known_value=None, shortcut=None)

    def moved(self, steps: Sequence[Host]) -> Subject:
        """At a point displaced within the tangent spaces, and exact in the inputs' dtypes."""
        pairs = enumerate(zip(self.point, steps, strict=True))
        return self.at([rounded(np.asarray(x + self.project(i, step)), self.inputs[i].dtype) for i, (x, step) in pairs])

    def sources(self, mode: Mode) -> tuple[Leaf, ...]:
        return self.inputs if mode == "forward" else self.outputs

    def targets(self, mode: Mode) -> tuple[Leaf, ...]:
        return self.outputs if mode == "forward" else self.inputs

    def project(self, index: int, tangent: Host) -> Host:
        space = self.spaces[index]
        return tangent if space is None else np.array(space(tangent), dtype=tangent.dtype, order="C")

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that leaving a check out changes no other."""
        return np.random.default_rng([self.seed % 2**63, *purpose.encode()])

    def draw(self, mode: Mode, rng: np.random.Generator) -> list[Host]:
        """Random tangents or cotangents, zero where the primal is not finite."""
        seeds = [leaf.random(rng) for leaf in self.sources(mode)]
        for seed, primal in zip(seeds, self.point if mode == "forward" else self.value, strict=True):
            if not (finite := np.isfinite(primal)).all():
                seed[~finite] = 0
        return seeds

    def seeds(self, mode: Mode) -> list[Host]:
        """The tangents or cotangents that all checks start from."""
        if mode not in self._seeds:
            self._seeds[mode] = self.draw(mode, self.rng(mode))
        return self._seeds[mode]

    @contextmanager
    def running(self, calls: int = 1) -> Iterator[None]:
        """Every use of the engine goes inside this."""
        self.tally.calls += calls
        self.replay()
        with self.setting(), no_exit():
            yield

    def arrays(self, hosts: Seeds, leaves: Sequence[Leaf]) -> list[Array]:
        make, pairs = self.backend.from_host, zip(hosts, leaves, strict=True)
        return [None if host is None else make(leaf.laid(host), leaf.dtype, leaf.like) for host, leaf in pairs]

    def seed_arrays(self, mode: Mode, seeds: Seeds) -> list[Array]:
        if mode == "forward":
            seeds = [None if seed is None else self.project(i, seed) for i, seed in enumerate(seeds)]
        return self.arrays(seeds, self.sources(mode))

    def hosts(
        self, arrays: Sequence[Array | None], leaves: Sequence[Leaf], what: str = "value", lanes: tuple[int, ...] = ()
    ) -> list[Host]:
        """Copies on the host, with zeros for `None`. `lanes`: the shape of the leading chunk axis."""
        if len(arrays) != len(leaves):
            raise Misshapen(f"There are {len(arrays)} arrays for the {what}s of {len(leaves)}.")
        hosts = []
        for array, leaf in zip(arrays, leaves, strict=True):
            shape = (*lanes, *leaf.shape)
            host = np.zeros(shape) if array is None else wide_copy(self.backend.to_host(array))
            if host.shape != shape:
                raise Misshapen(f"The {what} of {leaf.path} has shape {host.shape}, not {shape}.")
            if host.dtype.kind == "c" and not leaf.complex:
                raise Misshapen(f"The {what} of {leaf.path} is complex, but {leaf.path} is real.")
            hosts.append(host.astype(np.complex128, copy=False) if leaf.complex else host)
        return hosts

    def derivative_hosts(self, mode: Mode, arrays: Sequence[Array | None]) -> list[Host]:
        if mode == "forward":
            return self.hosts(arrays, self.outputs, "tangent")
        return [self.project(i, g) for i, g in enumerate(self.hosts(arrays, self.inputs, "gradient"))]

    def evaluate(self, point: Sequence[Host]) -> list[Host]:
        with self.running():
            return self.hosts(self.call(self.arrays(point, self.inputs)), self.outputs)

    def call(self, xs: Sequence[Array]) -> list[Array]:
        """The outputs, on the engine's arrays."""
        if self.staged and self.shortcut:
            return self.shortcut.under("value").call(self.backend, self.f, xs)
        return self.backend.call(self.f, xs)

    def repeatable(self) -> bool:
        """Whether another call gives the same value, but for its last few digits."""
        pairs = zip(self.value, self.evaluate(self.point), strict=True)
        return all(largest(np.asarray(a - b)) <= self.epsilon**0.5 * largest(a) for a, b in pairs)

    def run(self, mode: Mode, xs: Sequence[Array], seeds: Sequence[Array | None]) -> tuple[list[Array], list[Array]]:
        """The outputs and the derivative, on the engine's arrays."""
        if self.staged and self.shortcut:
            count, eager = len(xs), replace(self, staged=False)

            def both(zs: Sequence[Array]) -> list[Array]:
                return list(chain(*eager.run(mode, zs[:count], zs[count:])))

            found = self.shortcut.under(mode).call(self.backend, both, [*xs, *seeds])
            return found[: len(self.outputs)], found[len(self.outputs) :]
        if mode == "forward":
            return self.backend.jvp(self.f, xs, seeds)
        outputs, pullback = self.backend.vjp(self.f, xs)
        return outputs, pullback(seeds)

    def derive(self, mode: Mode, seeds: Seeds) -> list[Host]:
        """The JVP or the VJP."""
        if self.staged and any(seed is None for seed in seeds):
            # Each choice of absent seeds is another program. Zeros give the same, unless they meet an infinity.
            pairs = zip(seeds, self.seeds(mode), strict=True)
            found = self.derive(mode, [np.zeros_like(like) if seed is None else seed for seed, like in pairs])
            if all(np.isfinite(host).all() for host in found):
                return found
        with self.running():
            derivative = self.run(mode, self.arrays(self.point, self.inputs), self.seed_arrays(mode, seeds))[1]
            return self.derivative_hosts(mode, derivative)

    def measure(self, mode: Mode, seeds: Seeds) -> Sample:
        """The derivative, with the value that came with it."""
        with self.running():
            xs, given = self.arrays(self.point, self.inputs), self.seed_arrays(mode, seeds)
            if mode == "forward" or self.staged:
                outputs, derivative = self.run(mode, xs, given)
                value = self.hosts(outputs, self.outputs)
            else:  # the value is read first, in case the pullback overwrites it
                outputs, pullback = self.backend.vjp(self.f, xs)
                value, derivative = self.hosts(outputs, self.outputs), pullback(given)
            dtypes = [None if array is None else self.backend.dtype(array) for array in derivative]
            return Sample(seeds, value, self.derivative_hosts(mode, derivative), dtypes)

    def sample(self, mode: Mode) -> Sample:
        """The rule at `seeds`, called once for all checks. Raises what the rule raised."""
        if error := self.refusal(mode):
            raise error
        sample = self._samples[mode]
        assert isinstance(sample, Sample)
        return sample

    def refusal(self, mode: Mode) -> Exception | None:
        """What the first derivative raises in this mode, if anything."""
        if mode not in self._samples:
            try:
                self._samples[mode] = self.measure(mode, self.seeds(mode))
            except SpecError:
                raise
            except Exception as error:
                self._samples[mode] = error
        outcome = self._samples[mode]
        return outcome if isinstance(outcome, Exception) else None

    def jittered(self, rng: np.random.Generator, size: float) -> list[Host]:
        """Random relative steps of that size, for `moved`. Zeros stay, since they are often structure."""
        steps = [leaf.shaped(reals(x) * rng.uniform(-size, size, leaf.size)) for x, leaf in self._pairs()]
        return [np.nan_to_num(step, nan=0, posinf=0, neginf=0) for step in steps]

    def elsewhere(self, rng: np.random.Generator) -> Subject:
        """At a clearly different point if the function accepts that, else at this one."""
        moved = self.moved(self.jittered(rng, ELSEWHERE))
        try:
            inside = all((np.isfinite(a) == np.isfinite(b)).all() for a, b in zip(moved.value, self.value, strict=True))
        except Exception:
            inside = False
        return moved if inside else self

    def _pairs(self) -> Iterator[tuple[Host, Leaf]]:
        return zip(self.point, self.inputs, strict=True)
