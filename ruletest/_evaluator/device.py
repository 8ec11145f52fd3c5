"""An evaluator whose arrays stay on their device, in their own dtypes. Only statistics come back to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend import Array, Device
from .._errors import Unsupported
from .._guard import Raised
from .._numerics.formats import Vector, epsilon
from .._numerics.tolerances import MARGIN, NEARBY
from .evaluator import Directions, Evaluator, Mode, require_fit
from .leaves import Leaf


@dataclass(eq=False)
class DeviceEvaluator(Evaluator):
    """Its point, directions and results are real arrays of the engine, which `xp` computes with."""

    trusted: bool = False  # No later call overwrites a result, so results need no copy.
    # This gives the root mean square error of an entry in each result, against the truth.
    rounding: Callable[[Mode | None], list[float]] = lambda mode: []

    @property
    def device(self) -> Device:
        assert self.backend.device
        return self.backend.device

    @property
    def xp(self) -> Any:
        return self.device.xp

    @property
    def step(self) -> float:
        return max(NEARBY, 2 * MARGIN * self.epsilon)

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[Vector]:
        return self.device.reduce(statistic, *arrays)

    def largest(self, array: Array) -> float:
        return float(self.reduce(_largest, array)[0][0]) if 0 not in array.shape else 0.0

    def same_bits(self, one: Array, other: Array) -> bool:
        return self.device.same_bits(one, other)

    def snapshot(self, array: Array) -> Array:
        return self.device.copy(array, self.backend.dtype(array))

    def rounded(self, array: Array, dtype: str) -> Array:
        return array if epsilon(self.backend.dtype(array)) >= epsilon(dtype) else self.device.copy(array, dtype)

    def project(self, index: int, tangent: Array) -> Array:
        space = self.spaces[index]
        return tangent if space is None else space(tangent)

    def random(self, leaf: Leaf, rng: np.random.Generator) -> Array:
        return self.device.direction(int(rng.integers(2**31)), leaf.shape, leaf.dtype, leaf.like)

    def shares(self, leaf: Leaf, rng: np.random.Generator) -> Array:
        direction = self.device.direction(int(rng.integers(2**31)), leaf.shape, "float32", leaf.like)
        return 2 * direction - self.xp.sign(direction)

    def is_finite(self, array: Array) -> bool:
        return bool(np.isfinite(self.reduce(_total, array)[0][0]))

    def draw(self, mode: Mode, rng: np.random.Generator) -> list[Array]:
        """A loss gets a power of two, since the rounding of any other cotangent would be a bias in every gradient."""
        xp, found = self.xp, []
        primals = self.point if mode == "forward" else self.value
        for index, (leaf, primal) in enumerate(zip(self.sources(mode), primals, strict=True)):
            direction = self.random(leaf, rng)
            if mode == "reverse" and leaf.size == 1:
                exponent = index + (int(rng.integers(1, MARGIN)) if mode in self._directions else 0)
                direction = xp.full_like(direction, -(2.0 ** -(1 + exponent % MARGIN)))
            found.append(direction if self.is_finite(primal) else xp.where(xp.isfinite(primal), direction, 0))
        return found

    def arrays(self, hosts: Directions, leaves: Sequence[Leaf]) -> list[Array]:
        copy, pairs = self.device.copy, zip(hosts, leaves, strict=True)
        return [
            None if x is None else copy(x, leaf.dtype, leaf.strides if x.shape == leaf.shape else None, leaf.like)
            for x, leaf in pairs
        ]

    def received(self, array: Array | None, leaf: Leaf, shape: tuple[int, ...], mode: Mode | None) -> Array:
        if array is None:
            return self.xp.zeros(shape, dtype=getattr(self.xp, leaf.dtype), device=getattr(leaf.like, "device", None))
        require_fit(array, leaf, shape, mode)
        return self.device.detached(array) if self.trusted else self.snapshot(array)

    def refusal(self, mode: Mode) -> Raised | None:
        """What is kept for all the checks adds to the peak of memory, so nothing is kept twice or in vain."""
        if mode not in self._samples:
            super().refusal(mode)
            if isinstance(sample := self._samples[mode], Raised):
                self._directions.pop(mode, None)
                if sample.declined:  # Its traceback holds the call's arrays.
                    self._samples[mode] = Raised(Unsupported(str(sample.error)))
            elif self.known_value and all(map(self.same_bits, sample.value, self.known_value)):
                self._samples[mode] = replace(sample, value=self.known_value)
        return super().refusal(mode)

    def noise(
        self, mode: Mode | None = None, directions: Directions = (), size: float = 0.0, pooled: bool = True
    ) -> list[Vector]:
        """One root mean square for each result, margin included. It is the measured error, whatever its source."""
        longest = max((self.largest(given) for given in directions if given is not None), default=1.0)
        usual = max(map(self.largest, self.directions(mode)), default=1.0) or 1.0
        return [np.array([MARGIN * error * longest / usual]) for error in self.rounding(mode)]


def _largest(xp: Any, array: Array) -> list[Array]:
    return [xp.max(xp.where(xp.isfinite(array), xp.abs(array), 0))]


def _total(xp: Any, array: Array) -> list[Array]:
    """This is finite if every entry is, and takes one pass."""
    return [xp.sum(array * 0)]
