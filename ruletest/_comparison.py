"""The one comparison of two computed results, whose allowance grows with the measured noise and conditioning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._problem import Problem
from ._results import Evidence, Result, Status
from ._subject import Host, Leaf, Mode, Sample, Subject
from ._subject.leaves import FORMATS, Vector, epsilon, fit_in_bits, largest, reals, rounded
from ._subject.subject import Seeds

LINE = 3e-7  # between a float32 constant in a float64 rule (6e-8), which passes, and 1e-6, which fails
COARSEST = 0.1  # a check that could miss an error of a tenth has shown nothing
ROUNDINGS = 16  # two orders of the same arithmetic differ by a few roundings in each of a few operations
NOISE_MARGIN = 4  # on the largest of a few samples of noise
JITTERS = 4  # such samples
MOST_JITTERS = 48  # where rounding shows at the point and in hardly any sample
FAINT = 2**12  # roundings of the largest leaf: a leaf below this may be nothing but noise
LEFT_BITS = 4  # what a cancellation leaves has no more
JITTER = 4  # roundings: enough to change the last bits of most entries
WIDE_JITTER = 32  # float64 can afford enough of them to leave a tie or a singular matrix for certain
TYPICAL = 90  # percentile: the noise that any entry is allowed, since a few samples of its own can be lucky
HIDDEN = {"float32": 1e-4, "bfloat16": 2.0**-4}  # of the largest entry: more than this is no rounding in that dtype
STAIRS = 4  # roundings: a move that crosses the stairs of a narrower dtype
CURVATURE_RATIO = 8  # a move this much longer has 64 times the curvature and 8 times the kink, but the same rounding
UNROUND = (1.37, 0.71)  # factors that change every bit of a seed
MAP_LIMIT = 4096  # wrong entries kept for a report's map

Noise = Callable[[], Sequence[Vector]]


def line(subject: Subject) -> float:
    """The relative difference that is always allowed between two of the subject's results."""
    return max(LINE, ROUNDINGS * subject.epsilon)


def noise(subject: Subject, mode: Mode | None = None, seeds: Seeds = (), size: float = 0.0) -> list[Vector]:
    """How far rounding may move each entry of the value, or of a derivative, margin included.

    It is how the results scatter when the inputs move by their own last bits, or by the relative `size`. The result
    at the point itself takes no part: a rule that is wrong only at a special point would pass for a noisy one.
    """
    rng = subject.rng("noise")

    def shaken(point: Sequence[Host], given: Seeds) -> list[Vector] | None:
        try:
            moved = subject.moved(point)
            return [reals(host) for host in (moved.value if mode is None else moved.derive(mode, given))]
        except Exception:  # off the edge of the domain
            return None

    def jittered(amount: float) -> tuple[list[Host], Seeds]:
        leaves = subject.sources(mode) if mode else ()
        factors = (1 + rng.uniform(-amount, amount, leaf.shape) for leaf in leaves)
        triples = zip(seeds, factors, leaves, strict=True)
        given = [None if s is None else rounded(np.asarray(s * c), leaf.dtype) for s, c, leaf in triples]
        return subject.jittered(rng, amount), given

    base = [reals(host) for host in (subject.value if mode is None else subject.derive(mode, seeds))]
    rounding = max(epsilon(leaf.dtype) for leaf in subject.inputs)
    size = size or rounding * (WIDE_JITTER if rounding <= epsilon("float64") else JITTER)
    samples = [shaken(*jittered(size)) or base for _ in range(JITTERS)]
    # What rounding leaves of a zero is often exactly 0, so it takes more samples to see, and every one counts.
    faint = _faint(subject, seeds, base)
    if any(leaf.size and largest(leaf) <= faint for sample in (base, *samples) for leaf in sample):
        samples += [shaken(*jittered(size)) or base for _ in range(2 * JITTERS)]
    while mode and len(samples) < MOST_JITTERS and any(map(_unsampled, base, zip(*samples, strict=True))):
        samples.append(shaken(*jittered(size)) or base)
    found = [_scatter(np.stack(values)) for values in zip(*samples, strict=True)]
    for most, *values in zip(found, base, *samples, strict=True):
        if max(map(largest, values)) <= faint:
            np.maximum(most, _finite(np.ptp(values, axis=0)), out=most)

    def bend(amount: float) -> list[Vector]:
        steps, given = jittered(amount)
        mirrored = [None if s is None or g is None else 2 * s - g for s, g in zip(seeds, given, strict=True)]
        sides = shaken(steps, given) or base, shaken([-step for step in steps], mirrored) or base
        return [_finite(np.abs(up + down - 2 * centre)) for up, down, centre in zip(*sides, base, strict=True)]

    def rescaled(factor: float) -> list[Vector]:
        given = [None if seed is None else np.asarray(factor * seed) for seed in seeds]
        return [found / factor for found in shaken(subject.jittered(rng, 0.0), given) or [factor * b for b in base]]

    # Narrower arithmetic may hide inside, on whose stairs so small a move changes nothing.
    for dtype, limit in HIDDEN.items():
        # A derivative may jump at kinks all around, which at the length of 16-bit stairs would pass for noise.
        if size < epsilon(dtype) and (mode is None or dtype == "float32"):
            near, far = (bend(STAIRS * epsilon(dtype) * factor) for factor in (1, CURVATURE_RATIO))
            for most, centre, short, long in zip(found, base, near, far, strict=True):
                if 2 * largest(long) <= CURVATURE_RATIO * largest(short) <= CURVATURE_RATIO * limit * largest(centre):
                    np.maximum(most, np.maximum(short, long), out=most)
    if mode is not None:
        # A linear rule that rounds its seeds is still exact in a factor of two, and only in that.
        # What is left of a zero is small beside the whole derivative, of which these seeds may ask only for a part.
        whole = (*base, *subject.sample(mode).derivative)
        beside = ROUNDINGS * epsilon("float32") * max(map(largest, whole), default=0.0)
        for most, centre, doubled, *others in zip(found, base, *map(rescaled, (2, *UNROUND)), strict=True):
            gaps = _finite(np.abs(np.stack(others) - centre)).max(axis=0)
            limit = max(beside, max(HIDDEN.values()) * largest(centre))
            if np.array_equal(doubled, centre, equal_nan=True) and largest(gaps) <= limit:
                np.maximum(most, gaps / 2, out=most)
    return [NOISE_MARGIN * np.maximum(most, np.percentile(most, TYPICAL)) if most.size else most for most in found]


def _faint(subject: Subject, seeds: Seeds, results: Sequence[Vector]) -> float:
    """The size below which a leaf of the results may be nothing but rounding."""
    seed = max((largest(seed) for seed in seeds if seed is not None), default=0.0)
    slope = seed * max(map(largest, subject.value), default=0.0) / max(1.0, *map(largest, subject.point))
    return FAINT * subject.epsilon * max(slope, *map(largest, results), 0.0)


def _unsampled(centre: Vector, samples: Sequence[Vector]) -> bool:
    """Whether a leaf has the few bits that a cancellation leaves, and yet shows no scatter."""
    finite = centre[np.isfinite(centre)]
    return bool(finite.any() and fit_in_bits(finite, LEFT_BITS) and not _scatter(np.stack(samples)).any())


def together(*sources: Noise) -> Noise:
    """The noise of a difference of results."""
    return lambda: [np.asarray(sum(parts)) for parts in zip(*(source() for source in sources), strict=True)]


def _scatter(samples: Any) -> Vector:
    """The range of each column, judged without its farthest sample, which may have stayed on the special point."""
    samples.sort(axis=0)
    return 2 * _finite(np.fmin(samples[-2] - samples[0], samples[-1] - samples[1]))


def _finite(values: Vector) -> Vector:
    return np.nan_to_num(values, nan=0.0, posinf=0.0, copy=False)


@dataclass(frozen=True)
class Difference:
    """The worst entry of a leaf that differs by more than is allowed."""

    leaf: Leaf
    index: int
    got: float
    expected: float
    allowance: float
    scale: float
    wrong: tuple[int, ...]
    count: int

    def words(self, got: str, expected: str, what: str = "") -> str:
        """As in "gradient of x[2]:  transposed 0.5   contiguous 0.7 +- 1e-07"."""
        share = f"  ({self.count} of {self.leaf.size} entries differ)" if self.leaf.size > 1 else ""
        values = f"{got} {self.got:.10g}   {expected} {self.expected:.10g} +- {self.allowance:.0e}"
        return f"{what + ' of ' if what else ''}{self.leaf.entry(self.index)}:  {values}{share}"

    def evidence(self) -> Evidence:
        return Evidence(
            where=self.leaf.entry(self.index),
            got=self.got,
            expected=self.expected,
            bar=self.allowance,
            discrepancy=abs(self.got - self.expected) / self.scale if self.scale else float("inf"),
            leaf=self.leaf.path,
            shape=self.leaf.shape,
            wrong=self.wrong,
            wrong_complete=self.count <= MAP_LIMIT,
        )


@dataclass(frozen=True)
class Comparison:
    """`resolution` is infinite where there was nothing finite to compare."""

    resolution: float
    difference: Difference | None = None


def places(leaf: Leaf, wrong: Any) -> tuple[int, ...]:
    """Row-major indices of the entries with a wrong part, from a mask over `reals`."""
    indices = np.flatnonzero(wrong)
    return tuple(np.unique(indices // 2 if leaf.complex else indices)[:MAP_LIMIT].tolist())


def compare(
    got: Sequence[Host], expected: Sequence[Host], leaves: Sequence[Leaf], tolerance: float, measure: Noise
) -> Comparison:
    """Hold each leaf to its own largest entry. Noise is measured only if the `tolerance` alone does not settle it."""
    measured: Sequence[Vector] | None = None
    resolutions = []
    for i, leaf in enumerate(leaves):
        ours, theirs = reals(got[i]), reals(expected[i])
        gaps, scale = np.abs(ours - theirs), largest(theirs)
        if not gaps.size:
            continue
        if not gaps.max() <= tolerance * scale:
            comparable = np.isfinite(theirs)
            if not comparable.any():
                continue
            gaps = np.where(comparable, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf), 0.0)
        if gaps.max() <= tolerance * scale:
            resolutions.append(tolerance)
            continue
        measured = measure() if measured is None else measured
        underflow = ROUNDINGS * epsilon(leaf.dtype) * 2.0 ** FORMATS[leaf.dtype][1]  # subnormals are evenly spaced
        allowed = tolerance * scale + measured[i] + underflow
        if (wrong := gaps > allowed).any():
            worst = int(np.argmax(np.where(wrong, gaps, -1)))
            values = float(ours[worst]), float(theirs[worst]), float(allowed[worst]), scale
            return Comparison(tolerance, Difference(leaf, worst, *values, places(leaf, wrong), int(wrong.sum())))
        # A leaf that is nothing but rounding beside another has no scale of its own to be judged on.
        if scale > allowed.max() or scale > tolerance * max(map(largest, expected)):
            resolutions.append(float(allowed.max()) / scale)
    return Comparison(max(resolutions, default=np.inf))


@dataclass(frozen=True)
class Trial:
    """A comparison, and how to word its failure."""

    comparison: Comparison
    explain: Callable[[Difference], str]


def alike(
    subject: Subject, mode: Mode, got: Sample, expected: Sample, labels: tuple[str, str], advice: str
) -> tuple[Trial, Trial]:
    """Two routes through the same rule must give the same value, and the same derivative."""
    tolerance, targets = line(subject), subject.targets(mode)
    values = compare(got.value, expected.value, subject.outputs, tolerance, lambda: noise(subject))
    slopes = compare(got.derivative, expected.derivative, targets, tolerance, lambda: noise(subject, mode, got.seeds))
    return (
        Trial(values, lambda found: f"{found.words(*labels)}\n{advice}"),
        Trial(slopes, lambda found: f"{found.words(*labels, derivative_name(mode))}\n{advice}"),
    )


def conclude(problem: Problem, check: str, mode: str, trials: Iterable[Trial], **details: Any) -> Result:
    """Fail at the first trial that differs. Otherwise pass, at the coarsest resolution that showed anything."""
    resolutions = []
    for trial in trials:
        if difference := trial.comparison.difference:
            reason, evidence = trial.explain(difference), difference.evidence()
            return problem.result(check, Status.FAIL, reason, mode=mode, evidence=evidence, **details)
        resolutions.append(trial.comparison.resolution)
    if all(np.isinf(resolutions)):
        return problem.result(check, Status.SKIPPED, "there is nothing finite to compare", mode=mode, **details)
    if (coarsest := max(filter(np.isfinite, resolutions))) > COARSEST:
        reason = f"the results are so noisy that an error of {coarsest:.0%} could hide in them"
        return problem.result(check, Status.INCONCLUSIVE, reason, mode=mode, **details)
    return problem.result(check, Status.PASS, mode=mode, resolution=coarsest, **details)


def derivative_name(mode: Mode) -> str:
    return "tangent" if mode == "forward" else "gradient"


def seed_name(mode: Mode) -> str:
    return "tangent" if mode == "forward" else "cotangent"
