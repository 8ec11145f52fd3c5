"""A derivative is linear in its tangents or cotangents: at any scale, in sums, at zero, and one at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any

from .._function import Directions, Evaluator, Leaf, Mode, Stored, derivative_name, direction_name
from .._numerics.formats import DOUBLE, EIGHT_BITS, FORMATS
from .._truth import Comparison, Noise, compare
from .._truth.directional import only
from ._check import Check, Outcome, Violation, warning
from ._target import Target

MOST_PARTS = 8  # Beyond this many directions, they are given in groups and not one at a time.
PART = 3 / 8  # A single narrow number is split into this share and the rest.
NEGLIGIBLE_ROUNDINGS = 16  # A derivative below this many roundings of the largest array may underflow without harm.
HEADROOM = 0.3  # This share of the exponents' range is kept free for the rule's intermediate results.
ORDINARY = (
    16  # A mean over a batch shrinks a cotangent by about this many powers of two, and a scaled loss enlarges it.
)


def each_mode(target: Target, mode: Mode) -> Iterator[Outcome]:
    own, xp = target.own, target.own.space.xp
    directions, base, name = own.directions(mode), own.sample(mode).derivative, direction_name(mode)

    def against_base(
        got: Sequence[Stored], label: str, advice: str, *used: Directions, factor: float = 1.0
    ) -> Comparison:
        others = (
            Noise(own, mode, direction, then=lambda result: [each / factor for each in result]) for direction in used
        )
        noise = reduce(add, others, Noise.of(own, mode))
        return compare(own, mode, got, base, (label, "expected"), noise, advice=advice)

    def scaled_by(exponent: int) -> Comparison:
        factor = -(2.0**exponent)
        scaled = [factor * direction for direction in directions]
        # An entry outside the normal range, before or after, says nothing.
        triples = zip(own.derive(mode, scaled), base, own.targets(mode), strict=True)
        got = [xp.where(_subnormal(min(1, -factor) * b, leaf), b, d / factor) for d, b, leaf in triples]
        advice = f"The rule is not linear in its {name}: look for a clip, a threshold, or a {name} that is not used."
        return against_base(got, f"at {factor:.0e} times the {name}, rescaled,", advice, scaled, factor=factor)

    for exponent in _exponents(own, base):
        comparison = scaled_by(exponent)
        if comparison.fault and own.arithmetic.name in EIGHT_BITS:
            yield warning(
                comparison, f"The rule rounds to 8 bits, and needs a {name} of the size that its scale is for:"
            )
            continue
        if comparison.fault and abs(exponent) > ORDINARY:
            extreme, comparison = comparison, scaled_by(int(math.copysign(ORDINARY, exponent)))
            if not comparison.fault:
                words = f"The rule is right for a {name} of ordinary size, but loses an extreme one"
                yield Violation(f"{words}: {extreme.fault.splitlines()[0]}", fragile=True)
        yield comparison

    nothing = own.derive(mode, [xp.zeros_like(direction) for direction in directions])
    advice = f"A zero {name} must give a zero {derivative_name(mode)}."
    yield against_base(list(map(xp.add, base, nothing)), f"plus that for a zero {name}", advice)

    # The parts of a single number have its sign, or their roundings would be a large bias in what is left of them.
    drawn = zip(own.draw(mode, own.rng("linearity")), directions, own.sources(mode), strict=True)
    others = [
        own.space.rounded(PART * direction, leaf.dtype) if leaf.size == 1 and own.epsilon > DOUBLE else other
        for other, direction, leaf in drawn
    ]
    rest = [direction - other for direction, other in zip(directions, others, strict=True)]
    advice = f"The rule is not additive in its {name}."
    yield against_base(_summed(own, mode, [others, rest]), "in two parts", advice, others, rest)

    if (count := min(len(directions), MOST_PARTS)) > 1:
        alone = [only(directions, range(turn, len(directions), count)) for turn in range(count)]
        # An absent direction spares a product of zero and infinity that a present one meets, or the reverse.
        got = [xp.where(xp.isfinite(d), d, b) for d, b in zip(_summed(own, mode, alone), base, strict=True)]
        advice = f"The rule treats an absent {name} otherwise than a zero, or lets one overwrite another's share."
        yield against_base(got, f"one {name} at a time", advice, *alone)


def _subnormal(values: Stored, leaf: Leaf) -> Any:
    return (values != 0) & (abs(values) < 2.0 ** FORMATS[leaf.dtype].lowest)


def _summed(own: Evaluator, mode: Mode, shares: Sequence[Directions]) -> list[Stored]:
    return [reduce(add, parts) for parts in zip(*(own.derive(mode, directions) for directions in shares), strict=True)]


def _exponents(own: Evaluator, base: Sequence[Stored]) -> list[int]:
    """The tiniest and the hugest powers of two that keep everything within the normal range."""
    # The range of float32 binds float64 too, which may compute in float32 inside.
    formats = [FORMATS[dtype] for dtype in {"float32", *(leaf.dtype for leaf in (*own.inputs, *own.outputs))}]
    lowest, highest = max(form.lowest for form in formats), min(form.highest for form in formats)
    sizes = [math.log2(size) for size in map(own.space.largest, (*base, *own.point, *own.value)) if size]
    floor = max(sizes, default=0.0) + math.log2(NEGLIGIBLE_ROUNDINGS * own.epsilon)
    tiny = lowest * (1 - HEADROOM) - min(0, *(max(size, min(floor, 0)) for size in sizes), 0) * 2
    huge = highest * (1 - HEADROOM) - max(0, *sizes, 0) * 2
    return sorted({math.ceil(min(tiny, -1)), math.floor(max(huge, 1))}, key=abs)


CHECK = Check("linearity", each_mode=each_mode, doing="with another tangent or cotangent the rule")
