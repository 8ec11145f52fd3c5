"""The one measurement of noise: how a result scatters when its inputs move by their last bits.

That draws every rounding anew, and it shows the result's conditioning too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Leaf, Mode, Space, Stored
from .._numerics import noise
from .._numerics.allowance import JITTER
from .._numerics.formats import DOUBLE, Vector, epsilon, reals
from .._numerics.precision import MOST_NOISE
from .._numerics.profiles import Profile, profile

MARGIN = 4  # The largest of a few samples of a random error can understate it, so it is multiplied by this.
CANCELLED = 2**14  # A result within this many roundings of its terms may be only what they left in cancelling.

Bounds = Sequence[float | Vector]  # For each leaf, this is the noise in all its entries, or in each.


@dataclass(frozen=True)
class Resample:
    """For each leaf: an error that right code makes, and a change of the true result. Either list may be empty."""

    plain: Sequence[Profile] = ()
    moves: Sequence[Profile] = ()


def profiles(space: Space, got: Sequence[Stored], expected: Sequence[Stored], leaves: Sequence[Leaf]) -> list[Profile]:
    pairs = zip(map(as_real, got, leaves), map(as_real, expected, leaves), leaves, strict=True)
    return [profile(space.reduce, ours, theirs, leaf.dtype) for ours, theirs, leaf in pairs]


def largest_among(space: Space, arrays: Directions) -> float:
    """The largest finite magnitude in those of the arrays that are present."""
    return max((space.largest(each) for each in arrays if each is not None), default=0.0)


def slope_of_terms(evaluator: Evaluator, directions: Directions) -> float:
    """|direction| |f(x)| / max(1, |x|): the derivative that terms of the value's size would have."""
    direction, value, x = (
        largest_among(evaluator.space, each) for each in (directions, evaluator.value, evaluator.point)
    )
    return direction * value / max(1.0, x)


def as_real(values: Stored, leaf: Leaf) -> Stored:
    return reals(values) if leaf.complex else values


@dataclass(eq=False)
class Noise:
    """The noise in an evaluator's value, or in its derivative along directions. Nothing runs until it is needed."""

    evaluator: Evaluator
    mode: Mode | None
    directions: Directions
    then: Callable[[list[Stored]], list[Stored]] = list  # The result passes through this before it is compared.
    others: tuple[Noise, ...] = ()  # A difference of several results has the noise of these too.
    ceiling: float = math.inf  # No more than this is put down to noise, whatever is measured.
    _samples: list[Resample] = field(default_factory=list, init=False)
    _per_entry: dict[int, Vector] = field(default_factory=dict, init=False)

    @staticmethod
    def of(evaluator: Evaluator, mode: Mode | None, directions: Directions | None = None) -> Noise:
        """At the directions that all checks share, which are the default, one measurement serves them all."""
        shared = evaluator.directions(mode)
        if mode is not None and directions is not None and directions is not shared:
            return Noise(evaluator, mode, directions)
        kept: Noise = evaluator.kept.setdefault((Noise, mode), Noise(evaluator, mode, shared))
        return kept

    def __add__(self, other: Noise) -> Noise:
        return Noise(self.evaluator, self.mode, self.directions, others=(self, other))

    def at_most(self, ceiling: float) -> Noise:
        return replace(self, others=(self,), ceiling=ceiling)

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.evaluator.targets(self.mode)

    def result(self, evaluator: Evaluator, directions: Directions) -> list[Stored] | None:
        """The result of another evaluator or other directions, or None if that is outside the domain."""
        result = attempt(lambda: self.then(evaluator.derive(self.mode, directions)))
        return None if isinstance(result, Raised) else result

    def jittered(self, size: float, turn: int) -> tuple[Evaluator, Directions]:
        """The point and the directions, with each entry moved by up to that share of itself in the numbered way."""
        evaluator, space, rng = self.evaluator, self.evaluator.space, self.evaluator.rng(f"noise {turn}")

        def moved(direction: Stored, leaf: Leaf) -> Stored:
            shares = space.uniform(leaf, rng).real if leaf.complex else space.uniform(leaf, rng)
            return space.rounded(space.apply(_stretched, direction, shares, size), leaf.dtype)

        pairs = zip(self.directions, evaluator.sources(self.mode), strict=True)
        directions = [None if direction is None else moved(direction, leaf) for direction, leaf in pairs]
        return evaluator.jittered(rng, size), directions

    def rescaled(self, factor: float) -> list[Stored] | None:
        """The derivative for a multiple of the directions, divided by that factor."""
        apply = self.evaluator.space.apply
        derivative = self.result(self.evaluator, [d if d is None else apply(times, d, factor) for d in self.directions])
        return derivative and [apply(divided, values, factor) for values in derivative]

    def samples(self) -> Iterator[Resample]:
        """Profiles of the noise, one more at each step, for the statistics of a narrow result."""
        if self.others:
            yield from (sample for other in self.others for sample in other.samples())
            return
        evaluator, centre = self.evaluator, None
        count = noise.SAMPLES + 1 if self.mode else noise.SAMPLES  # A derivative's last sample is for its directions.
        for turn in range(count):
            if turn == len(self._samples):
                centre = centre or self.then(evaluator.derive(self.mode, self.directions))
                if turn < noise.SAMPLES:
                    result = self.result(*self.jittered(JITTER * evaluator.arithmetic.unit, turn))
                else:
                    result = self._with_rounded_directions(centre)
                changes = profiles(evaluator.space, result, centre, self.leaves) if result else ()
                self._samples.append(Resample(changes, changes))
            yield self._samples[turn]

    def _with_rounded_directions(self, centre: list[Stored]) -> list[Stored] | None:
        """A rule that rounds its direction to a format of its own is exact in a factor of two, and in no other."""
        space, doubled = self.evaluator.space, self.rescaled(2.0)
        if not doubled or not all(map(space.same_bits, doubled, centre)):
            return None
        if not (rescaled := self.rescaled(noise.UNROUND[0])):
            return None
        gaps = profiles(space, rescaled, centre, self.leaves)
        return rescaled if all(gap.error_peak <= max(MOST_NOISE.values()) * gap.true_peak for gap in gaps) else None

    def bounds(self, indices: Sequence[int]) -> Iterator[Bounds]:
        """Ever better bounds on the noise in the entries of those leaves.

        In float64 each entry has its own, so that a singular one excuses no others. In a narrow format any entry may
        be the one whose ReLU flips, so all share the largest, and the statistics tell them apart.
        """
        if self.evaluator.arithmetic.unit == DOUBLE:
            yield list(map(noise.pooled, self.per_entry(indices)))
            return
        peaks = np.zeros(len(indices))
        for sample in filter(lambda sample: sample.moves, self.samples()):
            peaks = np.fmax(peaks, np.nan_to_num([sample.moves[i].error_peak for i in indices], posinf=0.0))
            yield (2 * MARGIN * peaks).tolist()

    def per_entry(self, indices: Sequence[int] | None = None) -> list[Vector]:
        """How far rounding may move each entry of those leaves, margin included. Only these come to the host."""
        indices = range(len(self.leaves)) if indices is None else indices
        if self.others:
            every = zip(*(other.per_entry(indices) for other in self.others), strict=True)
            return [np.sum(parts, axis=0) for parts in every]
        if missing := [i for i in indices if i not in self._per_entry]:
            self._per_entry |= zip(missing, self._scatter(missing), strict=True)
        return [self._per_entry[i] for i in indices]

    def _scatter(self, indices: Sequence[int]) -> list[Vector]:
        evaluator, space, mode = self.evaluator, self.evaluator.space, self.mode
        whole = self.then(evaluator.derive(mode, self.directions))
        centre = [reals(space.to_host(whole[i])) for i in indices]

        def fetched(result: list[Stored] | None) -> list[Vector]:
            return centre if result is None else [reals(space.to_host(result[i])) for i in indices]

        def perturbed(size: float, turn: int) -> list[Vector]:
            return fetched(self.result(*self.jittered(size, turn)))

        terms = max(slope_of_terms(evaluator, self.directions), largest_among(space, whole))
        negligible = CANCELLED * evaluator.epsilon * terms
        size = noise.jitter(max(epsilon(leaf.dtype) for leaf in evaluator.inputs))
        scatter = noise.scatter(perturbed, centre, size, negligible, linear=mode is not None)
        if mode is not None:
            largest = largest_among(space, [*whole, *evaluator.sample(mode).derivative])
            rounding = noise.direction_rounding(lambda factor: fetched(self.rescaled(factor)), centre, largest)
            scatter = list(map(np.maximum, scatter, rounding))
        return [MARGIN * block for block in scatter]


def times(xp: Any, values: Stored, factor: float) -> Stored:
    return values * factor


def divided(xp: Any, values: Stored, factor: float) -> Stored:
    return values / factor


def _stretched(xp: Any, values: Stored, shares: Stored, size: float) -> Stored:
    return values + values * shares * size
