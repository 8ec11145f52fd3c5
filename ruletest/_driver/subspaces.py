"""Finds the directions that a function is meant for, where those are not all: symmetric ones, or along a surface."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend.guard import OutOfTime, Raised, attempt
from .._checks import Target
from .._function import Evaluator, Leaf
from .._function.case import TangentSpace
from .._function.leaves import joined
from .._numerics.formats import DOUBLE, Host, epsilon, largest
from .._numerics.quotients import STEP
from .._truth.directional import MOST_RULE_INPUTS, is_large, is_network

SYMMETRY_ROUNDINGS = 16  # Each product in the sum that made a symmetric entry may have left so many roundings.
MOST_ASYMMETRY = 1 / 64  # Even in 16 bits, a matrix that is further from its transpose than this is not symmetric.
ASYMMETRIC_STEP = 1 / 16  # A step of this share of a matrix shows plainly whether the function reads it.
IGNORED_ROUNDINGS = 256  # A function that ignores a step changes by at most so many roundings.
CONFINEMENT_GROWTH = 1 / 4  # In a narrower dtype, a step that shows must grow as this power of the rounding.
SURFACE_STEP = 2.0**-16  # A function on a surface tolerates rounding, and must refuse a step of this share off it.
OFF_SURFACE = (
    "The function refuses every step off the point, as one that is defined only on a surface does. "
    "Check it through a parametrisation of that surface."
)


def _within(target: Target, chosen: Sequence[int], space: TangentSpace) -> tuple[Target, str]:
    own = target.own
    spaces = [space if i in chosen else old for i, old in enumerate(own.tangent_spaces)]
    return replace(target, own=replace(own, tangent_spaces=spaces)), ", ".join(own.inputs[i].path for i in chosen)


def _value_after(evaluator: Evaluator, index: int, step: Host) -> Host | Raised:
    """The value with one input moved."""
    point = [np.asarray(x + step) if i == index else x for i, x in enumerate(evaluator.point)]
    return attempt(lambda: joined(evaluator.evaluate(point)))


def _hermitian(matrix: Host) -> Any:
    return (matrix + matrix.conj().mT) / 2


def _is_hermitian(own: Evaluator, x: Host, leaf: Leaf) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < (1 if leaf.complex else 2):
        return False
    share = min(SYMMETRY_ROUNDINGS * x.shape[-1] * epsilon(leaf.dtype), MOST_ASYMMETRY)
    return own.space.largest(x - _hermitian(x)) <= share * own.space.largest(x)


def _is_for_hermitian(evaluator: Evaluator, index: int) -> bool:
    """Whether the function ignores a triangle of that input, or symmetrises it, or refuses any other."""
    step = evaluator.directions("forward")[index] * (largest(evaluator.point[index]) or 1.0) * ASYMMETRIC_STEP
    centre = joined(evaluator.value)

    def change(step: Host) -> float:
        value = _value_after(evaluator, index, step)
        return 0.0 if isinstance(value, Raised) or np.isnan(value).any() else largest(value - centre)

    least = min(map(change, (np.triu(step, 1), np.tril(step, -1), step - _hermitian(step))))
    return least <= IGNORED_ROUNDINGS * evaluator.epsilon * max(largest(centre), change(_hermitian(step)))


def _free_hermitian(target: Target) -> list[int]:
    """The inputs that are symmetric or Hermitian, and have no tangent space yet."""
    own = target.own
    if target.case.spaces is not None:
        return []
    pairs = enumerate(zip(own.point, own.inputs, strict=True))
    return [i for i, (x, leaf) in pairs if own.tangent_spaces[i] is None and _is_hermitian(own, x, leaf)]


def symmetric(target: Target) -> Iterator[tuple[Target, str]]:
    """A gradient that is not symmetric would move the matrix off the symmetric ones, so it must be right there too."""
    own, chosen = target.own, _free_hermitian(target)[:MOST_RULE_INPUTS]
    if chosen and not own.refusal("reverse"):
        gradients = target.truth.widest("reverse").sample("reverse").derivative
        chosen = [i for i in chosen if _is_hermitian(own, gradients[i], replace(own.inputs[i], dtype="bfloat16"))]
    if chosen := [i for i in chosen if _is_for_hermitian(target.truth.evaluator(None).on_host, i)]:
        restricted, paths = _within(target, chosen, _hermitian)
        yield restricted, f"{paths}: symmetric, and the rule is right along symmetric directions only"


def built_symmetric(target: Target) -> Iterator[tuple[Target, str]]:
    """A program that builds a symmetric matrix moves it symmetrically. A diagonal or constant one may be a weight."""
    matrices = {i: target.own.space.to_host(target.own.point[i]) for i in _free_hermitian(target)}
    if chosen := [i for i, x in matrices.items() if np.triu(x, 1).any() and (x != x.flat[0]).any()]:
        restricted, paths = _within(target, chosen, _hermitian)
        yield (
            restricted,
            f"The program gave a symmetric {paths}, and the rule is right along symmetric directions only.",
        )


def _confined(target: Target) -> list[int]:
    """The inputs in which the function raises at a short step, to both sides and in more than one entry."""
    confined: list[int] = []
    if target.case.spaces is not None or is_network(target.own) or is_large(target.own):
        return confined
    wide = target.truth.evaluator(None).on_host
    with suppress(OutOfTime):  # This must not cost a failure that has been shown.
        for i, x in enumerate(wide.point):
            length = STEP * (wide.epsilon / DOUBLE) ** CONFINEMENT_GROWTH * (largest(x) or 1.0)
            ends = [length * (np.arange(x.size) == entry).reshape(x.shape) for entry in (0, x.size - 1)]
            values = (_value_after(wide, i, side * step) for step in ends for side in (1, -1))
            if x.size > 1 and wide.tangent_spaces[i] is None and all(isinstance(y, Raised) for y in values):
                confined.append(i)
    return confined


def surface(target: Target) -> Iterator[tuple[Target, str]]:
    """The planes of a constant sum are the surfaces on which a straight step stays."""
    if not (chosen := _confined(target)):
        return
    wide = target.truth.evaluator(None).on_host
    for axis in (-1, None):

        def space(step: Host, axis: int | None = axis) -> Host:
            return np.asarray(step - step.mean(axis, keepdims=True))

        steps = ((i, SURFACE_STEP * largest(wide.point[i]) * space(wide.directions("forward")[i])) for i in chosen)
        if all(step.any() and not isinstance(_value_after(wide, i, step), Raised) for i, step in steps):
            restricted, paths = _within(target.on_host(), chosen, space)
            yield restricted, f"{paths}: the function refuses another sum, so it was judged along steps that keep it"


def off_surface(target: Target) -> str:
    """Why finite differences can decide nothing, if the function refuses every step."""
    return OFF_SURFACE if _confined(target) else ""
