"""The slow path, for a rule that the directional check did not settle: step sequences, bisection and single entries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import SupportsInt

import numpy as np

from . import entries, kinks
from .bisection import Indices, bisect, unsettled
from .differences import Differences
from .entries import Column
from .estimates import Estimate
from .findings import Coverage, Mismatch
from .formats import DOUBLE, Mask, Table, Vector, finite, largest, norms
from .function import GROWTH, Function, block_max, block_of, expand, length_for_share, share_goals, starts
from .quotients import STEP, Quotients
from .residuals import Derivative, Gradients, LinearMap, Residual, Tangents
from .tolerances import RELATIVE_TOLERANCE

BAND = 2.0**10  # Entries whose shares lie within this factor of each other are probed together.
LAST_BAND = 4  # Each band costs a step sequence, so all the entries below this many bands are probed together.
MOST_LEFT_OUT = 4  # Each costs a bisection, so at most this many dominant entries are taken out of a tangent.
MOST_PROBES = 16  # Groups of input blocks are halved only up to this many probes, which bounds the evaluations.
OUTWEIGHED = 64  # A block resolved this many times worse than the best of its group is probed again without that.
MOST_SHARPENED = 64  # This many groups of blocks get a step sequence of their own against rounding.
FAR = 4  # The last steps that are tried against rounding are this many times the longest of the others.
CURVATURE_STEP = 2.0**-8  # This step is long enough to show curvature, yet stays within most domains.
STATIONARY = 64  # At a stationary point, the second difference is at least this many times the first.
CLEAR_BEND = 2**14  # A second difference of this many times the noise is more than any cancellation leaves.
NEGLIGIBLE_ERROR = RELATIVE_TOLERANCE / 64  # A smaller relative gap is worth neither a search nor a note.
SUSPECT_NOISES = 2**14  # A gap of this many times the noise is searched, however small beside the other slopes.
SHARED_ERRORS = 8  # No single entry confirms an error that all share, so it must exceed this many error estimates.
NOT_ADDITIVE = 1e-3  # Right entries whose sum is off by this share of the largest mean a kink, and not rounding.
FLAT_ROUNDINGS = 16  # Where the function is flat, a rule may leave this many roundings of its largest term.
NARROW_INSIDE = "the function computes in float32 inside"


def equal_shares(f: Function, slopes: Table) -> Vector:
    """Step lengths that give each block, and each entry in it, about the same share of the claimed change."""
    rows = norms(slopes * f.scale, [0])
    slope = (slopes / np.where(rows > 0, rows, 1.0)).max(axis=0)
    counts = np.array([block.stop - block.start for block in f.inputs])
    goals = expand(share_goals(norms(slope * f.scale, starts(f.inputs)), counts), f.inputs)
    return np.asarray(np.minimum(length_for_share(np, f.scale, f.reach, slope, goals), GROWTH * f.scale))


class Refinement:
    """The tables have a row for each group of outputs and a column for each input block."""

    def __init__(self, differences: Differences, rule: LinearMap) -> None:
        self.differences, self.f = differences, differences.f
        f = differences.f
        self.derivative = Tangents(f, rule) if rule.forward else Gradients(f, rule, differences.uncertainty)
        shape = len(self.derivative.groups), len(f.inputs)
        self.resolution = np.full(shape, np.inf)  # This is for an error in one entry.
        self.overall = np.full(shape, np.inf)  # This is for an error that all the entries share.
        self.scale = np.zeros(shape)
        self.irregular, self.not_finite = np.zeros(shape[1], bool), np.zeros(shape[1], bool)
        self.notes: dict[int, list[str]] = {}
        self._columns: dict[int, Column] = {}

    def run(self, blocks: Mask) -> None:
        """Raises `Mismatch` if the rule is wrong in one of these input blocks."""
        self.not_finite = kinks.check_finite(self.differences, self.derivative, blocks)
        self.irregular |= self.not_finite
        rough = np.zeros(blocks.size, bool)

        def probe(group: Indices) -> Indices:
            rough[group] = self._probe_blocks(self._mask(group))
            resolution = self._by_block()[0][group]
            is_outweighed = resolution > max(RELATIVE_TOLERANCE, OUTWEIGHED * resolution.min())
            return group[rough[group] | is_outweighed | np.isinf(resolution)]

        for left in map(self._mask, unsettled(np.flatnonzero(blocks), probe, MOST_PROBES)):
            self.irregular |= left & rough
            self._probe_entries(left)
        if self.irregular.any():
            kinks.check_ties(self.differences, self.derivative, self._movable(blocks))
        if self.f.epsilon > DOUBLE and isinstance(self.derivative, Gradients):
            self._sharpen(blocks, self.derivative)

    def _mask(self, group: Indices) -> Mask:
        return np.isin(np.arange(len(self.f.inputs)), group)

    def _coarse(self) -> Mask:
        return np.asarray(self._by_block(np.minimum(self.resolution, self.overall))[0] > self.f.coarsest)

    def _sharpen(self, blocks: Mask, gradients: Gradients) -> None:
        """Where rounding hides the slope, it may show along the gradient's signs, in ever smaller groups of blocks.

        The last resort is far steps, for a straight function. Those may cross kinks, so this can only pass a rule.
        """
        f, differences = self.f, self.differences
        slopes = finite(gradients.matrix()).sum(axis=0)
        signed = np.copysign(f.direction(f.scale), slopes) * self._movable(blocks)
        shares = np.add.reduceat(signed * slopes, starts(f.inputs))

        def along(group: Indices) -> Vector:
            return np.asarray(signed * expand(np.where(self._mask(group), shares[group].min() / shares, 0.0), f.inputs))

        def record(direction: Vector, group: Indices, estimate: Estimate) -> None:
            residual, suspect = self._compare(direction, estimate, estimate.smooth)
            if (estimate.smooth | f.left_out).all() and not suspect.any() and (residual.size > residual.error).all():
                self._record(direction, self._mask(group), residual)

        def probe(group: Indices) -> Indices:
            record(along(group), group, differences.estimate(along(group), long=True))
            return group[self._coarse()[group]]

        coarse = np.flatnonzero(blocks & self._coarse() & (shares > 0))
        for left in unsettled(coarse[np.argsort(shares[coarse])], probe, MOST_SHARPENED):
            far = FAR * along(left)
            narrowed = differences.narrowed(far)
            record(far, left, narrowed[0] if narrowed else differences.estimate(far, long=True))

    def coverage(self) -> Coverage:
        resolution, weakest = self._by_block()
        coarse = resolution > self.f.coarsest
        overall = self._by_block(np.minimum(self.resolution, self.overall))[0]
        for block in np.flatnonzero(coarse & (overall <= self.f.coarsest)):
            self._note(
                block, f"the function is too noisy to show an error in one entry of less than {resolution[block]:.0%}"
            )
        resolution = np.where(coarse, overall, resolution)
        stationary = np.array([r > self.f.coarsest and self._is_stationary(b) for b, r in enumerate(resolution)])
        constant = np.isfinite(resolution) & ~self.scale.any(axis=0)
        return Coverage(resolution, constant, self.irregular, weakest, self.notes, self.not_finite, stationary)

    def _is_stationary(self, block: int) -> bool:
        """Whether the function curves in a block far more than it slopes, so that a nearby point shows the slope."""
        up, down = (self.f.change(self.f.within(block), step) for step in (CURVATURE_STEP, -CURVATURE_STEP))
        noise = largest(self.differences.whole.noise)
        return bool(largest(up + down) > STATIONARY * largest(up - down) + CLEAR_BEND * noise)

    def take_columns(self, columns: dict[int, Column], derivative: Derivative) -> None:
        """Count the blocks whose columns were all judged, which may have been more sharply than their sum."""
        for entry, column in columns.items():
            self._take(block_of(entry, self.f.inputs), column)
        for block, span in enumerate(self.f.inputs):
            unseen = [column.unseen for entry, column in columns.items() if span.start <= entry < span.stop]
            if unseen and len(unseen) == np.count_nonzero(self.f.tangent[span]):
                worst = np.where(np.isfinite(unseen).any(axis=0), finite(np.array(unseen)).max(axis=0), np.inf)
                self.resolution[:, block] = np.fmin(self.resolution[:, block], worst / derivative.steepest(block))

    def _by_block(self, table: Vector | None = None) -> tuple[Vector, Vector]:
        """Each block's resolution, and the group of outputs that sets it."""
        table = self.resolution if table is None else table
        # An effect that is below the tolerance beside a block's other effects does not leave the block in doubt.
        strongest = np.where(table <= self.f.coarsest, self.scale, 0.0).max(axis=0)
        table = np.where((table > self.f.coarsest) & (self.scale < RELATIVE_TOLERANCE * strongest), 0.0, table)
        return np.maximum(table.max(axis=0), RELATIVE_TOLERANCE), table.argmax(axis=0) * 1.0

    def _note(self, block: SupportsInt, note: str) -> None:
        if note not in self.notes.setdefault(int(block), []):
            self.notes[int(block)].append(note)

    def _take(self, block: int, column: Column) -> None:
        self.irregular[block] |= column.irregular
        if column.narrow:
            self._note(block, NARROW_INSIDE)
        if NEGLIGIBLE_ERROR < column.discrepancy <= RELATIVE_TOLERANCE and block not in self.notes:
            self._note(block, f"the rule is off by {column.discrepancy:.0e}, as a float32 constant would be")

    def _column(self, entry: int) -> Column:
        if entry not in self._columns:
            self._columns[entry] = entries.judge(self.differences, self.derivative, entry)
            self._take(block_of(entry, self.f.inputs), self._columns[entry])
        return self._columns[entry]

    def _movable(self, blocks: Mask) -> Mask:
        movable = expand(blocks, self.f.inputs) & (self.f.tangent != 0)
        if isinstance(self.derivative, Gradients):
            movable &= np.isfinite(self.derivative.matrix()).all(axis=0)
        return np.asarray(movable)

    def _probe_blocks(self, blocks: Mask) -> bool:
        """Judge the blocks along a few directions. Tell whether the function is not smooth along them."""
        f, derivative, movable = self.f, self.derivative, self._movable(blocks)
        if not movable.any():
            if not (expand(blocks, f.inputs) & (f.tangent != 0)).any():  # No entry is finite, so none can move.
                self.resolution[:, blocks] = 0
            return bool(self.not_finite[blocks].any())
        rough, exact = self._probe(f.relative * movable)
        if isinstance(derivative, Gradients) and not rough:
            slopes = finite(derivative.matrix()) * movable
            if slopes.any() and not (exact and self._by_block()[0][blocks].max() <= RELATIVE_TOLERANCE):
                # Along the gradient's own signs, errors of scale add up.
                self._probe(np.copysign(f.direction(equal_shares(f, np.abs(slopes))), slopes.sum(axis=0)) * movable)
        for band in self._bands(movable):
            self._probe(f.relative * band, record=False)
        return rough

    def _bands(self, movable: Mask) -> Iterator[Mask]:
        """Entries with small shares, to be judged again without the larger ones, whose noise would drown them."""
        f, derivative = self.f, self.derivative
        sizes = f.scale
        if isinstance(derivative, Gradients):
            shares = np.abs(finite(derivative.matrix())) * f.scale * movable
            sizes = finite(shares / shares.max(axis=1, keepdims=True)).max(axis=0)
        bands = np.floor(np.minimum(np.log(sizes[movable].max() / sizes) / np.log(BAND), LAST_BAND))
        yield from (movable & (bands == band) for band in np.unique(bands[movable & (bands > 0)]))
        if not derivative.rule.forward:
            return
        # A JVP does not tell the shares, but a tangent that dwarfs its output comes from a few entries, which can go.
        rest = movable.copy()
        for _ in range(MOST_LEFT_OUT):
            excess = finite(np.abs(derivative.claimed(f.relative * rest)) / f.y_size)
            if excess.max() <= BAND or np.count_nonzero(rest) == 1:
                return
            row = int(np.argmax(excess))
            rest[derivative.largest_term(f.relative * rest, slice(row, row + 1))] = False
            yield rest.copy()

    def _probe(self, direction: Vector, record: bool = True) -> tuple[bool, bool]:
        """Judge along a direction. Tell whether the function is not smooth along it, and whether the rule is exact."""
        f, differences = self.f, self.differences
        blocks = block_max(np.abs(direction), f.inputs) > 0
        estimate = differences.estimate(direction)
        residual, suspect = self._compare(direction, estimate, estimate.smooth)
        if suspect.any():
            estimate = differences.estimate(direction, long=True)
            residual, suspect = self._compare(direction, estimate, estimate.smooth)
        exact = not suspect.any()
        is_open = suspect.any() or not (estimate.usable | f.left_out).all()
        if is_open and (narrowed := differences.narrowed(direction)):
            estimate = narrowed[0]
            residual, suspect = self._compare(direction, estimate, estimate.smooth)
            for block in np.flatnonzero(blocks):
                self._note(block, NARROW_INSIDE)
        columns = {entry: self._column(entry) for entry in self._suspects(direction, estimate, residual, suspect)}
        # A direction cannot show what lies beyond one level of an output, which its own entries have just done.
        doubtful = estimate.on_level | (estimate.value != (estimate.other or estimate).value)
        if suspect.any() and doubtful.any():
            residual, suspect = self._compare(direction, estimate, estimate.smooth & ~doubtful)
            columns |= {entry: self._column(entry) for entry in self._suspects(direction, estimate, residual, suspect)}
        rough = not (estimate.smooth | f.left_out).all() or not np.isfinite(residual.got).all()
        rough |= any(column.irregular for column in columns.values())
        if suspect.any() and not rough:
            rough = self._check_together(direction, estimate, residual, columns)
        if record:
            self._record(direction, blocks, residual)
        return rough, exact

    def _compare(self, direction: Vector, estimate: Estimate, outputs: Mask) -> tuple[Residual, Mask]:
        """The residual, and the rows in which it is large enough to search for a wrong entry."""
        derivative = self.derivative
        residual = derivative.residual(direction, estimate, outputs)
        size = derivative.by_row(derivative.by_group(residual.size))
        floor = np.minimum(SUSPECT_NOISES * derivative.spread(estimate.noise, outputs), NEGLIGIBLE_ERROR * size)
        return residual, residual.beyond(residual.error + floor)

    def _suspects(self, direction: Vector, estimate: Estimate, residual: Residual, rows: Mask) -> Iterator[int]:
        """The entries that the gaps most likely come from. Each has yet to be shown wrong."""
        if not rows.any():
            return
        derivative, outputs = self.derivative, residual.outputs
        excesses = residual.gaps, residual.gaps / (residual.error + RELATIVE_TOLERANCE * residual.size)
        for row in dict.fromkeys(int(np.argmax(np.where(rows, excess, -1.0))) for excess in excesses):

            def gap(part: Vector, row: int = row) -> float:
                slope = Quotients(self.f, part).slope(estimate.step)
                return float(derivative.claimed(part, outputs)[row] - derivative.project(slope, outputs)[row])

            yield bisect(direction, gap)
            yield derivative.largest_term(direction, slice(row, row + 1))  # A wrong factor shows most there.

    def _check_together(
        self, direction: Vector, estimate: Estimate, residual: Residual, columns: dict[int, Column]
    ) -> bool:
        """Raise `Mismatch` for an error that no entry is sharp enough to show. Tell if the slopes do not add up."""
        f, derivative = self.f, self.derivative
        shares = derivative.shares(direction)
        count, length = np.count_nonzero(direction), float(np.abs(direction).sum())
        largest_share = derivative.by_row(shares.max(axis=1))
        summed = count if isinstance(derivative, Gradients) else 1
        allowed = SHARED_ERRORS * residual.error + max(RELATIVE_TOLERANCE, f.declared) * summed * largest_share
        wrong = residual.beyond(allowed + f.cancelled * length)
        unseen = derivative.by_row(np.min([c.unseen * abs(direction[e]) for e, c in columns.items()], axis=0)) * count
        hidden = wrong & (residual.gaps < unseen) & np.isfinite(unseen) & (residual.size > residual.error)
        has_other_cause = estimate.other or estimate.on_level.any() or any(c.discrepancy for c in columns.values())
        if hidden.any() and not has_other_cause:
            row = int(np.argmax(np.where(hidden, residual.gaps, -1.0)))
            block = int(np.argmax(derivative.by_row(shares)[row] if summed > 1 else shares.max(axis=0)))
            raise Mismatch(derivative, direction, estimate, residual, row, block, None)
        return bool((wrong & (residual.gaps > np.maximum(unseen, NOT_ADDITIVE * largest_share))).any())

    def _record(self, direction: Vector, blocks: Mask, residual: Residual) -> None:
        """Keep the resolution that a direction gives these blocks, which is (3 error + gap) over the largest term."""
        derivative, f = self.derivative, self.f
        shares, valid = derivative.shares(direction), residual.valid
        judged = derivative.by_group(valid * 1.0) > 0
        error, gap = (derivative.by_group(np.where(valid, values, 0.0)) for values in (residual.error, residual.gaps))
        if f.declared:
            gap = np.maximum(gap - f.declared * shares.max(axis=1) * np.sqrt(np.count_nonzero(direction)), 0.0)
        unseen = np.where(judged, 3 * error + gap, np.inf)[:, None]
        resolution, overall = (1 if derivative.rule.forward else 2) * unseen / shares, np.full(shares.shape, np.inf)
        if isinstance(derivative, Gradients):
            sums = np.add.reduceat(finite(derivative.matrix()) * direction, starts(f.inputs), axis=1)
            overall = (unseen + SHARED_ERRORS * error[:, None]) / np.abs(sums)
        # Where the function is flat, a rule that gives only rounding agrees, but not a slope that the error hides.
        if (flat := judged & (derivative.by_group((valid & (residual.size > residual.error)) * 1.0) == 0)).any():
            claimed = derivative.by_group(np.where(valid, np.abs(residual.got), 0.0))
            beside = FLAT_ROUNDINGS * self.differences.precision.epsilon.max() * derivative.shares(f.relative).max()
            if (flat & (claimed > np.minimum(beside, error))).any():
                noise = derivative.by_group(residual.noise(derivative.by_row(flat * 1.0) > 0))
                flat &= claimed <= np.maximum(np.minimum(beside, error), noise)
            resolution[flat], shares[flat] = 0, 0
        self.resolution[:, blocks] = np.fmin(self.resolution, resolution)[:, blocks]
        self.overall[:, blocks] = np.fmin(self.overall, overall)[:, blocks]
        self.scale[:, blocks] = shares[:, blocks]

    def _probe_entries(self, blocks: Mask) -> None:
        """Where a direction shows little, judge each of a few entries, or else those at which an output bends."""
        f, derivative, movable = self.f, self.derivative, self._movable(blocks)
        if np.count_nonzero(movable) <= entries.MOST_SEQUENCES:
            columns = entries.screen(self.differences, derivative, np.flatnonzero(movable).tolist())
            self.take_columns(columns, derivative)
            return
        direction = f.relative * movable
        estimate = self.differences.estimate(direction)
        bent = np.flatnonzero(estimate.usable & ~estimate.smooth)
        if not bent.size:
            return
        for output in dict.fromkeys((int(bent[0]), int(bent[-1]))):

            def bend(part: Vector, output: int = output) -> float:
                return sum(float(f.change(part, side * min(estimate.step, STEP))[output]) for side in (1, -1))

            self._column(bisect(direction, bend))
