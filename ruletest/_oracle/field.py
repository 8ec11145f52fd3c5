"""A subject as a map between flat real vectors, which is all that the oracle sees."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from .._comparison import ROUNDINGS
from .._errors import SpecError
from .._subject import Host, Leaf, Subject
from .._subject.leaves import Vector, epsilon, fit_in_bits, largest, reals, rounded

MOST_PARTS = 256  # each costs two evaluations, so past this many leaves they are judged in groups
MOST_PORTS = 32  # each costs one pullback
GROUPS = 8
FEW_BITS = 5  # values with no more bits than this are a function's own levels, not a sign of rounding
EVEN_GRID = 2.0**-16  # a finer one may be float32 values that share an exponent, as under a large offset
ASIDE = 0.03  # of the entries' size: to a point whose values are not round by design, as the given one's may be
SAME = 2**12  # roundings by which compiled code may differ from eager code, and still stand in for it
SCALE_SAMPLE = 1024  # entries, which give a median closely enough to choose a step


class Bundle:
    """Consecutive leaves as one vector: nearly always a single leaf."""

    def __init__(self, every: Sequence[Leaf], indices: range, start: int) -> None:
        self.indices = indices
        self.leaves = [every[i] for i in indices]
        self.offsets = [0, *accumulate(leaf.size for leaf in self.leaves)]
        self.size = self.offsets[-1]
        self.span = slice(start, start + self.size)  # within the vector of all bundles
        self.epsilon = max(epsilon(leaf.dtype) for leaf in self.leaves)

    @property
    def path(self) -> str:
        first, last = self.leaves[0], self.leaves[-1]
        return first.path if first is last else f"{first.path} ... {last.path}"

    def join(self, hosts: Sequence[Host | None]) -> Vector:
        """This bundle's share of a list with an array for every leaf."""
        return concatenate([host for i in self.indices if (host := hosts[i]) is not None])

    def split(self, vector: Vector) -> dict[int, Host]:
        pieces = (vector[start:stop] for start, stop in pairwise(self.offsets))
        return {i: leaf.shaped(piece) for i, leaf, piece in zip(self.indices, self.leaves, pieces, strict=True)}

    def locate(self, index: int) -> tuple[Leaf, int]:
        position = bisect_right(self.offsets, index) - 1
        return self.leaves[position], index - self.offsets[position]

    def entry(self, index: int) -> str:
        leaf, within = self.locate(index)
        return leaf.entry(within)


def concatenate(hosts: Sequence[Host]) -> Vector:
    return reals(hosts[0]) if len(hosts) == 1 else np.concatenate([reals(host) for host in hosts])


def bundle(leaves: Sequence[Leaf], most: int) -> list[Bundle]:
    width = 1 if len(leaves) <= most else -(-len(leaves) // GROUPS)
    bundles: list[Bundle] = []
    for first in range(0, len(leaves), width):
        start = bundles[-1].span.stop if bundles else 0
        bundles.append(Bundle(leaves, range(first, min(first + width, len(leaves))), start))
    return [found for found in bundles if found.size]


def typical(values: Vector) -> float:
    """The median magnitude of the entries that have one, or else 1."""
    for sample in (values[:: max(1, values.size // SCALE_SAMPLE)], values):
        sizes = np.abs(sample)
        if (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
            return float(np.partition(sizes, sizes.size // 2)[sizes.size // 2])
    return 1.0


def _apparent_epsilon(*samples: Vector) -> float:
    """The rounding of the narrowest format that holds the values: float64 results may be computed in less."""
    values = np.concatenate(samples)
    values = values[np.isfinite(values)]
    if fit_in_bits(values, FEW_BITS):
        return 0.0
    # Values on one even grid come from a quantiser or a cancellation. A float's spacing follows its size.
    shares = np.ldexp(values, -np.frexp(largest(values))[1])
    for name, spacing in (("bfloat16", epsilon("bfloat16")), ("float16", epsilon("float16")), ("float32", EVEN_GRID)):
        if (rounded(values, name) == values).all():
            return 0.0 if (shares / spacing == np.rint(shares / spacing)).all() else epsilon(name)
    return 0.0


def same_compiled(compiled: Vector, eager: Vector, rounding: float) -> bool:
    """Whether compiling has changed a value by no more than rounding."""
    # A float64 function may compute in float32 inside, as JAX's attention does.
    share = max(SAME * rounding, ROUNDINGS * epsilon("float32"))
    return bool(np.isclose(compiled, eager, rtol=0, atol=share * largest(eager), equal_nan=True).all())


class Field:
    """`parts` divide the inputs and `ports` the outputs. Each pair is judged on its own scale."""

    def __init__(self, subject: Subject, promoted: bool, inner: float = 0.0) -> None:
        self.subject = subject
        self.inner = inner  # the rounding of arithmetic inside the function, where that is known to be narrower
        self.promoted = promoted  # whether the caller's dtypes are narrower than the subject's
        self.parts = bundle(subject.inputs, MOST_PARTS)
        self.ports = bundle(subject.outputs, MOST_PORTS)
        self.x = {part: part.join(subject.point) for part in self.parts}
        self.scale = {part: typical(x) for part, x in self.x.items()}
        self.y = concatenate(subject.value)
        self.objection: Exception | None = None  # the last exception at a displaced point
        self._compiled: tuple[Subject, Vector] | tuple[()] | None = None

    @cached_property
    def directions(self) -> dict[Bundle, Vector]:
        return {part: part.join(self.subject.seeds("forward")) for part in self.parts}

    @cached_property
    def rounding(self) -> Vector:
        """For each output, the rounding that its leaf's values show, which can be coarser than its dtype's."""
        nearby = self.displaced({part: self.scale[part] * self.directions[part] for part in self.parts}, ASIDE)
        shown = (max(port.epsilon, _apparent_epsilon(self.y[port.span], nearby[port.span])) for port in self.ports)
        return np.repeat([max(found, self.inner) for found in shown], [port.size for port in self.ports])

    @cached_property
    def least_noise(self) -> Vector:
        """For each output. Rounding inside is that of the terms, for which the leaf's largest entry stands."""
        terms = np.repeat([largest(self.y[port.span]) for port in self.ports], [port.size for port in self.ports])
        # Both parts of a complex number round on the scale of its modulus.
        sizes = concatenate([np.abs(y) * (1 + 1j) if np.iscomplexobj(y) else np.abs(y) for y in self.subject.value])
        return np.asarray(np.maximum(self.rounding * np.where(np.isfinite(sizes), sizes, 0), self.inner * terms))

    def displaced(self, steps: Mapping[Bundle, Vector], length: float = 1.0) -> Vector:
        """The outputs at a displaced point. Where the function refuses it, that is outside its domain: NaN."""
        subject = self.subject
        point = list(subject.point)
        for part, step in steps.items():
            for i, piece in part.split(step).items():
                moved = np.asarray(length * subject.project(i, piece))
                moved += point[i]
                point[i] = moved
        try:
            return self._evaluate(point)
        except SpecError:
            raise
        except Exception as error:
            self.objection = error
            return np.full(self.y.size, np.nan)

    def _evaluate(self, point: Sequence[Host]) -> Vector:
        subject, shortcut = self.subject, self.subject.shortcut
        f = shortcut.take(subject.backend, subject.f) if shortcut and not subject.staged else None
        if f and self._compiled is None:
            self._compiled = self._adopt(subject.computing(f))
        if not self._compiled:
            return concatenate(subject.evaluate(point))
        twin, centre = self._compiled
        value = concatenate(twin.evaluate(point))
        # Compiled code rounds otherwise, so only its changes count: no change must give the very bits of `y`.
        return np.where(np.isfinite(centre), (value - centre) + self.y, value)

    def _adopt(self, twin: Subject) -> tuple[Subject, Vector] | tuple[()]:
        """The compiled subject with its value here, if that is the eager one but for rounding."""
        try:
            centre = concatenate(twin.value)
        except Exception:
            assert self.subject.shortcut
            self.subject.shortcut.close()
            return ()
        return (twin, centre) if same_compiled(centre, self.y, self.subject.epsilon) else ()

    def central(self, steps: Mapping[Bundle, Vector], length: float) -> Vector:
        slope = self.displaced(steps, length)
        slope -= self.displaced(steps, -length)
        slope /= 2 * length
        return slope

    def tangents(self, part: Bundle, vector: Vector) -> list[Host | None]:
        given = part.split(vector)
        return [given.get(i) for i in range(len(self.subject.inputs))]

    def cotangents(self, port: Bundle, vector: Vector) -> list[Host | None]:
        given = port.split(vector)
        return [given.get(i) for i in range(len(self.subject.outputs))]
