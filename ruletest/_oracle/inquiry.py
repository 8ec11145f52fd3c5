"""The slow path, for a claim that a glance did not settle. A disagreement must be earned at a single entry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .._comparison import COARSEST, LINE, ROUNDINGS
from .._subject.leaves import Vector, epsilon, largest
from . import search
from .claims import Claim, Weighing
from .ladder import Mask
from .slope import Slope

ATTEMPTS = 3  # directions, so that an error cannot stay small in all by chance
FAIL_BARS = 2  # a failure lies outside this many bars, so an error of one more always shows
COLLECTIVE_BARS = 8  # for a disagreement that no single entry is large enough to show
SHARP = 30  # a direction that agrees this many times below the line needs no second
COARSE = 1e-3  # a resolution worth trying to improve, by giving entries steps of their own
FEW = 16  # entries, each of which can have a ladder
BAND = 2.0**10  # entries within this factor of each other can share a step
MOST_BANDS = 6
ONE_SIDED = 1e-4  # the error of a plain one-sided quotient, which only widens the range at a kink
HIDDEN_ROUNDINGS = 2**16  # a few products of numbers some tens in size
NAN_SUSPECTS = 3
OVERFLOWING = 1e290  # a slope so near the end of the range may well be infinite in a right rule


@dataclass
class Fault(Exception):
    """The rule is wrong. `entry` is None where the error shows only along the whole direction."""

    claim: Claim
    entry: int | None
    vector: Vector
    slope: Slope
    weighing: Weighing | None  # None for a derivative that is not finite
    scale: float
    output: int = 0  # of the port, for a tangent that is not finite
    nearby: bool = False


@dataclass
class Finding:
    """A claim that was not shown wrong. An infinite resolution means that nothing could be judged."""

    resolution: float
    scale: float = 0.0
    notes: list[str] = field(default_factory=list)
    silent: bool = False  # whether rule and function agree that there is no dependence
    irregular: bool = False  # whether the point is a kink, a jump or an edge for some of it
    doubt: str = ""  # why nothing could be judged, where the slopes do not show it


class Inquiry:
    """Raises `Fault` from `run` if the rule is wrong. Errors here are absolute until they become a resolution."""

    def __init__(self, claim: Claim) -> None:
        self.claim, self.site, self.part, self.span = claim, claim.site, claim.part, claim.port.span
        self.scale = 0.0  # the derivative's largest entry
        self.irregular = False
        self.discrepancy = 0.0  # the largest that is real, but below the line
        self.excused = 0.0  # the largest that is above it, but may be rounding
        self.spread = np.inf  # the least relative error that would show if all entries had it
        self._reread = False  # whether an entry took its second reading, which a whole direction may lack
        self._cleared: dict[int, float] = {}

    def run(self) -> Finding:
        claim, whole = self.claim, self.site.whole(self.part)
        if not np.isfinite(claim.derivative).all():
            self._not_finite(whole)
        self.irregular |= not (whole.smooth | ~np.isfinite(self.site.field.y))[self.span].all()
        if self._silent(whole):
            return Finding(LINE, silent=True, irregular=self.irregular)
        limit = self._directions()
        if self.irregular or limit > COARSE * self.scale or self._wide_ranging():
            limit = min(limit, self._refine(whole))
        if self.excused > COARSEST * self.scale:  # no kink explains it, so no nearby point can clear it
            return Finding(np.inf, self.scale)
        if not self.scale and np.isfinite(limit) and (self.irregular or self._negligible(limit)):
            return Finding(LINE, silent=True, irregular=self.irregular)
        resolution = max(LINE, limit / self.scale, self.excused / self.scale) if self.scale else np.inf
        notes = []
        if self.discrepancy > LINE / SHARP * self.scale:
            notes.append(f"the rule is off by {self.discrepancy / self.scale:.0e}, as a float32 constant would be")
        if self.spread <= COARSEST < resolution:
            notes.append(f"the function is too noisy to show an error in one entry of less than {resolution:.0%}")
            resolution = self.spread
        return Finding(resolution, self.scale, notes, irregular=self.irregular)

    def _silent(self, whole: Slope) -> bool:
        """Whether rule and oracle are both zero, to the rounding of the outputs."""
        span = self.span
        judged = (whole.certain & whole.smooth)[span]
        if not judged.any() or (np.abs(whole.value[span]) > whole.bar[span])[whole.smooth[span]].any():
            return False
        if self.irregular and self.part.size <= FEW:
            return False
        return self._negligible(largest(whole.bar[span]))

    def _negligible(self, bar: float) -> bool:
        """Whether the rule's derivative is only rounding. A real one that the bar hides is not verified."""
        claim, subject = self.claim, self.site.subject
        claimed, sample = largest(claim.derivative), subject.sample(claim.mode).derivative
        beside = ROUNDINGS * max(subject.epsilon, self.site.field.inner) * max(map(largest, sample))
        return claimed <= min(beside, bar) or claimed <= largest(claim.noise)

    def _directions(self) -> float:
        """Move all entries at once. Gives the largest error that could have gone unseen."""
        limits = []
        for attempt in range(ATTEMPTS):
            vector = self.site.direction(self.part, attempt)
            if attempt == 1 and self.claim.mode == "reverse":  # along the gradient's signs, errors of scale add up
                vector = np.copysign(vector, np.nan_to_num(self.claim.derivative))
            limit, doubtful = self._look(vector)
            limits.append(limit)
            if limit <= LINE * self.scale / SHARP or np.isinf(limit) or (attempt and not doubtful):
                break
        return min(limits)

    def _weigh(self, vector: Vector, single: bool = False) -> tuple[Slope, Weighing | None]:
        slope = self.site.slope(self.part, vector)
        weighing = self.claim.weigh(vector, slope, single)
        if weighing and weighing.beyond(1) and slope.other:
            second = self.claim.weigh(vector, slope.other, single)
            if second and second.beyond(1) < weighing.beyond(1):
                self._reread |= single
                return slope, second
        return slope, weighing

    def _look(self, vector: Vector) -> tuple[float, bool]:
        """Judge along a direction. Gives the error that could have gone unseen, and whether anything disagreed."""
        slope, weighing = self._weigh(vector)
        if weighing is None:
            return np.inf, False
        self.scale = max(self.scale, weighing.scale)
        allowed = float(((FAIL_BARS + 1) * weighing.bar + weighing.noise).max())
        gap = float(weighing.gaps[weighing.gaps > weighing.bar].max(initial=0.0))
        if claimed := largest(weighing.got):
            self.spread = min(
                self.spread, (float(((COLLECTIVE_BARS + 1) * weighing.bar + weighing.noise).max()) + gap) / claimed
            )
        if gap > LINE * self.scale * weighing.exposure:
            suspects = search.suspects(self.claim, vector, weighing.weights(weighing.worst), slope)
            unseen = min(self._entry(entry, accused=True) for entry in suspects)
            each = weighing.beyond(COLLECTIVE_BARS) / np.count_nonzero(vector)
            excused = self.irregular or self._reread
            if max(LINE * self.scale, self._hidden_rounding(slope)) < each < unseen < np.inf and not excused:
                raise Fault(self.claim, None, vector, slope, weighing, self.scale)
            # Right in each entry but not in all together: the slopes do not add up, as at a kink.
            self.irregular |= weighing.beyond(1) > max(COARSE * self.scale, unseen * np.count_nonzero(vector))
        elif gap:
            summed = np.count_nonzero(vector) if self.claim.mode == "reverse" else 1
            self.discrepancy = max(self.discrepancy, gap / np.sqrt(summed))
        return (allowed + gap) / weighing.exposure, bool(gap)

    def _entry(self, entry: int, accused: bool = False) -> float:
        """Judge one entry. Gives the error that could have gone unseen there."""
        if entry not in self._cleared:
            self._cleared[entry] = self._judge_entry(entry, accused)
        return self._cleared[entry]

    def _judge_entry(self, entry: int, accused: bool) -> float:
        vector = self.site.unit(self.part, entry)
        if self.irregular and not accused and self._plainly_right(entry, vector):
            # Plain quotients cannot tell a kink from a jump or from noise, but the whole direction's ladder has.
            moving = self.site.sides(self.part, entry).moves
            return LINE * self.scale if self.site.whole(self.part).usable[moving].all() else np.inf
        slope, weighing = self._weigh(vector, single=True)
        self.irregular |= not (slope.smooth | ~slope.moves)[self.span].all()
        moving = slope.moves[self.span]
        if weighing is None or (moving.any() and not slope.usable[self.span][moving].any()):
            return np.inf
        move = float(vector[entry])
        true = max(largest(weighing.low), largest(weighing.high)) / move
        self.scale = max(self.scale, true)
        # A tangent sums over the entries, so it can be that much larger than any one entry's share.
        summed = accused and self.claim.mode == "forward"
        scale = max(true, self.scale / np.sqrt(self.part.size)) if summed else self.scale
        if self._outside(weighing, scale * move).any():
            slope = self._untangled(entry, slope)
            weighing = self.claim.weigh(vector, slope, single=True)
            if weighing is None or not (outside := self._outside(weighing, scale * move)).any():
                self.irregular = True
                return np.inf
            rounding = weighing.noise + self._hidden_rounding(slope)
            if (outside & (weighing.gaps > FAIL_BARS * weighing.bar + rounding)).any():
                self.site.culprits[self.part] = entry
                raise Fault(self.claim, entry, vector, slope, weighing, scale)
            self.excused = max(self.excused, float(weighing.gaps[outside].max()) / move)
        else:
            self.discrepancy = max(self.discrepancy, weighing.beyond(FAIL_BARS) / move)
        return float(((FAIL_BARS + 1) * weighing.bar + weighing.noise).max()) / move

    def _plainly_right(self, entry: int, vector: Vector) -> bool:
        """Whether two evaluations settle an entry, so that a kink in every one does not cost a ladder each."""
        sides = self.site.sides(self.part, entry)
        weighing = self.claim.weigh(vector, sides, single=True)
        if weighing is None or not sides.usable[self.span].all():
            return False
        scale = max(self.scale, largest(weighing.got))
        slack = np.where(weighing.low < weighing.high, ONE_SIDED, LINE / SHARP) * scale
        if settled := bool((weighing.gaps <= slack).all()):
            self.scale = scale
        return settled

    @staticmethod
    def _outside(weighing: Weighing, scale: float) -> Mask:
        sharp = weighing.bar <= COARSEST * np.maximum(scale, np.abs(weighing.got))
        return sharp & (weighing.gaps > np.maximum(FAIL_BARS * weighing.bar, LINE * scale))

    def _hidden_rounding(self, slope: Slope) -> float:
        """The slope that can hide on the stairs of a result such as 1 - tanh(17), which cancellation left few bits.

        Its own size says nothing of the numbers that cancelled, so the largest in the problem stands in for them.
        """
        field = self.site.field
        if slope.moves[self.span].any() and not slope.stairs[self.span].any():
            return field.subject.cancelled
        reach = max(1.0, *map(largest, field.x.values()))
        return max(field.subject.cancelled, HIDDEN_ROUNDINGS * epsilon("float64") * reach)

    def _untangled(self, entry: int, slope: Slope) -> Slope:
        """The slope, widened where a kink that involves other entries hides from this one."""
        bound = self.site.entangled(self.part, entry, slope)
        flat = slope.low == slope.high
        low = np.where((bound > 0) & (flat | (slope.low < -slope.bar)), np.minimum(slope.low, -bound), slope.low)
        high = np.where((bound > 0) & (flat | (slope.high > slope.bar)), np.maximum(slope.high, bound), slope.high)
        return replace(slope, low=low, high=high)

    def _wide_ranging(self) -> bool:
        """Whether some entries are so large that the typical one's steps hardly move them."""
        field = self.site.field
        return largest(field.x[self.part]) > BAND * field.scale[self.part]

    def _refine(self, whole: Slope) -> float:
        """Give entries of each size steps of their own, and kinks a look an entry at a time."""
        if self.part.size <= FEW:
            limits = [self._entry(int(entry)) for entry in np.flatnonzero(self.claim.direction)]
        else:
            bands = list(self._bands())
            limits = [self._look(band)[0] for band in bands] if len(bands) > 1 else []
            for entry in search.kinks(self.claim, whole):
                self._entry(entry)
        self.irregular |= bool(np.isinf(limits).any())
        return max(filter(np.isfinite, limits), default=np.inf)

    def _bands(self) -> Iterator[Vector]:
        field, direction = self.site.field, self.claim.direction
        sizes = np.abs(field.x[self.part])
        sizes = np.where((sizes > 0) & (direction != 0), sizes, field.scale[self.part])
        depth = (np.log(sizes.max()) - np.log(sizes)) / np.log(BAND)
        bands = (depth / max(1.0, depth.max() / (MOST_BANDS - 1))).astype(int)
        for band in np.unique(bands[direction != 0]):
            yield np.where(bands == band, direction, 0.0)

    def _not_finite(self, whole: Slope) -> None:
        """A derivative that is not finite fails only where the function is surely smooth."""
        claim, site, span = self.claim, self.site, self.span
        bad = ~np.isfinite(claim.derivative)
        joint = site.joint()
        smooth = joint.smooth & joint.certain & whole.smooth & whole.certain
        smooth &= np.maximum(np.abs(whole.value), whole.bar) < OVERFLOWING
        self.irregular = True
        if not (joint.usable & whole.usable).all():  # zero times infinity spreads from a singular output to any other
            return
        if claim.mode == "forward":
            if (outputs := np.flatnonzero(bad & smooth[span])).size:
                raise Fault(claim, None, claim.direction, whole, None, 0.0, int(outputs[0]))
            return
        for entry in map(int, np.flatnonzero(bad & (claim.direction != 0))[:NAN_SUSPECTS]):
            vector = site.unit(self.part, entry)
            slope = site.slope(self.part, vector)
            reached = slope.moves if slope.moves.any() else np.ones_like(smooth)
            if (smooth & slope.smooth & slope.certain)[reached].all() and not site.entangled(
                self.part, entry, slope
            ).any():
                raise Fault(claim, entry, vector, slope, None, 0.0)
