"""Says where a computed result is wrong, in rows, columns and percentages."""

from __future__ import annotations

import math

import numpy as np

from .._function import Leaf, Mode
from .._numerics.allowance import Allowance, Excess
from .._numerics.formats import Mask
from .._numerics.profiles import Profile, families

RANGES = 4  # A sentence lists at most this many ranges of rows or columns.


def name(leaf: Leaf, mode: Mode | None) -> str:
    return {None: leaf.path, "reverse": f"d/d{leaf.path}", "forward": f"the tangent of {leaf.path}"}[mode]


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 1 else f"{float(f'{100 * share:.2g}'):g}%"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}" if ratio < 1e6 else f"{ratio:.0e}"


def against_differences(where: str, got: float, true: float, error: float, width: float = 0.0) -> str:
    """The first line of a failure. At a kink, the true slope is the range of that half-width."""
    slope = f"{true - width:.10g} to {true + width:.10g} (a kink)" if width else f"{true:.10g}"
    return f"{where}:  rule {got:.10g}   finite differences {slope} +- {error:.0e}"


def missing_derivative(leaf: Leaf, kind: str) -> str:
    return f"The rule gives zero for {leaf.path}: its {kind} is missing, or the graph is cut."


def standard(allowance: Allowance) -> str:
    name = allowance.arithmetic.name
    return f"plain {name} code" if allowance.plain else f"{name}'s rounding"


def sentence(leaf: Leaf, mode: Mode | None, profile: Profile, allowance: Allowance, excess: Excess) -> str:
    what = name(leaf, mode)
    if excess.biased:
        if profile.bias < -1:
            return f"{what} is {1 + profile.bias:.3g} times the truth throughout"
        return f"{what} is {percent(abs(profile.bias))} too {'large' if profile.bias > 0 else 'small'} throughout"
    verb = "is"
    if excess.norm == 1:
        what = f"an entry of {what}"
    elif excess.norm and excess.groups is not None:
        groups, several = _groups(profile, excess.norm, excess.groups)
        what, verb = f"{groups} of {what}", "are" if several else "is"
    if math.isinf(excess.ratio):
        return f"{what} {'have' if verb == 'are' else 'has'} NaN or infinite entries"
    return f"{what} {verb} {times(excess.ratio)} times further off than {standard(allowance)}"


def _groups(profile: Profile, norm: int, wrong: Mask) -> tuple[str, bool]:
    """The groups as ranges, and whether they are more than one slice."""
    shape, family = profile.shape, families(profile.shape)[norm - 2]

    def label(index: int) -> str:
        if family.axis is not None:
            return str(index)
        return f"[{', '.join(map(str, np.unravel_index(index, shape[:-1])))}]"

    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False)).reshape(-1, 2) * family.width
    ends = [(int(start), min(int(stop), family.length) - 1) for start, stop in edges]
    ranges = [label(first) if first == last else f"{label(first)} to {label(last)}" for first, last in ends[:RANGES]]
    more = sum(last - first + 1 for first, last in ends[RANGES:])
    several = len(ends) > 1 or ends[0][0] < ends[0][1]
    spans = ", ".join(ranges) + (f" and {more:,} more" if more else "")
    if len(shape) == 1:
        singular, plural = "entry", "entries"
    elif family.axis == len(shape) - 1:
        singular, plural = "column", "columns"
    elif family.axis in (None, len(shape) - 2):
        singular, plural = "row", "rows"
    else:
        singular, plural, spans = "slice", "slices", f"{spans} along axis {family.axis}"
    return f"{plural if several else singular} {spans}", several
