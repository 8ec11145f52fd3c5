"""Intervals of the real line, and ordinary values inside them."""

from __future__ import annotations

import math
import re

import numpy as np

from ..._support.places import here
from .base import Host
from .shapes import Expression

# These distances from zero or an end keep clear of kinks and poles there, and short of saturation.
NEAREST, FARTHEST = 0.3, 2.0
MARGIN = 0.1  # Ordinary values leave this share of a bounded interval free at each end, for the same reason.

_CONSTANTS = {"inf": math.inf, "pi": math.pi, "e": math.e}
_FORM = re.compile(r"\s*([\[(])([^,]+),([^,]+)([\])])\s*")


def anywhere(shape: tuple[int, ...], rng: np.random.Generator, complex: bool = False) -> Host:
    """Values of either sign that keep away from zero; complex ones keep away from both axes."""
    if complex:
        return np.asarray(anywhere(shape, rng) + 1j * anywhere(shape, rng))
    signs = rng.permutation(np.resize(rng.permutation([1.0, -1.0]), math.prod(shape))).reshape(shape)
    return np.asarray(rng.uniform(NEAREST, FARTHEST, shape) * signs)


class Interval:
    """An interval as a handbook writes it: "(0, inf)", "[-1, 1]", "(-pi/2, pi/2)"."""

    def __init__(self, text: str) -> None:
        place, remedy = here(), 'Write it as in "(0, inf)" or "[-1, 1]", the lower end first.'
        form = _FORM.fullmatch(text) if isinstance(text, str) else None
        ends = [Expression(form[side], place, remedy) for side in (2, 3)] if form else []
        if form is None or any(name not in _CONSTANTS for end in ends for name in end.names):
            raise place.mistake(f"cannot read the interval {text!r}", remedy)
        self.low, self.high = (float(end(_CONSTANTS)) for end in ends)
        if not self.low < self.high:
            raise place.mistake(f"the interval {text!r} has no inside", remedy)
        closed = ((self.low, form[1] == "["), (self.high, form[4] == "]"))
        self.edges = tuple(end for end, included in closed if included and math.isfinite(end))

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The ends, unless it is the whole line."""
        return None if (self.low, self.high) == (-math.inf, math.inf) else (self.low, self.high)

    def holds(self, values: Host) -> Host:
        return np.asarray(((self.low < values) & (values < self.high)) | np.isin(values, self.edges))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Host:
        low, high = self.low, self.high
        if low < -FARTHEST and high > FARTHEST and math.isinf(high - low):
            return anywhere(shape, rng)
        if math.isinf(high):
            return np.asarray(rng.uniform(low + NEAREST, max(low, 0.0) + NEAREST + FARTHEST, shape))
        if math.isinf(low):
            return np.asarray(rng.uniform(min(high, 0.0) - NEAREST - FARTHEST, high - NEAREST, shape))
        return np.asarray(low + (high - low) * rng.uniform(MARGIN, 1 - MARGIN, shape))

    def spread(self, magnitudes: tuple[float, ...]) -> Host:
        """Values inside, at these distances from zero or, where zero is not well inside, from the ends."""
        distances = np.array(magnitudes)
        if self.low < 0 < self.high:
            both = np.concatenate([distances, -distances[::-1]]) * np.resize([1.0, -1.0], 2 * distances.size)
        else:
            both = np.concatenate([self.low + distances, self.high - distances])
        return np.asarray(both[self.holds(both)])
