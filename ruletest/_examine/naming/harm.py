"""Says which gradients a cause makes wrong, and by how much."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._function import Evaluator, Stored
from ..._function.evaluator import in_float64
from ..._numerics.tolerances import RELATIVE_TOLERANCE
from ..._results.wording import counted, listed
from ..._truth.words import percent

NAMED = 3  # So many of the other harmed arrays are named.
NO_GRADIENT = 1e-10  # A gradient of this share of the largest is the rounding of a zero.
ONE_FACTOR = 0.1  # A factor describes the error if it leaves no more than this share of it.


def harm(evaluator: Evaluator, got: Sequence[Stored], true: Sequence[Stored], noun: str) -> list[str]:
    leaves = [(leaf, *pair) for leaf, *pair in zip(evaluator.inputs, got, true, strict=True) if leaf.size]
    sums = {leaf.path: np.concatenate(evaluator.space.reduce(_sums, *pair)) for leaf, *pair in leaves}
    floor = NO_GRADIENT**2 * max(row[1] for row in sums.values())
    errors = {
        path: math.sqrt(error / max(size, floor)) if error < math.inf and (size or floor) else math.inf
        for path, (error, size, _, _) in sums.items()
        if not error <= RELATIVE_TOLERANCE**2 * size + floor
    }
    if not errors:
        return []
    worst, *others = sorted(errors, key=lambda path: -float(f"{errors[path]:.3g}"))
    how = _in_words(*sums[worst])
    if not others:
        return [f"It harms only {worst}, whose gradient {how}."]
    low, high = (_size(errors[path]) for path in (others[-1], others[0]))
    return [
        f"It harms {len(errors)} of {counted(len(leaves), noun)}. The worst is {worst}, whose gradient {how}.",
        f"Also off, by {low if low == high else f'{low} to {high}'}: {listed(others, NAMED)}.",
    ]


def _size(error: float) -> str:
    return percent(error) if error < 100 else "many times their size"


def _in_words(error: float, size: float, product: float, claimed: float) -> str:
    """From the sums of `_sums`."""
    if not math.isfinite(claimed):
        return "is NaN or infinite"
    if not claimed:
        return "is missing"
    if size <= NO_GRADIENT**2 * claimed:
        return "should be zero"
    factor = product / size
    if (factor - 1) ** 2 * size < (1 - ONE_FACTOR**2) * error:
        return f"is off by {percent(math.sqrt(error / size))}"
    if not 0 < factor < 2:
        return f"is {factor:.3g} times the truth"
    return f"is {percent(abs(factor - 1))} too {'large' if factor > 1 else 'small'}"


def _sums(xp: Any, got: Stored, true: Stored) -> list[Stored]:
    """The squared norms of the error and of the truth, the gradients' product, and the claim's squared norm."""
    got, true = in_float64(xp, got), in_float64(xp, true)
    product = (np.conj(got) * true).real if xp is np else got * true
    return [xp.sum(each) for each in (xp.abs(got - true) ** 2, xp.abs(true) ** 2, product, xp.abs(got) ** 2)]
