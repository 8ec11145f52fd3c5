"""The slow path for a network or a large function, whose arrays stay where they lie.

A disagreement along a direction is bisected over the inputs, and then over the entries of one. Only the function of
what is left, which has one argument and one result, gets a step sequence on the host. The effort is bounded.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._function import Directions, Evaluator, Mode, Stored, derivative_name
from .._function.evaluator import minus
from .._numerics.bisection import Indices, source_of, unsettled
from .._numerics.findings import Coverage
from .._numerics.function import GROWTH
from .._numerics.quotients import SHORTER, STEP
from .._numerics.tolerances import RELATIVE_TOLERANCE
from .._results.result import Evidence
from .._results.wording import listed
from . import words
from .base import HIDDEN_AT_MOST, NARROW, Comparison
from .directional import Directional, derivative, only
from .explanation import APPROXIMATE, APPROXIMATE_ERROR, AT_TIE, NOT_FINITE
from .noise import Noise, times
from .sketch import Sketch, changes_along, products
from .slopes import Slope, refined_slope, rough_slope
from .yardstick import keeping_ties

SUSPECT = 16  # A gap of this many times the error of two plain quotients is worth a search.
CERTAIN = 128  # A gap of this many times that error is a fault, even if the budget ends before it is explained.
ENTRY_ERRORS = 8  # One entry has no neighbours to measure its noise by, so its gap must be this many error estimates.
SUM_OF_ERRORS = 4  # Under random signs, the errors of all the entries add up to less than this many times their norm.
BY_CHANCE = 16  # Under random signs, an error may look this many times smaller than it is.
KNOWN_SLOPE = 0.01  # A slope whose error is below this share of itself is surely finite.
SHORTEST_ALONE = 2.0**-31  # One entry among many changes nothing but noise at a shorter step.
SHORTEST_TOGETHER = 2.0**-41  # Even among millions of kinks, the steps just above this cross none.
LONGEST_TOGETHER = 1 / (2 * GROWTH)  # Up to this step, every entry of a balanced direction keeps its sign.
MOST_WEAK_GROUPS = 12  # Each group of inputs with a weak effect costs a step sequence.
SAME_FACTOR = 0.01  # Two factors are the same if they differ by this share of their distance from 1.
CUT_SHORT = "The budget ran out before the wrong entry was found."


class Narrowing:
    """One mode of one rule. The gradient, where there is one, only guides the search in forward mode.

    A gap is |claimed - true|, for the slope of the sketch's total along a direction.
    """

    def __init__(self, directional: Directional, candidate: Evaluator, mode: Mode) -> None:
        self.directional, self.candidate, self.mode = directional, candidate, mode
        self.truth, self.space, self.sketch = directional.truth, directional.space, directional.robust_sketch
        self.tolerance = max(RELATIVE_TOLERANCE, candidate.accuracy, candidate.unseen)
        self.recorded: Comparison | None = None  # This is the verdict, from the moment that it is certain.
        self.present = directional.present
        has_gradient = mode == "reverse" or not candidate.refusal("reverse")
        self.claim = directional.claim(candidate, self.sketch) if has_gradient else None
        if self.claim and mode == "forward" and not np.isfinite(self.claim.overall):
            self.claim = None
        self.gradient: list[Stored] = []  # It stays empty if the rule has none.
        if self.claim:
            self.gradient = [sum(parts[1:], parts[0]) for parts in zip(*self.claim.gradients, strict=True)]
        self.line = self.claim.line if self.claim else directional.line(directional.steps.relative(), self.sketch)

    def claimed(self, direction: Directions, sketch: Sketch | None = None) -> float:
        """The rule's slope of the sketch's total along a direction."""
        if self.mode == "forward":
            return float((sketch or self.sketch).sums(derivative(self.candidate, "forward", direction)).sum())
        gradient = self.gradient if sketch is None else derivative(self.candidate, "reverse", sketch.weights)
        return float(products(self.space, gradient, direction).sums.sum())

    def tolerated(self, direction: Directions) -> float:
        """What a right rule's errors add up to, if each entry may be off by a share of itself and of the largest."""
        if self.gradient:
            of_entries, of_largest = float(np.linalg.norm(products(self.space, self.gradient, direction).norms)), 0.0
            if self.candidate.accuracy:
                pairs = zip(self.gradient, direction, strict=True)
                of_largest = math.hypot(*(self.space.largest(g) * self._norm(v) for g, v in pairs))
        else:
            changes = changes_along(self.directional.evaluations, direction, SHORTER[0]) or []
            pairs = zip(changes, self.sketch.weights, strict=False)
            slopes = (self.space.largest(change) / SHORTER[0] * self._norm(w) for change, w in pairs)
            of_entries = of_largest = math.hypot(*slopes)
        return SUM_OF_ERRORS * (self.tolerance * of_entries + self.candidate.accuracy * of_largest)

    def is_certain(self, direction: Directions, claimed: float, slope: Slope, hidden: float = 0.0) -> bool:
        """Whether the gap along a direction is a fault, even if each entry may be off by the share `hidden` too."""
        allowed = self.tolerated(direction) * (1 + hidden / self.tolerance) + SUM_OF_ERRORS * self._cancelled(direction)
        return slope.gap(claimed) > CERTAIN * slope.error + allowed

    def _cancelled(self, direction: Directions, sketch: Sketch | None = None) -> float:
        """The rounding that a slope may carry if the function is itself a derivative."""
        if not self.truth.cancelled:
            return 0.0
        sides = direction, (sketch or self.sketch).weights
        return self.truth.cancelled * math.prod(math.hypot(*map(self._norm, side)) for side in sides)

    def _norm(self, values: Stored | None) -> float:
        return 0.0 if values is None else math.sqrt(self.space.reduce(_squared_norm, values)[0][0])

    def _rough_slope(self, direction: Directions) -> Slope:
        return rough_slope(self.directional.line(direction, self.sketch).quotients)

    def record(self) -> Slope:
        """Keep a failure that is certain already, so that the end of the budget cannot take it away."""
        direction, slope = self.line.direction, rough_slope(self.line.quotients)
        claimed = self.claimed(direction)
        # No time may be left for the waiver of a narrow dtype, so what that could hide is not recorded.
        if self.is_certain(direction, claimed, slope, self.candidate.hidden):
            failure = self._along_direction(self.present, claimed, slope)
            self.recorded = replace(failure.followed_by(CUT_SHORT), waivers=())
        return slope

    def run(self, of_gradient: Comparison | None = None) -> Comparison | Coverage | None:
        """A failure, or how well each input was verified. None if the function is not smooth at the point.

        `of_gradient` is the failure of the gradient, which a JVP with the very same error needs no search for.
        """
        direction = self.line.direction
        if not math.isfinite(claimed := self.claimed(direction)):
            return self._not_finite()
        slope = self.record()
        if slope.gap(claimed) > SUSPECT * slope.error:
            if of_gradient and self.gradient:
                in_reverse = products(self.space, self.gradient, direction).sums.sum()
                if abs(claimed - in_reverse) < SAME_FACTOR * slope.gap(claimed):
                    return of_gradient
            if failure := self._search(direction, claimed, slope):
                return failure
        self.recorded = None
        outcome = self._judge(direction, claimed, LONGEST_TOGETHER)
        if not isinstance(outcome, Coverage):
            return outcome
        return self._wrong_factor(direction) or self._with_weak_inputs(direction, outcome)

    def _wrong_factor(self, direction: Directions) -> Comparison | None:
        """Once each entry may be off by what a narrow dtype hides, random signs could hide several times as much.

        Along the gradient's own signs, a factor that an input's entries share shows in full.
        """
        if not self.candidate.unseen or self.candidate.accuracy or not self.gradient:
            return None
        signed = [self.space.apply(_with_sign, *pair) for pair in zip(direction, self.gradient, strict=True)]
        shares = products(self.space, self.gradient, signed).sums

        def along(group: Indices) -> tuple[float, Slope]:
            return float(shares[group].sum()), self._rough_slope(only(signed, group.tolist()))

        def probe(group: Indices) -> Indices:
            claimed, slope = along(group)
            is_right = slope.gap(claimed) <= SUSPECT * slope.error + self.tolerance * shares[group[0]]
            return group[:0] if is_right else group

        order = np.argsort(shares)
        for alone in unsettled(order[shares[order] > 0], probe):
            claimed, slope = along(alone)
            if slope.gap(claimed) > CERTAIN * slope.error + self.tolerance * claimed:
                return self._along_direction(alone.tolist(), claimed, slope)
        return None

    def _with_weak_inputs(self, direction: Directions, coverage: Coverage) -> Comparison | Coverage:
        """Judge the inputs with the weakest effect again, with long steps and without the curvature of the others."""
        resolution, notes = coverage.resolution.copy(), dict(coverage.notes)
        failures: list[Comparison] = []

        def probe(group: Indices) -> Indices:
            part = only(direction, [self.present[block] for block in group])
            again = None if failures else self._judge(part, self.claimed(part), math.inf)
            if isinstance(again, Comparison):
                failures.append(again)
            if failures:
                return group[:0]
            if isinstance(again, Coverage):
                for block in map(int, group[again.resolution[group] < resolution[group]]):
                    resolution[block], notes[block] = again.resolution[block], again.notes.get(block, [])
            left = group[resolution[group] > self.truth.coarsest]
            return left[np.argsort(resolution[left])]

        deque(unsettled(np.flatnonzero(resolution > self.truth.coarsest), probe, MOST_WEAK_GROUPS))
        return failures[0] if failures else replace(coverage, resolution=resolution, notes=notes)

    def _judge(self, direction: Directions, claimed: float, longest: float) -> Comparison | Coverage | None:
        """Judge a direction by a step sequence. None if the function is not smooth along it."""
        slope = refined_slope(self.sketch, direction, SHORTEST_TOGETHER, longest)
        if not slope.smooth:
            return None
        gap, tolerated = slope.gap(claimed), self.tolerated(direction)
        if gap > 2 * slope.error and (failure := self._search(direction, claimed, slope)):
            return failure
        if self.is_certain(direction, claimed, slope):
            return self._along_direction([i for i in self.present if direction[i] is not None], claimed, slope)
        if self.claim:
            # What a strong input may be off by could be a gross fault of a weak one, so each is excused only its own.
            norms = products(self.space, self.gradient, direction).norms[self.present]
            excused = tolerated * norms / (np.linalg.norm(norms) or 1.0)
            unexplained = np.maximum(gap - excused, 0.0) * (BY_CHANCE if gap > 2 * slope.error else 1)
            return self.directional.coverage(self.claim, 2 * slope.error + unexplained)
        unseen = 2 * slope.error + max(gap - tolerated, 0.0)
        resolution = np.full(len(self.present), max(2 * unseen / (abs(claimed) or math.nan), RELATIVE_TOLERANCE))
        return Coverage.smooth(np.nan_to_num(resolution, nan=np.inf), constant=np.zeros(resolution.size, bool))

    def with_ties_kept(self) -> Comparison | None:
        """Where the function is not smooth, it may still be so along a direction that moves equal entries alike."""
        direction = keeping_ties(self.truth)
        slope, claimed = self._rough_slope(direction), self.claimed(direction)
        if not self.is_certain(direction, claimed, slope):
            return None
        return self._along_direction(self.present, claimed, slope).followed_by(AT_TIE)

    def where_it_differs(self, plain: Evaluator) -> Comparison | None:
        """A direction dilutes one entry, so judge that in which the gradient is furthest from plain code's.

        Plain code only points at it. Where most entries differ, it is no derivative of the function.
        """
        of_plain, suspects = derivative(plain, "reverse", self.sketch.weights), []
        for index in self.present:
            ours, theirs = self.gradient[index], of_plain[index]
            scale = max(self.space.largest(ours), self.space.largest(theirs))
            gap, entry, count = np.concatenate(self.space.reduce(_apart, ours, theirs, self.tolerance * scale))
            if 0 < count < self.truth.inputs[index].size / 2 and gap / scale >= SUSPECT * self.tolerance:
                suspects.append((gap / scale, index, int(entry)))
        if not suspects:
            return None
        _, index, entry = max(suspects)
        return self._entry(index, entry)

    def _not_finite(self) -> Comparison | None:
        """A derivative that is NaN or infinite fails if the function is surely smooth."""
        direction = self.directional.steps.relative()
        slope = refined_slope(self.sketch, direction, SHORTEST_TOGETHER, LONGEST_TOGETHER)
        if not slope.smooth or not slope.error < KNOWN_SLOPE * abs(slope.values[0]):
            return None
        results = self.gradient if self.mode == "reverse" else derivative(self.candidate, "forward", direction)
        pairs = zip(self.candidate.targets(self.mode), results, strict=True)
        lost = listed(leaf.path for leaf, values in pairs if not self.space.is_finite(values))
        where = f"the {derivative_name(self.mode)} of {lost}"
        fault = f"There are NaN or infinite entries in {where}.\n{NOT_FINITE}"
        return Comparison(fault=fault, evidence=Evidence(where, math.nan))

    def _search(self, direction: Directions, claimed: float, slope: Slope) -> Comparison | None:
        """Follow the larger part of the gap to one input, and then to an entry that is wrong by itself."""

        def gap(part: Directions) -> float:
            quotients = self.directional.line(part, self.sketch).quotients
            return self.claimed(part) - float(quotients.slope(slope.step).sum())

        moved = [i for i in self.present if direction[i] is not None]
        whole = claimed - slope.values[0]
        place, share, spared = source_of(len(moved), whole, lambda span: gap(only(direction, moved[span])))
        index = moved[place]
        alone = only(direction, [index])

        def between(span: slice) -> Directions:
            return [v if v is None else self.space.apply(_between, v, span.start, span.stop) for v in alone]

        def suspects() -> Iterator[int]:
            if self.gradient and self.space.largest(self.gradient[index]):  # A wrong factor shows most there.
                yield int(self.space.reduce(_place_of_largest, self.gradient[index])[0][0])
            yield source_of(self.truth.inputs[index].size, share, lambda span: gap(between(span)))[0]

        for entry in suspects():
            if failure := self._entry(index, entry):
                others = [i for span, left in spared if abs(left) > SUSPECT * slope.error for i in moved[span]]
                return self._explained(failure, index, self.claimed(alone), share, sorted(others))
        return None

    def _entry(self, index: int, entry: int) -> Comparison | None:
        """Judge one column of the Jacobian: at its largest entry if that looks wrong, and else by its weighted sum."""
        space, x = self.space, self.truth.point[index]
        length = abs(float(space.reduce(_entry_at, x, entry)[0][0])) or self.directional.steps.medians[index]
        direction: list[Stored | None] = [None] * len(self.truth.inputs)
        direction[index] = space.apply(_unit, x, entry, length)
        sketch, output = self._clearest_output(direction)
        claimed = self.claimed(direction, sketch)
        # Once the verdict is certain, an entry only explains it, and plain quotients mostly show enough.
        quotients = self.directional.line(direction, sketch or self.sketch).quotients
        slope = rough_slope(quotients, (STEP, SHORTER[0])) if self.recorded else None
        if slope is None or not slope.gap(claimed) > SUSPECT * slope.error:
            slope = refined_slope(sketch or self.sketch, direction, SHORTEST_ALONE, math.inf)
        size = max(map(abs, slope.values))
        steepest = space.largest(self.gradient[index]) * length if self.gradient and sketch is None else 0.0
        allowed = ENTRY_ERRORS * slope.error + self.tolerance * max(size, steepest) + self._cancelled(direction, sketch)
        if not self.recorded and slope.smooth and allowed < slope.gap(claimed):
            allowed += self._rounding_of_rule(sketch or self.sketch, direction, index, entry) * length
        if not slope.smooth or not slope.gap(claimed) > allowed:
            return None
        leaf, true, error = self.truth.inputs[index], slope.values[0] / length, slope.error / length
        where, got = f"d {output} / d {leaf.entry(entry)}", claimed / length
        discrepancy = slope.gap(claimed) / (size or abs(claimed))
        evidence = Evidence(where, got, true, error, discrepancy, slope.ladder)
        if self.mode == "reverse":
            evidence = replace(evidence, leaf=leaf.path, shape=leaf.shape, wrong=(entry,))
        fault = words.against_differences(where, got, true, error)
        is_slight = not self.recorded and slope.gap(claimed) <= HIDDEN_AT_MOST / 2 * max(size, steepest)
        return Comparison(fault=fault, evidence=evidence, waivers=(NARROW,) if is_slight else ())

    def _clearest_output(self, direction: Directions) -> tuple[Sketch | None, str]:
        """A sketch of one output entry with its name, or None for the weighted sum of all."""
        space, outputs, step = self.space, self.truth.outputs, SHORTER[0]
        weighted = None, f"<random weights, {self._outputs()}>"
        ahead, behind = (changes_along(self.directional.evaluations, direction, side * step) for side in (1, -1))
        if not ahead or not behind:
            return weighted
        true = [
            space.apply(times, space.apply(minus, *pair), 1 / (2 * step)) for pair in zip(ahead, behind, strict=True)
        ]
        guide = true  # The entry that moves most is chosen, or in forward mode the one with the largest gap.
        if self.mode == "forward":
            tangents = derivative(self.candidate, "forward", direction)
            guide = [space.apply(minus, *pair) for pair in zip(tangents, true, strict=True)]
        index = max((j for j, leaf in enumerate(outputs) if leaf.size), key=lambda j: space.largest(guide[j]))
        entry = int(space.reduce(_place_of_largest, guide[index])[0][0])
        values = enumerate(self.truth.value)
        single = replace(self.sketch, weights=[space.apply(_unit, y, entry, float(j == index)) for j, y in values])

        def misfit(sketch: Sketch | None) -> float:
            claimed, slope = self.claimed(direction, sketch), float((sketch or self.sketch).sums(true).sum())
            return abs(claimed - slope) / (max(abs(claimed), abs(slope)) or 1.0)

        return (single, outputs[index].entry(entry)) if misfit(single) >= misfit(None) / 2 else weighted

    def _rounding_of_rule(self, sketch: Sketch, direction: Directions, index: int, entry: int) -> float:
        if self.mode == "reverse":
            return float(Noise(self.candidate, "reverse", sketch.weights).per_entry([index])[0][entry])
        unit = [v if v is None else self.space.apply(times, v, 1 / self.space.largest(v)) for v in direction]
        pairs = zip(Noise(self.candidate, "forward", unit).per_entry(), sketch.weights, strict=True)
        return math.hypot(*(float(np.linalg.norm(noise * self.space.to_host(w).ravel())) for noise, w in pairs))

    def _explained(
        self, failure: Comparison, index: int, claimed: float, gap: float, others: Sequence[int]
    ) -> Comparison:
        """`claimed` and `gap` are those of the whole input that the wrong entry lies in."""
        evidence, inputs, kind = failure.evidence, self.truth.inputs, derivative_name(self.mode)
        assert evidence and evidence.got is not None and evidence.expected is not None
        path, lines, true = inputs[index].path, [failure.fault], claimed - gap
        factor = evidence.got / evidence.expected if evidence.expected else math.nan
        if not claimed:
            lines.append(words.missing_derivative(inputs[index], kind))
        elif inputs[index].size > 1 and abs(claimed - factor * true) < SAME_FACTOR * abs(gap):
            lines.append(
                f"Everywhere in {path} the rule is {factor:.6g} times the true value: look for a wrong constant."
            )
        if evidence.discrepancy is not None and evidence.discrepancy < APPROXIMATE_ERROR:
            lines.append(APPROXIMATE.format(evidence.discrepancy))
        if others:
            lines.append(f"More is wrong among {listed(inputs[i].path for i in others)}.")
        return replace(failure, fault="\n".join(lines))

    def _outputs(self) -> str:
        first, *rest = (leaf.path for leaf in self.truth.outputs if leaf.size)
        return f"{first} ... {rest[-1]}" if rest else first

    def _along_direction(self, moved: Sequence[int], claimed: float, slope: Slope) -> Comparison:
        """A failure that names no entry."""
        paths, true = listed(self.truth.inputs[i].path for i in moved), slope.values[0]
        where = f"d <random weights, {self._outputs()}> / d {paths}, along a direction"
        evidence = Evidence(where, claimed, true, slope.error, slope.gap(claimed) / (abs(true) or abs(claimed)))
        fault = words.against_differences(where, claimed, true, slope.error)
        return Comparison(fault=fault, evidence=evidence, waivers=(NARROW,))


def _places(xp: Any, like: Stored) -> Stored:
    return xp.reshape(xp.arange(math.prod(like.shape), device=getattr(like, "device", None)), like.shape)


def _between(xp: Any, values: Stored, start: int, stop: int) -> Stored:
    places = _places(xp, values)
    return xp.where((places >= start) & (places < stop), values, 0)


def _with_sign(xp: Any, values: Stored, other: Stored) -> Stored:
    return xp.where(other < 0, -xp.abs(values), xp.abs(values))


def _unit(xp: Any, like: Stored, entry: int, length: float) -> Stored:
    return xp.astype(_places(xp, like) == entry, xp.float64) * length


def _entry_at(xp: Any, values: Stored, entry: int) -> list[Stored]:
    return [xp.reshape(values, (-1,))[entry]]


def _place_of_largest(xp: Any, values: Stored) -> list[Stored]:
    return [xp.argmax(xp.reshape(xp.abs(values), (-1,)))]


def _apart(xp: Any, one: Stored, other: Stored, allowed: float) -> list[Stored]:
    """The largest gap, its place, and the count of gaps that are more than allowed."""
    gaps = xp.reshape(xp.abs(one - other), (-1,))
    return [xp.max(gaps), xp.argmax(gaps), xp.count_nonzero(gaps > allowed)]


def _squared_norm(xp: Any, values: Stored) -> list[Stored]:
    return [xp.sum(values * values)]
