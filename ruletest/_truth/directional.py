"""The directional check: a few difference quotients that move all the entries at once, and can only pass a rule.

For a direction v and weights w on the outputs, the residual is <w, Jv> - <w, f(x + h v) - f(x - h v)> / 2h. It must be
below the rounding of that quotient, so that no wrong entry which the quotient could show is drowned by the others. It
must also be small beside every input's share, which is the norm of that input's terms in <J*w, v>.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .._function import Directions, Evaluator, Mode, Stored
from .._numerics.findings import Coverage
from .._numerics.formats import DOUBLE, Mask, Table, Vector, finite, norms, power_of_two
from .._numerics.function import block_max, expand, starts
from .._numerics.quotients import CENTRAL_ROUNDING, LONG_STEP, SHORTER, STEP, Quotients
from .._numerics.residuals import MOST_GROUPS
from .._numerics.tolerances import RELATIVE_TOLERANCE
from .noise import divided, times
from .sketch import ALONG, Sketch, Steps, Terms, changes_along, products
from .vectors import Evaluations

MOST_RULE_INPUTS = 8  # A function of more arrays is a network, whose arrays cannot each have evaluations of their own.
MOST_RULE_ENTRIES = 2**14  # Beyond this many entries a function is large, and the host takes longer than it does.
MOST_DERIVED_ENTRIES = 2**10  # Each value of a derivative is a backward pass, so a smaller one counts as large.
RULE_RESIDUAL = RELATIVE_TOLERANCE / 4  # This share of the weakest input's slope leaves an error no room to hide.
NETWORK_RESIDUAL = 1e-3  # In a network, the rounding of the loss allows only this share of the weakest input's slope.
NO_SLOPE = 2**14 * DOUBLE  # An input with this share of all the slopes claims nothing but the rounding of a zero.
WEIGHT_FLOOR = 2.0**-6  # Among many outputs some are small by cancellation, and then their noise must not be weighted.


def is_network(evaluator: Evaluator) -> bool:
    return (evaluator.arrays_of or len(evaluator.inputs)) > MOST_RULE_INPUTS


def is_large(evaluator: Evaluator) -> bool:
    return evaluator.size > (MOST_DERIVED_ENTRIES if evaluator.order else MOST_RULE_ENTRIES)


@dataclass(frozen=True)
class Line:
    """A direction, with the evaluations along it, which both modes share."""

    direction: Directions
    quotients: Quotients


@dataclass(frozen=True)
class Claim:
    """What a rule's gradients say of the balanced direction. The tables have a row for each group of outputs."""

    gradients: list[list[Stored]]
    line: Line
    terms: list[Terms]
    overall: float  # This is the norm of all the shares of a relative step, whose rounding the step itself has.
    slopes: list[Stored]
    goals: list[float]

    @cached_property
    def shares(self) -> Table:
        """Zero stands for an input that claims no slope."""
        shares = np.stack([terms.norms for terms in self.terms])
        return np.where(shares > NO_SLOPE * np.linalg.norm(shares, axis=1, keepdims=True), shares, 0.0)

    @property
    def is_constant(self) -> Mask:
        return np.asarray(~self.shares.any(axis=0))


class Directional:
    """The slopes of one function in float64."""

    def __init__(self, evaluations: Evaluations) -> None:
        self.evaluations, self.truth = evaluations, evaluations.evaluator
        self.space, self.steps = self.truth.space, Steps(self.truth)
        self.is_network, self.is_small = is_network(self.truth), not is_large(self.truth)
        self.present = [i for i, leaf in enumerate(self.truth.inputs) if leaf.size]  # These inputs are not empty.
        self._claims: dict[tuple[Evaluator, Sketch], Claim] = {}
        self._verified: tuple[list[Line], Coverage] | None = None  # These lines have shown a gradient to be right.

    @cached_property
    def _first_changes(self) -> list[Stored] | None:
        return changes_along(self.evaluations, self.steps.relative(), STEP)

    def _sketch(self, floor: float) -> Sketch:
        if sum(leaf.size for leaf in self.truth.outputs) == 1 or self._first_changes is None:
            return Sketch.plain(self.evaluations)
        return Sketch.weighted(self.evaluations, self._first_changes, STEP, floor)

    @cached_property
    def robust_sketch(self) -> Sketch:
        """It gives no great weight to an output that is small by cancellation."""
        return self._sketch(WEIGHT_FLOOR)

    @cached_property
    def sketch(self) -> Sketch:
        """It holds every output to its own size, unless the function is a network."""
        return self.robust_sketch if self.is_network else self._sketch(0.0)

    def line(self, direction: Directions, sketch: Sketch, one_sided: bool = False, longest: float = STEP) -> Line:
        return Line(direction, Quotients(sketch.line(direction), ALONG, one_sided, longest))

    def check(self, candidate: Evaluator, mode: Mode) -> Coverage | None:
        """What was verified, or None if the quotients do not settle it."""
        if self.truth.epsilon > DOUBLE or self._has_guarded_outputs:
            return None
        return self._forward(candidate) if mode == "forward" else self._reverse(candidate)

    def claim(self, candidate: Evaluator, sketch: Sketch) -> Claim:
        """The rule's gradients for the sketch's weights, and the direction that balances them."""
        if (candidate, sketch) not in self._claims:
            self._claims[candidate, sketch] = self._claim(candidate, sketch)
        return self._claims[candidate, sketch]

    def _claim(self, candidate: Evaluator, sketch: Sketch) -> Claim:
        if len(self._groups(sketch)) == 1:
            gradients = [candidate.derive("reverse", sketch.weights)]
            slopes = gradients[0]
        else:
            outputs = [j for j, leaf in enumerate(self.truth.outputs) if leaf.size]
            gradients = [derivative(candidate, "reverse", only(sketch.weights, [j])) for j in outputs]
            slopes = self._largest_slopes(gradients)
        goals, overall = self.steps.share_goals(slopes)
        direction = self.steps.balanced(slopes, goals)
        # A large network has kinks or strong curvature within the usual step, which would be tried in vain.
        line = self.line(direction, sketch, longest=SHORTER[0] if self.is_network and not self.is_small else STEP)
        terms = [products(self.space, gradient, direction) for gradient in gradients]
        if len(gradients) > 1:  # Each group's slopes are on a scale of their own, so their norm measures no rounding.
            overall = 0.0 if np.isfinite(overall) else np.nan
        return Claim(gradients, line, terms, overall, slopes, goals)

    def _groups(self, sketch: Sketch) -> list[slice]:
        """A few outputs each get their own gradient, so that a strong effect on one hides no weak one on another."""
        apart = len(sketch.blocks) <= MOST_GROUPS and self.is_small and not self.is_network
        return sketch.blocks if apart else [slice(0, sketch.blocks[-1].stop)]

    def _largest_slopes(self, gradients: list[list[Stored]]) -> list[Stored]:
        """For each entry, its largest slope in any group, each group on its own scale."""
        sizes = [self.steps.share_goals(gradient)[1] or 1.0 for gradient in gradients]
        scaled = (
            [self.space.apply(_size_over, g, size) for g in each] for each, size in zip(gradients, sizes, strict=True)
        )
        return [reduce(lambda a, b: self.space.apply(_larger, a, b), parts) for parts in zip(*scaled, strict=True)]

    def _reverse(self, candidate: Evaluator) -> Coverage | None:
        """The gradient must agree along the balanced direction, and along the entries that get too little of that."""
        claim = self.claim(candidate, self.sketch)
        most = (NETWORK_RESIDUAL if self.is_network else RULE_RESIDUAL) * _weakest(claim.shares)
        if (allowed := self._gradient_agrees(claim, claim.line, claim.terms, most)) is None:
            return None
        lines = [claim.line]
        if not self.is_network and self._moves(weak := self.steps.of_weak_entries(claim.slopes, claim.goals)):
            lines.append(self.line(weak, self.sketch, one_sided=True, longest=claim.line.quotients.latest))
            terms = [products(self.space, gradient, weak) for gradient in claim.gradients]
            if self._gradient_agrees(claim, lines[-1], terms, np.inf) is None:
                return None
        if not self._is_constant(claim.is_constant):
            return None
        coverage = self.coverage(claim, allowed[:, None])
        self._verified = lines, coverage
        return coverage

    def _gradient_agrees(self, claim: Claim, line: Line, terms: Sequence[Terms], most: Vector | float) -> Vector | None:
        """What was allowed for each group, if some quotient is within its own rounding, and `most`, of the rule."""
        claimed, firsts = np.array([each.sums.sum() for each in terms]), starts(self._groups(self.sketch))
        if not np.isfinite(claimed).all():
            return None
        for quotient in line.quotients:
            rounding = quotient.rounding * (norms(quotient.terms, firsts) + claim.overall)
            allowed = np.minimum(rounding, most if self.is_network else most * quotient.coarseness)
            if (np.abs(claimed - np.add.reduceat(quotient.slope, firsts)) <= allowed).all():
                return np.asarray(allowed)
        return None

    def coverage(self, claim: Claim, unseen: Table) -> Coverage:
        """`unseen` is the error in the slope that could have gone unseen, by group of outputs or by input.

        An input's resolution is 2 unseen over its largest term. If that is too coarse, it is 2 unseen over its share.
        """
        shares = claim.shares[:, self.present]
        peaks = np.stack([terms.peaks for terms in claim.terms])[:, self.present]
        in_one, in_all = (np.where(shares > 0, 2 * unseen / sizes, 0.0).max(axis=0) for sizes in (peaks, shares))
        diluted = in_one > self.truth.coarsest
        words = "among so many entries, an error in one alone could pass below {:.0%}"
        notes = {int(block): [words.format(in_one[block])] for block in np.flatnonzero(diluted)}
        resolution = np.maximum(np.where(diluted, in_all, in_one), RELATIVE_TOLERANCE)
        return replace(Coverage.smooth(resolution, claim.is_constant[self.present]), notes=notes)

    def _forward(self, candidate: Evaluator) -> Coverage | None:
        """The JVP must agree where the gradient did, or else along a relative direction and the small entries."""
        sketch, present = self.sketch, self.present
        if self._verified:  # The gradient has told every input's share, and the evaluations are at hand.
            lines, coverage = self._verified
            overall = max(claim.overall for claim in self._claims.values()) if sketch.sizes.size == 1 else 0.0
            return coverage if all(self._tangent_agrees(candidate, line, overall) for line in lines) else None

        # A JVP does not tell the inputs' shares apart, but while they are few, one evaluation for each does.
        relative = self.steps.relative()
        line = self.line(relative, sketch)
        if 1 < len(present) <= MOST_RULE_INPUTS:
            parts = [self.line(only(relative, [i]), sketch) for i in present]
        else:
            parts = [line]
        slopes = [np.abs(part.quotients.change(STEP)) / STEP for part in parts]
        shares = np.stack([block_max(slope, sketch.blocks) for slope in slopes], axis=1)
        most = expand(RULE_RESIDUAL * _weakest(shares), sketch.blocks)
        if not np.isfinite(shares).all() or not self._tangent_agrees(candidate, line, sum(slopes), most):
            return None
        if self._moves(small := self.steps.of_small_entries()):
            # These steps grow only as far as the claimed slopes call for.
            excess = finite(np.abs(sketch.sums(derivative(candidate, "forward", small))) / sketch.sizes).max()
            small = [self.space.apply(times, v, 1 / power_of_two(max(1.0, float(excess)))) for v in small]
            outward = self.line(small, sketch, one_sided=True, longest=line.quotients.latest)
            if not self._tangent_agrees(candidate, outward, sum(slopes)):
                return None
        constant = np.zeros(len(self.truth.inputs), bool)
        constant[present] = ~shares.any(axis=0)
        if not self._is_constant(constant):
            return None
        resolution = max(RELATIVE_TOLERANCE, RULE_RESIDUAL * STEP / line.quotients.latest)
        return Coverage.smooth(np.full(len(present), resolution), constant[present])

    def _tangent_agrees(
        self, candidate: Evaluator, line: Line, other_terms: Vector | float, most: Vector | float = np.inf
    ) -> bool:
        """Whether some quotient is within `most` of the JVP, and within the rounding of its own and other terms."""
        claimed = self.sketch.sums(derivative(candidate, "forward", line.direction))
        if not np.isfinite(claimed).all():
            return False
        for quotient in line.quotients:
            allowed = np.minimum(quotient.rounding * (quotient.terms + other_terms), most * quotient.coarseness)
            if (np.abs(claimed - quotient.slope) <= allowed).all():
                return True
        return False

    def _moves(self, direction: Sequence[Stored]) -> bool:
        return any(map(self.space.largest, direction))

    @cached_property
    def _has_guarded_outputs(self) -> bool:
        """Whether short steps leave an output as it is, while long ones move it on both sides, as inside a guard."""
        if self.is_network or not self.is_small:
            return False
        if self._first_changes is None:
            return True
        to_host, still = self.space.to_host, {}
        for j, change in enumerate(self._first_changes):
            if self.space.reduce(_any_zero, change)[0][0]:  # Only these outputs come to the host.
                still[j] = (to_host(change) == 0) & np.isfinite(to_host(self.truth.value[j]))
        for step in (LONG_STEP, -LONG_STEP):
            if not any(map(np.any, still.values())):
                return False
            if changes := changes_along(self.evaluations, self.steps.far(), step):
                still = {j: mask & (to_host(changes[j]) != 0) for j, mask in still.items()}
        return any(map(np.any, still.values()))

    def _is_constant(self, inputs: Mask) -> bool:
        """Whether even a long step in these inputs, to one side or the other, changes the outputs only by rounding."""
        chosen = [i for i in self.present if inputs[i]]
        if not chosen or self.is_network:
            return True
        direction, largest = only(self.steps.far(outward=True), chosen), self.space.largest
        for step in (LONG_STEP, -LONG_STEP):
            changes = changes_along(self.evaluations, direction, step)
            if changes and all(
                self.space.is_finite(change) and largest(change) <= CENTRAL_ROUNDING * largest(terms)
                for change, terms in zip(changes, self.sketch.terms, strict=True)
            ):
                return True
        return False


def only(direction: Directions, chosen: Container[int]) -> list[Stored | None]:
    """The direction in the chosen leaves, and absent in the others."""
    return [v if i in chosen else None for i, v in enumerate(direction)]


def derivative(candidate: Evaluator, mode: Mode, directions: Directions) -> list[Stored]:
    """The rule always gets directions of ordinary size, since the `linearity` check judges the extreme ones."""
    space, sources = candidate.space, candidate.sources(mode)
    unit = power_of_two(max((space.largest(each) for each in directions if each is not None), default=1.0))
    scaled = [each if each is None else space.apply(divided, each, unit) for each in directions]
    if mode == "forward" or candidate.compiled:  # Each choice of absent directions would be another program.
        scaled = [space.zeros(x.shape, x) if each is None else each for each, x in zip(scaled, sources, strict=True)]
    return [space.apply(times, each, unit) for each in candidate.derive(mode, scaled)]


def _weakest(shares: Table) -> Vector:
    """For each group of outputs, the least share that is not zero."""
    return finite(np.where(shares > 0, shares, np.inf).min(axis=1))


def _size_over(xp: Any, values: Stored, size: float) -> Stored:
    return xp.abs(values) / size


def _larger(xp: Any, one: Stored, other: Stored) -> Stored:
    return xp.maximum(one, other)


def _any_zero(xp: Any, values: Stored) -> list[Stored]:
    return [xp.any(values == 0)]
