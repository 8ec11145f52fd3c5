"""Names a cause only after testing it: the rule, mended in that way, must match at the entry and along a direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from .._backend.guard import attempt
from .._function import Leaf
from .._numerics.differences import Differences
from .._numerics.findings import Mismatch
from .._numerics.formats import Mask, Vector, largest
from .._numerics.function import block_of
from .._numerics.residuals import Derivative, Gradients, LinearMap, Residual, Tangents
from .._numerics.tolerances import RELATIVE_TOLERANCE
from .vectors import VectorFunction
from .words import missing_derivative

RULE_ROUNDINGS = 16  # In a narrow dtype, a right rule may be off by this many roundings.
SMALLEST_SIZE = 2.0**-14  # A slope below this share of the largest may be a cancellation, and is held to that share.
MOST_LISTED = 32  # Each entry of a gradient costs a quotient, so the wrong ones are listed only in a block this small.
SOLE_ERROR = 4  # An entry is called the only wrong one if its gap is this many times what the others could hide.
PLAIN_ERRORS = 128  # A plain quotient may be off by this many error estimates of an extrapolated one.
IMPROVEMENT = 32  # A mend must shrink the gap by this factor, or it may fit by chance.
MOST_SWAPPED = 8  # Each swap of two arguments costs calls of the rule, so none is tried among more than this many.
OTHER_ENTRIES = 64  # Other entries test a factor only if their slope is this many times the allowed error.
LARGEST_DENOMINATOR = 16  # A fraction with a larger denominator is no likely slip in a formula.
FRACTION_ERROR = 2.0**-10  # A factor that is further than this share from a simple fraction is near it by chance.

Map = Callable[[Vector], Vector]


class Diagnosis:
    """A mismatch, seen through the one input block and the one output block that it lies in."""

    def __init__(self, vectors: VectorFunction, differences: Differences, mismatch: Mismatch) -> None:
        self.vectors, self.differences, self.mismatch = vectors, differences, mismatch
        self.f, self.rule = differences.f, mismatch.derivative.rule
        output = block_of(mismatch.derivative.outputs_of(mismatch.row).start, self.f.outputs)
        self.inputs, self.outputs = self.f.inputs[mismatch.block], self.f.outputs[output]
        ends = (vectors.inputs.leaves[mismatch.block], self.inputs), (vectors.outputs.leaves[output], self.outputs)
        (self.source, self.source_span), (self.target, self.target_span) = ends if self.rule.forward else ends[::-1]
        self.kind = "tangent" if self.rule.forward else "gradient"
        self.direction = self.f.within(mismatch.block)
        self.derivative = self._derivative(self.rule)
        self.tolerance = max(RELATIVE_TOLERANCE, RULE_ROUNDINGS * self.f.epsilon)

    def _derivative(self, rule: LinearMap, rows: slice | None = None) -> Derivative:
        if rule.forward:
            return Tangents(self.f, rule)
        return Gradients(self.f, rule, None if rows else self.differences.uncertainty, [rows or self.outputs])

    @cached_property
    def result(self) -> Vector:
        """The tangent of the output block, or the gradient of the input block."""
        if isinstance(self.derivative, Gradients):
            return np.asarray(self.derivative.matrix()[0, self.inputs])
        return self.derivative.claimed(self.direction)[self.outputs]

    @property
    def _share(self) -> float:
        """The entry's move in the block's direction, over its move alone."""
        return float(self.direction[self.mismatch.entry] / self.mismatch.direction[self.mismatch.entry])

    def _along_block(self, derivative: Derivative) -> Residual:
        estimate, chosen = self.differences.estimate(self.direction), np.zeros(self.f.y.size, bool)
        chosen[self.outputs] = estimate.smooth[self.outputs]
        return derivative.residual(self.direction, estimate, chosen)

    def _allowed(self, residual: Residual, derivative: Derivative) -> Vector:
        size = residual.size
        if not self.rule.forward:
            size = np.maximum(size, derivative.shares(self.direction).max())
        return 2 * residual.error + self.tolerance * np.maximum(size, SMALLEST_SIZE * largest(size))

    def wrong_entries(self) -> tuple[Mask, bool]:
        """A mask over `result`, and whether every entry was judged."""
        derivative, mismatch, estimate = self.derivative, self.mismatch, self.differences.estimate(self.direction)
        residual, smooth = self._along_block(derivative), bool(estimate.smooth[self.outputs].all())
        if self.rule.forward:
            return residual.beyond(self._allowed(residual, derivative))[self.outputs], smooth
        entries = np.arange(self.inputs.start, self.inputs.stop)
        wrong = entries == mismatch.entry
        if mismatch.entry is None or not smooth:
            return wrong, False
        if entries.size > MOST_LISTED:  # The entry is the only one if the others together leave no gap.
            alone = derivative.residual(mismatch.direction, mismatch.estimate, residual.outputs)
            of_entry = (alone.got - alone.centre) * self._share
            allowed = self._allowed(residual, derivative) + 2 * alone.error
            return wrong, bool(
                np.abs(residual.got - residual.centre - of_entry) <= allowed < np.abs(of_entry) / SOLE_ERROR
            )
        units = [self.f.unit(int(entry)) for entry in entries]
        slopes = (self.differences.quotients(unit).slope(estimate.step) for unit in units)
        true = np.concatenate([derivative.project(slope, residual.outputs) for slope in slopes])
        gaps = np.abs(self.result * self.f.units[self.inputs] - true)
        rough = min(PLAIN_ERRORS * float(residual.error[0]), float(gaps[wrong][0]) / 2)
        return wrong | (gaps > np.maximum(rough, self.tolerance * np.abs(true))), True

    def cause(self) -> str:
        if not self.result.any():
            return missing_derivative(self.vectors.inputs.leaves[self.mismatch.block], self.kind)
        for words, mend in self._mends():
            if attempt(partial(self._fits, mend)) is True:  # A rule may refuse the altered direction.
                return words
        return ""

    def _fits(self, mend: Map) -> bool:
        mismatch, rule = self.mismatch, replace(self.rule, apply=mend)
        mended = self._derivative(rule)
        before, after = self._along_block(self.derivative), self._along_block(mended)
        if not after.valid.any() or (after.gaps > self._allowed(after, mended)).any():
            return False
        # A mend must do far better than chance, and than an error estimate within which any small result would do.
        left = max(largest(after.gaps), largest(after.error))
        if IMPROVEMENT * left > min(largest(before.gaps), largest(after.size)):
            return False
        if mismatch.entry is None:
            return True
        span, row = mismatch.derivative.outputs_of(mismatch.row), mismatch.row if rule.forward else 0
        was, there = (
            self._derivative(each, span).residual(mismatch.direction, mismatch.estimate, mismatch.residual.outputs)
            for each in (self.rule, rule)
        )
        return bool(there.gaps[row] <= 2 * there.error[row] + was.gaps[row] / IMPROVEMENT)

    def _mends(self) -> Iterator[tuple[str, Map]]:
        """The rule with each likely slip undone, and the words for that slip."""
        mismatch, apply, kind = self.mismatch, self.rule.apply, self.kind
        direction_kind = "tangent" if self.rule.forward else "cotangent"
        residual = mismatch.residual
        got, true, error = (float(values[mismatch.row]) for values in (residual.got, residual.centre, residual.error))
        if got and true:
            factor, error = got / true, 2 * error / abs(true) + RELATIVE_TOLERANCE
            fraction = _fraction(factor, error)
            if abs(factor + 1) <= error:
                words = "Everywhere the rule is the negative of the true value: look for a missing sign."
                yield words, lambda v: -apply(v)
            # One number is always some factor off, so a factor must be simple, or fit other entries too.
            if fraction or self._has_other_entries():
                yield _factor_words(factor, fraction), lambda v: apply(v) / factor

        source, target = _conjugate(self.source_span), _conjugate(self.target_span)
        if self.target.complex:
            yield f"The {kind} is the conjugate of the true one.", lambda v: target(apply(v))
        if self.source.complex:
            yield f"The rule is right for the conjugate of its {direction_kind}.", lambda v: apply(source(v))
        if self.source.complex and self.target.complex:
            words = "The rule's coefficients are the conjugates of the true ones: look for a missing or extra conj."
            yield words, lambda v: target(apply(source(v)))
        if flip_result := _transpose(self.target, self.target_span):
            yield f"The {kind} is the transpose of the true one.", lambda v: flip_result(apply(v))
        if flip_direction := _transpose(self.source, self.source_span):
            yield f"The rule is right for the transpose of its {direction_kind}.", lambda v: apply(flip_direction(v))

        leaves, leaf = self.vectors.inputs.leaves, self.vectors.inputs.leaves[mismatch.block]
        if not true or len(leaves) > MOST_SWAPPED:  # Any argument without effect would match a slope of zero.
            return
        for other, span in zip(leaves, self.f.inputs, strict=True):
            if other is not leaf and (other.shape, other.size) == (leaf.shape, leaf.size):
                words = (
                    f"The rule has the derivative in {leaf.path} where that in {other.path} belongs: they are swapped."
                )
                swap = _swap(self.inputs, span)
                yield words, _composed(apply, swap) if self.rule.forward else _composed(swap, apply)

    def _has_other_entries(self) -> bool:
        """Whether more than the mismatched entry of the Jacobian has a part in the slope along the block."""
        mismatch, whole = self.mismatch, self._along_block(self.derivative)
        of_entry = np.zeros(self.f.y.size)
        if mismatch.entry is not None:
            span = mismatch.derivative.outputs_of(mismatch.row)
            of_entry[span] = mismatch.estimate.value[span] * self._share
        rest = whole.centre - self.derivative.project(of_entry, whole.outputs)
        return bool((np.abs(rest) > OTHER_ENTRIES * self._allowed(whole, self.derivative)).any())


def _fraction(factor: float, error: float) -> Fraction | None:
    """A simple fraction that the factor equals, as far as it is known."""
    small = abs(factor) < 1
    near = Fraction(1 / factor if small else factor).limit_denominator(LARGEST_DENOMINATOR)
    near = 1 / near if small else near
    return near if near != 1 and abs(float(near) / factor - 1) <= min(error, FRACTION_ERROR) else None


def _factor_words(factor: float, fraction: Fraction | None) -> str:
    if fraction is None:
        return f"Everywhere the rule is {factor:.9g} times the true value: look for a wrong constant."
    advice = f"a missing factor of {1 / fraction}" if abs(fraction) < 1 else f"an extra factor of {fraction}"
    return f"Everywhere the rule is {float(fraction):.6g} times the true value: look for {advice}."


def _composed(outer: Map, inner: Map) -> Map:
    return lambda vector: outer(inner(vector))


def _within(span: slice, change: Map) -> Map:
    def changed(vector: Vector) -> Vector:
        vector = vector.copy()
        vector[span] = change(vector[span])
        return vector

    return changed


def _conjugate(span: slice) -> Map:
    return _within(span, lambda part: part * np.resize([1.0, -1.0], part.size))


def _transpose(leaf: Leaf, span: slice) -> Map | None:
    if len(leaf.shape) < 2 or not leaf.shape[-1] == leaf.shape[-2] > 1:
        return None
    return _within(span, lambda part: np.ascontiguousarray(leaf.shaped(part).mT).reshape(-1).view(np.float64))


def _swap(one: slice, other: slice) -> Map:
    return lambda vector: _within(one, lambda _: vector[other])(_within(other, lambda _: vector[one])(vector))
