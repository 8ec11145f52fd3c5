"""Makes a rule a primitive of the shipped engine.

Nothing is copied or cast on the way: the formulas get the very arrays that were passed, and the checks get what the
formulas returned.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ruletest._backend.protocol import Array, Flat, FlatRule, Formula
from ruletest._rules.tape import Lanes, Primitive, Tracer, apply
from ruletest._support.errors import Unsupported

from ._traced import xp

Arrays = Sequence[Array]
Tangents = Sequence[Array | None]


def install(rule: FlatRule) -> Flat:
    def primal(xs: Arrays) -> list[Array]:
        ys = [_array(y) for y in rule.primal(xs)]
        if any(isinstance(y, Tracer) for y in ys):
            raise Unsupported(
                f"{rule.name} depends on a differentiated array that is not among its arguments, so its formulas "
                "cannot account for it: pass that array as an argument"
            )
        return ys

    def push(xs: Arrays, ys: Arrays, tangents: Tangents, lanes: Lanes) -> Tangents:
        return _run(f"JVP of {rule.name}", rule.jvp, rule.chunked_jvp, xs, ys, tangents, lanes, ys)

    def pull(xs: Arrays, ys: Arrays, cotangents: Tangents, lanes: Lanes, wanted: Sequence[bool]) -> Tangents:
        return _run(f"VJP of {rule.name}", rule.vjp, rule.chunked_vjp, xs, ys, cotangents, lanes, xs)

    return partial(apply, Primitive(rule.name, primal, push, pull))


def _run(
    what: str,
    plain: Formula | None,
    chunked: Formula | None,
    xs: Arrays,
    ys: Arrays,
    given: Tangents,
    lanes: Lanes,
    targets: Arrays,
) -> Tangents:
    """Use whichever formula suits the lanes, or else the other."""

    def call(formula: Formula, tangents: Tangents) -> Tangents:
        results = [None if result is None else _array(result) for result in formula(xs, ys, tangents)]
        if len(results) != len(targets):
            raise ValueError(f"The {what} returned {len(results)} arrays, where {len(targets)} are needed")
        return results

    if lanes and chunked is not None:
        return call(chunked, given)
    if plain is None:
        if chunked is None:
            raise Unsupported(f"there is no {what}")
        return _index(call(chunked, _index(given, None)), 0)
    if not lanes:
        return call(plain, given)
    if lanes == (0,):
        return [np.zeros(lanes + target.shape, target.dtype) for target in targets]
    by_lane = [call(plain, _index(given, lane)) for lane in range(lanes[0])]
    return [_stack(results) for results in zip(*by_lane, strict=True)]


def _index(tangents: Tangents, lane: int | None) -> Tangents:
    return [None if tangent is None else tangent[lane, ...] for tangent in tangents]


def _stack(lanes: Tangents) -> Array | None:
    present = next((lane for lane in lanes if lane is not None), None)
    if present is None:
        return None
    return xp.stack([xp.zeros_like(present) if lane is None else lane for lane in lanes])


def _array(value: object) -> Array:
    return value if isinstance(value, np.ndarray | Tracer) else xp.asarray(value)
