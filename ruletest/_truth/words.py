"""Says where a computed result is wrong, in rows, columns and percentages."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from .._function import Leaf, Mode
from .._numerics.allowance import Allowance, Excess
from .._numerics.formats import Mask
from .._numerics.profiles import Profile, families

RANGES = 4  # A sentence lists so many ranges of rows or columns.
PATHS = 8  # A sentence lists so many arrays.


def name(leaf: Leaf, mode: Mode | None) -> str:
    return {None: leaf.path, "reverse": f"d/d{leaf.path}", "forward": f"the tangent of {leaf.path}"}[mode]


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 1 else f"{float(f'{100 * share:.2g}'):g}%"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}" if ratio < 1e6 else f"{ratio:.0e}"


def listed(paths: Iterable[str]) -> str:
    every = list(paths)
    return ", ".join(every[:PATHS]) + (f" and {len(every) - PATHS} more" if len(every) > PATHS else "")


def standard(allowance: Allowance) -> str:
    name = allowance.arithmetic.name
    return f"plain {name} code" if allowance.plain else f"{name}'s rounding"


def sentence(leaf: Leaf, mode: Mode | None, found: Profile, allowance: Allowance, excess: Excess) -> str:
    what = name(leaf, mode)
    if excess.biased:
        if found.bias < -1:
            return f"{what} is {1 + found.bias:.3g} times the truth throughout"
        return f"{what} is {percent(abs(found.bias))} too {'large' if found.bias > 0 else 'small'} throughout"
    verb = "is"
    if excess.norm == 1:
        what = f"an entry of {what}"
    elif excess.norm and excess.groups is not None:
        groups, several = _groups(found, excess.norm, excess.groups)
        what, verb = f"{groups} of {what}", "are" if several else "is"
    if math.isinf(excess.ratio):
        return f"{what} {'have' if verb == 'are' else 'has'} NaN or infinite entries"
    return f"{what} {verb} {times(excess.ratio)} times further off than {standard(allowance)}"


def _groups(found: Profile, norm: int, wrong: Mask) -> tuple[str, bool]:
    """The groups as ranges, and whether they are more than one slice."""
    shape, family = found.shape, families(found.shape)[norm - 2]

    def label(index: int) -> str:
        if family.axis is not None:
            return str(index)
        return f"[{', '.join(map(str, np.unravel_index(index, shape[:-1])))}]"

    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False)).reshape(-1, 2) * family.width
    ends = [(int(start), min(int(stop), family.length) - 1) for start, stop in edges]
    ranges = [label(first) if first == last else f"{label(first)} to {label(last)}" for first, last in ends[:RANGES]]
    more = sum(last - first + 1 for first, last in ends[RANGES:])
    several = len(ends) > 1 or ends[0][0] < ends[0][1]
    back = 2 if family.axis is None else len(shape) - family.axis
    kinds = ("entry", "entries") if len(shape) == 1 else {1: ("column", "columns"), 2: ("row", "rows")}.get(back)
    spans = ", ".join(ranges) + (f" and {more:,} more" if more else "")
    return f"{kinds[several]} {spans}" if kinds else f"slice{'s' * several} {spans} along axis {family.axis}", several
