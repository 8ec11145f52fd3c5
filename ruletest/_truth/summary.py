"""Says what finite differences have verified where they found no failure, and why not the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._function import Evaluator, Mode, derivative_name
from .._numerics.differences import Differences
from .._numerics.findings import Coverage
from .._numerics.formats import Mask
from .._numerics.residuals import output_groups
from .._results.wording import listed
from . import words
from .base import KINK, MOST_LINES, Comparison
from .vectors import VectorFunction


@dataclass(frozen=True)
class Summary:
    """The blocks of the coverage are the inputs that are not empty."""

    evaluator: Evaluator
    coverage: Coverage
    vectors: VectorFunction | None  # The function has come to the host if it was refined, or is not finite.
    differences: Differences | None  # These are the refinement's estimates, if it ran.

    @cached_property
    def _indices(self) -> list[int]:
        return [i for i, leaf in enumerate(self.evaluator.inputs) if leaf.size]

    def of(self, mode: Mode, blocks: Mask | np.bool_, doubts: Sequence[str]) -> Comparison:
        """The outcome for these blocks. The doubts are about the others."""
        evaluator, coverage = self.evaluator, self.coverage
        notes = [f"{self._path(block)}: {note}" for block, lines in coverage.notes.items() for note in lines]
        notes += [f"{self._path(block)}: no dependence" for block in np.flatnonzero(coverage.constant)[:MOST_LINES]]
        if self.vectors and np.isinf(self.vectors.y).any():
            notes.append("outputs that are infinite were left out")
        if self.vectors and np.isnan(self.vectors.y).any():
            return Comparison(doubt=no_value(self.vectors), notes=tuple(notes[:MOST_LINES]))
        verified = blocks & (coverage.resolution <= evaluator.coarsest)
        unsure = [self._doubt(int(block)) for block in np.flatnonzero(blocks & ~verified)[:MOST_LINES]]
        warning = (
            f"The {derivative_name(mode)} is NaN or infinite where the function is not smooth in "
            f"{self._paths(coverage.not_finite)}. Any finite value there would keep it out of training."
        )
        return Comparison(
            max(float(coverage.resolution[verified].max(initial=0.0)), evaluator.accuracy, evaluator.unseen),
            doubt="\n".join([*doubts, *unsure]),
            notes=tuple(notes[:MOST_LINES]),
            warnings=(warning,) if coverage.not_finite.any() else (),
            waivers=(f"{KINK}: {self._paths(coverage.irregular)}",) if coverage.irregular.any() else (),
            verified=frozenset(self._indices[block] for block in np.flatnonzero(verified)),
            computed_in=evaluator.computed_in,
        )

    def _path(self, block: int | np.intp) -> str:
        return self.evaluator.inputs[self._indices[block]].path

    def _paths(self, blocks: Mask | np.bool_) -> str:
        return listed(map(self._path, np.flatnonzero(blocks)))

    def _doubt(self, block: int) -> str:
        """Why the block is not verified."""
        outputs, diverges = listed(leaf.path for leaf in self.evaluator.outputs), self.coverage.irregular[block]
        share = words.percent(self.evaluator.coarsest)
        why = f"the output's rounding or noise hides the slope, so an error of {share} could go unseen"
        if self.differences and self.vectors:
            f = self.differences.f
            span = output_groups(f)[int(self.coverage.weakest[block])]
            estimate, outputs = self.differences.estimate(f.within(block), long=True), self.vectors.outputs.path(span)
            diverges |= not estimate.usable[span].any()
            if not np.isfinite(estimate.error[span]).any():
                objection = f" ({self.vectors.objection})" if self.vectors.objection else ""
                why, diverges = f"every step leaves the function's domain{objection}", np.False_
        if not self.evaluator.is_repeatable():
            why = "the function gives another value at each call; draw from the global generator, or fix the seed"
        elif diverges:
            why = "the differences do not converge, here or nearby"
        return f"d {outputs} / d {self._path(block)}: {why}."


def no_value(vectors: VectorFunction) -> str:
    index = int(np.argmax(np.isnan(vectors.y)))
    value = "NaN" if np.isnan(vectors.y[index]) else "infinite"
    return f"{vectors.outputs.entry(index)} is {value} at these arguments, and such a primal tests nothing."
