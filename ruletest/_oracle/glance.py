"""The cheap way to agree: a central difference along one direction, which can pass a rule but never fail it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .._comparison import LINE
from .._subject.leaves import Vector, epsilon, largest
from .field import Bundle, Field
from .slope import Slope

STEP = 2.0**-17  # balances truncation against rounding for a central difference in float64
SECOND_STEP = 2.0**-10  # the same for an extrapolated one
LONG_STEP = 2.0**-2  # crosses any guard around a removable singularity
STRAIGHT = 2.0**-6  # one-sided slopes that differ by more than this share may meet at a kink
# A projection can understate an error by chance, so it must be this many times below the line.
TANGENT_MARGIN = 100
GRADIENT_MARGIN = 300
FACTOR_MARGIN = 30  # against a wrong overall factor, which shows only as much as the projection itself does
ENTRY_MARGIN = 4  # against one wrong entry, which shows at half its size at least


class Glance:
    """The slopes of all outputs along a part's direction."""

    def __init__(self, field: Field, part: Bundle) -> None:
        self.field, self.part = field, part
        self.along = {part: field.directions[part]}
        step = STEP * field.scale[part]
        up, down = field.displaced(self.along, step), field.displaced(self.along, -step)
        self.first = up - down
        self.first /= 2 * step
        up -= field.y
        down -= field.y
        up += down
        self.size = {port: largest(self.first[port.span]) for port in field.ports}
        self._straight = {
            port: bool(np.abs(up[port.span], out=down[port.span]).max() <= 2 * step * STRAIGHT * self.size[port])
            for port in field.ports
        }

    @cached_property
    def _woken(self) -> Vector | None:
        """Outputs that stood still, yet move on both sides at a long step: a guard or a staircase."""
        field = self.field
        if self.first.all():
            return None
        moved = self.first == 0
        for sign in (1, -1):
            if moved.any():
                moved &= field.displaced(self.along, sign * LONG_STEP * max(field.scale[self.part], 1.0)) != field.y
        return np.asarray(moved)

    @cached_property
    def second(self) -> Vector:
        step = SECOND_STEP * self.field.scale[self.part]
        near, far = self.field.central(self.along, step), self.field.central(self.along, 2 * step)
        return near + (near - far) / 3

    def plain(self, port: Bundle) -> bool:
        """Whether nothing hints at a kink, a guard or the edge of the domain."""
        return self._straight[port] and (self._woken is None or not self._woken[port.span].any())

    def estimates(self, port: Bundle) -> Iterator[Vector]:
        """The slopes, and a second opinion that costs four more evaluations."""
        if self.plain(port):
            yield self.first[port.span]
            if self.size[port] and self.field.subject.epsilon <= epsilon("float64"):
                yield self.second[port.span]


def one_sided(field: Field, part: Bundle, vector: Vector) -> Slope:
    """Plain quotients to the left and right. They have no bar, so they too can only pass a rule."""
    step = STEP * field.scale[part]
    right, left = ((field.displaced({part: vector}, length) - field.y) / length for length in (step, -step))
    bent = np.abs(right - left) > STRAIGHT * np.maximum(np.abs(right), np.abs(left))
    low, high = (np.where(bent, end(left, right), (left + right) / 2) for end in (np.minimum, np.maximum))
    zeros, finite = np.zeros(low.size), np.isfinite(low + high)
    return Slope(low, high, zeros, zeros, finite, finite, (left != 0) | (right != 0), bent)


def tangent_agrees(tangent: Vector, slope: Vector, scale: float) -> bool:
    gaps = tangent - slope
    return bool(np.abs(gaps, out=gaps).max() <= LINE * scale / TANGENT_MARGIN)


def gradient_agrees(gradient: Vector, direction: Vector, cotangent: Vector, slope: Vector) -> bool:
    claimed = float(gradient @ direction)
    if not slope.any():
        return not gradient.any()
    bounds = (
        float(np.linalg.norm(gradient)) / GRADIENT_MARGIN,
        abs(claimed) / FACTOR_MARGIN,
        largest(gradient) / ENTRY_MARGIN,
    )
    return abs(claimed - float(cotangent @ slope)) <= LINE * min(bounds)
