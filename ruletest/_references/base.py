"""What a reference is, and what comparing with one gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._evaluator import Directions, Evaluator, Leaf, Mode, derivative_name, direction_name
from .._numerics.comparison import Difference, Noise, difference, together
from .._numerics.formats import Host, Mask, reals
from .._results import Evidence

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
    found = difference(
        [reals(host) for host in got],
        [reals(host) for host in expected],
        [leaf.dtype for leaf in leaves],
        max(tolerance, evaluator.tolerance),
        noise or (lambda: evaluator.noise(mode, evaluator.directions(mode))),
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


def places(leaf: Leaf, wrong: Mask) -> tuple[int, ...]:
    """Row-major indices of the entries with a wrong part, from a mask over the leaf's real numbers."""
    indices = np.flatnonzero(wrong)
    return tuple(np.unique(indices // 2 if leaf.complex else indices)[:MAP_LIMIT].tolist())
