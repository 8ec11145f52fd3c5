"""How far right code in a narrow dtype may be from the truth: by the problem's conditioning, and as plain code is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._function import Directions, Evaluator, Stored
from .._function.evaluator import in_float64, minus
from .._numerics import noise
from .._numerics.allowance import FEW_ENTRIES, GROUP, JITTER, MODERATE
from .._numerics.formats import Vector
from .._numerics.profiles import Profile
from .directional import is_network
from .noise import MARGIN, Bounds, Noise, Resample, profiles

TINY = 2.0**-20  # A move by this share crosses hardly a kink.
SCRAMBLE = 1e5  # The sine of this many times an entry is as good as random, and is the same for equal entries.
MOVES_ALONE = 8  # Without plain code, this many moves must show the tails of the rounding.
CONDITIONING = 6  # An entry may be off by this many times what a move by the last bits does to the truth.
REDRAWING = 1 / 64  # A move by this share changes every rounding, but hardly the error of a wrong formula.
MOST_ROUNDING = 0.05  # Rounding that costs more than this share of a result is a fault, if the problem is not why.
RECOVERED = 8  # A slope that is recovered from a rounded result, as 1 - tanh(x)**2 is, has this many of its roundings.
NO_DIGITS = 0.1  # A result whose error as a whole is above this share could hide a fault that is no bias.
SMOOTH_CHANGE = 2.0**-8  # A tiny move changes a derivative by less than this share of itself, unless it jumps.
COARSE_ROUNDING = 2.0**-8  # Quantising to 8 bits leaves more than this share of a result, even with integers.


@dataclass(eq=False, kw_only=True)
class Yardstick(Noise):
    """The noise in `got - true`, which are the results of `evaluator` and of `truth`."""

    truth: Evaluator
    plain: Callable[[], Evaluator | None]  # This finds plain code in the narrow dtypes, which may cost calls.
    is_reference: bool  # Plain code is the user's reference, and so shares no fault with the function.
    trusts_plain: bool  # An entry may be off by any error that plain code has.
    got: list[Stored]
    true: list[Stored]

    def _profiles(self, got: list[Stored] | None, true: list[Stored] | None) -> list[Profile]:
        return profiles(self.evaluator.space, got, true, self.leaves) if got and true else []

    @cached_property
    def _plain_error(self) -> list[Profile]:
        plain = self.plain()
        return self._profiles(self.result(plain, self.directions), self.true) if plain else []

    def samples(self) -> Iterator[Resample]:
        """Without plain code, the moves are as large as roundings and come in opposite pairs, so as to meet kinks.

        With it, a kink counts only if plain code's rounding meets it too, and the moves are scaled up from tiny ones.
        """
        truth, plain = self.truth, self.plain()
        size, rng = JITTER * self.evaluator.arithmetic.unit, self.evaluator.rng("yardstick")
        yield Resample(self._plain_error)
        if plain is None:
            for key in rng.uniform(1, 2, MOVES_ALONE // 2).tolist():
                for step in (size, -size):
                    yield Resample(moves=self._profiles(self.result(*self._tied(truth, key, step)), self.true))
            return
        for key in rng.uniform(1, 2, noise.SAMPLES).tolist():
            step = min(size, TINY)
            moves = self._profiles(self.result(*self._tied(truth, key, step)), self.true)
            there, directions = self._tied(plain, key, size)
            errors = self._profiles(self.result(there, directions), self.result(truth.at(there.point), directions))
            yield Resample(errors, [move.scaled(size / step) for move in moves])

    def _tied(self, evaluator: Evaluator, key: float, size: float) -> tuple[Evaluator, Directions]:
        """Like `jittered`, but equal entries move alike, so that ties stay.

        A scale or a loss's cotangent does not move, since its move would pass for a bias, unless all is scalar.
        """
        space, fewest = evaluator.space, min(FEW_ENTRIES, max(leaf.size for leaf in evaluator.inputs))
        pairs = zip(evaluator.point, evaluator.inputs, strict=True)
        steps = [_tied_step(evaluator, x, key, size if leaf.size >= fewest else 0.0) for x, leaf in pairs]
        directions = []
        for direction, leaf in zip(self.directions, evaluator.sources(self.mode), strict=True):
            is_scale = leaf.size == 1 and fewest > 1
            if direction is not None and not is_scale:
                direction = space.rounded(direction + _tied_step(evaluator, direction, key, size), leaf.dtype)
            directions.append(direction)
        return evaluator.moved(steps, inward=True), directions

    def bounds(self, indices: Sequence[int]) -> Iterator[Bounds]:
        """Add up four terms, the cheapest first.

        They are the rounding of larger terms, the error of plain code, the change of the truth when the inputs move
        by their last bits, and the change of the candidate's error from point to point.
        """
        candidate, space = self.evaluator, self.evaluator.space
        scales = np.array([space.largest(self.true[i]) for i in indices])

        def gaps(one: list[Stored], other: list[Stored]) -> Vector:
            return np.array([space.largest(space.apply(minus, one[i], other[i])) for i in indices])

        fixed = self._rounding_of_terms(indices, scales)
        yield fixed.tolist()

        if (self.trusts_plain or is_network(candidate)) and self._plain_error:
            of_plain = GROUP * np.nan_to_num([self._plain_error[i].error_peak for i in indices], posinf=0.0)
            # Without a reference, plain code shares the faults of all but the custom rules, so it excuses only so much.
            fixed += of_plain if self.trusts_plain else np.minimum(of_plain, self._rounding_of_value())
            yield fixed.tolist()

        moves, size = np.zeros(len(indices)), noise.jitter(candidate.arithmetic.unit)
        for turn in range(noise.SAMPLES):
            there, directions = self.jittered(size, turn)
            if true_there := self.result(self.truth.at(there.point), directions):
                moves = np.maximum(moves, gaps(true_there, self.true))
            yield (fixed + CONDITIONING * moves).tolist()

        scatter, most = np.zeros(len(indices)), np.where(moves >= scales / 2, np.inf, MOST_ROUNDING * scales)
        for turn in range(noise.SAMPLES):
            if errors := self._errors_there_and_here(max(size, REDRAWING), turn):
                scatter = np.maximum(scatter, gaps(*errors))
                yield (fixed + CONDITIONING * moves + np.minimum(MARGIN * scatter, most)).tolist()

    def _errors_there_and_here(self, size: float, turn: int) -> tuple[list[Stored], list[Stored]] | None:
        """From one point to the next rounding changes, and the error of a wrong formula does not."""
        there, directions = self.jittered(size, turn)
        got, true = self.result(there, directions), self.result(self.truth.at(there.point), directions)
        if not (got and true):
            return None
        return self._minus(got, true), self._minus(self.got, self.true)

    def _minus(self, got: list[Stored], true: list[Stored]) -> list[Stored]:
        return [self.evaluator.space.apply(minus, *pair) for pair in zip(got, true, strict=True)]

    @cached_property
    def _change_of_error(self) -> list[Profile]:
        errors = self._errors_there_and_here(REDRAWING, 0)
        return self._profiles(*errors) if errors else []

    @cached_property
    def _error(self) -> list[Profile]:
        return self._profiles(self.got, self.true)

    def is_quantised(self, index: int) -> bool:
        """Whether a leaf's error is mostly rounding that is coarser than plain code's, leaving its bias aside."""
        if not self._change_of_error:
            return False
        error = self._error[index]
        scatter = math.sqrt(max(error.error_norm**2 - (error.bias * error.true_norm) ** 2, 0.0))
        plain = self._plain_error if self.is_reference else []  # Otherwise it shares the function's casts.
        of_plain = MODERATE * plain[index].error_norm if plain else 0.0
        return self._change_of_error[index].error_norm > max(scatter / 2, of_plain, COARSE_ROUNDING * error.true_norm)

    def _rounding_of_value(self) -> float:
        """What terms of the value's size leave where they cancel, as in the last bias of a classifier."""
        largest = self.evaluator.space.largest
        weight = max(map(largest, self.directions)) if self.mode == "reverse" else 0.0
        return self.evaluator.arithmetic.unit * weight * max(map(largest, self.truth.value))

    def _rounding_of_terms(self, indices: Sequence[int], scales: Vector) -> Vector:
        """The rounding of larger terms, which is all that there is to a result that is small beside them."""
        candidate, largest = self.evaluator, self.evaluator.space.largest
        unit, reach = candidate.arithmetic.unit, max(1.0, min(map(largest, candidate.point)))
        of_value = RECOVERED * unit * max(map(largest, self.truth.value)) / reach
        if sum(leaf.size for leaf in candidate.outputs) == 1 and candidate.size > FEW_ENTRIES:
            of_value = 0.0  # No slope is recovered from a sum of many terms.
        of_others = unit * max(map(largest, self.true))
        sizes = np.maximum(scales, [largest(self.got[i]) for i in indices])
        floor = max(of_value, of_others)
        return np.where(NO_DIGITS * sizes < floor, floor, 0.0)

    def without_jumps(self) -> list[Stored]:
        """The candidate's derivative, with the truth in each entry where that jumps by as much, as it does at a tie."""
        truth, space, rng = self.truth, self.evaluator.space, self.evaluator.rng("ties")
        pairs = zip(truth.point, self.evaluator.inputs, strict=True)
        steps = [space.apply(_off_ties, x, space.uniform(leaf, rng), space.largest(x) or 1.0) for x, leaf in pairs]
        ahead = self.result(truth.moved(steps, inward=True), self.directions) or self.true
        steps = [space.apply(minus, 0.0, step) for step in steps]
        behind = self.result(truth.moved(steps, inward=True), self.directions) or self.true
        return [space.apply(_excused, *arrays) for arrays in zip(self.got, self.true, ahead, behind, strict=True)]


def keeping_ties(evaluator: Evaluator) -> list[Stored]:
    """A direction that is as good as random, and moves equal entries alike."""
    return [_tied_step(evaluator, x, key=1.0, size=1.0) for x in evaluator.point]


def _tied_step(evaluator: Evaluator, values: Stored, key: float, size: float) -> Stored:
    """Each `key` gives another such step, of about the share `size` of each entry."""
    return evaluator.space.apply(_scrambled, values, key * SCRAMBLE / (evaluator.space.largest(values) or 1.0), size)


def _scrambled(xp: Any, x: Stored, frequency: float, size: float) -> Stored:
    """Each entry times `size` and a factor that has the variance of a uniform number between -1 and 1."""
    wide = xp.astype(xp.where(xp.isfinite(x), x, 0), xp.result_type(x.dtype, xp.float32))
    return wide * xp.sin(wide * frequency) * (size * math.sqrt(2 / 3))


def _off_ties(xp: Any, x: Stored, shares: Stored, largest: float) -> Stored:
    return in_float64(xp, xp.where((x == 0) | ~xp.isfinite(x), largest, x)) * shares * TINY


def _excused(xp: Any, got: Stored, true: Stored, ahead: Stored, behind: Stored) -> Stored:
    jump = xp.maximum(xp.abs(ahead - true), xp.abs(behind - true))
    # A smooth change is no jump, and neither is a side on which the derivative is not finite.
    jumps = xp.isfinite(jump) & (jump > SMOOTH_CHANGE * xp.abs(true))
    # A NaN at a kink gets a warning in float64, and so it does here.
    return xp.where(jumps & ((xp.abs(got - true) <= MARGIN * jump) | xp.isnan(got)), true, got)
