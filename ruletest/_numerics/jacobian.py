"""Holds a rule against finite differences: every entry of a small Jacobian, and directions through any Jacobian."""

from __future__ import annotations

import numpy as np

from . import entries
from .differences import Differences
from .findings import Coverage
from .formats import Mask
from .function import expand
from .refinement import Refinement
from .residuals import Derivative, Gradients, LinearMap, Tangents


def verify(
    differences: Differences, rule: LinearMap, most_entries: int, blocks: Mask, passed: Coverage | None
) -> Coverage:
    """Raises `Mismatch` if the rule is wrong in one of these input blocks.

    Each column is judged alone if there are at most `most_entries` of them, and so is each row of a gradient.
    `passed` is what the directional check has verified, if it has.
    """
    f, columns = differences.f, {}
    if f.x.size <= most_entries:
        derivative = _entrywise(differences, rule, most_entries)
        chosen = np.flatnonzero(expand(blocks, f.inputs) & (f.tangent != 0))
        columns = entries.screen(differences, derivative, chosen.tolist())
    plain = not any(column.irregular or column.narrow for column in columns.values())
    if plain and passed:
        return passed
    refinement = Refinement(differences, rule)
    if columns:
        refinement.take_columns(columns, derivative)
    refinement.run(blocks)
    return refinement.coverage()


def _entrywise(differences: Differences, rule: LinearMap, most_entries: int) -> Derivative:
    f = differences.f
    if rule.forward:
        return Tangents(f, rule)
    if f.y.size > most_entries:
        return Gradients(f, rule, differences.terms)
    return Gradients(f, rule, rows=[slice(output, output + 1) for output in range(f.y.size)])
