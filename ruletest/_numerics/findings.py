"""What finite differences find: a place where the rule is wrong, or else how well each input block was verified."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from .estimates import Estimate
from .formats import Mask, Vector
from .residuals import Derivative, Residual


@dataclass(eq=False)
class Mismatch(Exception):
    """One row of the rule's result is wrong along a direction, which moves one entry unless `entry` is None."""

    derivative: Derivative
    direction: Vector
    estimate: Estimate
    residual: Residual
    row: int
    block: int
    entry: int | None
    witnesses: tuple[Vector, ...] = ()  # These steps lead to points that show float32 arithmetic inside.
    at_tie: bool = False  # The direction moves tied entries together.

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.residual.got[self.row]))


@dataclass(frozen=True)
class Coverage:
    """Each array has an entry for every input block."""

    resolution: Vector  # The least relative error that would have shown is infinite if nothing could be judged.
    constant: Mask  # Rule and function agree that nothing depends on the block.
    irregular: Mask  # The point is a kink, a jump or an edge for some of the block.
    weakest: Vector  # This group of outputs set the resolution.
    notes: dict[int, list[str]] = field(default_factory=dict)
    not_finite: Mask | np.bool_ = np.False_  # The rule gives NaN or infinity, where the function is not smooth.
    stationary: Mask | np.bool_ = np.False_  # The slope is too near zero to be judged, but only here.

    @classmethod
    def smooth(cls, resolution: Vector, constant: Mask) -> Coverage:
        """For a smooth point, at which no group of outputs is singled out."""
        return cls(resolution, constant, irregular=np.zeros(resolution.size, bool), weakest=np.zeros(resolution.size))
