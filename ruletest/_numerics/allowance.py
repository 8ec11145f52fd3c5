"""How far a computed result may be off: by rounding, by measured noise, and by a declared accuracy.

docs/kernels.md states the method.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .formats import EIGHT_BITS, FORMATS, SINGLE, Mask, Vector, epsilon
from .profiles import Profile
from .tolerances import RELATIVE_TOLERANCE, coarsest_pass

DIGITS = 0.6  # Each entry must keep this share of its format's digits. Fast approximations give up the rest.
UNSEEN_IN_FLOAT32 = 128  # Plain float32 code commonly loses this many roundings. In 16 bits only one goes unseen.
TYPICAL = 0.42  # The root mean square error of one rounding is this share of the unit roundoff.
BIAS = 1.25  # A factor that all entries share, such as 1/n, is itself rounded, so this many roundings are no fault.
# Code in 8 bits keeps its scales and shared factors wider, so it has no excuse for a bias of a whole rounding, which is
# 6% or more. What is left comes from small entries that are flushed to zero.
BIAS_IN_EIGHT_BITS = 1 / 64
SIGMAS = 3  # A bias must also exceed this many of its standard errors.
GROUP = 4  # A row or a column fails at this many times the yardstick.
WHOLE = 6  # The whole fails at this many times the yardstick. torch's own layer norm has 4 to 5 in its bias gradient.
MODERATE = 3  # From this many times the yardstick, the whole gets a warning.
JITTER = 2  # To redraw every rounding, each input and direction moves by up to this many roundings.
ONE_ROUNDING = 1 / 4  # One rounding of each would change the result by about this share of what that move does.
FEW_ENTRIES = 16  # Below this count, the norm of a rounding error is no stable statistic.
MOST = 0.9  # A single entry's error has a long tail, so it is held against what this share of the entries stay under.
MARGINAL = 4  # Among thousands of rows, rounding alone now and then reaches this many times what is allowed.
CHANCE = 2  # One sample of a random error may be this many times the worst of a few others.


@dataclass(frozen=True)
class Arithmetic:
    """The narrowest format that a function computes in."""

    name: str
    unit: float  # This is the unit roundoff.
    bias: float = BIAS  # This many roundings of bias are allowed.

    @classmethod
    def of(cls, dtype: str) -> Arithmetic:
        unit = epsilon(dtype)
        return cls(dtype, unit, BIAS_IN_EIGHT_BITS / unit if dtype in EIGHT_BITS else BIAS)

    @property
    def coarsest(self) -> float:
        """The coarsest resolution that counts as a pass. Only 8 bits inside earn more than the caller's dtypes do."""
        return coarsest_pass(self.unit) if self.name in EIGHT_BITS else 0.0

    @property
    def tolerance(self) -> float:
        """The share of an array's largest entry by which any entry may be off."""
        return max(RELATIVE_TOLERANCE, float(self.unit**DIGITS))

    @property
    def unseen(self) -> float:
        """The largest relative error that plain code in this format would hide."""
        return self.unit * (UNSEEN_IN_FLOAT32 if self.unit == SINGLE else 1)

    @property
    def least_bias(self) -> float:
        """The bias that is allowed however many entries there are to average over."""
        return self.bias * self.unseen

    @property
    def typical(self) -> float:
        return self.unseen if self.unit == SINGLE else TYPICAL * self.unit


# Tensor cores may truncate each operand, which costs 0.7 roundings of bias, and a derivative passes through a dozen.
TF32 = Arithmetic("TF32", epsilon("float16"), bias=8)


@dataclass(frozen=True)
class Excess:
    """How an error exceeds its yardstick."""

    ratio: float  # The error is this many times the yardstick.
    norm: int = 0  # This counts the norms of a profile, of which the first is the whole's.
    groups: Mask | None = None
    biased: bool = False
    marginal: bool = False  # It is small enough to be the far tail of rounding.


@dataclass(frozen=True)
class Allowance:
    """The yardstick for the statistics of one array's error. With no samples, it is the format's rounding alone."""

    arithmetic: Arithmetic
    dtype: str  # The result is stored in this.
    plain: Sequence[Profile] = ()  # These are plain code's errors: at the point, and then at jittered ones.
    moves: Sequence[Profile] = ()  # The truth changes like this under the jitter, which shows its conditioning.
    slack: float = 0.0  # Each entry may be off by this much besides, for a declared accuracy or for larger terms.
    is_coherent: bool = False  # One rounding may move all the entries alike, as one near a network's loss does.
    is_quantised: bool = False  # The slack is for coarse rounding. That averages out, so it excuses no bias.

    def _spacing(self, count: int) -> float:
        """The error of this many entries that lie among the evenly spaced subnormal numbers."""
        return (2.0 ** FORMATS[self.dtype].lowest * epsilon(self.dtype) + self.slack) * math.sqrt(count)

    def typical(self, profile: Profile, norm: int) -> Vector:
        """The error that one of the profile's norms has in plain code, or else by rounding."""
        true = profile.true[norm]
        sizes = [self.arithmetic.typical * true + self._spacing(profile.counts[norm])]
        for samples, share in ((self.plain, 1.0), (self.moves, ONE_ROUNDING)):
            if samples:
                sizes.append(share * np.sqrt(np.mean([sample.error[norm] ** 2 for sample in samples], axis=0)))
        return np.asarray(np.max(sizes, axis=0))

    def bias_limit(self, profile: Profile) -> float:
        """The largest bias that passes: that of rounding, plus the most that chance explains. Infinite for a zero."""
        if not profile.true_norm:
            return math.inf
        # The standard error misses a rounding that all the rows share, and a result that has only one entry.
        # Among many entries plain code shows that better than the moves, which equal inputs make alike.
        moves = () if self.plain and profile.size >= FEW_ENTRIES else self.moves
        chance = [BIAS * _shared(move.bias, move) for move in moves]
        chance += [CHANCE * _shared(each.bias - self.plain[0].bias, each, self.plain[0]) for each in self.plain]
        # Where terms cancel so far that plain code keeps no digit, right code may as well round the result to zero.
        chance += [each.error_norm / each.true_norm for each in self.plain if each.error_norm >= each.true_norm > 0]
        if self.plain and profile.size < FEW_ENTRIES:  # The errors of a few entries can agree by luck.
            chance.append(SIGMAS * float(np.median([each.bias_error for each in self.plain])))
        if self.is_coherent:
            chance += [each.error_norm / profile.true_norm for each in self.plain]
        if self.is_quantised:
            of_rounding = BIAS_IN_EIGHT_BITS + replace(self, slack=0.0)._spacing(profile.size) / profile.true_norm
        else:
            of_rounding = self.arithmetic.least_bias + self._spacing(profile.size) / profile.true_norm
        return of_rounding + max(SIGMAS * profile.bias_error, *chance, 0.0)

    def excess(self, profile: Profile) -> Excess | None:
        """The failure that describes the error best, if there is one."""
        if math.isinf(profile.error_norm):
            return self._not_finite(profile)
        # A bias that plain code has throughout is allowed too, on its own side of zero.
        of_plain = self.plain[0].bias if self.plain and _shared(self.plain[0].bias, self.plain[0]) else 0.0
        bias, limit = profile.bias, self.bias_limit(profile)
        biased = not min(0.0, of_plain) - limit <= bias <= max(0.0, of_plain) + limit
        ratio = abs(bias) / limit
        is_close = ratio <= MARGINAL if profile.size < FEW_ENTRIES else abs(bias) <= limit + profile.bias_error
        of_bias = Excess(ratio, biased=True, marginal=is_close)
        is_mostly_bias = abs(bias) * profile.true_norm > profile.error_norm / math.sqrt(2)
        if biased and is_mostly_bias:
            return of_bias
        whole, entry, *lines = (self._groups(profile, n, 0.0 if biased else bias) for n in range(len(profile.error)))
        if local := [each for each in lines if each and self._stands_out(profile, each)]:
            return max(local, key=lambda each: each.ratio)
        return of_bias if biased else whole or next(filter(None, lines), entry)

    def moderate(self, profile: Profile) -> Excess | None:
        """An error as a whole that passes, but is clearly more than plain code's."""
        return self._groups(profile, 0, profile.bias, MODERATE)

    def _groups(self, profile: Profile, norm: int, bias: float, times: float = 0.0) -> Excess | None:
        """The groups of one norm whose error is over `times` the ordinary one, beyond what the bias explains."""
        error, true, typical = profile.error[norm], profile.true[norm], self.typical(profile, norm)
        # A row whose terms happen to cancel keeps the error of an ordinary row, or of the rows beside it.
        scale = np.maximum(true, np.median(true))
        typical = ordinary = np.maximum(typical, np.median(typical))
        if norm:
            # An excess that all the groups have is for the whole to judge.
            if norm == 1:
                common = typical * profile.error_norm / self.typical(profile, 0)[0]
            elif profile.counts[norm] < FEW_ENTRIES:
                common = CHANCE * np.quantile(error, MOST)
            else:
                common = typical * np.median(error / typical)
            # A single row or entry may have the worst case of a rounding, where the whole has the typical one.
            worst_case = self.arithmetic.unseen * np.maximum(scale, _beside(true))
            ordinary = np.maximum(np.clip(common, typical, CHANCE * WHOLE * typical), worst_case)
        allowed = (times or (GROUP if norm else WHOLE)) * ordinary + abs(bias) * true
        # Errors have heavy tails, as when a ReLU flips. The worst that the samples show in some group is allowed in
        # any that is no smaller. Without plain code, the moves alone must show those tails.
        for samples, share in ((self.plain, CHANCE), (self.moves, CHANCE if norm and not self.plain else 1)):
            for errors in (sample.error[norm] for sample in samples):
                worst = np.divide(errors, scale, out=np.zeros(scale.size), where=scale > 0).max()
                allowed = np.maximum(allowed, share * np.clip(worst * scale, errors, errors.max()))
        if not (wrong := error > allowed).any():
            return None
        marginal = bool((norm or profile.size < FEW_ENTRIES) and (error <= MARGINAL * allowed).all())
        return Excess(float(np.median((error / typical)[wrong])), norm, wrong, marginal=marginal)

    def _stands_out(self, profile: Profile, excess: Excess) -> bool:
        """A family says where the error lies only if it spares most of its groups, and by a wide margin."""
        assert excess.groups is not None
        ratios = profile.error[excess.norm] / self.typical(profile, excess.norm)
        return bool(excess.groups.mean() <= 1 / 2 and excess.ratio > MODERATE * np.median(ratios[~excess.groups]))

    @staticmethod
    def _not_finite(profile: Profile) -> Excess:
        lines = [(norm, np.isinf(profile.error[norm])) for norm in range(2, len(profile.error))]
        norm, groups = min(lines, key=lambda line: line[1].mean(), default=(0, np.ones(1, bool)))
        return Excess(math.inf) if groups.all() else Excess(math.inf, norm, groups)


def _beside(sizes: Vector) -> Vector:
    """The second largest of each group's four neighbours, so that one large group does not shelter them all."""
    padded = np.pad(sizes, 2)
    return np.asarray(np.sort([padded[start:][: sizes.size] for start in (0, 1, 3, 4)], axis=0)[-2])


def _shared(bias: float, *sources: Profile) -> float:
    """The part of a bias that independent errors in the rows do not explain."""
    return max(0.0, abs(bias) - SIGMAS * math.hypot(*(source.bias_error for source in sources)))
