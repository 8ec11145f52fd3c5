"""What a rule gives along a direction, in either mode, and its residual against an estimate.

A rule's result is a vector of rows. In forward mode each row is one output's tangent. In reverse mode each row is the
slope of a weighted sum of outputs, which one gradient gives for every direction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from .bisection import bisect, heaviest, restricted
from .differences import key
from .estimates import Estimate
from .formats import FORMATS, Mask, Table, Vector, finite, largest, norm, norms, power_of_two
from .function import Blocks, Function, block_max, block_of, expand, starts, typical

MOST_GROUPS = 8  # Each group of outputs costs a gradient, so more output blocks than this form one group.
MOST_SEPARATE_BLOCKS = 8  # An input block's share costs a JVP, so it is measured for at most this many blocks.
MOST_SEPARATE_ENTRIES = 8  # In a larger block, bisection finds the steepest entry with fewer JVPs than trying each.
MOST_CACHED = 2**24  # Cached results hold about this many entries, so that a long search does not fill the memory.


@dataclass(frozen=True)
class LinearMap:
    """A JVP or a VJP between flat vectors."""

    apply: Callable[[Vector], Vector]
    noise: Callable[[Vector], Vector]  # Rounding may move each entry of the result this far.
    forward: bool
    moved: Callable[[Vector, Vector], Vector]  # This applies the map after a step, and is NaN outside the domain.


@dataclass(frozen=True)
class Residual:
    """For each row: the rule's result, and the range that it should lie in, which is wide only at a kink."""

    got: Vector
    centre: Vector
    width: Vector
    error: Vector
    valid: Mask
    outputs: Mask  # These outputs were taken into account.
    noise: Callable[[Mask], Vector]  # The rule's own rounding costs calls, so it is measured only in the given rows.

    @cached_property
    def gaps(self) -> Vector:
        return np.where(self.valid, np.maximum(np.abs(self.got - self.centre) - self.width, 0.0), 0.0)

    @cached_property
    def size(self) -> Vector:
        return np.abs(self.centre) + self.width

    def beyond(self, allowed: Vector) -> Mask:
        """The rows whose gap is more than that, and more than the rule's rounding explains."""
        outside = self.gaps > allowed
        return self.gaps > allowed + self.noise(outside) if outside.any() else outside


def output_groups(f: Function) -> Blocks:
    """The sets of outputs that get a resolution each, and in reverse mode a gradient each."""
    return f.outputs if len(f.outputs) <= MOST_GROUPS else [slice(0, f.y.size)]


class Derivative(ABC):
    def __init__(self, f: Function, rule: LinearMap) -> None:
        self.f, self.rule, self.groups = f, rule, output_groups(f)
        self._results: dict[int, Vector] = {}
        self._noises: dict[int, Vector] = {}

    def _apply(self, direction: Vector) -> Vector:
        """The rule always gets a direction of ordinary size, since the `linearity` check judges the extreme ones."""
        if (name := key(direction)) not in self._results:
            unit = power_of_two(largest(direction))
            if len(self._results) * direction.size > MOST_CACHED:
                self._results.clear()
            self._results[name] = self.rule.apply(direction / unit) * unit
        return self._results[name]

    def _noise(self, direction: Vector) -> Vector:
        if (name := key(direction)) not in self._noises:
            unit = power_of_two(largest(direction))
            self._noises[name] = self.rule.noise(direction / unit) * unit
        return self._noises[name]

    def residual(self, direction: Vector, estimate: Estimate, outputs: Mask) -> Residual:
        """Against the estimate, or against its other plateau if that fits better."""
        got = self.claimed(direction, outputs)
        valid = np.isfinite(got) & (self.total(outputs * 1.0, outputs) > 0)
        noise = partial(self.noise, direction, outputs)
        residuals = []
        for plateau in filter(None, (estimate, estimate.other)):
            centre, error = self.project(plateau.value, outputs), self.spread(plateau.error, outputs)
            width = self.total(np.abs(plateau.right - plateau.left) / 2, outputs)
            residuals.append(Residual(got, centre, width, error, valid, outputs, noise))
        first, last = residuals[0], residuals[-1]
        better = last.gaps - last.error < np.where(first.gaps > first.error, first.gaps - first.error, -np.inf)
        if not better.any():
            return first
        centre, width = np.where(better, last.centre, first.centre), np.where(better, last.width, first.width)
        return replace(first, centre=centre, width=width, error=np.where(better, last.error, first.error))

    @abstractmethod
    def claimed(self, direction: Vector, outputs: Mask | None = None) -> Vector:
        """The rule's slope of each row along the direction."""

    @abstractmethod
    def claimed_after(self, step: Vector, direction: Vector, outputs: Mask, row: int) -> float:
        """What `claimed` gives for one row at a displaced point."""

    @abstractmethod
    def noise(self, direction: Vector, outputs: Mask, rows: Mask) -> Vector:
        """The rounding of `claimed`."""

    @abstractmethod
    def project(self, slopes: Vector, outputs: Mask | None = None) -> Vector:
        """The rows' slopes, from those of the outputs."""

    @abstractmethod
    def total(self, sizes: Vector, outputs: Mask | None = None) -> Vector:
        """A bound for each row, from a bound for each output."""

    @abstractmethod
    def spread(self, errors: Vector, outputs: Mask | None = None) -> Vector:
        """The error of each row, from independent errors of the outputs."""

    @abstractmethod
    def by_group(self, values: Vector) -> Vector:
        """The largest of the rows' values in each group of outputs."""

    @abstractmethod
    def by_row(self, values: Vector) -> Vector:
        """For each row, the value of its group."""

    @abstractmethod
    def outputs_of(self, row: int) -> slice: ...

    @abstractmethod
    def shares(self, direction: Vector) -> Table:
        """For each group of outputs and each input block, the largest term of `claimed`."""

    @abstractmethod
    def steepest(self, block: int) -> Vector:
        """For each group of outputs, about the largest entry of its derivative in an input block."""

    @abstractmethod
    def largest_term(self, direction: Vector, rows: slice) -> int:
        """The entry of the direction that contributes most to these rows, or nearly."""

    @abstractmethod
    def isolated(self, direction: Vector, estimate: Estimate, residual: Residual, row: int) -> Iterator[Derivative]:
        """The derivatives at ordinary directions, of which one must confirm that the row is wrong."""


class Tangents(Derivative):
    def __init__(self, f: Function, rule: LinearMap) -> None:
        super().__init__(f, rule)
        self._steepest: dict[int, Vector] = {}

    def claimed(self, direction: Vector, outputs: Mask | None = None) -> Vector:
        return self._apply(direction)

    def claimed_after(self, step: Vector, direction: Vector, outputs: Mask, row: int) -> float:
        unit = power_of_two(largest(direction))
        return float(self.rule.moved(step, direction / unit)[row] * unit)

    def noise(self, direction: Vector, outputs: Mask, rows: Mask) -> Vector:
        return self._noise(direction)

    def project(self, slopes: Vector, outputs: Mask | None = None) -> Vector:
        return slopes if outputs is None else np.where(outputs, slopes, 0.0)

    total = spread = project  # type: ignore[assignment]

    def by_group(self, values: Vector) -> Vector:
        return block_max(values, self.groups)

    def by_row(self, values: Vector) -> Vector:
        return expand(values, self.groups)

    def outputs_of(self, row: int) -> slice:
        return slice(row, row + 1)

    def shares(self, direction: Vector) -> Table:
        """A JVP shows one block's share only by a call of its own, so many blocks are each credited with the sum."""
        moved = block_max(np.abs(direction), self.f.inputs) > 0
        if np.count_nonzero(moved) > MOST_SEPARATE_BLOCKS:
            return np.outer(self.by_group(np.abs(finite(self._apply(direction)))), moved)
        shares = np.zeros((len(self.groups), moved.size))
        for block in map(int, np.flatnonzero(moved)):
            alone = restricted(direction, self.f.inputs[block])
            shares[:, block] = self.by_group(np.abs(finite(self._apply(alone))))
        return shares

    def steepest(self, block: int) -> Vector:
        if block not in self._steepest:
            f, span = self.f, self.f.inputs[block]
            alone = f.within(block)
            entries = np.flatnonzero(alone).tolist()
            if span.stop - span.start > MOST_SEPARATE_ENTRIES and entries:
                entries = [self.largest_term(alone, group) for group in self.groups]
            slopes = (np.abs(finite(self._apply(f.unit(entry))) / f.units[entry]) for entry in entries)
            self._steepest[block] = self.by_group(reduce(np.maximum, slopes, np.zeros(f.y.size)))
        return self._steepest[block]

    def largest_term(self, direction: Vector, rows: slice) -> int:
        return heaviest(np.flatnonzero(direction), lambda half: largest(self._apply(restricted(direction, half))[rows]))

    def isolated(self, direction: Vector, estimate: Estimate, residual: Residual, row: int) -> Iterator[Derivative]:
        yield self


class Gradients(Derivative):
    """`sizes` are those of the outputs, whose inverses weight the cotangent so that none drowns another."""

    def __init__(
        self,
        f: Function,
        rule: LinearMap,
        sizes: Vector | None = None,
        rows: Blocks | None = None,
        beside: Gradients | None = None,  # Its rows hold these among others, and so set the scale of a block.
    ) -> None:
        super().__init__(f, rule)
        self.rows, self._beside, self._weighted = rows or self.groups, beside, sizes is not None
        self._groups = np.array([block_of(row.start, self.groups) for row in self.rows])
        self.cotangent = f.cotangent.copy()
        if sizes is not None:
            for row in self.rows:
                positive = sizes[row] if sizes[row].all() else np.where(sizes[row] > 0, sizes[row], typical(sizes[row]))
                # Powers of two keep the weights exact, and half of the exponents are left for the rule's own products.
                exponents = np.frexp(positive)[1]
                self.cotangent[row] = np.ldexp(f.cotangent[row], np.maximum(exponents.min() - exponents, self._lowest))
        self._matrices: dict[int | None, Table] = {}

    @property
    def _lowest(self) -> int:
        return max(form.lowest for form in FORMATS.values() if 2.0**-form.bits == self.f.epsilon) // 2

    def weights(self, row: int, outputs: Mask | None) -> Vector:
        span, weights = self.rows[row], np.zeros(self.f.y.size)
        weights[span] = self.cotangent[span] if outputs is None else np.where(outputs[span], self.cotangent[span], 0.0)
        return weights

    def matrix(self, outputs: Mask | None = None) -> Table:
        """The gradient of each row."""
        if (name := None if outputs is None or outputs.all() else key(outputs)) not in self._matrices:
            weights = (self.weights(row, outputs) for row in range(len(self.rows)))
            self._matrices[name] = np.stack([self._apply(w) if w.any() else np.zeros(self.f.x.size) for w in weights])
        return self._matrices[name]

    def claimed(self, direction: Vector, outputs: Mask | None = None) -> Vector:
        if np.isfinite(slopes := self.matrix(outputs) @ direction).all():
            return np.asarray(slopes)
        # An entry that does not move takes no part, even if its gradient is not finite.
        return np.asarray(self.matrix(outputs)[:, direction != 0] @ direction[direction != 0])

    def claimed_after(self, step: Vector, direction: Vector, outputs: Mask, row: int) -> float:
        return float(finite(self.rule.moved(step, self.weights(row, outputs))) @ direction)

    def noise(self, direction: Vector, outputs: Mask, rows: Mask) -> Vector:
        noises = np.zeros(rows.size)
        for row in map(int, np.flatnonzero(rows)):
            if (weights := self.weights(row, outputs)).any():
                noises[row] = norm(self._noise(weights) * direction)
        return noises

    def _terms(self, values: Vector, outputs: Mask | None) -> tuple[Vector, list[int]]:
        span = slice(self.rows[0].start, self.rows[-1].stop)
        terms = self.cotangent[span] * values[span]
        firsts = [start - span.start for start in starts(self.rows)]
        return terms if outputs is None else np.where(outputs[span], terms, 0.0), firsts

    def project(self, slopes: Vector, outputs: Mask | None = None) -> Vector:
        return np.add.reduceat(*self._terms(slopes, outputs))

    def total(self, sizes: Vector, outputs: Mask | None = None) -> Vector:
        terms, firsts = self._terms(sizes, outputs)
        return np.add.reduceat(np.abs(terms), firsts)

    def spread(self, errors: Vector, outputs: Mask | None = None) -> Vector:
        terms, firsts = self._terms(errors, outputs)
        return np.abs(terms) if len(firsts) == terms.size else norms(terms, firsts)

    def by_group(self, values: Vector) -> Vector:
        most = np.zeros((len(self.groups), *values.shape[1:]))
        np.maximum.at(most, self._groups, values)
        return most

    def by_row(self, values: Vector) -> Vector:
        return np.asarray(values[self._groups])

    def outputs_of(self, row: int) -> slice:
        return self.rows[row]

    def shares(self, direction: Vector) -> Table:
        return self.by_group(block_max(np.abs(finite(self.matrix()) * direction), self.f.inputs))

    @cached_property
    def _steepest(self) -> Table:
        steepest = self.shares(np.ones(self.f.x.size))
        return steepest if self._beside is None else np.maximum(steepest, self._beside._steepest)

    def steepest(self, block: int) -> Vector:
        return self._steepest[:, block]

    def largest_term(self, direction: Vector, rows: slice) -> int:
        terms = np.abs(finite(self.matrix()[rows]) * direction).max(axis=0)
        return int(np.argmax(np.where(direction != 0, terms, -1.0)))

    @cached_property
    def plain(self) -> Gradients:
        return Gradients(self.f, self.rule) if self._weighted else self

    def isolated(self, direction: Vector, estimate: Estimate, residual: Residual, row: int) -> Iterator[Derivative]:
        """One output alone, and then the plain cotangent, at which a rule that is not linear can be wrong instead."""
        if self.rows[row].stop - self.rows[row].start == 1:
            yield self
            return
        weights = self.weights(row, residual.outputs & estimate.smooth)
        moved = direction != 0

        def gap(chosen: Vector) -> float:
            true = np.where(chosen != 0, estimate.value, 0.0)
            return float(finite(self._apply(chosen))[moved] @ direction[moved] - chosen @ true)

        for candidates in (weights * estimate.moves, weights * ~estimate.moves):
            if candidates.any():
                output = bisect(candidates, gap)
                yield Gradients(self.f, self.rule, rows=[slice(output, output + 1)], beside=self.plain)
        yield self.plain
