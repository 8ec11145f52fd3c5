"""The truth for a narrow kernel: plain code in float64, with the same code in the narrow dtype as a yardstick."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from .._evaluator import Directions, Evaluator, Leaf, Mode, Sample
from .._numerics.formats import SINGLE, Host, epsilon
from .._numerics.profiles import Profile
from .._numerics.tolerances import COARSEST, ENTRY_TOLERANCE, FEW, MARGIN, ROUNDINGS
from .._numerics.yardstick import FEW_ENTRIES, JITTER, Arithmetic, Excess, Yardstick
from . import _kernel_words as words
from ._kernel_failure import failure
from ._kernel_samples import Point, Resample, arithmetic_inside
from .base import Comparison

Yardsticks = list[Yardstick]
KINK = "kink"
CONFIRMATIONS = 2  # A marginal excess must recur with so many other directions.


@dataclass(eq=False)
class KernelReference:
    """`truth` and `plain` are moved to the candidate's point. Plain code runs only if rounding alone cannot decide."""

    truth: Evaluator
    find_plain: Callable[[], Evaluator | None]
    arithmetic: Arithmetic | None = None  # By default this is the candidate's narrowest dtype, or what its value shows.
    on_truth: Callable[[Mode | None, Sample], None] | None = None  # It sees the first run of the truth in each mode.
    _points: dict[tuple[Evaluator, Mode | None], Point] = field(default_factory=dict, init=False)
    _found: dict[tuple[Evaluator, Mode | None], Comparison] = field(default_factory=dict, init=False)
    _inside: dict[Evaluator, Arithmetic | None] = field(default_factory=dict, init=False)

    @cached_property
    def plain(self) -> Evaluator | None:
        return self.find_plain()

    def point(self, candidate: Evaluator, mode: Mode | None) -> Point:
        """The errors at the directions that all checks start from. One run of the truth serves the value too."""
        if (candidate, mode) not in self._points:
            point = Point(candidate, self.truth, mode, candidate.directions(mode))
            sample = point.true()
            for kind in {mode, None}:
                self._points.setdefault((candidate, kind), point.measured(kind, sample))
            if self.on_truth:
                self.on_truth(mode, sample)
        return self._points[candidate, mode]

    def rounding(self, candidate: Evaluator, mode: Mode | None) -> list[float]:
        """The root mean square error of an entry in each result.

        The candidate can be exact by luck, so a rounding of the result and plain code's error count too.
        """
        point, arithmetic = self.point(candidate, mode), self.arithmetic or candidate.arithmetic
        samples = [point.of_plain(self.plain)] if self.plain else []
        if any(found.size < FEW_ENTRIES or _is_faint(found, point.largest) for found in point.profiles):
            samples += islice(point.resamples(None, arithmetic), MARGIN)

        def typical(found: Profile, stick: Yardstick) -> float:
            moves = stick.moves if found.size < FEW_ENTRIES else ()
            errors = [each.error_norm for each in (found, *stick.plain, *moves)]
            norm = max(arithmetic.typical * found.true_norm, *filter(math.isfinite, errors), 0.0)
            return max(norm / math.sqrt(found.size or 1), stick.slack)

        return list(map(typical, point.profiles, self._yardsticks(point, arithmetic, samples)))

    def compare(self, candidate: Evaluator, mode: Mode | None) -> Comparison:
        if (candidate, mode) not in self._found:
            found, rng = self._judge(self.point(candidate, mode)), candidate.rng("kernel")
            # A gradient of a few entries can cancel by chance, and then another cotangent shows it better.
            for _ in range(MARGIN if mode else 0):
                if mode is None or found.fault or not found.doubt:
                    break
                again = self.along(candidate, mode, candidate.draw(mode, rng))
                verified = found.verified | again.verified
                settled = again.fault or all(i in verified or not x.size for i, x in enumerate(candidate.inputs))
                resolution = max(found.resolution, again.resolution)
                found = replace(again, doubt="" if settled else again.doubt, verified=verified, resolution=resolution)
            self._found[candidate, mode] = found
        return self._found[candidate, mode]

    def along(self, candidate: Evaluator, mode: Mode, directions: Directions) -> Comparison:
        point = Point(candidate, self.truth, mode, directions)
        return self._judge(point.measured(mode, replace(point.true(), value=[])))

    def _judge(self, point: Point) -> Comparison:
        candidate, arithmetic = point.candidate, self.arithmetic or point.candidate.arithmetic
        warnings: list[str] = []
        waivers: list[str] = []
        if arithmetic.unit == SINGLE and any(_excesses(point, self._yardsticks(point, arithmetic))):
            if candidate not in self._inside:
                self._inside[candidate] = arithmetic_inside(Point(candidate, self.truth, None, ()), self.plain)
            if inside := self._inside[candidate]:
                arithmetic = inside
                warnings.append(words.inside(inside))
        yardsticks = self._settled(point, arithmetic, moderate=not warnings)
        if any(excesses := _excesses(point, yardsticks)) and point.mode:
            smooth = point.without_jumps()
            if not any(_excesses(smooth, yardsticks)):
                paths = ", ".join(leaf.path for leaf, excess in zip(point.leaves, excesses, strict=True) if excess)
                point, excesses = smooth, []
                warnings.append(words.tie(paths))
                waivers.append(f"{KINK}: {paths}")
        wrong = [(index, excess) for index, excess in enumerate(excesses) if excess]
        if wrong and not (all(excess.marginal for _, excess in wrong) and self._is_chance(point, arithmetic)):
            return failure(point, self.plain, yardsticks, wrong[: MARGIN - 1])
        found = _summary(point, yardsticks, moderate=not warnings)
        return replace(found, warnings=(*warnings, *found.warnings), waivers=tuple(waivers))

    def _is_chance(self, point: Point, arithmetic: Arithmetic) -> bool:
        """Among thousands of rows, rounding has its outliers. Unlike a fault, they do not come with every direction."""
        rng = point.candidate.rng("confirmation")
        for _ in range(CONFIRMATIONS):
            if point.mode:
                pairs = zip(point.directions, point.candidate.draw(point.mode, rng), strict=True)
                other = replace(point, directions=[None if old is None else new for old, new in pairs])
            else:
                other = point.jittered(rng.uniform(1, 2), JITTER * arithmetic.unit, point.candidate)
            other = other.measured(other.mode, other.true())
            if not any(_excesses(other, self._settled(other, arithmetic, moderate=False))):
                return True
        return False

    def _settled(self, point: Point, arithmetic: Arithmetic, moderate: bool) -> Yardsticks:
        """The first yardsticks that explain the errors, as samples are added, or else those with every sample."""
        # A pass states its resolution, which for a few entries depends on their conditioning.
        least = MARGIN if point.mode and any(0 < found.size < FEW_ENTRIES for found in point.profiles) else 0
        if any(_is_faint(found, point.largest) for found in point.profiles):
            least = max(least, 1)  # Only a move tells a small result from a zero.
        for count, yardsticks in self._widening(point, arithmetic):
            pairs = zip(yardsticks, point.profiles, strict=True)
            doubtful = moderate and count < 2 and any(stick.moderate(found) for stick, found in pairs if found.size)
            if count >= least and not doubtful and not any(_excesses(point, yardsticks)):
                break
        return yardsticks

    def _widening(self, point: Point, arithmetic: Arithmetic) -> Iterator[tuple[int, Yardsticks]]:
        """Rounding alone, then with plain code's error, and then with more and more samples from jittered points."""
        yield 0, self._yardsticks(point, arithmetic)
        # Plain code in a wider format than the kernel's arithmetic says nothing of its rounding.
        plain = self.plain if self.arithmetic or arithmetic.unit <= max(map(_unit, point.candidate.inputs)) else None
        samples = [point.of_plain(plain)] if plain else []
        yield 0, self._yardsticks(point, arithmetic, samples)
        for count, sample in enumerate(islice(point.resamples(plain, arithmetic), MARGIN if plain else FEW), start=1):
            samples.append(sample)
            yield count, self._yardsticks(point, arithmetic, samples)

    @staticmethod
    def _yardsticks(point: Point, arithmetic: Arithmetic, samples: Sequence[Resample] = ()) -> Yardsticks:
        yardsticks = []
        for index, (leaf, found) in enumerate(zip(point.leaves, point.profiles, strict=True)):
            plain, moves = (_finite(part, index) for part in ([s.plain for s in samples], [s.moves for s in samples]))
            slack = point.candidate.accuracy * found.true_peak / MARGIN if point.mode else 0.0
            # The terms of a true zero cancel, and leave the rounding of something like the other results' size.
            if _is_zero(found, moves, point.largest):
                slack = arithmetic.unseen * point.largest
            yardsticks.append(Yardstick(arithmetic, leaf.dtype, plain, moves, slack))
        return yardsticks


def _unit(leaf: Leaf) -> float:
    return epsilon(leaf.dtype)


def _finite(samples: Sequence[Sequence[Profile]], index: int) -> list[Profile]:
    return [sample[index] for sample in samples if sample and math.isfinite(sample[index].error_norm)]


def _is_faint(found: Profile, largest: float) -> bool:
    return 0 < found.true_peak <= ENTRY_TOLERANCE * largest


def _is_zero(found: Profile, moves: Sequence[Profile], largest: float) -> bool:
    """Whether the truth is zero, or only float64's rounding of a zero, which any move changes altogether."""
    faint = _is_faint(found, largest) and bool(moves)
    return not found.true_norm or (faint and all(move.error_norm >= found.true_norm / 2 for move in moves))


def _excesses(point: Point, yardsticks: Yardsticks) -> list[Excess | None]:
    def excess(found: Profile, yardstick: Yardstick) -> Excess | None:
        declared = point.candidate.accuracy if point.mode else 0.0
        if found.error_peak <= (declared + yardstick.arithmetic.unit) * found.true_peak * bool(declared):
            return None
        return yardstick.excess(found)

    return [
        excess(found, stick) if found.size else None for found, stick in zip(point.profiles, yardsticks, strict=True)
    ]


def _summary(point: Point, yardsticks: Yardsticks, moderate: bool) -> Comparison:
    candidate, mode = point.candidate, point.mode
    resolutions: dict[int, float] = {}
    doubts, notes, warnings = [], [], []
    for index, (leaf, found, yardstick) in enumerate(zip(point.leaves, point.profiles, yardsticks, strict=True)):
        name, arithmetic = words.name(leaf, mode), yardstick.arithmetic
        resolution = max(yardstick.bias_limit(found) + abs(found.bias), candidate.accuracy if mode else 0.0)
        if not found.size:
            continue
        if not found.known:
            doubts += [f"{name} is NaN, infinite or beyond the range of {leaf.dtype} in float64."] * bool(mode)
        elif _is_zero(found, yardstick.moves, point.largest):
            resolutions[index] = arithmetic.unseen
            notes += [f"{name} is zero"] * bool(mode)
        elif max(resolution, found.error_norm / found.true_norm) > max(COARSEST, candidate.accuracy):
            doubts.append(f"In {name}, the rounding of {arithmetic.name} is so large that an error of 10% could hide.")
        else:
            resolutions[index] = resolution
            if moderate and not candidate.accuracy and (excess := yardstick.moderate(found)):
                warnings.append(f"{words.sentence(leaf, mode, found, yardstick, excess)}.")
            elif arithmetic.unit == SINGLE and abs(found.bias) > ROUNDINGS * SINGLE + MARGIN * found.bias_error:
                warnings += [words.faint(name, found)] * (mode is not None and found.size >= FEW_ENTRIES)
        notes += [f"{name}: entries that are not finite in float64 were left out"] * (0 < found.known < found.size)
    if mode == "forward":  # A tangent is the sum of the shares of all the inputs that moved.
        verified = {i for i, given in enumerate(point.directions) if given is not None and not doubts}
    else:
        verified = set(resolutions) if mode else set()
    return Comparison(
        max(resolutions.values(), default=0.0 if doubts else math.inf),
        doubt="\n".join(doubts[:FEW]),
        notes=tuple(notes[:FEW]),
        warnings=tuple(warnings[:FEW]),
        verified=frozenset(verified),
        computed_in=candidate.computed_in,
    )


def coherent(candidate: Evaluator) -> list[Host]:
    """Cotangents that lean towards a constant and towards the result, as those of real losses do.

    A rule's terms in the mean of the cotangent, or in its product with the result, shrink with the width of a row if
    the cotangent is purely random. Weights of both signs would scatter the constant again, so it is also turned by the
    sign with which each result depends on the argument's entry in its place.
    """
    xp, found, sample = candidate.xp, [], candidate.sample("reverse")
    drawn = candidate.draw("reverse", candidate.rng("coherent"))
    for given, first, y, leaf in zip(drawn, sample.directions, candidate.value, candidate.outputs, strict=True):
        alike = islice((gradient * first for gradient in sample.derivative if gradient.shape == y.shape), 1)
        lean = sum(xp.astype(xp.sign(part), given.dtype) for part in (y, *alike)) + 1
        lean = xp.where(xp.isfinite(y) & xp.isfinite(lean), lean, 0) / MARGIN
        found.append(given if leaf.size == 1 else candidate.rounded(given / 2 + lean, leaf.dtype))
    return found
