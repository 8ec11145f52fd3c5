"""A kernel's failure as a comparison: the sentences, the worst entry, and the heat map of the error."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._evaluator import Evaluator, direction_name
from .._guard import Raised, attempt
from .._numerics.formats import epsilon
from .._numerics.profiles import heat
from .._numerics.yardstick import Excess, Yardstick
from .._results import Evidence
from ._kernel_samples import Point
from ._kernel_words import name, sentence, standard
from .base import Comparison

ADVICE = {
    "bias": "Look for a wrong constant, a missing term, or a cast that truncates.",
    "local": "Look at the masks and offsets of the blocks there, above all if the last block is not full.",
    "whole": "Look for a missing term, or a sum that is kept in the narrow dtype.",
    "lost": "Look for an overflow, a division by zero, or memory that was never written.",
}


def failure(
    point: Point, plain: Evaluator | None, yardsticks: Sequence[Yardstick], wrong: Sequence[tuple[int, Excess]]
) -> Comparison:
    """A sentence for each wrong result, and the evidence of the first."""
    lines = [f"{sentence(point.leaves[i], point.mode, point.profiles[i], yardsticks[i], e)}." for i, e in wrong]
    index, excess = wrong[0]
    leaf, found, yardstick = point.leaves[index], point.profiles[index], yardsticks[index]
    reduce, true = point.candidate.reduce, point.true().derivative[index]
    error, size, (worst, got, expected) = heat(reduce, point.got()[index], true, leaf.dtype)
    usual = yardstick.typical(found, 0)[0] / (found.true_norm or 1.0) * np.maximum(size, np.median(size))
    if plain and yardstick.plain and not isinstance(sample := attempt(lambda: point.run(plain)), Raised):
        usual = np.maximum(usual, np.nan_to_num(heat(reduce, sample.derivative[index], true, leaf.dtype)[0], posinf=0))
    cells = np.where(error > 0, error / usual, 0.0)
    what = name(leaf, point.mode)
    along = f", for a random {direction_name(point.mode)}" if point.mode else ""
    entry = what + leaf.entry(int(worst)).removeprefix(leaf.path) + along
    kind = "lost" if math.isinf(excess.ratio) else "bias" if excess.biased else "local" if excess.norm else "whole"
    truth = max((each.dtype for each in point.truth.inputs), key=epsilon)
    lines += [f"At its worst, {entry}:  in {leaf.dtype} {got:.5g}   in {truth} {expected:.5g}", ADVICE[kind]]
    evidence = Evidence(
        where=entry,
        got=got,
        expected=expected,
        discrepancy=abs(got - expected) / abs(expected) if expected else math.inf,
        leaf=what,
        shape=leaf.shape,
        heat=tuple(tuple(float(f"{cell:.3g}") for cell in row) for row in cells),
        heat_unit=f"times the error of {standard(yardstick)}",
    )
    return Comparison(fault="\n".join(lines), evidence=evidence)
