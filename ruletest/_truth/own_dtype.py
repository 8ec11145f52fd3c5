"""Is the caller's arithmetic right? The rule in the caller's dtypes is held against the truth in wider ones.

It may err as plain code does in those dtypes. Plain code runs only if rounding alone does not explain the error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Mode, Stored
from .._function.evaluator import in_float64, minus
from .._numerics import noise
from .._numerics.allowance import BIAS_IN_EIGHT_BITS, FEW_ENTRIES, GROUP, JITTER, MODERATE, SIGMAS
from .._numerics.formats import EIGHT_BITS, SINGLE
from .._numerics.profiles import Profile
from .._numerics.tolerances import ENTRY_TOLERANCE
from . import words
from .base import KINK, MOST_LINES, Comparison
from .comparing import Error, Judgement
from .directional import is_network
from .noise import MARGIN, Bounds, Noise, Resample, profiles

TINY = 2.0**-20  # A move by this share crosses hardly a kink.
SCRAMBLE = 1e5  # The sine of so many times an entry is as good as random, and is the same for equal entries.
MOVES_ALONE = 8  # Without plain code, so many moves must show the tails of the rounding.
CONDITIONING = 6  # An entry may be off by so many times what a move by the last bits does to the truth.
REDRAWING = 1 / 64  # A move by this share changes every rounding, but hardly the error of a wrong formula.
MOST_ROUNDING = 0.05  # Rounding that costs more than this share of a result is a fault, if the problem is not why.
RECOVERED = 8  # A slope that is recovered from a rounded result, as 1 - tanh(x)**2 is, has so many of its roundings.
FLOAT64_ZERO = 2.0**-40  # What float64 leaves of a zero is below this share of the other results.
NO_DIGITS = 0.1  # A result whose error as a whole is above this share could hide a fault that is no bias.
FAINT_BIAS = 16 * SINGLE  # Plain float32 code seldom has a bias above this, so one that passes gets a warning.
SMOOTH_CHANGE = 2.0**-8  # A tiny move changes a derivative by less than this share of itself, unless it jumps.
COARSE_ROUNDING = 2.0**-8  # Quantising to 8 bits leaves more than this share of a result, even with integers.
ADVICE = "Look for an overflow, a cancellation or a sum in the narrow dtype, or a branch that only it takes."


@dataclass(eq=False)
class OwnDtype:
    """`truth` and plain code stand at the candidate's point."""

    truth: Evaluator
    find_plain: Callable[[], Evaluator | None] = lambda: None
    is_reference: bool = False  # The user gave the truth, so this comparison alone may vouch for the rule.
    statistics: bool = True
    trusts_plain: bool = False  # Even without a reference, an entry may be off by any error that plain code has.
    excuses_ties: bool = False  # Where the true derivative jumps, the candidate may take the other slope.
    _found: dict[tuple[Evaluator, Mode | None], Comparison] = field(default_factory=dict, init=False)

    @cached_property
    def plain(self) -> Evaluator | None:
        return self.find_plain()

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        if (candidate, mode) not in self._found:
            found = self.along(candidate, mode, candidate.directions(mode))
            if found.doubt and mode == "reverse" and self.is_reference:
                found = self._with_telling_cotangent(candidate, found)
            self._found[candidate, mode] = found
        return self._found[candidate, mode]

    def along(self, candidate: Evaluator, mode: Mode | None, directions: Directions) -> Comparison:
        got, true = candidate.derive(mode, directions), self.truth.derive(mode, directions)
        yardstick = _Yardstick(candidate, mode, directions, source=self, got=got, true=true)
        excused = yardstick.without_jumps() if self.excuses_ties and mode else got
        # Without a reference, the value of plain code is the function's own, which is no yardstick.
        statistics = self.statistics and (mode is not None or self.is_reference)
        judgement = _Judgement(candidate, mode, excused, true, yardstick, statistics, self.is_reference)
        labels = f"in {candidate.arithmetic.name}", f"in {self.truth.dtype}"
        if (failure := judgement.failure(labels)) is None:
            return judgement.summary(directions)
        advice = "" if failure.evidence and failure.evidence.heat else f"\n{ADVICE}"
        return replace(failure, fault=failure.fault + advice, waivers=(*failure.waivers, *([KINK] if mode else [])))

    def _with_telling_cotangent(self, candidate: Evaluator, first: Comparison) -> Comparison:
        """A gradient of a few entries is a sum that random signs can cancel, so these are chosen to make it large."""
        space, found = candidate.space, first
        doubtful = [i for i, leaf in enumerate(candidate.inputs) if leaf.size and i not in first.verified]
        for index in doubtful[:MOST_LINES] if max(leaf.size for leaf in candidate.outputs) > 1 else ():
            rng, size = candidate.rng(f"telling {index}"), TINY * (space.largest(candidate.point[index]) or 1.0)
            steps = [size * (i == index) * space.uniform(leaf, rng) for i, leaf in enumerate(candidate.inputs)]
            if isinstance(there := attempt(lambda steps=steps: self.truth.moved(steps).value), Raised):  # type: ignore[misc]
                continue
            triples = zip(candidate.draw("reverse", rng), there, self.truth.value, strict=True)
            again = self.along(candidate, "reverse", [space.apply(_with_sign_of_change, *each) for each in triples])
            if again.fault:
                return again
            resolution, verified = max(found.resolution, again.resolution), found.verified | again.verified
            found = replace(found, resolution=resolution, verified=verified)
            if verified.issuperset(doubtful):
                return replace(found, doubt="")
        return found


@dataclass(eq=False)
class _Judgement(Judgement):
    vouches: bool = False  # Nothing else has verified the derivative, so the resolution must be measured with care.
    has_exact_side: ClassVar[bool] = True

    def is_quantised(self, index: int) -> bool:
        assert isinstance(self.noise, _Yardstick)
        return self.evaluator.accuracy > BIAS_IN_EIGHT_BITS and self.noise.is_quantised(index)

    def needs_samples(self, index: int, count: int) -> bool:
        error = self.errors[index]
        if self.vouches and self.mode and error.leaf.size < FEW_ENTRIES:
            return count <= noise.SAMPLES  # The resolution of a few entries depends on their conditioning.
        if self.vouches and error.scale <= ENTRY_TOLERANCE * self.largest and count <= 1:
            return True  # Only a move tells a small result from a zero.
        return count <= 2 and self.allowances[index].moderate(error.profile) is not None

    def is_zero(self, error: Error, moves: Sequence[Profile]) -> bool:
        if not self.vouches and error.scale <= FLOAT64_ZERO * self.largest:
            return True
        return error.scale <= ENTRY_TOLERANCE * self.largest and super().is_zero(error, moves)

    def summary(self, directions: Directions) -> Comparison:
        candidate, mode = self.evaluator, self.mode
        resolutions: dict[int, float] = {}
        doubts, notes = [], []
        if mode and candidate.arithmetic.name in EIGHT_BITS:
            notes.append(f"it rounds to {candidate.arithmetic.name}, which was allowed for")
        for index, leaf in ((i, leaf) for i, leaf in enumerate(candidate.targets(mode)) if leaf.size):
            name, error = words.name(leaf, mode), self.errors.get(index)
            if error is None:
                doubts += [f"{name} is NaN, infinite or beyond the range of {leaf.dtype} in float64."] if mode else []
            elif self._is_resolved(index):
                resolutions[index] = self.resolutions.get(index, 0.0)
                notes += [f"{name} is zero"] if mode and (index in self.zeros or not error.scale) else []
            else:
                share = words.percent(candidate.coarsest)
                doubts.append(f"In {name}, the rounding of {candidate.arithmetic.name} could hide an error of {share}.")
        if mode == "forward":  # A tangent is the sum of the shares of all the inputs that moved.
            verified = {i for i, given in enumerate(directions) if given is not None and not doubts}
        else:
            verified = set(resolutions) if mode else set()
        return Comparison(
            max(resolutions.values(), default=0.0 if doubts else math.inf),
            doubt="\n".join(doubts[:MOST_LINES]),
            notes=tuple(notes[:MOST_LINES]),
            warnings=tuple(self._warnings())[:MOST_LINES],
            verified=frozenset(verified),
            computed_in=candidate.computed_in,
        )

    def _is_resolved(self, index: int) -> bool:
        accuracy = self.evaluator.accuracy
        if index in self.zeros:
            return True
        if index not in self.allowances:  # The entries alone were judged, and the driver reads their resolution.
            return True
        found = self.errors[index].profile
        has_digits = found.error_norm <= max(NO_DIGITS, accuracy) * found.true_norm
        coarsest = max(self.evaluator.coarsest, self.evaluator.arithmetic.coarsest, 2 * accuracy)
        return has_digits and self.resolutions.get(index, math.inf) <= coarsest

    def _warnings(self) -> Iterator[str]:
        arithmetic = self.evaluator.arithmetic
        if arithmetic.name in EIGHT_BITS:  # No code rounds so far by accident.
            return
        if arithmetic.unit > self.evaluator.epsilon and self.vouches:
            yield f"The value has the rounding of {arithmetic.name}, so its derivative was allowed as much."
            return
        if self.evaluator.accuracy:
            return
        for index in self.allowances.keys() - self.zeros:
            found, name = self.errors[index].profile, words.name(self.errors[index].leaf, self.mode)
            is_biased = found.size >= FEW_ENTRIES and abs(found.bias) > FAINT_BIAS + SIGMAS * found.bias_error
            if excess := self.allowances[index].moderate(found):
                yield f"{self.sentence(index, excess)}."
            elif is_biased and self.vouches and self.mode and arithmetic.unit == SINGLE:
                yield f"{name} is off by {abs(found.bias):.0e} throughout, which is too little for float32 to show."


@dataclass(eq=False, kw_only=True)
class _Yardstick(Noise):
    """The noise in the difference between a candidate and the truth: the conditioning, and the error of plain code."""

    source: OwnDtype
    got: list[Stored]
    true: list[Stored]

    def _profiles(self, got: list[Stored] | None, true: list[Stored] | None) -> list[Profile]:
        return profiles(self.evaluator.space, got, true, self.leaves) if got and true else []

    @cached_property
    def _plain_error(self) -> list[Profile]:
        plain = self.source.plain
        return self._profiles(self.result(plain, self.directions), self.true) if plain else []

    def samples(self) -> Iterator[Resample]:
        """Without plain code, the moves are as large as roundings and come in opposite pairs, so as to meet kinks.

        With it, a kink counts only if plain code's rounding meets it too, and the moves are scaled up from tiny ones.
        """
        truth, plain = self.source.truth, self.source.plain
        size, rng = JITTER * self.evaluator.arithmetic.unit, self.evaluator.rng("yardstick")
        yield Resample(self._plain_error)
        if plain is None:
            for key in rng.uniform(1, 2, MOVES_ALONE // 2).tolist():
                for step in (size, -size):
                    yield Resample(moves=self._profiles(self.result(*self.tied(truth, key, step)), self.true))
            return
        for key in rng.uniform(1, 2, noise.SAMPLES).tolist():
            step = min(size, TINY)
            moves = self._profiles(self.result(*self.tied(truth, key, step)), self.true)
            there, directions = self.tied(plain, key, size)
            errors = self._profiles(self.result(there, directions), self.result(truth.at(there.point), directions))
            yield Resample(errors, [move.scaled(size / step) for move in moves])

    def tied(self, evaluator: Evaluator, key: float, size: float) -> tuple[Evaluator, Directions]:
        """Like `jittered`, but equal entries move alike, so that ties stay.

        A scale or a loss's cotangent stays too, since its move would pass for a bias, unless all is scalar.
        """
        space, least = evaluator.space, min(FEW_ENTRIES, max(leaf.size for leaf in evaluator.inputs))

        def step(values: Stored, share: float) -> Stored:
            return space.apply(_scrambled, values, key * SCRAMBLE / (space.largest(values) or 1.0), share)

        steps = [
            step(x, size * (leaf.size >= least)) for x, leaf in zip(evaluator.point, evaluator.inputs, strict=True)
        ]
        directions = [
            given if given is None or leaf.size == 1 < least else space.rounded(given + step(given, size), leaf.dtype)
            for given, leaf in zip(self.directions, evaluator.sources(self.mode), strict=True)
        ]
        return evaluator.moved(steps, inward=True), directions

    def bounds(self, indices: Sequence[int]) -> Iterator[Bounds]:
        """The cheapest evidence comes first."""
        candidate, truth, space = self.evaluator, self.source.truth, self.evaluator.space
        scales = np.array([space.largest(self.true[i]) for i in indices])

        def peaks(one: list[Stored] | None, other: list[Stored] | None) -> Any:
            pairs = [(one[i], other[i]) for i in indices] if one and other else None
            return np.array([space.largest(space.apply(minus, *pair)) for pair in pairs]) if pairs else 0 * scales

        fixed = self._recovered(indices, scales)
        yield fixed.tolist()
        trusts_plain = self.source.is_reference or self.source.trusts_plain
        if (trusts_plain or is_network(candidate)) and self._plain_error:
            of_plain = GROUP * np.nan_to_num([self._plain_error[i].error_peak for i in indices], posinf=0.0)
            # Without a reference, plain code shares the faults of all but the custom rules, so it excuses only so much.
            fixed += of_plain if trusts_plain else np.minimum(of_plain, self._rounding_of_value())
            yield fixed.tolist()
        moves, scatter, size = 0 * scales, 0 * scales, noise.jitter(candidate.arithmetic.unit)
        for turn in range(noise.SAMPLES):
            there, directions = self.jittered(size, turn)
            moves = np.maximum(moves, peaks(self.result(truth.at(there.point), directions), self.true))
            yield (fixed + CONDITIONING * moves).tolist()
        most = np.where(moves >= scales / 2, np.inf, MOST_ROUNDING * scales)
        for turn in range(noise.SAMPLES):
            if errors := self._errors_there_and_here(max(size, REDRAWING), turn):
                scatter = np.maximum(scatter, peaks(*errors))
                yield (fixed + CONDITIONING * moves + np.minimum(MARGIN * scatter, most)).tolist()

    def _errors_there_and_here(self, size: float, turn: int) -> list[list[Stored]] | None:
        """From one point to the next rounding changes, and the error of a wrong formula does not."""
        space, (there, directions) = self.evaluator.space, self.jittered(size, turn)
        got, true = self.result(there, directions), self.result(self.source.truth.at(there.point), directions)
        if not (got and true):
            return None
        return [
            [space.apply(minus, *pair) for pair in zip(*both, strict=True)]
            for both in ((got, true), (self.got, self.true))
        ]

    @cached_property
    def _error(self) -> list[Profile]:
        return self._profiles(self.got, self.true)

    @cached_property
    def _roughness(self) -> list[Profile]:
        errors = self._errors_there_and_here(REDRAWING, 0)
        return self._profiles(*errors) if errors else []

    def is_quantised(self, index: int) -> bool:
        """Whether a leaf's error is mostly rounding that is coarser than plain code's, leaving its bias aside."""
        if not self._roughness:
            return False
        found = self._error[index]
        scatter = math.sqrt(max(found.error_norm**2 - (found.bias * found.true_norm) ** 2, 0.0))
        plain = self._plain_error if self.source.is_reference else []  # Otherwise it shares the function's casts.
        of_plain = MODERATE * plain[index].error_norm if plain else 0.0
        return self._roughness[index].error_norm > max(scatter / 2, of_plain, COARSE_ROUNDING * found.true_norm)

    def _rounding_of_value(self) -> float:
        """What terms of the value's size leave where they cancel, as in the last bias of a classifier."""
        largest = self.evaluator.space.largest
        weight = max(map(largest, self.directions)) if self.mode == "reverse" else 0.0
        return self.evaluator.arithmetic.unit * weight * max(map(largest, self.source.truth.value))

    def _recovered(self, indices: Sequence[int], scales: Any) -> Any:
        """The rounding of larger terms, which is all that there is to a result that is small beside them."""
        candidate, largest = self.evaluator, self.evaluator.space.largest
        unit, reach = candidate.arithmetic.unit, max(1.0, min(map(largest, candidate.point)))
        of_value = RECOVERED * unit * max(map(largest, self.source.truth.value)) / reach
        if sum(leaf.size for leaf in candidate.outputs) == 1 and candidate.size > FEW_ENTRIES:
            of_value = 0.0  # No slope is recovered from a sum of many terms.
        of_others = unit * max(map(largest, self.true))
        sizes = np.maximum(scales, [largest(self.got[i]) for i in indices])
        return np.max([floor * (NO_DIGITS * sizes < floor) for floor in (of_value, of_others)], axis=0)

    def without_jumps(self) -> list[Stored]:
        """The candidate's derivative, with the truth in each entry where that jumps by as much, as it does at a tie."""
        truth, space, rng = self.source.truth, self.evaluator.space, self.evaluator.rng("ties")
        pairs = zip(truth.point, self.evaluator.inputs, strict=True)
        steps = [space.apply(_off_ties, x, space.uniform(leaf, rng), space.largest(x) or 1.0) for x, leaf in pairs]
        near = (truth.moved([space.apply(minus, 0.0, s) for s in steps] if back else steps, True) for back in (0, 1))
        left, right = (self.result(there, self.directions) or self.true for there in near)
        return [space.apply(_excused, *arrays) for arrays in zip(self.got, self.true, left, right, strict=True)]


def keeping_ties(evaluator: Evaluator) -> list[Stored]:
    """A direction that is as good as random, and moves equal entries alike."""
    space = evaluator.space
    return [space.apply(_scrambled, x, SCRAMBLE / (space.largest(x) or 1.0), 1.0) for x in evaluator.point]


def _scrambled(xp: Any, x: Stored, frequency: float, size: float) -> Stored:
    """Each entry times `size` and a factor that has the variance of a uniform number between -1 and 1."""
    wide = xp.astype(xp.where(xp.isfinite(x), x, 0), xp.result_type(x.dtype, xp.float32))
    return wide * xp.sin(wide * frequency) * (size * math.sqrt(2 / 3))


def _off_ties(xp: Any, x: Stored, shares: Stored, largest: float) -> Stored:
    return in_float64(xp, xp.where((x == 0) | ~xp.isfinite(x), largest, x)) * shares * TINY


def _excused(xp: Any, got: Stored, true: Stored, left: Stored, right: Stored) -> Stored:
    jump = xp.maximum(xp.abs(left - true), xp.abs(right - true))
    # A smooth change is no jump, and neither is a side on which the derivative is not finite.
    jumps = xp.isfinite(jump) & (jump > SMOOTH_CHANGE * xp.abs(true))
    # A NaN at a kink gets a warning in float64, and so it does here.
    return xp.where(jumps & ((xp.abs(got - true) <= MARGIN * jump) | xp.isnan(got)), true, got)


def _with_sign_of_change(xp: Any, cotangent: Stored, after: Stored, before: Stored) -> Stored:
    return xp.where((after > before) == (cotangent > 0), cotangent, -cotangent)
