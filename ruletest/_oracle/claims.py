"""What a rule claims about one part and one port, in either mode, and how a claim is weighed against a slope."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._subject import Mode
from .._subject.leaves import Vector, largest
from .field import Bundle
from .glance import gradient_agrees, tangent_agrees
from .ladder import Mask
from .site import Site
from .slope import Slope

SMALLEST_MOVE = 0.5  # no entry of a direction is smaller


@dataclass(frozen=True)
class Weighing:
    """Numbers from the rule, beside the range that each should be in: one an output, or one projection."""

    got: Vector
    low: Vector
    high: Vector
    bar: Vector
    noise: Vector  # the rule's own rounding
    scale: float  # the largest entry of the derivative
    exposure: float  # how much of one entry's error shows in these numbers, at least
    weights: Callable[[int], Vector]  # over the port's outputs, giving one of the numbers

    @cached_property
    def gaps(self) -> Vector:
        return np.maximum(np.maximum(self.low - self.got, self.got - self.high), 0.0)

    @cached_property
    def worst(self) -> int:
        return int(np.argmax(self.gaps - self.bar - self.noise))

    def beyond(self, bars: float) -> float:
        """The worst gap, if it is more than so many bars and the noise; else zero."""
        outside = self.gaps > bars * self.bar + self.noise
        return float(self.gaps[outside].max(initial=0.0))


class Claim(ABC):
    mode: Mode

    def __init__(self, site: Site, part: Bundle, port: Bundle) -> None:
        self.site, self.part, self.port = site, part, port
        self.direction = site.field.directions[part]

    def at(self, site: Site) -> Claim:
        """The same claim at another point."""
        here, there = self.site.field, site.field
        return type(self)(site, there.parts[here.parts.index(self.part)], there.ports[here.ports.index(self.port)])

    def judged(self, slope: Slope, single: bool) -> Mask:
        """The outputs that count. A kink counts only where a single entry moves, never in a projection."""
        return (slope.usable if single else slope.smooth)[self.port.span]

    @property
    @abstractmethod
    def derivative(self) -> Vector:
        """The tangent of the port, or the gradient of the part, for the first seeds."""

    @property
    @abstractmethod
    def noise(self) -> Vector:
        """The rounding of `derivative`."""

    @abstractmethod
    def agrees(self, slope: Vector) -> bool:
        """Whether `derivative` matches these slopes of the port so closely that nothing more is needed."""

    @abstractmethod
    def weigh(self, vector: Vector, slope: Slope, single: bool = False) -> Weighing | None:
        """None if no output can be judged."""

    @abstractmethod
    def predictor(self, weights: Vector) -> Callable[[Vector], float]:
        """From a direction to the rule's slope of the weighted outputs."""


class TangentClaim(Claim):
    mode: Mode = "forward"

    @cached_property
    def derivative(self) -> Vector:
        return self.site.tangent(self.part, self.direction)[self.port.span]

    @property
    def noise(self) -> Vector:
        return self.site.tangent_noise(self.part)[self.port.span]

    def agrees(self, slope: Vector) -> bool:
        return tangent_agrees(self.derivative, slope, largest(slope))

    def weigh(self, vector: Vector, slope: Slope, single: bool = False) -> Weighing | None:
        span = self.port.span
        got = self.site.tangent(self.part, vector)[span]
        chosen = np.flatnonzero(self.judged(slope, single) & np.isfinite(got))
        if not chosen.size:
            return None
        low, high, bar = (values[span][chosen] for values in (slope.low, slope.high, slope.bar))

        def weights(index: int) -> Vector:
            return np.asarray(np.arange(self.port.size) == chosen[index], dtype=float)

        scale = max(largest(low), largest(high))
        return Weighing(got[chosen], low, high, bar, self.noise[chosen], scale, 1.0, weights)

    def predictor(self, weights: Vector) -> Callable[[Vector], float]:
        chosen = weights != 0
        return lambda vector: float(self.site.tangent(self.part, vector)[self.port.span][chosen] @ weights[chosen])


class GradientClaim(Claim):
    mode: Mode = "reverse"

    @cached_property
    def derivative(self) -> Vector:
        return self.gradient(self.site.cotangent(self.port))

    @cached_property
    def noise(self) -> Vector:
        return self.part.join(self.site.gradient_noise(self.port))

    def gradient(self, cotangent: Vector) -> Vector:
        return self.part.join(self.site.gradients(self.port, cotangent))

    def agrees(self, slope: Vector) -> bool:
        return gradient_agrees(self.derivative, self.direction, self.site.cotangent(self.port), slope)

    def weigh(self, vector: Vector, slope: Slope, single: bool = False) -> Weighing | None:
        span, judged = self.port.span, self.judged(slope, single)
        if not judged.any() or (whole := self._projected(vector, slope, judged, single)) is None:
            return None
        # The range at a kink in one output must not excuse an error in another, so the smooth ones count alone too.
        smooth = slope.smooth[span]
        if (judged & ~smooth).any() and (smooth & slope.moves[span]).any():
            alone = self._projected(vector, slope, smooth, single)
            if alone and alone.beyond(1) > whole.beyond(1):
                return alone
        return whole

    def _projected(self, vector: Vector, slope: Slope, chosen: Mask, single: bool) -> Weighing | None:
        span, cotangent = self.port.span, self.site.cotangent(self.port)
        if not chosen.all():
            cotangent = np.where(chosen, cotangent, 0.0)
        gradient = self.gradient(cotangent)
        if single and not np.isfinite(gradient[vector != 0]).all():
            return None
        ends = [(cotangent * values[span])[chosen] for values in (slope.low, slope.high)]
        numbers = (
            _finite(gradient) @ vector,
            np.minimum(*ends).sum(),
            np.maximum(*ends).sum(),
            _length((cotangent * slope.bar[span])[chosen]),  # random signs add independent errors in quadrature
            _length(self.noise * vector),
        )
        got, low, high, bar, noise = (np.array([number]) for number in numbers)
        scale = max(largest(gradient), largest(self.derivative))
        return Weighing(got, low, high, bar, noise, scale, SMALLEST_MOVE, lambda _: cotangent)

    def predictor(self, weights: Vector) -> Callable[[Vector], float]:
        own = self.site.cotangent(self.port)
        gradient = _finite(self.gradient(own if np.array_equal(weights, own) else weights))
        return lambda vector: float(gradient @ vector)


def _finite(vector: Vector) -> Vector:
    return np.where(np.isfinite(vector), vector, 0.0)


def _length(vector: Vector) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    top = largest(vector)
    return top * float(np.linalg.norm(vector / top)) if top else 0.0
