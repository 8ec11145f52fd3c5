"""Another view of a case a few roundings beside a special point, where finite differences are easily misled.

Steps are relative to each entry, so at an entry of 1e-16 they measure the function's rounding, and a kink that close is
not seen as one. With an offset d, the function g(x) = f(x + d) at the special point itself has the same derivative, and
is differenced with ordinary steps.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._function import Case
from .._function.case import Function
from .._graph import flatten
from .._rules.adapter import is_floating


def centred(beside: Case, exact: Case) -> Case | None:
    """None if the two sets of arguments differ in more than their floating values."""
    backend, here, there = beside.backend, flatten(beside.args), flatten(exact.args)
    if [x.shape for x in here.leaves] != [x.shape for x in there.leaves]:
        return None
    pairs = enumerate(zip(here.leaves, there.leaves, strict=True))
    offsets = {i: moved - centre for i, (moved, centre) in pairs if is_floating(backend, moved)}

    def shifted(fn: Function) -> Function:
        def call(*args: Any) -> Any:
            graph = flatten(args)
            return fn(*graph.rebuild([x + offsets[i] if i in offsets else x for i, x in enumerate(graph.leaves)]))

        return call

    return replace(
        beside,
        args=here.rebuild([there.leaves[i] if i in offsets else x for i, x in enumerate(here.leaves)]),
        fn=shifted(beside.fn),
        formula=beside.formula and shifted(beside.formula),
        reference=beside.reference and shifted(beside.reference),
        surrogate=beside.surrogate and shifted(beside.surrogate),
        jit=None,
    )
