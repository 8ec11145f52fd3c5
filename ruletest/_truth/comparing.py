"""The one comparison of two computed results, in any dtype and wherever they lie.

Each entry is held to the largest of its array. In a narrow format that leaves room for a wrong factor or a wrong row,
so there the statistics of the error are judged too. Noise is measured only where rounding alone does not explain it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from .._function import Evaluator, Leaf, Mode, Space, Stored, derivative_name, direction_name
from .._numerics.allowance import FEW_ENTRIES, GROUP, Allowance, Arithmetic, Excess
from .._numerics.formats import DOUBLE, FORMATS, Vector, epsilon, reals
from .._numerics.profiles import Profile, heat, profile, range_limit
from .._numerics.tolerances import ENTRY_TOLERANCE
from .._results.result import Evidence
from . import words
from .base import CHANCE, MAP_LIMIT, Comparison, places
from .directional import is_network
from .noise import Noise, Resample, as_real

Labels = tuple[str, str]  # A message calls the result and what it is held against these.

NEGLIGIBLE = 2.0**-20  # Results that agree to this share of their largest entry have no statistics worth taking.
SUBNORMAL_ROUNDINGS = 16  # Subnormal numbers are evenly spaced, and a result among them may be off by so many.
LEFT_BY_TERMS = 16  # Terms that cancel can leave so many of their roundings.
SHOWN = 3  # A message has a sentence for so many wrong arrays.
ADVICE = {
    "bias": "Look for a wrong constant, a missing term, or a cast that truncates.",
    "local": "Look at the masks and offsets of the blocks there, above all if the last block is not full.",
    "whole": "Look for a missing term, or a sum that is kept in the narrow dtype.",
    "lost": "Look for an overflow, a division by zero, or memory that was never written.",
}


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
    """One array of a result, beside what it should be. An expected NaN stands for an entry that is not known."""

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
            found = self.space.reduce(_peaks_where_known, *self.real, self.limit)
            self.gap, self.scale, self.is_known = float(found[0][0]), float(found[1][0]), bool(found[2][0])

    @cached_property
    def profile(self) -> Profile:
        return profile(self.space.reduce, *self.real, self.leaf.dtype)


@dataclass(eq=False)
class Judgement:
    """Call `failure` first, which fills in the allowances and resolutions. Leaves go by their index."""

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
        every = zip(self.evaluator.targets(self.mode), self.got, self.expected, strict=True)
        errors = {i: Error(self.evaluator.space, *each) for i, each in enumerate(every) if each[0].size}
        return {i: error for i, error in errors.items() if error.is_known}

    @cached_property
    def largest(self) -> float:
        return max((error.scale for error in self.errors.values()), default=0.0)

    @property
    def resolution(self) -> float:
        """It is infinite if there was nothing finite to compare."""
        return max(self.resolutions.values(), default=math.inf)

    def failure(self, labels: Labels, heading: str = "", advice: str = "") -> Comparison | None:
        own = Arithmetic.of(self.evaluator.dtype)
        floor = own.tolerance if own.unit == DOUBLE else own.least_bias
        self.resolutions = dict.fromkeys(self.errors, max(floor, self.evaluator.accuracy, self.evaluator.unseen))
        negligible = min(own.tolerance, NEGLIGIBLE)
        if not (apart := [i for i, error in self.errors.items() if error.gap > negligible * error.scale]):
            return None
        has_statistics = self.statistics and self.evaluator.arithmetic.unit > DOUBLE and self.noise.ceiling
        if has_statistics and (wrong := self._by_statistics([i for i in apart if not self.errors[i].leaf.complex])):
            return self._excess_in_words(wrong, labels, heading, advice)
        return self._by_entries(apart, labels, heading, advice)

    def needs_samples(self, index: int, count: int) -> bool:
        """Whether a leaf that passes with so many samples of the noise should get more all the same."""
        return False

    def _by_statistics(self, pending: list[int]) -> dict[int, Excess]:
        """The excesses that no sample of the noise explains. The noise at the shared directions is at hand first."""
        usual = Noise.of(self.evaluator, self.mode) if type(self.noise) is Noise else self.noise
        samples: list[Resample] = []
        for sample in chain([Resample()], usual.samples(), () if usual is self.noise else self.noise.samples()):
            samples.append(sample)
            self.allowances |= {i: self._allowance(i, samples) for i in pending}
            excesses = {i: excess for i in pending if (excess := self._excess(i))}
            if not (pending := [i for i in pending if i in excesses or self.needs_samples(i, len(samples) - 1)]):
                break
        for i, allowance in self.allowances.items():
            found = self.errors[i].profile
            if i not in self.zeros:
                limit = replace(allowance, slack=0.0).bias_limit(found)  # A declared accuracy is counted already.
                self.resolutions[i] = max(self.resolutions[i], limit + abs(found.bias))
            if self.resolutions[i] >= 1:  # A result that is nothing but noise has no scale to be judged on.
                del self.resolutions[i]
        return excesses

    def _allowance(self, index: int, samples: Sequence[Resample]) -> Allowance:
        arithmetic, error = self.evaluator.arithmetic, self.errors[index]
        plain, moves = (_finite(part, index) for part in ([s.plain for s in samples], [s.moves for s in samples]))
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
        faint = error.scale <= max(ENTRY_TOLERANCE, LEFT_BY_TERMS * self.evaluator.arithmetic.unit) * self.largest
        return not error.scale or (faint and any(move.error_norm >= error.profile.true_norm / 2 for move in moves))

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
        share = tolerance(self.evaluator)

        def rounding(index: int) -> float:
            error = self.errors[index]
            spacing = epsilon(error.leaf.dtype) * 2.0 ** FORMATS[error.leaf.dtype].lowest
            of_terms = GROUP * self.allowances[index].slack if index in self.zeros else 0.0
            return share * error.scale + SUBNORMAL_ROUNDINGS * spacing + of_terms

        allowed: dict[int, Any] = {i: rounding(i) for i in pending}
        beyond = [i for i in pending if self.errors[i].gap > allowed[i]]
        wrong = beyond
        for bounds in self.noise.bounds(beyond) if beyond and self.noise.ceiling else ():
            allowed |= {i: rounding(i) + np.minimum(b, self.noise.ceiling) for i, b in zip(beyond, bounds, strict=True)}
            if not (wrong := [i for i in wrong if self._is_beyond(self.errors[i], allowed[i])]):
                break
        if wrong:
            return self._entry_in_words(self.errors[wrong[0]], allowed[wrong[0]], labels, heading, advice)
        for i in (i for i in pending if i not in self.allowances):
            most, scale = float(np.max(allowed[i])), self.errors[i].scale
            del self.resolutions[i]
            # An array that is nothing but rounding beside another has no scale of its own to be judged on.
            if scale > most or scale > share * self.largest:
                self.resolutions[i] = most / scale
        return None

    def _gaps(self, error: Error) -> tuple[Vector, Vector, Vector]:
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
            lines.append(f"Also wrong: {words.listed(more)}.")
        index, excess = next(iter(wrong.items()))
        error, allowance = self.errors[index], self.allowances[index]
        leaf, found = error.leaf, error.profile
        cells, sizes, (worst, got, expected) = heat(error.space.reduce, error.got, error.expected, leaf.dtype)
        usual = allowance.typical(found, 0)[0] / (found.true_norm or 1.0) * np.maximum(sizes, np.median(sizes))
        where, along = self._where(leaf, int(worst))
        lines.append(f"At its worst, {where}{along}:  {labels[0]} {got:.5g}   {labels[1]} {expected:.5g}")
        kind = "lost" if math.isinf(excess.ratio) else "bias" if excess.biased else "local" if excess.norm else "whole"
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
        fault = "\n".join(filter(None, (heading, *lines, advice or ADVICE[kind])))
        by_chance = all(each.marginal for each in wrong.values())
        return Comparison(fault=fault, evidence=evidence, waivers=(CHANCE,) if by_chance else ())

    def sentence(self, index: int, excess: Excess) -> str:
        error = self.errors[index]
        return words.sentence(error.leaf, self.mode, error.profile, self.allowances[index], excess)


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
