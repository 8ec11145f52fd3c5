"""A spec's formulas: its primal, which an engine's own function must match, or the pure twin of an in-place rule."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Computed


@dataclass(frozen=True)
class SpecFormula(Computed):
    """The formula runs on the candidate's engine, at the same point and in the same dtype."""
