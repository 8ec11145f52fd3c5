"""An evaluator as the callables between flat real vectors that the numerics take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._evaluator import Directions, Evaluator, Leaf, Mode
from .._evaluator.leaves import joined, spans, split
from .._guard import Raised, attempt
from .._numerics.formats import SINGLE, Host, Vector, epsilon, finite, largest
from .._numerics.function import Function, block_of, expand
from .._numerics.residuals import LinearMap
from .._numerics.tolerances import CANCELLATION, ROUNDINGS


class Blocks:
    """The leaves that are not empty, which the numerics know as blocks of one vector."""

    def __init__(self, every: Sequence[Leaf]) -> None:
        self.indices = [i for i, leaf in enumerate(every) if leaf.size]
        self.leaves = [every[i] for i in self.indices]
        self.spans = spans(self.leaves)
        self._every = list(zip(every, spans(every), strict=True))

    def entry(self, index: int) -> str:
        block = block_of(index, self.spans)
        return self.leaves[block].entry(index - self.spans[block].start)

    def split(self, vector: Vector) -> list[Host]:
        """The inverse of `joined`, with an array for every leaf."""
        return [leaf.shaped(vector[span]) for leaf, span in self._every]

    def path(self, span: slice) -> str:
        first, last = (self.leaves[block_of(index, self.spans)] for index in (span.start, span.stop - 1))
        return first.path if first is last else f"{first.path} ... {last.path}"


class Side(NamedTuple):
    """The arguments or the results of a function, each with a random direction."""

    blocks: Blocks
    values: Sequence[Host]
    directions: Sequence[Host]


def function_between(inputs: Side, outputs: Side, displaced: Callable[[Vector], Vector]) -> Function:
    leaves, blocks = outputs.blocks.leaves, outputs.blocks.spans
    return Function(
        displaced,
        joined(inputs.values),
        joined(outputs.values),
        _moduli(inputs.values),
        _moduli(outputs.values),
        inputs.blocks.spans,
        blocks,
        max((leaf.dtype for leaf in inputs.blocks.leaves), key=epsilon),
        expand([epsilon(leaf.dtype) for leaf in leaves], blocks),
        [block for leaf, block in zip(leaves, blocks, strict=True) if leaf.complex],
        joined(inputs.directions),
        joined(outputs.directions),
    )


def same_compiled(compiled: Vector, eager: Vector, rounding: float) -> bool:
    """Whether compiling has changed a value by no more than rounding, which may be that of float32 inside."""
    share = max(CANCELLATION * rounding, ROUNDINGS * SINGLE)
    return bool(np.isclose(compiled, eager, rtol=0, atol=share * largest(eager), equal_nan=True).all())


class VectorFunction:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.inputs, self.outputs = Blocks(evaluator.inputs), Blocks(evaluator.outputs)
        self.objection: Raised | None = None  # This is the latest exception at a displaced point.
        self._twin: tuple[Evaluator, Vector] | tuple[()] | None = None
        tangents, cotangents = evaluator.directions("forward"), evaluator.directions("reverse")
        inputs = Side(self.inputs, evaluator.point, tangents)
        plain = function_between(inputs, Side(self.outputs, evaluator.value, cotangents), self.displaced)
        self.function = replace(
            plain, accuracy=evaluator.accuracy, unseen=evaluator.unseen, cancelled=evaluator.cancelled
        )
        self.x, self.y = plain.x, plain.y

    def displaced(self, step: Vector) -> Vector:
        """The outputs at a displaced point. Where the function refuses that, it is outside the domain."""
        evaluator = self.evaluator
        if any(evaluator.spaces):
            step = joined([evaluator.project(i, part) for i, part in enumerate(self.inputs.split(step))])
        if isinstance(found := attempt(lambda: self._evaluate(self.inputs.split(self.x + step))), Raised):
            self.objection = found
            return np.full(self.y.size, np.nan)
        return found

    def _evaluate(self, point: Sequence[Host]) -> Vector:
        evaluator, jit = self.evaluator, self.evaluator.jit
        program = jit.get(evaluator.backend, evaluator.f) if jit and not evaluator.compiled else None
        if jit and program and self._twin is None:
            twin = evaluator.computing(program)
            if isinstance(centre := attempt(lambda: joined(twin.value)), Raised):
                jit.give_up()
            usable = not isinstance(centre, Raised) and same_compiled(centre, self.y, evaluator.epsilon)
            self._twin = (twin, joined(twin.value)) if usable else ()
        if not self._twin:
            return joined(evaluator.evaluate(point))
        twin, centre = self._twin
        value = joined(twin.evaluate(point))
        # Compiled code rounds otherwise, so only its changes count: no change must give the very bits of `y`.
        return np.where(np.isfinite(centre), (value - centre) + self.y, value)


def rule_of(evaluator: Evaluator, mode: Mode) -> LinearMap:
    def present(vector: Vector) -> Directions:
        return [part if part.any() else None for part in split(vector, evaluator.sources(mode))]

    def apply(vector: Vector) -> Vector:
        # Each choice of absent directions is another program. Zeros give the same, unless they meet an infinity.
        if mode == "forward" or evaluator.compiled:
            found = joined(evaluator.derive(mode, split(vector, evaluator.sources(mode))))
            if np.isfinite(found).all() or all(part is not None for part in present(vector)):
                return found
        return joined(evaluator.derive(mode, present(vector)))

    def noise(vector: Vector) -> Vector:
        return np.concatenate(evaluator.noise(mode, present(vector), pooled=False))

    def moved(step: Vector, vector: Vector) -> Vector:
        found = attempt(lambda: rule_of(evaluator.moved(split(step, evaluator.inputs)), mode).apply(vector))
        return (
            np.full(sum(leaf.size for leaf in evaluator.targets(mode)), np.nan) if isinstance(found, Raised) else found
        )

    return LinearMap(apply, noise, mode == "forward", moved)


def _moduli(hosts: Sequence[Host]) -> Vector:
    """Both parts of a complex number round on the scale of its modulus."""
    return finite(joined([np.abs(host) * (1 + 1j) if host.dtype.kind == "c" else np.abs(host) for host in hosts]))
