"""An evaluator as the callables between flat real vectors that the numerics take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._backend.guard import Raised, attempt
from .._function import Directions, Evaluator, Leaf, Mode
from .._function.leaves import joined, spans, split
from .._numerics.formats import SINGLE, Host, Vector, epsilon, finite, largest
from .._numerics.function import Function, block_of, expand
from .._numerics.residuals import LinearMap
from .noise import Noise

COMPILED_ROUNDINGS = 2**14  # A compiler reorders sums, which can move a result that cancels by this many roundings.
COMPILED_FLOAT32 = 16 * SINGLE  # It may also drop or fuse roundings to float32 inside the function.


class Blocks:
    """The leaves that are not empty, which the numerics know as blocks of one vector."""

    def __init__(self, every: Sequence[Leaf]) -> None:
        self.leaves = [leaf for leaf in every if leaf.size]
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


def same_compiled(compiled: Vector, eager: Vector, rounding: float) -> bool:
    """Whether compiling has changed a value by no more than rounding, which may be that of float32 inside."""
    share = max(COMPILED_ROUNDINGS * rounding, COMPILED_FLOAT32)
    return bool(np.isclose(compiled, eager, rtol=0, atol=share * largest(eager), equal_nan=True).all())


class Evaluations:
    """Many values of one function near its point. A spec's function is compiled once that is worth it."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.is_finite = all(map(evaluator.space.is_finite, evaluator.value))
        self._chosen: Evaluator | None = None

    @cached_property
    def _eager(self) -> Evaluator:
        """Each value is used before the next call, so it needs no copy."""
        return replace(self.evaluator, trusted=True, known_value=self.evaluator.value)

    def current(self) -> Evaluator:
        """The evaluator for one more call. Compiled code rounds otherwise, so only changes from its own value count."""
        evaluator, jit = self.evaluator, self.evaluator.jit
        if jit and not (self._chosen or evaluator.compiled) and (program := jit.get(evaluator.backend, evaluator.f)):
            twin = evaluator.computing(program)
            if isinstance(centre := attempt(lambda: joined(twin.on_host.value)), Raised):
                jit.give_up()
                self._chosen = self._eager
            else:
                is_same = same_compiled(centre, joined(evaluator.on_host.value), twin.epsilon)
                self._chosen = twin if is_same else self._eager
        return self._chosen or self._eager


class VectorFunction:
    """The evaluator must be on the host."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.evaluations = evaluator, Evaluations(evaluator)
        self.inputs, self.outputs = Blocks(evaluator.inputs), Blocks(evaluator.outputs)
        self.objection: Raised | None = None  # This is the latest exception at a displaced point.
        self.x, self.y = joined(evaluator.point), joined(evaluator.value)
        leaves, blocks = self.outputs.leaves, self.outputs.spans
        self.function = Function(
            self.displaced,
            self.x,
            self.y,
            _moduli(evaluator.point),
            _moduli(evaluator.value),
            self.inputs.spans,
            blocks,
            max((leaf.dtype for leaf in self.inputs.leaves), key=epsilon),
            expand([epsilon(leaf.dtype) for leaf in leaves], blocks),
            [block for leaf, block in zip(leaves, blocks, strict=True) if leaf.complex],
            joined(evaluator.directions("forward")),
            joined(evaluator.directions("reverse")),
            accuracy=evaluator.accuracy,
            unseen=evaluator.unseen,
            cancelled=evaluator.cancelled,
            coarsest=evaluator.coarsest,
        )

    def displaced(self, step: Vector) -> Vector:
        """The outputs at a displaced point. Where the function refuses that, it is outside the domain."""
        evaluator = self.evaluations.current()
        if any(evaluator.tangent_spaces):
            step = joined([evaluator.project(i, part) for i, part in enumerate(self.inputs.split(step))])
        if isinstance(value := attempt(lambda: joined(evaluator.evaluate(self.inputs.split(self.x + step)))), Raised):
            self.objection = value
            return np.full(self.y.size, np.nan)
        if evaluator.value is self.evaluator.value:
            return value
        centre = joined(evaluator.value)  # No change must give the very bits of `y`.
        return np.where(np.isfinite(centre), (value - centre) + self.y, value)


def rule_of(evaluator: Evaluator, mode: Mode) -> LinearMap:
    """An evaluator's JVP or VJP, between flat vectors."""

    def present(vector: Vector) -> Directions:
        return [part if part.any() else None for part in split(vector, evaluator.sources(mode))]

    def apply(vector: Vector) -> Vector:
        # Each choice of absent directions is another program. Zeros give the same, unless they meet an infinity.
        if mode == "forward" or evaluator.compiled:
            result = joined(evaluator.derive(mode, split(vector, evaluator.sources(mode))))
            if np.isfinite(result).all() or all(part is not None for part in present(vector)):
                return result
        return joined(evaluator.derive(mode, present(vector)))

    def noise(vector: Vector) -> Vector:
        return np.concatenate(Noise(evaluator, mode, present(vector)).per_entry())

    def moved(step: Vector, vector: Vector) -> Vector:
        result = attempt(lambda: rule_of(evaluator.moved(split(step, evaluator.inputs)), mode).apply(vector))
        size = sum(leaf.size for leaf in evaluator.targets(mode))
        return np.full(size, np.nan) if isinstance(result, Raised) else result

    return LinearMap(apply, noise, mode == "forward", moved)


def _moduli(hosts: Sequence[Host]) -> Vector:
    """Both parts of a complex number round on the scale of its modulus."""
    return finite(joined([np.abs(host) * (1 + 1j) if host.dtype.kind == "c" else np.abs(host) for host in hosts]))
