"""What a reference is, and what comparing with one gives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from .._function import Evaluator, Leaf, Mode
from .._numerics.formats import Mask
from .._results.result import Evidence

MOST_LINES = 8  # A result has at most this many doubts, notes and warnings.
MAP_LIMIT = 4096  # At most this many wrong entries are kept for a report's map.

# A failure may earn these waivers, which the driver's table grants.
KINK, CHANCE, COMPILED, NARROW, OTHER_FUNCTION = "kink", "chance", "compiled", "narrow dtype", "other function"
HIDDEN_AT_MOST = 2.0**-6  # No dtype hides an error of this share of the largest entry, whatever the cotangent was.


@dataclass(frozen=True)
class Comparison:
    """A candidate against a reference. The driver turns it into a status."""

    resolution: float = np.inf  # This is the least relative error that would have shown.
    fault: str = ""  # This says how the candidate is wrong, if it is.
    doubt: str = ""  # This says why the numbers cannot decide, if they cannot.
    evidence: Evidence | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    waivers: tuple[str, ...] = ()  # A pass rests on these. A fault names those that are worth a second run.
    verified: frozenset[int] = frozenset()  # The first derivative in these inputs is shown to be right.
    computed_in: str = ""  # That was shown in this dtype and on this device.

    @property
    def holds(self) -> bool:
        return not self.fault and not self.doubt

    def naming(self, waiver: str) -> Comparison:
        """The same comparison, with one more waiver."""
        return replace(self, waivers=(*self.waivers, waiver))

    def under(self, heading: str) -> Comparison:
        """The same comparison, with the heading before its fault if it has one."""
        return replace(self, fault=heading + self.fault) if self.fault else self

    def followed_by(self, line: str) -> Comparison:
        """The same comparison, with the line after its fault if it has one."""
        return replace(self, fault=f"{self.fault}\n{line}") if self.fault else self


class Reference(Protocol):
    """An estimate of the true value or derivative, with its error."""

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        """Hold the candidate's derivative in that mode against the estimate, or with None its value."""


def places(leaf: Leaf, wrong: Mask) -> tuple[int, ...]:
    """Row-major indices of the entries with a wrong part, from a mask over the leaf's real numbers."""
    indices = np.flatnonzero(wrong)
    return tuple(np.unique(indices // 2 if leaf.complex else indices)[:MAP_LIMIT].tolist())
