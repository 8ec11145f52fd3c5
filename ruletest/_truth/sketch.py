"""A function of any size, seen as a small one: a few weighted sums of its outputs, along one direction at a time.

Directions and weights are built leaf by leaf where the arrays lie. Only the sums come to the host, where the
difference quotients and step sequences of `_numerics` take them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Space, Stored
from .._function.evaluator import in_float64, minus, where_finite
from .._numerics.formats import DOUBLE, Vector
from .._numerics.function import GROWTH, MEDIAN_SAMPLE, Function, length_for_share, share_goals, typical
from .._numerics.tolerances import RELATIVE_TOLERANCE
from .vectors import Evaluations

SUMS = 64  # An output is cut into this many sums. One with no more entries is kept whole.
LEAST_SIZE = 1e-300  # A step that is relative to a smaller entry would underflow, so such an entry counts as zero.
LEAST_WEIGHT = 2.0**-511  # Weights use half of float64's exponents, and leave the rest to the rule's own products.
TOO_SHORT = 4  # An entry whose step falls short of an equal share by this factor gets a direction of its own.
ALONG = np.ones(1)  # A line's function has one argument, the multiple of the direction. This is its unit step.


@dataclass(frozen=True)
class Terms:
    """For each leaf, the products of a derivative with a direction: their sum, their norm and the largest."""

    sums: Vector
    norms: Vector
    peaks: Vector


class Steps:
    """Random directions from a point. Each is drawn again from its seed, and none is kept.

    An entry's scale is its size, or at zero its array's median. Its reach is the largest of that, the median and 1.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.space = evaluator, evaluator.space

    @cached_property
    def medians(self) -> list[float]:
        reduce = self.space.reduce
        return [typical(reduce(_some_sizes, x)[0]) if 0 not in x.shape else 1.0 for x in self.evaluator.point]

    def drawn(self, purpose: str, formula: Callable[..., Stored], *per_input: Sequence[Any]) -> list[Stored]:
        """`formula(xp, x, scale, reach, signs, *rest)` for each input. An entry that is not finite does not move."""
        evaluator, space, rng = self.evaluator, self.space, self.evaluator.rng(purpose)
        direction = []
        for x, leaf, median, *rest in zip(evaluator.point, evaluator.inputs, self.medians, *per_input, strict=True):
            signs = space.random(leaf, rng, "float64" if x.dtype.itemsize >= 8 else "float32")
            if not space.is_finite(x):
                x, signs = space.apply(where_finite, x, x), space.apply(where_finite, signs, x)
            direction.append(space.apply(formula, x, space.apply(_scale, x, median), max(median, 1.0), signs, *rest))
        return direction

    def relative(self, purpose: str = "relative") -> list[Stored]:
        """It moves every entry in proportion to its scale."""
        return self.drawn(purpose, _relative)

    def far(self, outward: bool = False) -> list[Stored]:
        """It moves every entry in proportion to its reach, and with `outward` none towards zero."""
        return self.drawn("far", _far_outward if outward else _far)

    def of_small_entries(self) -> list[Stored]:
        """It moves the entries that are far below their reach away from zero, as if they were added to larger ones."""
        return self.drawn("small", _small_outward)

    def share_goals(self, slopes: Sequence[Stored]) -> tuple[list[float], float]:
        """For each input, the share of the change that an entry should have. Then the norm of all the actual shares."""
        triples = zip(self.evaluator.point, slopes, self.medians, strict=True)
        norms = np.sqrt([self.space.reduce(_squared_shares, *each)[0][0] for each in triples])
        counts = np.array([leaf.size for leaf in self.evaluator.inputs])
        return share_goals(norms, counts).tolist(), float(np.linalg.norm(norms))

    def balanced(self, slopes: Sequence[Stored], goals: Sequence[float]) -> list[Stored]:
        """It gives each input, and each entry in it, about the same share of the change that the slopes claim."""
        return self.drawn("balanced", _balanced, slopes, goals)

    def of_weak_entries(self, slopes: Sequence[Stored], goals: Sequence[float]) -> list[Stored]:
        """It moves, away from zero, the entries that are too small to get their share in the balanced direction."""
        return self.drawn("weak", _weak_outward, slopes, goals)


def products(space: Space, derivative: Sequence[Stored], direction: Directions) -> Terms:
    rows = np.zeros((len(derivative), 3))
    for row, values, step in zip(rows, derivative, direction, strict=True):
        if step is not None and 0 not in step.shape:
            row[:] = np.concatenate(space.reduce(_terms, values, step))
    return Terms(rows[:, 0], np.sqrt(rows[:, 1]), rows[:, 2])


@dataclass(frozen=True, eq=False)
class Sketch:
    """The sums of w * f(x) over runs of each output's entries, for fixed weights w."""

    evaluations: Evaluations
    weights: list[Stored]  # This is a cotangent, which is zero where the value is not finite.
    terms: list[Stored]  # Each output is computed from terms of this size.

    @classmethod
    def plain(cls, evaluations: Evaluations) -> Sketch:
        """With the cotangent that all checks share."""
        evaluator = evaluations.evaluator
        return cls(evaluations, evaluator.directions("reverse"), evaluator.value)

    @classmethod
    def weighted(cls, evaluations: Evaluations, changes: Sequence[Stored], step: float, floor: float) -> Sketch:
        """With each output weighted by the inverse of its terms, so that none drowns another.

        `changes` are those of a relative step. Terms below the share `floor` of their array's mean count as that much.
        """
        evaluator, space = evaluations.evaluator, evaluations.evaluator.space
        terms = [space.apply(_sizes, y, change, step) for y, change in zip(evaluator.value, changes, strict=True)]
        # A derivative's small outputs may be what is left of larger terms, and cannot be held to their own size.
        cancelled = evaluator.cancelled / RELATIVE_TOLERANCE if floor else 0.0
        floors = []
        for each in terms:
            least, mean = np.concatenate(space.reduce(_least_and_mean, each)) if 0 not in each.shape else (np.inf, 0)
            floors.append(float(max(least, floor * mean, cancelled)) if least < np.inf else 1.0)
        triples = zip(evaluator.directions("reverse"), terms, floors, strict=True)
        return cls(evaluations, [space.apply(_weights, *each, min(floors)) for each in triples], terms)

    @property
    def evaluator(self) -> Evaluator:
        return self.evaluations.evaluator

    @cached_property
    def blocks(self) -> list[slice]:
        """Where the sums of each output lie, leaving out the empty ones."""
        sizes = (math.prod(leaf.shape) for leaf in self.evaluator.outputs if leaf.size)
        # What does not divide evenly gets one more sum.
        counts = (SUMS + 1 if size > SUMS and size % SUMS else min(size, SUMS) for size in sizes)
        return [slice(*ends) for ends in pairwise([0, *accumulate(counts)])]

    def sums(self, arrays: Sequence[Stored], formula: Callable[..., list[Stored]] | None = None) -> Vector:
        """The weighted sums of arrays that are shaped like the outputs."""
        reduce, pairs = self.evaluator.space.reduce, zip(self.weights, arrays, strict=True)
        return np.concatenate(
            [np.concatenate(reduce(formula or _sums, *pair)) for pair in pairs if 0 not in pair[0].shape]
        )

    @cached_property
    def sizes(self) -> Vector:
        """For each sum, the norm of its terms, which sets its rounding."""
        return np.sqrt(self.sums(self.terms, _squared_sums))

    def line(self, direction: Directions, total: bool = False) -> Function:
        """The change of the sums, or with `total` of their total, as a function of a multiple of the direction."""
        sizes = np.full(1, np.linalg.norm(self.sizes)) if total else self.sizes
        blocks = [slice(0, 1)] if total else self.blocks

        def displaced(step: Vector) -> Vector:
            if (changes := changes_along(self.evaluations, direction, float(step[0]))) is None:
                return np.full(sizes.size, np.nan)
            return self.sums(changes).sum(keepdims=True) if total else self.sums(changes)

        return Function(
            displaced,
            x=ALONG,
            y=np.zeros(sizes.size),
            x_size=ALONG,
            y_size=sizes,
            inputs=[slice(0, 1)],
            outputs=blocks,
            dtype="float64",
            output_epsilon=np.full(sizes.size, DOUBLE),
            complex_outputs=[],
            tangent=ALONG,
            cotangent=np.ones(sizes.size),
        )


def changes_along(evaluations: Evaluations, direction: Directions, step: float) -> list[Stored] | None:
    """f(x + step * direction) - f(x), with zeros where f(x) is not finite. None if the function refuses that point."""
    evaluator = evaluations.current()
    space, pairs = evaluator.space, enumerate(zip(evaluator.point, direction, strict=True))
    point = (x if v is None else space.apply(_displaced, x, evaluator.project(i, v), step) for i, (x, v) in pairs)
    if isinstance(value := attempt(lambda: evaluator.evaluate(point)), Raised):
        return None
    formula = minus if evaluations.is_finite else _change_where_finite
    return [space.apply(formula, *pair) for pair in zip(value, evaluator.value, strict=True)]


def _displaced(xp: Any, x: Stored, direction: Stored, step: float) -> Stored:
    moved = direction * step if direction.dtype.itemsize >= 8 else xp.astype(direction, xp.float64) * step
    moved += x
    return moved


def _change_where_finite(xp: Any, after: Stored, before: Stored) -> Stored:
    return where_finite(xp, after - before, before)


def _product(xp: Any, one: Stored, other: Stored) -> Stored:
    """The terms of Re<one, other>."""
    return (one.conj() * other).real if xp is np and np.iscomplexobj(one) else one * other


def _in_blocks(xp: Any, values: Stored) -> list[Stored]:
    flat = xp.reshape(values, (-1,))
    if (size := flat.shape[0]) <= SUMS:
        return [flat]
    whole = size - size % SUMS
    sums = xp.sum(xp.reshape(flat[:whole], (SUMS, -1)), axis=1)
    return [sums, xp.sum(flat[whole:])] if whole < size else [sums]


def _sums(xp: Any, weights: Stored, values: Stored) -> list[Stored]:
    return _in_blocks(xp, _product(xp, weights, values))


def _squared_sums(xp: Any, weights: Stored, values: Stored) -> list[Stored]:
    terms = xp.abs(weights * xp.where(weights != 0, values, 0))
    return _in_blocks(xp, terms * terms)


def _terms(xp: Any, gradient: Stored, direction: Stored) -> list[Stored]:
    terms = xp.reshape(_product(xp, in_float64(xp, gradient), direction), (-1,))
    return [xp.sum(terms), terms @ terms, xp.maximum(xp.max(terms), -xp.min(terms))]


def _some_sizes(xp: Any, x: Stored) -> list[Stored]:
    flat = xp.reshape(x, (-1,))
    sample = xp.abs(flat[:: max(1, flat.shape[0] // MEDIAN_SAMPLE)])
    return [where_finite(xp, sample, sample)]


def _scale(xp: Any, x: Stored, median: float) -> Stored:
    sizes = xp.abs(x if x.dtype.itemsize >= 4 else xp.astype(x, xp.float32))
    return xp.where(sizes > LEAST_SIZE, sizes, median)


def _at_least(xp: Any, values: Stored, least: float) -> Stored:
    return xp.where(values > least, values, least)


def _outward(xp: Any, x: Stored, direction: Stored) -> Stored:
    """The direction, with each entry turned away from zero, where many domains end."""
    return xp.where(_product(xp, xp.where(x == 0, 1, x), direction) < 0, -direction, direction)


def _relative(xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored) -> Stored:
    return signs * scale


def _far(xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored) -> Stored:
    return signs * _at_least(xp, scale, reach)


def _far_outward(xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored) -> Stored:
    return _outward(xp, x, _far(xp, x, scale, reach, signs))


def _small_outward(xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored) -> Stored:
    return xp.where(scale * (GROWTH / TOO_SHORT) < reach, _outward(xp, x, signs * reach), 0)


def _squared_shares(xp: Any, x: Stored, slopes: Stored, median: float) -> list[Stored]:
    shares = xp.reshape(slopes * _scale(xp, x, median), (-1,))
    return [xp.real(xp.vecdot(shares, shares)) if xp is np else shares @ shares]


def _balanced(xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored, slopes: Stored, goal: float) -> Stored:
    return signs * xp.minimum(length_for_share(xp, scale, reach, slopes, goal), GROWTH * scale)


def _weak_outward(
    xp: Any, x: Stored, scale: Stored, reach: float, signs: Stored, slopes: Stored, goal: float
) -> Stored:
    wanted = length_for_share(xp, scale, reach, slopes, goal)
    return xp.where(wanted > TOO_SHORT * GROWTH * scale, _outward(xp, x, signs * wanted), 0)


def _sizes(xp: Any, value: Stored, change: Stored, step: float) -> Stored:
    sizes = xp.abs(value) + xp.abs(change) / step
    return where_finite(xp, sizes, sizes)


def _least_and_mean(xp: Any, terms: Stored) -> list[Stored]:
    return [xp.min(xp.where(terms > 0, terms, math.inf)), xp.mean(terms)]


def _weights(xp: Any, cotangent: Stored, terms: Stored, floor: float, least: float) -> Stored:
    return cotangent * _at_least(xp, least / _at_least(xp, terms, floor), LEAST_WEIGHT)
