"""One subject at one point, with everything measured there, so that both modes share the evaluations."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._comparison import noise
from .._subject import Host, Subject
from .._subject.leaves import Vector, direction, epsilon, reals, rounded
from .field import Bundle, Field, concatenate
from .glance import Glance, one_sided
from .slope import Slope, measure

T = TypeVar("T")

NEARBY = 2.0**-8  # of each entry: far beyond the steps that float64 needs, yet within the same smooth pieces
NEARBY_POINTS = 2  # one on each side of a kink
SHIFT = 0.25  # of the step: how far the other entries move, to show whether an entry's slope depends on them
SHRINKS = (1.0, 2.0**-3)  # of the point: nearer to zero, what saturates mostly does not
UNIT_RANGE = 2.0  # of entries whose typical size is 1
ASIDE = 0.3  # of the entries' size, to leave ties and zeros
ENTANGLED_NOISE = 16  # four values' noise, with a margin


class Site:
    def __init__(self, subject: Subject, promoted: bool = False, inner: float = 0.0) -> None:
        self.subject = subject
        self.field = Field(subject, promoted, inner)
        self.culprits: dict[Bundle, int] = {}  # entries found wrong, which another mode or port tries first
        self._kept: dict[Hashable, Any] = {}

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def glance(self, part: Bundle) -> Glance:
        return self._keep(("glance", part), lambda: Glance(self.field, part))

    def direction(self, part: Bundle, attempt: int) -> Vector:
        """The part's own direction, or for a later attempt another like it."""
        first = self.field.directions[part]
        if not attempt:
            return first
        drawn = direction(self.subject.rng(f"direction {attempt}"), part.size)
        return np.where(first == 0, 0.0, rounded(drawn, part.leaves[0].dtype))

    def whole(self, part: Bundle) -> Slope:
        return self._keep((part, "whole"), lambda: measure(self.field, {part: self.field.directions[part]}))

    def slope(self, part: Bundle, vector: Vector) -> Slope:
        if vector is self.field.directions[part]:
            return self.whole(part)
        key = part, "slope", hash(vector.tobytes())
        return self._keep(key, lambda: measure(self.field, {part: vector}, self.whole(part)))

    def joint(self) -> Slope:
        """Along all arguments at once, where a kink shows that none shows alone."""
        field = self.field
        if len(field.parts) == 1:
            return self.whole(field.parts[0])
        return self._keep("joint", lambda: measure(field, field.directions))

    def unit(self, part: Bundle, entry: int) -> Vector:
        """A direction that moves one entry. Not by 1, at which a rule that is not linear can be right."""
        vector = np.zeros(part.size)
        vector[entry] = abs(self.field.directions[part][entry])
        return vector

    def rough(self, part: Bundle, vector: Vector, step: float) -> Vector:
        """A plain central difference: good enough to search by, never to judge by."""
        return self.field.central({part: vector}, step)

    def column(self, part: Bundle, entry: int, step: float) -> Vector:
        return self._keep((part, "column", entry, step), lambda: self.rough(part, self.unit(part, entry), step))

    def sides(self, part: Bundle, entry: int) -> Slope:
        return self._keep((part, "sides", entry), lambda: one_sided(self.field, part, self.unit(part, entry)))

    def entangled(self, part: Bundle, entry: int, slope: Slope) -> Vector:
        """For each output, a bound on its slopes if its slope in this entry jumps when the others move; else zero.

        The median of three equal numbers is flat in each of them, and yet has no derivative.
        """
        return self._keep((part, "entangled", entry), lambda: self._entangled(part, entry, slope))

    def _entangled(self, part: Bundle, entry: int, slope: Slope) -> Vector:
        field, unit = self.field, self.unit(part, entry)
        aside = {other: SHIFT * vector for other, vector in field.directions.items()}
        aside[part][entry] = 0
        changes, steep = [], np.zeros(field.y.size)
        for step in (slope.step, slope.step / 4):
            up, down = (field.displaced({**aside, part: aside[part] + sign * unit}, step) for sign in (1, -1))
            changes.append(np.abs((up - down) / (2 * step) - self.column(part, entry, step)))
            steep = np.fmax(steep, np.fmax(np.abs(up - field.y), np.abs(down - field.y)) / (SHIFT * step))
        noisy = ENTANGLED_NOISE * np.maximum(slope.noise, self.whole(part).noise) / (slope.step / 4)
        # Curvature makes a change that shrinks with the step; a kink makes one that stays.
        jumps = (changes[1] > changes[0] / 2) & (changes[0] > changes[1] / 2) & (changes[1] > noisy)
        # One move of the others may miss the piece that this entry belongs to, as in the least of several |x|.
        whole = self.whole(part)
        idle = ~slope.moves & whole.usable & (whole.low < whole.high)
        return np.where(jumps | idle, 2 * steep, 0.0)

    def tangent(self, part: Bundle, vector: Vector) -> Vector:
        """The rule's JVP of all outputs."""
        field = self.field
        if vector is not field.directions[part]:
            return concatenate(self.subject.derive("forward", field.tangents(part, vector)))
        if len(field.parts) == 1:
            return concatenate(self.subject.sample("forward").derivative)
        return self._keep((part, "tangent"), lambda: self.tangent(part, vector.view()))

    def tangent_noise(self, part: Bundle) -> Vector:
        seeds = self.field.tangents(part, self.field.directions[part])
        return self._keep((part, "noise"), lambda: np.concatenate(noise(self.subject, "forward", seeds)))

    def cotangent(self, port: Bundle) -> Vector:
        return self._keep((port, "cotangent"), lambda: port.join(self.subject.seeds("reverse")))

    def gradients(self, port: Bundle, cotangent: Vector) -> list[Host]:
        """The rule's VJP, for all inputs."""
        if cotangent is self.cotangent(port) and len(self.field.ports) == 1:
            return self.subject.sample("reverse").derivative
        key = port, "gradients", cotangent is self.cotangent(port) or hash(cotangent.tobytes())
        return self._keep(key, lambda: self.subject.derive("reverse", self.field.cotangents(port, cotangent)))

    def gradient_noise(self, port: Bundle) -> list[Vector]:
        seeds = self.field.cotangents(port, self.cotangent(port))
        return self._keep((port, "noise"), lambda: noise(self.subject, "reverse", seeds))

    @cached_property
    def narrowed(self) -> Site:
        """The same point, for a function that is known to compute in float32 inside."""
        return Site(self.subject, self.field.promoted, epsilon("float32"))

    @cached_property
    def ordinary(self) -> list[Site]:
        """Points with the entries untied: of their own size, smaller, and of size 1. Each is `narrowed`."""
        field, found = self.field, []

        def step(part: Bundle, shrink: float | None) -> Vector:
            x, scale = np.nan_to_num(field.x[part], posinf=0.0, neginf=0.0), field.scale[part]
            aside = ASIDE * field.directions[part]
            goal = shrink * (x + scale * aside) if shrink else np.clip(x / scale, -UNIT_RANGE, UNIT_RANGE) + aside
            return np.asarray(goal - x)

        for shrink in (*SHRINKS, None):
            steps = {i: piece for part in field.parts for i, piece in part.split(step(part, shrink)).items()}
            there = self.subject.moved([steps.get(i, x) for i, x in enumerate(self.subject.point)])
            with suppress(Exception):  # outside the domain
                found.append(Site(there, field.promoted, epsilon("float32")))
        return found

    @cached_property
    def neighbours(self) -> list[Site]:
        """Points close by, within the domain, and so almost surely off any kink."""
        subject, field = self.subject, self.field
        distance = NEARBY * (subject.epsilon / epsilon("float64")) ** (1 / 8)
        draws = subject.draw("forward", subject.rng("nearby"))
        scales = {i: field.scale[part] for part in field.parts for i in part.indices}
        signs: list[Callable[[Vector, Vector], Vector]] = [
            lambda x, r: r,
            lambda x, r: -r,
            lambda x, r: np.where(x > 0, -np.abs(r), np.abs(r)),  # towards zero, and up from it
            lambda x, r: np.where(x < 0, -np.abs(r), np.abs(r)),
            lambda x, r: np.where(x >= 0, -np.abs(r), np.abs(r)),
        ]
        found: list[Site] = []
        for sign in signs:
            steps = []
            for i, (leaf, x) in enumerate(zip(subject.inputs, map(reals, subject.point), strict=True)):
                sizes = np.where((x == 0) | ~np.isfinite(x), scales.get(i, 1.0), np.abs(x))
                steps.append(leaf.shaped(distance * sizes * sign(x, reals(draws[i]))))
            near = subject.moved(steps)
            try:
                inside = bool(np.isfinite(concatenate(near.value))[np.isfinite(field.y)].all())
            except Exception as error:
                field.objection, inside = error, False
            if inside:
                found.append(Site(near, field.promoted, field.inner))
            if len(found) == NEARBY_POINTS:
                break
        return found
