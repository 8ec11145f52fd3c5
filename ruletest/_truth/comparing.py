"""The one comparison of two computed results, in any dtype and wherever they lie.

Each entry is held to the largest of its array. In a narrow format that leaves room for a wrong factor or a wrong row,
so there the statistics of the error are judged too. Noise is measured only where rounding alone does not explain it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._function import Evaluator, Leaf, Mode, Space, Stored, derivative_name, direction_name
from .._numerics.allowance import FEW_ENTRIES, GROUP, Allowance, Arithmetic, Excess
from .._numerics.formats import DOUBLE, FORMATS, Vector, epsilon, reals
from .._numerics.profiles import Profile, heat, profile, range_limit
from .._numerics.tolerances import ENTRY_TOLERANCE
from .._results.result import Evidence
from .._results.wording import listed
from . import words
from .base import CHANCE, MAP_LIMIT, Comparison, places
from .directional import is_network
from .noise import Noise, Resample, as_real

Labels = tuple[str, str]  # A message calls the result and what it is held against these.

NEGLIGIBLE = 2.0**-20  # Results that agree to this share of their largest entry have no statistics worth taking.
SUBNORMAL_ROUNDINGS = 16  # Subnormal numbers are evenly spaced, and a result among them may be off by this many.
LEFT_BY_TERMS = 16  # Terms that cancel can leave this many of their roundings.
SHOWN = 3  # A message has a sentence for this many wrong arrays.


def compare(
    evaluator: Evaluator,
    mode: Mode | None,
    got: Sequence[Stored],
    expected: Sequence[Stored],
    labels: Labels,
    noise: Noise | None = None,
    *,
    heading: str = "",
    advice: str = "",
) -> Comparison:
    """Compare two of an evaluator's derivatives in a mode, or with None two of its values.

    `noise` measures how far rounding may set them apart, which is by default the noise of the evaluator's own result.
    """
    judgement = Judgement(evaluator, mode, got, expected, noise or Noise.of(evaluator, mode))
    return judgement.failure(labels, heading, advice) or Comparison(judgement.resolution)


def tolerance(evaluator: Evaluator) -> float:
    """The share of an array's largest entry by which two results may always differ."""
    return max(evaluator.arithmetic.tolerance, evaluator.accuracy, evaluator.unseen)


@dataclass(eq=False)
class Error:
    """One array of a result, beside what it should be. An expected NaN stands for an entry that is not known.

    `gap` is max |got - expected| and `scale` is max |expected|, both over the known entries.
    """

    space: Space
    leaf: Leaf
    got: Stored
    expected: Stored

    def __post_init__(self) -> None:
        # In a narrow dtype, a true result near the end of the range may overflow on its way.
        self.limit = math.inf if epsilon(self.leaf.dtype) == DOUBLE else range_limit(self.leaf.dtype)
        self.real = as_real(self.got, self.leaf), as_real(self.expected, self.leaf)
        self.gap, self.scale, self.is_known = 0.0, 0.0, True
        if self.space.same_bits(*self.real) and self.space.is_finite(self.expected):
            self.scale = self.space.largest(self.expected)
            return
        self.gap, self.scale = (float(each[0]) for each in self.space.reduce(_peaks, *self.real))
        if not (self.scale < self.limit and math.isfinite(self.gap)):
            gap, scale, is_known = np.concatenate(self.space.reduce(_peaks_where_known, *self.real, self.limit))
            self.gap, self.scale, self.is_known = float(gap), float(scale), bool(is_known)

    @cached_property
    def profile(self) -> Profile:
        return profile(self.space.reduce, *self.real, self.leaf.dtype)


def errors_of(
    space: Space, leaves: Sequence[Leaf], got: Sequence[Stored], expected: Sequence[Stored]
) -> Iterator[Error]:
    """The error of each leaf that is not empty."""
    for leaf, ours, theirs in zip(leaves, got, expected, strict=True):
        if leaf.size:
            yield Error(space, leaf, ours, theirs)


def agree(
    space: Space, leaves: Sequence[Leaf], got: Sequence[Stored], expected: Sequence[Stored], share: float
) -> bool:
    """Whether two results agree to that share of each array's largest entry. No noise is measured."""
    return all(error.gap <= share * error.scale for error in errors_of(space, leaves, got, expected))


@dataclass(eq=False)
class Judgement:
    """One run of `compare`. Call `failure` first, which fills in the allowances and resolutions by leaf index."""

    evaluator: Evaluator
    mode: Mode | None
    got: Sequence[Stored]
    expected: Sequence[Stored]
    noise: Noise
    statistics: bool = True
    has_exact_side: ClassVar[bool] = False  # What is expected was computed in a wider dtype.
    allowances: dict[int, Allowance] = field(default_factory=dict, init=False)
    resolutions: dict[int, float] = field(default_factory=dict, init=False)
    zeros: set[int] = field(default_factory=set, init=False)  # These are nothing but the rounding of larger terms.

    @cached_property
    def errors(self) -> dict[int, Error]:
        """Those of the leaves that have a known entry."""
        leaves = self.evaluator.targets(self.mode)
        indices = (i for i, leaf in enumerate(leaves) if leaf.size)
        errors = errors_of(self.evaluator.space, leaves, self.got, self.expected)
        return {i: error for i, error in zip(indices, errors, strict=True) if error.is_known}

    @cached_property
    def largest(self) -> float:
        return max((error.scale for error in self.errors.values()), default=0.0)

    @property
    def resolution(self) -> float:
        """It is infinite if there was nothing finite to compare."""
        return max(self.resolutions.values(), default=math.inf)

    def failure(self, labels: Labels, heading: str = "", advice: str = "") -> Comparison | None:
        """Judge the leaves that differ at all: in a narrow format by their statistics, and then entry by entry."""
        evaluator, of_dtype = self.evaluator, Arithmetic.of(self.evaluator.dtype)
        floor = of_dtype.tolerance if of_dtype.unit == DOUBLE else of_dtype.least_bias
        self.resolutions = dict.fromkeys(self.errors, max(floor, evaluator.accuracy, evaluator.unseen))
        negligible = min(of_dtype.tolerance, NEGLIGIBLE)
        differing = [i for i, error in self.errors.items() if error.gap > negligible * error.scale]
        if not differing:
            return None
        if self.statistics and evaluator.arithmetic.unit > DOUBLE and self.noise.ceiling:
            real = [i for i in differing if not self.errors[i].leaf.complex]
            if excesses := self._by_statistics(real):
                return self._excess_in_words(excesses, labels, heading, advice)
        return self._by_entries(differing, labels, heading, advice)

    def needs_samples(self, index: int, count: int) -> bool:
        """Whether a leaf that passes with this many samples of the noise should get more all the same."""
        return False

    def _by_statistics(self, pending: list[int]) -> dict[int, Excess]:
        """The excesses that no sample of the noise explains. Samples are taken only while a leaf needs more."""
        samples: list[Resample] = []
        for sample in self._samples():
            samples.append(sample)
            self.allowances |= {i: self._allowance(i, samples) for i in pending}
            excesses = {i: excess for i in pending if (excess := self._excess(i))}
            pending = [i for i in pending if i in excesses or self.needs_samples(i, len(samples) - 1)]
            if not pending:
                break
        for i, allowance in self.allowances.items():
            if i not in self.zeros:
                error = self.errors[i].profile
                limit = replace(allowance, slack=0.0).bias_limit(error)  # A declared accuracy is counted already.
                self.resolutions[i] = max(self.resolutions[i], limit + abs(error.bias))
            if self.resolutions[i] >= 1:  # A result that is nothing but noise has no scale to be judged on.
                del self.resolutions[i]
        return excesses

    def _samples(self) -> Iterator[Resample]:
        """The cheapest come first: rounding alone, and then the noise at the directions that all checks share."""
        yield Resample()
        shared = Noise.of(self.evaluator, self.mode) if type(self.noise) is Noise else self.noise
        yield from shared.samples()
        if shared is not self.noise:
            yield from self.noise.samples()

    def _allowance(self, index: int, samples: Sequence[Resample]) -> Allowance:
        arithmetic, error = self.evaluator.arithmetic, self.errors[index]
        plain = _finite([sample.plain for sample in samples], index)
        moves = _finite([sample.moves for sample in samples], index)
        slack = self.evaluator.accuracy * error.scale / GROUP
        if self.is_zero(error, moves):
            self.zeros.add(index)
            slack = arithmetic.unseen * self.largest
        is_coherent = is_network(self.evaluator) and not self.has_exact_side
        is_quantised = index not in self.zeros and self.is_quantised(index)
        return Allowance(arithmetic, error.leaf.dtype, plain, moves, slack, is_coherent, is_quantised)

    def is_quantised(self, index: int) -> bool:
        """Whether the declared accuracy is there for the coarse rounding of this leaf."""
        return False

    def is_zero(self, error: Error, moves: Sequence[Profile]) -> bool:
        """Whether a result is zero, or so far below the others that a move changes it altogether."""
        is_small = error.scale <= max(ENTRY_TOLERANCE, LEFT_BY_TERMS * self.evaluator.arithmetic.unit) * self.largest
        return not error.scale or (is_small and any(move.error_norm >= error.profile.true_norm / 2 for move in moves))

    def _excess(self, index: int) -> Excess | None:
        error, accuracy = self.errors[index], self.evaluator.accuracy
        is_declared = accuracy and error.gap <= (accuracy + self.evaluator.arithmetic.unit) * error.scale
        if is_declared and not self.allowances[index].is_quantised:
            return None
        # Two results that are both rounded may be neighbours in their dtype, and a few entries have no more to tell.
        is_rounded = not self.has_exact_side and error.leaf.size < FEW_ENTRIES
        if is_rounded and error.gap <= 2 * epsilon(error.leaf.dtype) * error.scale:
            return None
        return self.allowances[index].excess(error.profile)

    def _by_entries(self, pending: list[int], labels: Labels, heading: str, advice: str) -> Comparison | None:
        """An entry is wrong if |got - expected| > tolerance * max |expected| + rounding + noise."""
        share, errors = tolerance(self.evaluator), self.errors

        def without_noise(index: int) -> float:
            dtype = errors[index].leaf.dtype
            subnormal_spacing = epsilon(dtype) * 2.0 ** FORMATS[dtype].lowest
            of_terms = GROUP * self.allowances[index].slack if index in self.zeros else 0.0
            return share * errors[index].scale + SUBNORMAL_ROUNDINGS * subnormal_spacing + of_terms

        allowed: dict[int, Any] = {i: without_noise(i) for i in pending}
        wrong = suspects = [i for i in pending if errors[i].gap > allowed[i]]
        if suspects and self.noise.ceiling:
            for bounds in self.noise.bounds(suspects):
                for i, bound in zip(suspects, bounds, strict=True):
                    allowed[i] = without_noise(i) + np.minimum(bound, self.noise.ceiling)
                wrong = [i for i in wrong if self._is_beyond(errors[i], allowed[i])]
                if not wrong:
                    break
        if wrong:
            return self._entry_in_words(errors[wrong[0]], allowed[wrong[0]], labels, heading, advice)
        for i in pending:
            if i not in self.allowances:  # Otherwise the statistics have set the resolution.
                most, scale = float(np.max(allowed[i])), errors[i].scale
                del self.resolutions[i]
                # An array that is nothing but rounding beside another has no scale of its own to be judged on.
                if scale > most or scale > share * self.largest:
                    self.resolutions[i] = most / scale
        return None

    def _gaps(self, error: Error) -> tuple[Vector, Vector, Vector]:
        """The gap in each entry and the two results, which this brings to the host."""
        got, expected = (reals(error.space.to_host(each)) for each in (error.got, error.expected))
        gaps = np.nan_to_num(np.abs(got - expected), nan=np.inf, posinf=np.inf)
        return np.where(np.abs(expected) < error.limit, gaps, 0.0), got, expected

    def _is_beyond(self, error: Error, allowed: float | Vector) -> bool:
        if error.gap <= np.min(allowed) or error.gap > np.max(allowed):
            return bool(error.gap > np.max(allowed))
        return bool((self._gaps(error)[0] > allowed).any())

    def _where(self, leaf: Leaf, index: int) -> tuple[str, str]:
        """An entry's name, and the words that follow its numbers."""
        if self.mode is None:
            return leaf.entry(index), ""
        return f"{derivative_name(self.mode)} of {leaf.entry(index)}", f", for a random {direction_name(self.mode)}"

    def _entry_in_words(
        self, error: Error, allowed: float | Vector, labels: Labels, heading: str, advice: str
    ) -> Comparison:
        leaf, (gaps, got, expected) = error.leaf, self._gaps(error)
        wrong = gaps > allowed
        worst, count = int(np.argmax(np.where(wrong, gaps, -1))), int(wrong.sum())
        bar, (where, along) = float(np.broadcast_to(allowed, gaps.shape)[worst]), self._where(leaf, worst)
        line = f"{where}:  {labels[0]} {got[worst]:.10g}   {labels[1]} {expected[worst]:.10g} +- {bar:.0e}{along}"
        line += f"  ({count} of {leaf.size} entries differ)" if leaf.size > 1 else ""
        evidence = Evidence(
            where=where + along,
            got=float(got[worst]),
            expected=float(expected[worst]),
            bar=bar,
            discrepancy=abs(float(got[worst] - expected[worst])) / error.scale if error.scale else np.inf,
            leaf=leaf.path,
            shape=leaf.shape,
            wrong=places(leaf, wrong),
            wrong_complete=count <= MAP_LIMIT,
        )
        return Comparison(fault="\n".join(filter(None, (heading, line, advice))), evidence=evidence)

    def _excess_in_words(self, wrong: dict[int, Excess], labels: Labels, heading: str, advice: str) -> Comparison:
        """A sentence for each wrong array, and the worst entry and the heat map of the first."""
        lines = [f"{self.sentence(i, excess)}." for i, excess in list(wrong.items())[:SHOWN]]
        if more := [self.errors[i].leaf.path for i in list(wrong)[SHOWN:]]:
            lines.append(f"Also wrong: {listed(more)}.")
        index, excess = next(iter(wrong.items()))
        error, allowance = self.errors[index], self.allowances[index]
        leaf = error.leaf
        cells, sizes, (worst, got, expected) = heat(error.space.reduce, error.got, error.expected, leaf.dtype)
        usual_share = allowance.typical(error.profile, 0)[0] / (error.profile.true_norm or 1.0)
        usual = usual_share * np.maximum(sizes, np.median(sizes))
        where, along = self._where(leaf, int(worst))
        lines.append(f"At its worst, {where}{along}:  {labels[0]} {got:.5g}   {labels[1]} {expected:.5g}")
        evidence = Evidence(
            where=where + along,
            got=got,
            expected=expected,
            discrepancy=abs(got - expected) / error.scale if error.scale else math.inf,
            leaf=words.name(leaf, self.mode),
            shape=leaf.shape,
            heat=tuple(tuple(float(f"{cell:.3g}") for cell in row) for row in np.where(cells > 0, cells / usual, 0.0)),
            heat_unit=f"times the error of {words.standard(allowance)}",
        )
        fault = "\n".join(filter(None, (heading, *lines, advice or _advice(excess))))
        by_chance = all(each.marginal for each in wrong.values())
        return Comparison(fault=fault, evidence=evidence, waivers=(CHANCE,) if by_chance else ())

    def sentence(self, index: int, excess: Excess) -> str:
        error = self.errors[index]
        return words.sentence(error.leaf, self.mode, error.profile, self.allowances[index], excess)


def _advice(excess: Excess) -> str:
    if math.isinf(excess.ratio):
        return "Look for an overflow, a division by zero, or memory that was never written."
    if excess.biased:
        return "Look for a wrong constant, a missing term, or a cast that truncates."
    if excess.norm:
        return "Look at the masks and offsets of the blocks there, above all if the last block is not full."
    return "Look for a missing term, or a sum that is kept in the narrow dtype."


def _finite(samples: Sequence[Sequence[Profile]], index: int) -> list[Profile]:
    return [sample[index] for sample in samples if sample and math.isfinite(sample[index].error_norm)]


def _peaks(xp: Any, got: Stored, expected: Stored) -> list[Stored]:
    gaps = got - expected
    return [xp.maximum(xp.max(each), -xp.min(each)) for each in (gaps, expected)]


def _peaks_where_known(xp: Any, got: Stored, expected: Stored, limit: float) -> list[Stored]:
    """A result that is NaN or infinite where the truth is known has an infinite error."""
    sizes = xp.abs(xp.astype(expected, xp.float64))
    known, gaps = sizes < limit, xp.where(xp.isfinite(got), xp.abs(got - expected), math.inf)
    return [xp.max(xp.where(known, gaps, 0)), xp.max(xp.where(known, sizes, 0)), xp.any(known)]
