"""Finite differences as a reference: at the point, and where that is not smooth, at the points around it.

The directional check passes a right, smooth function of any size. What it leaves open is narrowed down where the
arrays lie if the function is large or a network, and is otherwise refined on the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from .._backend.guard import OutOfTime, Raised, attempt
from .._backend.protocol import Device
from .._function import Evaluator, Mode, Stored
from .._function.leaves import split
from .._function.space import HostSpace
from .._numerics import jacobian
from .._numerics.differences import Differences
from .._numerics.findings import Coverage, Mismatch
from .._numerics.formats import DOUBLE, SINGLE, Mask, Vector, largest
from .._numerics.noise import UNROUND
from .._numerics.tolerances import RELATIVE_TOLERANCE
from .base import OTHER_FUNCTION, Comparison
from .comparing import errors_of
from .directional import Directional, is_large, is_network
from .explanation import FOUND_NEARBY, explain
from .narrowing import Narrowing
from .noise import Noise, times
from .slopes import rough_slope
from .summary import Summary, no_value
from .vectors import Evaluations, VectorFunction, rule_of

MOST_FAULTS = 3  # Each further wrong argument costs another search.
MOST_OF_NETWORK = 2**14  # Refinement takes hundreds of calls for each doubtful array, so a network must be small.
FINE_ENOUGH = 1e-4  # A higher derivative is not worth refining where a direction has resolved this much.
NEIGHBOUR_STEP = 2.0**-8  # This share is far beyond the steps that float64 needs, yet stays within most smooth pieces.
NEIGHBOUR_GROWTH = 1 / 8  # In a narrower dtype that step grows as this power of the rounding, as the steps there do.
FLOAT32_CANCELLATION = 2**16 * SINGLE  # Terms that cancel in float32 can leave this share of themselves in a slope.
FLOAT32_TANGENT = 16 * SINGLE  # Float32 arithmetic inside leaves this share of its terms in an ordinary tangent.
LEAST_CANCELLATION = 1e3  # An ordinary sum has fewer roundings than this in its result.
NARROW_DOUBT = "the rule is right at an ordinary point, and differs here by what float32 arithmetic inside could hide"


class FiniteDifferences:
    """The slopes of one evaluator's function. A Jacobian of up to `most_entries` columns is judged entry by entry."""

    def __init__(self, evaluator: Evaluator, most_entries: int = 0) -> None:
        self.evaluator, self.most_entries = evaluator, most_entries
        self.leaves = [leaf for leaf in evaluator.inputs if leaf.size]  # The numerics call these blocks.
        self._comparisons: dict[tuple[Evaluator, Mode], Comparison] = {}
        self._directional_passes: dict[tuple[Evaluator, Mode], Coverage | None] = {}
        self._recorded: Comparison | None = None  # This failure stands if the budget ends before it is explained.

    @cached_property
    def directional(self) -> Directional:
        return Directional(Evaluations(self.evaluator))

    @cached_property
    def vectors(self) -> VectorFunction:
        return VectorFunction(self.evaluator.on_host)

    @cached_property
    def differences(self) -> Differences:
        return Differences(self.vectors.function)

    @cached_property
    def _can_be_sketched(self) -> bool:
        """Whether weighted sums of the outputs can show a fault, which takes real numbers and float64's digits."""
        evaluator = self.evaluator
        return evaluator.epsilon == DOUBLE and not any(x.complex for x in (*evaluator.inputs, *evaluator.outputs))

    @cached_property
    def _needs_narrowing(self) -> bool:
        """Whether a disagreement is searched for where the arrays lie, before any of them comes to the host."""
        return self._can_be_sketched and (is_network(self.evaluator) or is_large(self.evaluator))

    @property
    def _fits_host(self) -> bool:
        most = (self.evaluator.backend.device or Device).most_fetched_entries
        return self.evaluator.size <= (min(most, MOST_OF_NETWORK) if is_network(self.evaluator) else most)

    @cached_property
    def is_smooth(self) -> bool:
        if not self._needs_narrowing:
            return bool((self.differences.whole.smooth | self.differences.f.left_out).all())
        line = self.directional.line(self.directional.steps.relative(), self.directional.robust_sketch)
        slope = rough_slope(line.quotients)
        return slope.error < FINE_ENOUGH * abs(slope.values[0])

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        """Hold the candidate's derivative against the slopes. A failure that is certain outlives the budget."""
        if mode is None:
            raise ValueError("Finite differences know derivatives, and no values.")
        if (candidate, mode) not in self._comparisons:
            self._recorded = None
            try:
                self._comparisons[candidate, mode] = self._compare(candidate, mode)
            except OutOfTime:
                if self._recorded is None:
                    raise
                self._comparisons[candidate, mode] = self._recorded
        return self._comparisons[candidate, mode]

    def guided_by(self, plain: Callable[[], Evaluator]) -> Comparison | None:
        """A single wrong entry of a large gradient, which plain code points at and a step sequence confirms."""
        if not self._needs_narrowing:
            return None
        failure = attempt(lambda: Narrowing(self.directional, self.evaluator, "reverse").where_it_differs(plain()))
        return None if isinstance(failure, Raised) else failure

    def _compare(self, candidate: Evaluator, mode: Mode) -> Comparison:
        evaluator = self.evaluator
        if not self.directional.evaluations.is_finite and not np.isfinite(self.vectors.y).any():
            return Comparison(doubt=no_value(self.vectors))
        is_rule = not is_network(evaluator) and not evaluator.order
        # Refinement names more causes, and costs no transfer where a rule's arrays are on the host already.
        prefers_host = is_rule and self._fits_host and isinstance(evaluator.space, HostSpace)
        if self._needs_narrowing and not prefers_host:
            outcome = self._by_narrowing(candidate, mode)
            if isinstance(outcome, Comparison):
                return outcome
            coverage = self._on_scale_of_terms(candidate, outcome)
            if is_network(evaluator) or self._along_directions(candidate, mode):
                is_enough = coverage.resolution.max() <= evaluator.coarsest
            else:  # Narrowing does not hold small entries to their own size, as a rule's must be.
                is_enough = not is_rule and coverage.resolution.max() <= FINE_ENOUGH
            if is_enough or not self._fits_host:
                return self._summary(coverage, mode)
        elif evaluator.runtime.has_deadline and self._can_be_sketched and not self._along_directions(candidate, mode):
            # The budget may end during refinement, so a failure that is certain already is recorded first.
            narrowing = Narrowing(self.directional, candidate, mode)
            narrowing.record()
            self._recorded = narrowing.recorded
        return self._by_refinement(candidate, mode)

    def _along_directions(self, candidate: Evaluator, mode: Mode) -> Coverage | None:
        """What the directional check verifies, or None if it does not settle the matter."""
        if (candidate, mode) not in self._directional_passes:
            self._directional_passes[candidate, mode] = self.directional.check(candidate, mode)
        return self._directional_passes[candidate, mode]

    def _by_narrowing(self, candidate: Evaluator, mode: Mode, nearby: bool = False) -> Comparison | Coverage:
        """A failure, or what was verified. A network that is not smooth at its point is judged beside it."""
        if coverage := self._along_directions(candidate, mode):
            return coverage
        narrowing, in_reverse = (
            Narrowing(self.directional, candidate, mode),
            self._comparisons.get((candidate, "reverse")),
        )
        try:
            outcome = narrowing.run(in_reverse if in_reverse and in_reverse.fault else None)
        finally:
            self._recorded = narrowing.recorded
        if outcome is not None:
            return outcome

        every = np.ones(len(self.leaves), bool)
        if not nearby and (is_network(self.evaluator) or not self._fits_host):
            if failure := narrowing.with_ties_kept():
                return failure
            if self.neighbours:
                near = self.neighbours[0]
                there = near._by_narrowing(self._candidate_at(candidate, near), mode, nearby=True)
                if isinstance(there, Comparison):
                    return there.followed_by(FOUND_NEARBY)
                is_finite = math.isfinite(narrowing.claimed(narrowing.line.direction))
                notes = {0: ["not smooth here, so a nearby point was judged instead"]}
                return replace(there, irregular=every, not_finite=~every if is_finite else every, notes=notes)
        return Coverage(np.full(every.size, np.inf), constant=~every, irregular=every, weakest=np.zeros(every.size))

    def _by_refinement(self, candidate: Evaluator, mode: Mode) -> Comparison:
        """Verify on the host. After each mismatch, its input is left out and the others are verified again."""
        blocks, doubts = np.ones(len(self.leaves), bool), []
        faults: list[Comparison] = []
        is_costly = is_network(self.evaluator) or self.evaluator.order
        while not isinstance(outcome := self._here_and_nearby(candidate, mode, blocks), Coverage):
            where, mismatch = outcome
            blocks[mismatch.block] = False
            if where is self and self._may_be_rounding(candidate, mode, mismatch):
                doubts.append(f"In {self.leaves[mismatch.block].path}, {NARROW_DOUBT}.")
            else:
                for fault in explain(where.vectors, where.differences, mismatch, nearby=where is not self):
                    self._recorded = _merged([*faults, fault])
                    if faults:  # One argument is explained, and the others are only listed.
                        break
                faults.append(fault)
            if not blocks.any() or (faults and is_costly) or len(faults) + len(doubts) >= MOST_FAULTS:
                break
        if faults:
            return _merged(faults)
        if not isinstance(outcome, Coverage):
            return Comparison(doubt="\n".join(doubts))
        return self._summary(self._on_scale_of_terms(candidate, outcome), mode, blocks, doubts)

    def _on_scale_of_terms(self, candidate: Evaluator, coverage: Coverage) -> Coverage:
        """Judge a slope that is what far larger terms leave, as that of a scale before a norm is, on their scale.

        Any fault in those terms would upset their cancellation. How many times larger they are shows in the
        relative rounding of that input's gradient, over the least among all the inputs.
        """
        coarse = np.flatnonzero(np.isfinite(coverage.resolution) & (coverage.resolution > self.evaluator.coarsest))
        if not coarse.size or self.evaluator.epsilon > DOUBLE or candidate.refusal("reverse"):
            return coverage
        gradient, rescaled = candidate.sample("reverse").derivative, Noise.of(candidate, "reverse").rescaled(UNROUND[0])
        if rescaled is None:
            return coverage
        resolution, notes = coverage.resolution.copy(), dict(coverage.notes)
        errors = errors_of(candidate.space, candidate.inputs, rescaled, gradient)
        roundings = [max(error.gap / error.scale, DOUBLE) if error.scale else math.inf for error in errors]
        for block in map(int, coarse):
            growth = roundings[block] / min(roundings)
            if LEAST_CANCELLATION < growth < math.inf:
                resolution[block] = max(resolution[block] / growth, RELATIVE_TOLERANCE)
                notes[block] = [
                    f"its slope is what is left of terms {growth:.0e} times larger, and is judged on theirs"
                ]
        return replace(coverage, resolution=resolution, notes=notes)

    def _verify(self, candidate: Evaluator, mode: Mode, blocks: Mask) -> Coverage | Mismatch:
        """Judge these input blocks at this point. A small Jacobian has its entries judged even after a pass."""
        passed = self._along_directions(candidate, mode) if blocks.all() else None
        if passed and sum(leaf.size for leaf in self.leaves) > self.most_entries:
            return passed
        differences, rule = self.differences, rule_of(candidate.on_host, mode)
        try:
            return jacobian.verify(differences, rule, self.most_entries, blocks, passed)
        except Mismatch as mismatch:
            return mismatch

    def _here_and_nearby(
        self, candidate: Evaluator, mode: Mode, blocks: Mask
    ) -> Coverage | tuple[FiniteDifferences, Mismatch]:
        """What cannot be judged at a kink, a jump or an edge must hold at the smooth points around it."""
        here, coarsest = self._verify(candidate, mode, blocks), self.evaluator.coarsest
        if isinstance(here, Mismatch):
            return self, here
        if not (irregular := (here.irregular | here.stationary) & blocks).any():
            return here
        around = np.zeros(blocks.size)  # This is the coarsest resolution nearby, or zero if there is none.
        for near in self.neighbours:
            moved = self._candidate_at(candidate, near)
            there = None if moved.refusal(mode) else near._verify(moved, mode, blocks)
            if isinstance(there, Mismatch) and not near._may_be_rounding(moved, mode, there):
                return near, there
            if isinstance(there, Coverage):
                around = np.maximum(around, np.where(there.resolution <= coarsest, there.resolution, 0.0))
        judged, notes = here.resolution <= coarsest, dict(here.notes)
        for block in map(int, np.flatnonzero(irregular & (around > 0))):
            kind = "not smooth" if here.irregular[block] else "stationary"
            note = f"{kind} here, so nearby points were judged {'too' if judged[block] else 'instead'}"
            notes[block] = [*notes.get(block, ()), note]
        resolution = np.where(around > 0, np.maximum(around, np.where(judged, here.resolution, 0.0)), np.inf)
        resolution = np.where(irregular, resolution, here.resolution)
        return replace(here, resolution=resolution, constant=here.constant & ~irregular, notes=notes)

    def _candidate_at(self, candidate: Evaluator, other: FiniteDifferences) -> Evaluator:
        if candidate is self.evaluator:
            return other.evaluator
        if other.evaluator.space is not self.evaluator.space:
            candidate = candidate.on_host
        return candidate.at(other.evaluator.point)

    def _within_domain(self, points: Iterator[Evaluator]) -> Iterator[FiniteDifferences]:
        """The references at those displaced points that are in the domain."""
        for moved in points:
            centre = self.evaluator if moved.space is self.evaluator.space else self.evaluator.on_host
            if moved.is_defined_like(centre):
                yield FiniteDifferences(moved, self.most_entries)

    def _after(self, steps: tuple[Vector, ...]) -> list[FiniteDifferences]:
        """The references at the points that these steps lead to, leaving out those outside the domain."""
        host = self.evaluator.on_host
        return list(self._within_domain(host.moved(split(step, host.inputs)) for step in steps))

    @cached_property
    def neighbours(self) -> list[FiniteDifferences]:
        """Two points close by and within the domain, which are almost surely off any kink and on both sides of it."""
        evaluator, apply = self.evaluator, self.evaluator.space.apply
        length = NEIGHBOUR_STEP * (evaluator.epsilon / DOUBLE) ** NEIGHBOUR_GROWTH
        drawn = self.directional.steps.relative("nearby")

        def steps() -> Iterator[list[Stored]]:
            yield from ([apply(times, v, side * length) for v in drawn] for side in (1, -1))
            # The later steps are for a point at the edge: they lead towards zero, or away from it.
            for sign, at_zero in ((-1.0, 1.0), (1.0, 1.0), (-1.0, -1.0)):
                yield [
                    apply(_signed, x, v, sign * length, at_zero * length)
                    for x, v in zip(evaluator.point, drawn, strict=True)
                ]

        return list(islice(self._within_domain(map(evaluator.moved, steps())), 2))

    def _terms(self, candidate: Evaluator, mode: Mode, around: list[FiniteDifferences]) -> float:
        """The size of the derivative's terms. Large entries are large factors, and each derivative brings one more."""
        stretch = max(1.0, largest(self.vectors.x) / 2) ** (self.evaluator.order + 1)
        there = (self._candidate_at(candidate, near) for near in around)
        samples = (moved.sample(mode).derivative for moved in there if not moved.refusal(mode))
        return float(stretch * max((largest(host) for sample in samples for host in sample), default=0.0))

    def _may_be_rounding(self, candidate: Evaluator, mode: Mode, mismatch: Mismatch) -> bool:
        """Whether float32 rounding of terms that cancel explains a mismatch that ordinary points do not have."""
        around = self._after(mismatch.witnesses)
        if not around or not mismatch.is_finite or mismatch.entry is None:
            return False
        f, row = self.differences.f, mismatch.row
        gap = mismatch.residual.gaps[row] / abs(mismatch.direction[mismatch.entry])
        of_value = largest(f.y[mismatch.derivative.outputs_of(row)]) / f.reach[mismatch.entry]
        if gap > FLOAT32_CANCELLATION * max(of_value, self._terms(candidate, mode, around)):
            return False
        block = np.arange(len(f.inputs)) == mismatch.block
        pairs = ((near, self._candidate_at(candidate, near)) for near in around)
        outcomes = (near._verify(moved, mode, block) for near, moved in pairs if not moved.refusal(mode))
        return any(isinstance(there, Coverage) and there.resolution[mismatch.block] <= f.coarsest for there in outcomes)

    def rounding_inside(self) -> float:
        """What float32 arithmetic inside may leave in an entry of a tangent, or zero if none shows."""
        narrowed = self.differences.narrowed(self.differences.f.relative)
        witnesses = narrowed[1].witnesses if narrowed else ()
        return FLOAT32_TANGENT * self._terms(self.evaluator, "forward", self._after(witnesses))

    def _summary(
        self, coverage: Coverage, mode: Mode, blocks: Mask | np.bool_ = np.True_, doubts: Sequence[str] = ()
    ) -> Comparison:
        is_finite, is_refined = self.directional.evaluations.is_finite, "differences" in vars(self)
        vectors = self.vectors if is_refined or not is_finite else None
        differences = self.differences if is_refined else None
        return Summary(self.evaluator, coverage, vectors, differences).of(mode, blocks, doubts)


def has_slopes_to_show(evaluator: Evaluator) -> bool:
    """In a narrow dtype, the rounding of a network or of a large function drowns its differences."""
    return evaluator.epsilon == DOUBLE or not (is_network(evaluator) or is_large(evaluator))


def by_itself(route: Evaluator, mode: Mode) -> Comparison:
    """A route that computes another function than the plain call does, against its own finite differences."""
    return replace(FiniteDifferences(route).compare(route, mode), verified=frozenset()).naming(OTHER_FUNCTION)


def _merged(faults: Sequence[Comparison]) -> Comparison:
    """The words of all and the evidence of the first. A waiver is worth trying only if each of them names it."""
    waivers = min(each.waivers for each in faults)
    return replace(faults[0], fault="\n".join(each.fault for each in faults), waivers=waivers)


def _signed(xp: Any, x: Stored, step: Stored, away: float, at_zero: float) -> Stored:
    """The step's sizes, times `away` in the direction of each entry and times `at_zero` where it is zero."""
    if xp is np and np.iscomplexobj(x):
        return _signed(xp, x.real, step.real, away, at_zero) + 1j * _signed(xp, x.imag, step.imag, away, at_zero)
    return xp.abs(step) * xp.where(x == 0, at_zero, xp.where(x > 0, away, -away))
