"""Words and evidence for a mismatch: the worst entry, both values with the error, and which entries are wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._numerics.differences import Differences
from .._numerics.findings import Mismatch
from .._numerics.formats import Mask, largest
from .._numerics.residuals import Gradients
from .._results.result import Evidence
from .._results.wording import in_prose
from . import words
from .base import HIDDEN_AT_MOST, NARROW, Comparison, places
from .causes import Diagnosis
from .vectors import VectorFunction

NOT_FINITE = (
    "The function is smooth here, so its derivative is finite: look for 0/0, 0 * inf or an overflow, "
    "also in a branch that `where` does not select."
)
AT_TIE = (
    "Entries that are equal moved together here, and along that direction the function is smooth. "
    "The slopes of tied entries must add up to the slope of one."
)
APPROXIMATE = (
    "The rule is off by {:.0e} of its largest entry. If it is approximate, as a solver's adjoint is, "
    "tighten the solver's tolerance or declare it with accuracy=."
)
FOUND_NEARBY = "The function is not smooth at the given point, so this was found at a point close to it."
APPROXIMATE_ERROR = 4e-3  # A smaller relative error may be that of a loose solver, so the message suggests one.
NEARLY_RIGHT = 0.1  # A rule that is within this share of the true entry can be trusted for the size of its largest.


def explain(
    vectors: VectorFunction, differences: Differences, mismatch: Mismatch, nearby: bool
) -> Iterator[Comparison]:
    """The bare failure, and then the failure with its cause, which costs more calls."""
    headline, evidence, is_slight = _headline(vectors, mismatch)
    waivers = (NARROW,) if is_slight else ()
    yield Comparison(fault=headline, evidence=evidence, waivers=waivers)
    diagnosis, lines = Diagnosis(vectors, differences, mismatch), [headline]
    if not mismatch.is_finite:
        wrong, complete = ~np.isfinite(diagnosis.result), True
        lines.append(NOT_FINITE)
    elif mismatch.at_tie:
        wrong, complete = np.zeros(diagnosis.result.size, bool), False
        lines.append(AT_TIE)
    else:
        wrong, complete = diagnosis.wrong_entries()
        lines.append(diagnosis.cause() or (_which(diagnosis, wrong) if complete else ""))
        may_be_everywhere = not complete or np.count_nonzero(wrong) > 1 or wrong.size == 1
        if may_be_everywhere and evidence.discrepancy is not None and evidence.discrepancy < APPROXIMATE_ERROR:
            lines.append(APPROXIMATE.format(evidence.discrepancy))
    if nearby:
        lines.append(FOUND_NEARBY)
    leaf = diagnosis.target
    evidence = replace(evidence, leaf=leaf.path, shape=leaf.shape, wrong=places(leaf, wrong), wrong_complete=complete)
    yield Comparison(fault="\n".join(filter(None, lines)), evidence=evidence, waivers=waivers)


def without_advice(reason: str) -> str:
    """A failure's words without the advice to declare an accuracy, for where its cause is known to be another."""
    return "\n".join(line for line in reason.split("\n") if not line.endswith(APPROXIMATE.partition("}")[2]))


def _headline(vectors: VectorFunction, mismatch: Mismatch) -> tuple[str, Evidence, bool]:
    """The numbers are the derivative's own, wherever one output and one entry can be named.

    The last result tells whether a narrow dtype could hide the error.
    """
    derivative, residual, row, entry = mismatch.derivative, mismatch.residual, mismatch.row, mismatch.entry
    span = derivative.outputs_of(row)
    counted = np.flatnonzero(residual.outputs[span]) + span.start
    moving = counted[mismatch.estimate.moves[counted]]
    single = counted if mismatch.is_finite or not moving.size else moving
    unit = 1.0 if entry is None else float(mismatch.direction[entry])
    if single.size == 1:
        output = vectors.outputs.entry(int(single[0]))
        unit *= derivative.cotangent[single[0]] if isinstance(derivative, Gradients) else 1.0
    else:
        output = f"<random weights, {vectors.outputs.path(span)}>"
    by = f"{vectors.inputs.leaves[mismatch.block].path}, along a direction"
    where = f"d {output} / d {by if entry is None else vectors.inputs.entry(entry)}"

    # Adding zero turns a negative zero positive.
    got, centre = (float(values[row] / unit) + 0.0 for values in (residual.got, residual.centre))
    width, error = (float(values[row] / abs(unit)) for values in (residual.width, residual.error))
    true = float(np.clip(got, centre - width, centre + width)) if mismatch.is_finite else centre
    steepest = 0.0 if entry is None else largest(derivative.by_row(derivative.steepest(mismatch.block))[row, None])
    scale = max(abs(true), steepest if abs(got - true) < NEARLY_RIGHT * abs(true) else 0.0) or abs(got)
    evidence = Evidence(where, got, true, error, abs(got - true) / scale, mismatch.estimate.profile)
    is_slight = entry is None or abs(got - true) <= HIDDEN_AT_MOST * max(abs(true), steepest)
    return words.against_differences(where, got, centre, error, width), evidence, is_slight


def _which(diagnosis: Diagnosis, wrong: Mask) -> str:
    leaf, indices = diagnosis.target, np.flatnonzero(wrong)
    what = f"the {diagnosis.kind} of {leaf.path}"
    if leaf.size == 1 or not indices.size:
        return ""
    if indices.size == leaf.size:
        return f"Every entry of {what} is wrong."
    names = in_prose(leaf.entry(int(index)) for index in indices)
    verb = "is" if indices.size == 1 else "are"
    return f"Of the {leaf.size} entries of {what}, {indices.size} {verb} wrong: {names}."
