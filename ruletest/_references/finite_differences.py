"""Finite differences as a reference: at the point, and where that is not smooth, at the points around it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._evaluator import Evaluator, Mode, derivative_name
from .._evaluator.leaves import joined, split
from .._numerics import jacobian
from .._numerics.differences import Differences
from .._numerics.findings import Coverage, Mismatch
from .._numerics.formats import DOUBLE, SINGLE, Mask, Vector, largest
from .._numerics.residuals import output_groups
from .._numerics.tolerances import CANCELLATION, COARSEST, FEW, MARGIN, NEARBY, ROUNDINGS
from ._explanation import explain
from ._vectors import VectorFunction, rule_of
from .base import Comparison

KINK = "kink"
NARROW_DOUBT = "the rule is right at an ordinary point, and differs here by what float32 arithmetic inside could hide"


class FiniteDifferences:
    """The slopes of one evaluator's function. A Jacobian of up to `most_entries` columns is judged entry by entry."""

    def __init__(self, evaluator: Evaluator, most_entries: int = 0) -> None:
        self.evaluator, self.most_entries = evaluator, most_entries
        self.vectors = VectorFunction(evaluator)
        self.differences = Differences(self.vectors.function)
        self._comparisons: dict[tuple[Evaluator, Mode], Comparison] = {}

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        if mode is None:
            raise ValueError("Finite differences know derivatives, and no values.")
        if (candidate, mode) not in self._comparisons:
            self._comparisons[candidate, mode] = self._compare(candidate, mode)
        return self._comparisons[candidate, mode]

    @property
    def is_smooth(self) -> bool:
        return bool((self.differences.whole.smooth | self.differences.f.left_out).all())

    def _compare(self, candidate: Evaluator, mode: Mode) -> Comparison:
        y, leaves = self.vectors.y, self.vectors.inputs.leaves
        if not np.isfinite(y).any():
            return Comparison(doubt=self._no_value())
        blocks, faults, doubts = np.ones(len(leaves), bool), [], []
        while True:
            found = self._around(candidate, mode, blocks)
            if isinstance(found, Coverage):
                break
            where, mismatch = found
            blocks[mismatch.block] = False
            if where is self and self._may_be_rounding(candidate, mode, mismatch):
                doubts.append(f"In {leaves[mismatch.block].path}, {NARROW_DOUBT}.")
            else:
                faults.append(explain(where.vectors, where.differences, mismatch, nearby=where is not self))
            # Each further fault costs another search, which is worth it only among a few arguments.
            if not blocks.any() or len(leaves) > FEW or len(faults) == MARGIN - 1:
                break
        if faults:
            return replace(faults[0], fault="\n".join(fault.fault for fault in faults))
        if not isinstance(found, Coverage):
            return Comparison(doubt="\n".join(doubts))
        return self._summary(found, blocks, doubts, mode)

    def _verify(self, candidate: Evaluator, mode: Mode, blocks: Mask) -> Coverage | Mismatch:
        try:
            return jacobian.verify(self.differences, rule_of(candidate, mode), self.most_entries, blocks)
        except Mismatch as mismatch:
            return mismatch

    def _around(self, candidate: Evaluator, mode: Mode, blocks: Mask) -> Coverage | tuple[FiniteDifferences, Mismatch]:
        """What cannot be judged at a kink, a jump or an edge must hold at the smooth points around it."""
        here = self._verify(candidate, mode, blocks)
        if isinstance(here, Mismatch):
            return self, here
        if not (irregular := (here.irregular | here.stationary) & blocks).any():
            return here
        around = np.zeros(blocks.size)
        for near in self.neighbours:
            moved = self._candidate_at(candidate, near)
            there = None if moved.refusal(mode) else near._verify(moved, mode, blocks)
            if isinstance(there, Mismatch) and not near._may_be_rounding(moved, mode, there):
                return near, there
            if isinstance(there, Coverage):
                around = np.maximum(around, np.where(there.resolution <= COARSEST, there.resolution, 0.0))
        judged, notes = here.resolution <= COARSEST, dict(here.notes)
        for block in map(int, np.flatnonzero(irregular & (around > 0))):
            kind = "not smooth" if here.irregular[block] else "stationary"
            note = f"{kind} here, so nearby points were judged {'too' if judged[block] else 'instead'}"
            notes[block] = [*notes.get(block, ()), note]
        resolution = np.where(around > 0, np.maximum(around, np.where(judged, here.resolution, 0.0)), np.inf)
        resolution = np.where(irregular, resolution, here.resolution)
        return replace(here, resolution=resolution, constant=here.constant & ~irregular, notes=notes)

    def _candidate_at(self, candidate: Evaluator, other: FiniteDifferences) -> Evaluator:
        return other.evaluator if candidate is self.evaluator else candidate.at(other.evaluator.point)

    def _at(self, step: Vector) -> FiniteDifferences | None:
        """The reference at a displaced point, if that is in the domain."""
        moved = self.evaluator.moved(split(step, self.evaluator.inputs))
        return FiniteDifferences(moved, self.most_entries) if moved.is_defined_like(self.evaluator) else None

    @cached_property
    def neighbours(self) -> list[FiniteDifferences]:
        """Two points close by and within the domain, which are almost surely off any kink and on both sides of it."""
        f, drawn = self.differences.f, joined(self.evaluator.draw("forward", self.evaluator.rng("nearby")))
        x, step = f.x, NEARBY * (f.epsilon / DOUBLE) ** (1 / FEW) * f.scale * drawn
        # The later steps are for a point at the edge: they lead towards zero, or away from it.
        steps = step, -step, *(np.where(down, -1, 1) * np.abs(step) for down in (x > 0, x < 0, x >= 0))
        inside = filter(None, map(self._at, steps))
        return [near for near in (next(inside, None), next(inside, None)) if near]

    def _terms(self, candidate: Evaluator, mode: Mode, around: list[FiniteDifferences]) -> float:
        """The size of the derivative's terms. Large entries are large factors, and each derivative brings one more."""
        stretch = max(1.0, largest(self.vectors.x) / 2) ** (self.evaluator.order + 1)
        there = (self._candidate_at(candidate, near) for near in around)
        samples = (moved.sample(mode).derivative for moved in there if not moved.refusal(mode))
        return float(stretch * max((largest(host) for sample in samples for host in sample), default=0.0))

    def _may_be_rounding(self, candidate: Evaluator, mode: Mode, mismatch: Mismatch) -> bool:
        """Whether float32 rounding of terms that cancel explains a mismatch that ordinary points do not have."""
        around = [near for near in map(self._at, mismatch.witnesses) if near]
        if not around or not mismatch.is_finite or mismatch.entry is None:
            return False
        f, row = self.differences.f, mismatch.row
        gap = mismatch.residual.gaps[row] / abs(mismatch.direction[mismatch.entry])
        own = largest(f.y[mismatch.derivative.outputs_of(row)]) / f.reach[mismatch.entry]
        if gap > MARGIN * CANCELLATION * SINGLE * max(own, self._terms(candidate, mode, around)):
            return False
        block = np.arange(len(f.inputs)) == mismatch.block
        pairs = ((near, self._candidate_at(candidate, near)) for near in around)
        found = (near._verify(moved, mode, block) for near, moved in pairs if not moved.refusal(mode))
        return any(isinstance(there, Coverage) and there.resolution[mismatch.block] <= COARSEST for there in found)

    def rounding_inside(self) -> float:
        """What float32 arithmetic inside may leave in an entry of a tangent, or zero if none shows."""
        found = self.differences.narrowed(self.differences.f.relative)
        around = [near for near in map(self._at, found[1].witnesses if found else ()) if near]
        return ROUNDINGS * SINGLE * self._terms(self.evaluator, "forward", around)

    def _summary(self, coverage: Coverage, blocks: Mask, doubts: list[str], mode: Mode) -> Comparison:
        y, inputs = self.vectors.y, self.vectors.inputs
        sharp = blocks & (coverage.resolution <= COARSEST)
        notes = [f"{inputs.leaves[block].path}: {note}" for block, own in coverage.notes.items() for note in own]
        notes += [f"{inputs.leaves[block].path}: no dependence" for block in np.flatnonzero(coverage.constant)[:FEW]]
        notes += ["outputs that are infinite were left out"] * bool(np.isinf(y).any())
        if np.isnan(y).any():
            return Comparison(doubt=self._no_value(), notes=tuple(notes[:FEW]))
        doubts += [self._doubt(coverage, int(block)) for block in np.flatnonzero(blocks & ~sharp)[:FEW]]

        def paths(chosen: Mask | np.bool_) -> str:
            return ", ".join(inputs.leaves[b].path for b in np.flatnonzero(chosen)[:FEW])

        warning = (
            f"The {derivative_name(mode)} is NaN or infinite where the function is not smooth in "
            f"{paths(coverage.not_finite)}. Any finite value there would keep it out of training."
        )
        return Comparison(
            max(float(coverage.resolution[sharp].max(initial=0.0)), self.evaluator.accuracy, self.evaluator.unseen),
            doubt="\n".join(doubts),
            notes=tuple(notes[:FEW]),
            warnings=(warning,) if paths(coverage.not_finite) else (),
            waivers=(f"{KINK}: {paths(coverage.irregular)}",) if coverage.irregular.any() else (),
            verified=frozenset(inputs.indices[block] for block in np.flatnonzero(sharp)),
            computed_in=self.evaluator.computed_in,
        )

    def _doubt(self, coverage: Coverage, block: int) -> str:
        """Why the block is not verified."""
        f = self.differences.f
        span = output_groups(f)[int(coverage.weakest[block])]
        estimate = self.differences.estimate(f.within(block), long=True)
        tests: list[tuple[Callable[[], object], str]] = [
            (
                lambda: not self.evaluator.is_repeatable(),
                "the function gives another value at each call; draw from the global generator, or fix the seed",
            ),
            (
                lambda: not np.isfinite(estimate.error[span]).any(),
                "every step leaves the function's domain"
                + (f" ({self.vectors.objection})" * bool(self.vectors.objection)),
            ),
            (
                lambda: not estimate.usable[span].any() or coverage.irregular[block],
                "the differences do not converge, here or nearby",
            ),
        ]
        rest = "the output's rounding or noise hides the slope, so an error of 10% could go unseen"
        why = next((words for applies, words in tests if applies()), rest)
        return f"d {self.vectors.outputs.path(span)} / d {self.vectors.inputs.leaves[block].path}: {why}."

    def _no_value(self) -> str:
        index = int(np.argmax(np.isnan(self.vectors.y)))
        value = "NaN" if np.isnan(self.vectors.y[index]) else "infinite"
        return f"{self.vectors.outputs.entry(index)} is {value} at these arguments, and such a primal tests nothing."
