"""The runs behind a kernel's verdict: the truth, plain code, and both again at jittered points."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from .._evaluator import Directions, Evaluator, Leaf, Mode, Sample
from .._guard import Raised, attempt
from .._numerics.formats import SINGLE, Host, epsilon
from .._numerics.profiles import Profile, profile
from .._numerics.tolerances import DISTINCT, FEW, MARGIN
from .._numerics.yardstick import FEW_ENTRIES, JITTER, Arithmetic, inside

TINY = 2.0**-20  # A move by this share crosses hardly a kink, and yet shows in a reference that has float32 inside.
SCRAMBLE = 1e5  # The sine of so many times an entry is as good as random, and is the same for equal entries.


def scrambled(evaluator: Evaluator, x: Host, key: float = 1.0) -> Any:
    """Each entry times a factor that has the variance of a uniform number between -1 and 1."""
    xp = evaluator.xp
    wide = xp.astype(x, xp.result_type(x.dtype, xp.float32))
    return wide * xp.sin(wide / (evaluator.largest(x) or 1.0) * (key * SCRAMBLE)) * math.sqrt(2 / 3)


@dataclass(frozen=True)
class Resample:
    """For each result: plain code's error, and the change of the truth. Either list may be empty."""

    plain: Sequence[Profile] = ()
    moves: Sequence[Profile] = ()


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate's value, or its derivative along given directions. It keeps no large array of the truth."""

    candidate: Evaluator
    truth: Evaluator
    mode: Mode | None
    directions: Directions
    profiles: Sequence[Profile] = ()

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.candidate.targets(self.mode)

    @property
    def largest(self) -> float:
        """The largest entry of the truth, over all results."""
        return max(found.true_peak for found in self.profiles)

    def run(self, other: Evaluator) -> Sample:
        """Another implementation, at the same point and directions."""
        there = replace(other, point=self.candidate.point, spaces=self.candidate.spaces, known_value=None)
        return there.measure(self.mode, self.directions) if self.mode else Sample((), there.value, there.value, [])

    def true(self) -> Sample:
        return self.run(self.truth)

    def got(self) -> list[Host]:
        return self.candidate.derive(self.mode, self.directions)

    def errors(self, got: Sequence[Host], true: Sequence[Host]) -> list[Profile]:
        triples = zip(got, true, self.leaves, strict=True)
        return [profile(self.candidate.reduce, ours, theirs, leaf.dtype) for ours, theirs, leaf in triples]

    def measured(self, mode: Mode | None, true: Sample) -> Point:
        """With the profiles of the derivative's errors, or with None of the value's."""
        point = self if mode else replace(self, mode=None, directions=())
        return replace(point, profiles=point.errors(point.got(), true.derivative if mode else true.value))

    def of_plain(self, plain: Evaluator) -> Resample:
        found = attempt(lambda: self.errors(self.run(plain).derivative, self.true().derivative))
        return Resample() if isinstance(found, Raised) else Resample(found)

    def jittered(self, key: float, size: float, within: Evaluator) -> Point:
        """With inputs and directions moved by up to that share, in the dtypes of `within`. Ties and zeros stay.

        A scale or a loss's cotangent stays too, since its move would pass for a bias, unless all is scalar.
        """
        here = replace(within, point=self.candidate.point, spaces=self.candidate.spaces)
        least = min(FEW_ENTRIES, max(leaf.size for leaf in here.inputs))
        pairs = zip(here.point, here.inputs, strict=True)
        moved = here.moved_inside([scrambled(here, x, key) * (size * (leaf.size >= least)) for x, leaf in pairs])
        directions = [
            given
            if given is None or leaf.size == 1 < least
            else here.rounded(given + size * scrambled(here, given, key), leaf.dtype)
            for given, leaf in zip(self.directions, here.sources(self.mode), strict=True)
        ]
        return replace(self, candidate=self.candidate.at(moved.point), directions=directions)

    def resamples(self, plain: Evaluator | None, arithmetic: Arithmetic) -> Iterator[Resample]:
        """Without plain code, the moves are as large as roundings and come in opposite pairs, so as to meet kinks.

        With it, a kink counts only if plain code's rounding meets it too, and the moves are scaled up from tiny ones.
        """
        size, rng, true = JITTER * arithmetic.unit, self.candidate.rng("yardstick"), self.true().derivative

        def sample(key: float, sign: int) -> Resample:
            step = TINY if plain else max(size, TINY)
            moves = self.errors(self.jittered(key, sign * step, self.truth).true().derivative, true)
            errors = self.jittered(key, size, self.candidate).of_plain(plain).plain if plain else ()
            return Resample(errors, [move.scaled(size / step) for move in moves])

        for _ in count():
            key = rng.uniform(1, 2)
            for sign in (1,) if plain else (1, -1):
                found = attempt(lambda key=key, sign=sign: sample(key, sign))  # type: ignore[misc]
                yield Resample(moves=self.errors(true, true)) if isinstance(found, Raised) else found

    def without_jumps(self) -> Point:
        """With each entry's error lessened by how far the true derivative jumps there, as it does at a tie."""
        here, xp = replace(self.truth, point=self.candidate.point, spaces=self.candidate.spaces), self.candidate.xp
        rng, true = here.rng("ties"), self.true().derivative
        pairs = zip(here.point, self.candidate.inputs, strict=True)
        steps = [xp.where(x == 0, here.largest(x), x) * here.shares(leaf, rng) * TINY for x, leaf in pairs]
        with here.setting():  # In float32, two tied entries would often get the same step.
            near = [here.moved_inside([sign * xp.astype(step, xp.float64) for step in steps]) for sign in (1, -1)]
        sides = [attempt(lambda there=there: there.derive(self.mode, self.directions)) for there in near]  # type: ignore[misc]
        left, right = (true if isinstance(side, Raised) else side for side in sides)
        with here.setting():
            got = [_excused(xp, *arrays) for arrays in zip(self.got(), true, left, right, strict=True)]
        return replace(self, profiles=self.errors(got, true))


def _excused(xp: Any, got: Host, true: Host, left: Host, right: Host) -> Any:
    jump = xp.maximum(xp.abs(left - true), xp.abs(right - true))
    # A smooth change is no jump, and neither is a side on which the derivative is not finite.
    jumps = xp.isfinite(jump) & (jump > DISTINCT**2 * TINY * xp.abs(true)) & (xp.abs(got - true) <= MARGIN * jump)
    return xp.where(jumps, true, got)


def arithmetic_inside(point: Point, plain: Evaluator | None) -> Arithmetic | None:
    """The narrower format whose rounding a float32 value shows. Rounding is rough, where a wrong formula is smooth."""
    candidate, size = point.candidate, JITTER * epsilon("bfloat16")
    true, rng = point.true().value, candidate.rng("inside")
    floors = [found.error_norm for found in point.of_plain(plain).plain] if plain else []
    sums = np.zeros((len(true), 4))
    turns = MARGIN if any(leaf.size < FEW_ENTRIES for leaf in candidate.outputs) else 1
    for _ in range(turns):
        there = point.jittered(rng.uniform(1, 2), size, candidate)
        if isinstance(values := attempt(lambda there=there: (there.got(), there.true().value)), Raised):  # type: ignore[misc]
            return None
        for row, *arrays in zip(sums, candidate.value, true, *values, strict=True):
            row += np.concatenate(candidate.reduce(_roughness, *arrays)) / turns
    found = [
        inside(roughness, change, size)
        for index, (roughness, change, error, value) in enumerate(np.sqrt(sums))
        if roughness > max(error / DISTINCT, FEW * SINGLE * value, FEW * floors[index] if floors else 0.0)
    ]
    return max(filter(None, found), key=lambda arithmetic: arithmetic.unit, default=None)


def _roughness(xp: Any, got: Host, true: Host, got_there: Host, true_there: Host) -> list[Any]:
    """The squared norms of the error's change, the truth's change, the error and the truth."""
    parts = got_there - true_there - (got - true), true_there - true, got - true, true
    return [xp.sum(xp.where(xp.isfinite(part), part, 0) ** 2) for part in parts]
