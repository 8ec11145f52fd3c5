"""Taylor series around the smooth points where the engines' derivatives are wrong, NaN or lose their digits."""

from __future__ import annotations

from collections.abc import Callable
from math import factorial, pi
from typing import Any

from ruletest._backend.protocol import Array

from .dtypes import Function

RADIUS = 1 / 16  # Outside this radius, cancellation costs a second derivative under three digits.
# Inside the radius, the slowest series (spence) and two of its derivatives converge to rounding in this many terms.
TERMS = 15

# The centre, and the coefficient of each power.
SERIES: dict[str, tuple[float, Callable[[int], float]]] = {
    "i0": (0, lambda k: 0 if k % 2 else 1 / (2**k * factorial(k // 2) ** 2)),
    "i1": (0, lambda k: 1 / (2**k * factorial(k // 2) * factorial(k // 2 + 1)) if k % 2 else 0),
    "sinc": (0, lambda k: 0 if k % 2 else (-1) ** (k // 2) * pi**k / factorial(k + 1)),
    "spence": (1, lambda k: (-1) ** k / k**2 if k else 0),
}


def smoothed(xp: Any, name: str, function: Function) -> Function:
    """The engine's function of that name, with its series (if it has one here) taking over near the centre."""
    if name not in SERIES:
        return function
    centre, coefficient = SERIES[name]

    def call(x: Array) -> Array:
        near = xp.abs(x - centre) < RADIUS
        # Each branch gets harmless arguments where it is unused, or its NaN would reach the derivative.
        offset = xp.where(near, x - centre, 0.0)
        total: Array = 0.0
        for power in reversed(range(TERMS)):
            total = total * offset + coefficient(power)
        return xp.where(near, total, function(xp.where(near, centre + 1.0, x)))

    return call
