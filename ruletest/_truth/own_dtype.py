"""Is the caller's arithmetic right? The rule in the caller's dtypes is held against the truth in wider ones.

It may err as plain code does in those dtypes. Plain code runs only if rounding alone does not explain the error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Mode, Stored
from .._numerics import noise
from .._numerics.allowance import BIAS_IN_EIGHT_BITS, FEW_ENTRIES, SIGMAS
from .._numerics.formats import EIGHT_BITS, SINGLE
from .._numerics.profiles import Profile
from .._numerics.tolerances import ENTRY_TOLERANCE
from . import words
from .base import KINK, MOST_LINES, Comparison
from .comparing import Error, Judgement
from .yardstick import NO_DIGITS, TINY, Yardstick

FLOAT64_ZERO = 2.0**-40  # What float64 leaves of a zero is below this share of the other results.
SLIGHT_BIAS = 16 * SINGLE  # Plain float32 code seldom has a bias above this, so one that passes gets a warning.
ADVICE = "Look for an overflow, a cancellation or a sum in the narrow dtype, or a branch that only it takes."


@dataclass(eq=False)
class OwnDtype:
    """A reference for a candidate in narrow dtypes. `truth` and plain code are at the candidate's point."""

    truth: Evaluator
    find_plain: Callable[[], Evaluator | None] = lambda: None
    is_reference: bool = False  # The user gave the truth, so this comparison alone may vouch for the rule.
    statistics: bool = True
    trusts_plain: bool = False  # Even without a reference, an entry may be off by any error that plain code has.
    excuses_ties: bool = False  # Where the true derivative jumps, the candidate may take the other slope.
    _comparisons: dict[tuple[Evaluator, Mode | None], Comparison] = field(default_factory=dict, init=False)

    @cached_property
    def plain(self) -> Evaluator | None:
        return self.find_plain()

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        if (candidate, mode) not in self._comparisons:
            comparison = self.along(candidate, mode, candidate.directions(mode))
            if comparison.doubt and mode == "reverse" and self.is_reference:
                comparison = self._with_aligned_cotangents(candidate, comparison)
            self._comparisons[candidate, mode] = comparison
        return self._comparisons[candidate, mode]

    def along(self, candidate: Evaluator, mode: Mode | None, directions: Directions) -> Comparison:
        got, true = candidate.derive(mode, directions), self.truth.derive(mode, directions)
        yardstick = Yardstick(
            candidate,
            mode,
            directions,
            truth=self.truth,
            plain=lambda: self.plain,
            is_reference=self.is_reference,
            trusts_plain=self.is_reference or self.trusts_plain,
            got=got,
            true=true,
        )
        if self.excuses_ties and mode:
            got = yardstick.without_jumps()
        # Without a reference, the value of plain code is the function's own, which is no yardstick.
        statistics = self.statistics and (mode is not None or self.is_reference)
        judgement = _Judgement(candidate, mode, got, true, yardstick, statistics, self.is_reference)
        failure = judgement.failure((f"in {candidate.arithmetic.name}", f"in {self.truth.dtype}"))
        if failure is None:
            return judgement.summary(directions)
        if not (failure.evidence and failure.evidence.heat):  # A failure of the statistics has advice of its own.
            failure = failure.followed_by(ADVICE)
        return failure.naming(KINK) if mode else failure

    def _with_aligned_cotangents(self, candidate: Evaluator, comparison: Comparison) -> Comparison:
        """A gradient of a few entries is a sum that random signs can cancel, so try signs that make it large."""
        if all(leaf.size <= 1 for leaf in candidate.outputs):
            return comparison
        doubtful = [i for i, leaf in enumerate(candidate.inputs) if leaf.size and i not in comparison.verified]
        for index in doubtful[:MOST_LINES]:
            if (cotangents := self._aligned_with(candidate, index)) is None:
                continue
            again = self.along(candidate, "reverse", cotangents)
            if again.fault:
                return again
            resolution, verified = max(comparison.resolution, again.resolution), comparison.verified | again.verified
            comparison = replace(comparison, resolution=resolution, verified=verified)
            if verified.issuperset(doubtful):
                return replace(comparison, doubt="")
        return comparison

    def _aligned_with(self, candidate: Evaluator, index: int) -> list[Stored] | None:
        """Cotangents with the signs of the outputs' changes when one input moves. None if that leaves the domain."""
        space, rng = candidate.space, candidate.rng(f"telling {index}")
        size = TINY * (space.largest(candidate.point[index]) or 1.0)
        steps = [(size if i == index else 0.0) * space.uniform(leaf, rng) for i, leaf in enumerate(candidate.inputs)]
        if isinstance(moved := attempt(lambda: self.truth.moved(steps).value), Raised):
            return None
        triples = zip(candidate.draw("reverse", rng), moved, self.truth.value, strict=True)
        return [space.apply(_with_sign_of_change, *each) for each in triples]


@dataclass(eq=False)
class _Judgement(Judgement):
    vouches: bool = False  # Nothing else has verified the derivative, so the resolution must be measured with care.
    has_exact_side: ClassVar[bool] = True

    def is_quantised(self, index: int) -> bool:
        assert isinstance(self.noise, Yardstick)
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
        """What was verified, when there is no failure."""
        candidate, mode = self.evaluator, self.mode
        resolutions: dict[int, float] = {}
        doubts, notes = [], []
        if mode and candidate.arithmetic.name in EIGHT_BITS:
            notes.append(f"it rounds to {candidate.arithmetic.name}, which was allowed for")
        for index, leaf in enumerate(candidate.targets(mode)):
            name, error = words.name(leaf, mode), self.errors.get(index)
            if error is None:
                if mode and leaf.size:
                    doubts.append(f"{name} is NaN, infinite or beyond the range of {leaf.dtype} in float64.")
            elif self._is_resolved(index):
                resolutions[index] = self.resolutions.get(index, 0.0)
                if mode and (index in self.zeros or not error.scale):
                    notes.append(f"{name} is zero")
            else:
                share = words.percent(candidate.coarsest)
                doubts.append(f"In {name}, the rounding of {candidate.arithmetic.name} could hide an error of {share}.")
        verified = set()
        if mode == "reverse":
            verified = set(resolutions)
        elif mode == "forward" and not doubts:  # A tangent is the sum of the shares of all the inputs that moved.
            verified = {i for i, tangent in enumerate(directions) if tangent is not None}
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
        error = self.errors[index].profile
        has_digits = error.error_norm <= max(NO_DIGITS, accuracy) * error.true_norm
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
            error, name = self.errors[index].profile, words.name(self.errors[index].leaf, self.mode)
            is_biased = error.size >= FEW_ENTRIES and abs(error.bias) > SLIGHT_BIAS + SIGMAS * error.bias_error
            if excess := self.allowances[index].moderate(error):
                yield f"{self.sentence(index, excess)}."
            elif is_biased and self.vouches and self.mode and arithmetic.unit == SINGLE:
                yield f"{name} is off by {abs(error.bias):.0e} throughout, which is too little for float32 to show."


def _with_sign_of_change(xp: Any, cotangent: Stored, after: Stored, before: Stored) -> Stored:
    return xp.where((after > before) == (cotangent > 0), cotangent, -cotangent)
