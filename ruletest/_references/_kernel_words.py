"""Says where a kernel is wrong, in rows, columns and percentages."""

from __future__ import annotations

import math

import numpy as np

from .._evaluator import Leaf, Mode
from .._numerics.formats import Mask
from .._numerics.profiles import Profile, families
from .._numerics.tolerances import MARGIN
from .._numerics.yardstick import Arithmetic, Excess, Yardstick


def name(leaf: Leaf, mode: Mode | None) -> str:
    return {None: leaf.path, "reverse": f"d/d{leaf.path}", "forward": f"the tangent of {leaf.path}"}[mode]


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 1 else f"{float(f'{100 * share:.2g}'):g}%"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}" if ratio < 1e6 else f"{ratio:.0e}"


def inside(arithmetic: Arithmetic) -> str:
    return f"The float32 value has the rounding of {arithmetic.name}, so its derivative was allowed as much."


def tie(paths: str) -> str:
    return f"Where the function is not smooth, the derivative in {paths} takes another slope than the truth does."


def faint(what: str, found: Profile) -> str:
    return f"{what} is off by {abs(found.bias):.0e} throughout, which is too little for float32 to show."


def standard(yardstick: Yardstick) -> str:
    name = yardstick.arithmetic.name
    return f"plain {name} code" if yardstick.plain else f"{name}'s rounding"


def sentence(leaf: Leaf, mode: Mode | None, found: Profile, yardstick: Yardstick, excess: Excess) -> str:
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
    return f"{what} {verb} {times(excess.ratio)} times further off than {standard(yardstick)}"


def _groups(found: Profile, norm: int, wrong: Mask) -> tuple[str, bool]:
    """The groups as ranges, and whether they are more than one slice."""
    shape, family = found.shape, families(found.shape)[norm - 2]

    def label(index: int) -> str:
        if family.axis is not None:
            return str(index)
        return f"[{', '.join(map(str, np.unravel_index(index, shape[:-1])))}]"

    edges = np.flatnonzero(np.diff(wrong, prepend=False, append=False)).reshape(-1, 2) * family.width
    ends = [(int(start), min(int(stop), family.length) - 1) for start, stop in edges]
    ranges = [label(first) if first == last else f"{label(first)} to {label(last)}" for first, last in ends[:MARGIN]]
    more = sum(last - first + 1 for first, last in ends[MARGIN:])
    several = len(ends) > 1 or ends[0][0] < ends[0][1]
    back = 2 if family.axis is None else len(shape) - family.axis
    kinds = ("entry", "entries") if len(shape) == 1 else {1: ("column", "columns"), 2: ("row", "rows")}.get(back)
    listed = ", ".join(ranges) + (f" and {more:,} more" if more else "")
    return f"{kinds[several]} {listed}" if kinds else f"slice{'s' * several} {listed} along axis {family.axis}", several
