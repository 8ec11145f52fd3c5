"""What a reference is, and what comparing with one gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np

from .._evaluator import DeviceEvaluator, Directions, Evaluator, Leaf, Mode, derivative_name, direction_name
from .._numerics.comparison import Difference, Noise, difference, together
from .._numerics.formats import Host, Mask, reals
from .._numerics.profiles import heat, profile
from .._numerics.tolerances import MARGIN
from .._numerics.yardstick import BIAS, TYPICAL, Yardstick
from .._results import Evidence
from ._kernel_words import sentence

MAP_LIMIT = 4096  # So many wrong entries are kept for a report's map.


@dataclass(frozen=True)
class Comparison:
    """A candidate against a reference. The driver turns it into a status."""

    resolution: float = np.inf  # This is the least relative error that would have shown.
    fault: str = ""  # This says how the candidate is wrong, if it is.
    doubt: str = ""  # This says why the numbers cannot decide, if they cannot.
    evidence: Evidence | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    waivers: tuple[str, ...] = ()
    verified: frozenset[int] = frozenset()  # The first derivative in these inputs is shown to be right.
    computed_in: str = ""  # That was shown in this dtype and on this device.

    @property
    def holds(self) -> bool:
        return not self.fault and not self.doubt


class Reference(Protocol):
    """An estimate of the true value or derivative, with its error."""

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        """Hold the candidate's derivative in that mode against the estimate, or with None its value."""


@dataclass(frozen=True)
class Computed:
    """A reference that another evaluator computes. Its error is the measured noise of the two."""

    evaluator: Evaluator
    labels: tuple[str, str] = ("function", "reference")  # A message calls the candidate and the reference these.
    heading: str = ""
    advice: str = ""

    def directions(self, candidate: Evaluator, mode: Mode | None) -> Directions:
        return candidate.directions(mode)

    def expected(self, mode: Mode | None, directions: Directions) -> Sequence[Host]:
        """NaN stands for an entry that the reference does not know."""
        return self.evaluator.derive(mode, directions)

    def noise(self, candidate: Evaluator, mode: Mode | None, directions: Directions) -> Noise:
        return together(lambda: candidate.noise(mode, directions), lambda: self.evaluator.noise(mode, directions))

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        directions = self.directions(candidate, mode)
        got, expected = candidate.derive(mode, directions), self.expected(mode, directions)
        noise = self.noise(candidate, mode, directions)
        return compare(candidate, mode, got, expected, self.labels, noise, heading=self.heading, advice=self.advice)


def compare(
    evaluator: Evaluator,
    mode: Mode | None,
    got: Sequence[Host],
    expected: Sequence[Host],
    labels: tuple[str, str],
    noise: Noise | None = None,
    *,
    heading: str = "",
    advice: str = "",
    tolerance: float = 0.0,
) -> Comparison:
    """Compare two of an evaluator's derivatives in a mode, or with None two of its values.

    `labels` names the two in a message. `noise` measures how far rounding may set them apart, which is by default the
    noise of the evaluator's own result.
    """
    leaves = evaluator.targets(mode)
    noise = noise or (lambda: evaluator.noise(mode, evaluator.directions(mode)))
    if isinstance(evaluator, DeviceEvaluator):
        same = _on_device(evaluator, mode, got, expected, labels, cache(noise))
        return replace(same, fault="\n".join(filter(None, (heading, same.fault, advice)))) if same.fault else same
    found = difference(
        [reals(host) for host in got],
        [reals(host) for host in expected],
        [leaf.dtype for leaf in leaves],
        max(tolerance, evaluator.tolerance),
        noise,
    )
    if not isinstance(found, Difference):
        return Comparison(found)
    leaf, count = leaves[found.block], int(found.wrong.sum())
    where = f"{derivative_name(mode)} of {leaf.entry(found.index)}" if mode else leaf.entry(found.index)
    words = f"{where}:  {labels[0]} {found.got:.10g}   {labels[1]} {found.expected:.10g} +- {found.allowance:.0e}"
    along = f", for a random {direction_name(mode)}" if mode else ""
    words += along
    words += f"  ({count} of {leaf.size} entries differ)" if leaf.size > 1 else ""
    evidence = Evidence(
        where=where + along,
        got=found.got,
        expected=found.expected,
        bar=found.allowance,
        discrepancy=abs(found.got - found.expected) / found.scale if found.scale else np.inf,
        leaf=leaf.path,
        shape=leaf.shape,
        wrong=places(leaf, found.wrong),
        wrong_complete=count <= MAP_LIMIT,
    )
    return Comparison(fault="\n".join(filter(None, (heading, words, advice))), evidence=evidence)


def _on_device(
    evaluator: Evaluator,
    mode: Mode | None,
    got: Sequence[Host],
    expected: Sequence[Host],
    labels: tuple[str, str],
    noise: Noise,
) -> Comparison:
    """Two routes through a kernel are judged as the kernel is, with its own error as the yardstick."""
    arithmetic, resolutions = evaluator.arithmetic, []
    for index, (leaf, ours, theirs) in enumerate(zip(evaluator.targets(mode), got, expected, strict=True)):
        if not leaf.size or evaluator.same_bits(ours, theirs):
            resolutions += [BIAS * arithmetic.unseen] * bool(leaf.size)
            continue
        found, yardstick = profile(evaluator.reduce, ours, theirs, leaf.dtype), Yardstick(arithmetic, leaf.dtype)
        if yardstick.excess(found):
            error = float(noise()[index].max()) / MARGIN
            share = max(arithmetic.typical, evaluator.accuracy, error * leaf.size**0.5 / (found.true_norm or np.inf))
            yardstick = Yardstick(replace(arithmetic, unit=share / TYPICAL), leaf.dtype, slack=error)
        if excess := yardstick.excess(found):
            worst, ours_there, theirs_there = heat(evaluator.reduce, ours, theirs, leaf.dtype)[2]
            where = f"{derivative_name(mode)} of " * bool(mode) + leaf.entry(int(worst))
            words = f"{where}:  {labels[0]} {ours_there:.5g}   {labels[1]} {theirs_there:.5g}"
            evidence = Evidence(where, ours_there, theirs_there, leaf=leaf.path, shape=leaf.shape)
            return Comparison(fault=f"{words}\n{sentence(leaf, mode, found, yardstick, excess)}.", evidence=evidence)
        # A result that is nothing but rounding has no scale of its own to be judged on.
        resolutions += [limit] if (limit := yardstick.bias_limit(found)) < 1 else []
    return Comparison(max(resolutions, default=np.inf))


def places(leaf: Leaf, wrong: Mask) -> tuple[int, ...]:
    """Row-major indices of the entries with a wrong part, from a mask over the leaf's real numbers."""
    indices = np.flatnonzero(wrong)
    return tuple(np.unique(indices // 2 if leaf.complex else indices)[:MAP_LIMIT].tolist())
