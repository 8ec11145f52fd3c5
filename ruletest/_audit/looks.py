"""Tests whether a wrong first derivative looks intended. This orders a report, and never changes a verdict.

Each argument is looked at alone, since a rule may be meant to differ in one and have a fault in another.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend.guard import OutOfTime, Raised
from .._checks import Target
from .._driver import Examination, examine_case, isolated
from .._function import MODES, Case, Evaluator, Mode, Stored
from .._numerics.formats import Host
from .._results.result import Evidence, Result, Status, Verdict
from .._truth.explanation import without_advice
from .._truth.noise import times

MOST_ALONE = 8  # Each argument costs an examination, so more than this many are looked at together.
DRAWS = 3  # One number is always some factor off, so a factor must fit along so many directions.
CROSSING_SHARE = 2.0**-14  # A step too short to see may still take this share of a staircase's entries over an edge.
MOST_ON_SURFACE = 2**22  # An array is searched for a surface on the host, which beyond so many entries is too costly.
WIDEST_ROW = 16  # In a row of up to so many entries a part may have unit norm, as a pose's quaternion has.
SURFACE_DRIFT = 1e-3  # An optimiser's steps may take an array this far off its surface.
LOOSEST_DIGITS = 2  # A rule that has fewer right digits than this is no approximation.
SURROGATE = 'surrogate = "MODULE:NAME"  # {}'
OF_SURROGATE = "The true values here are those of the surrogate that is declared for the rule."

Projection = Callable[[Host], Host]


@dataclass(frozen=True)
class Look:
    kind: str  # This is a key of `_results.record.triage.LOOKS`, or empty for what is more often a fault than meant.
    words: str
    declaration: str = ""  # Without a line of its own, the argument is declared by leaving it out.


def with_looks(examination: Examination, deadline: float) -> list[Result]:
    """The results, in which a wrong first derivative has one failure for each wrong argument, with its look."""
    results, target = examination.marked(), examination.target
    wrong = [r for r in results if r.check in MODES and r.status is Status.FAIL and r.evidence and not r.warnings]
    if not wrong or not target or wrong[-1].example != target.case.label.example:  # `explore` fails at other inputs.
        return results
    if target.case.surrogate:
        return [replace(r, reason=f"{r.reason}\n{OF_SURROGATE}") if r in wrong else r for r in results]
    try:
        looks = list(_each_argument(target, wrong[-1], deadline))
    except Exception:  # Whatever stops the search, as the end of the budget may, the failure stands without a look.
        return results
    if not any(look for _, _, look in looks):
        return results
    left_out = {path for paths, _, look in looks if look and not look.declaration for path in paths}
    kept = [leaf.path for leaf in target.own.inputs if leaf.path not in left_out]
    only_kept = f"wrt = {json.dumps(kept)}" if kept else ""

    def marked(failure: Result, look: Look | None) -> Result:
        if look is None:
            return failure
        reason = failure.reason if look.kind == "approximation" else without_advice(failure.reason)
        declaration = look.declaration or only_kept
        return replace(failure, reason=f"{reason}\n{look.words}", looks=look.kind, declaration=declaration)

    # A JVP that fails beside the VJP is taken to have the same cause, and to be a fault if any argument has one.
    in_other_mode = min((look for _, _, look in looks), key=lambda look: bool(look and look.kind))
    return [
        *(marked(r, in_other_mode) if r in wrong else r for r in results if r is not wrong[-1]),
        *(marked(failure, look) for _, failure, look in looks),
    ]


def _each_argument(target: Target, failure: Result, deadline: float) -> Iterator[tuple[list[str], Result, Look | None]]:
    """The paths in which the derivative is wrong, each with its own failure and what that looks like."""
    paths = [leaf.path for leaf in target.own.inputs if leaf.size]
    if not 1 < len(paths) <= MOST_ALONE:
        yield paths, failure, _look(target, failure, deadline)
        return
    for path in paths:
        alone = _again(replace(target.case, wrt=(path,)), failure.check, deadline)
        first = alone.results[0]
        if alone.target and first.status is Status.FAIL and first.evidence:
            of_argument = replace(failure, reason=first.reason, evidence=first.evidence)
            yield [path], of_argument, _look(alone.target, of_argument, deadline)
        elif alone.verdict is not Verdict.PASS:
            yield [path], failure, None


def _again(case: Case, check: str, deadline: float, **options: Any) -> Examination:
    if (left := deadline - time.monotonic()) <= 0:
        raise OutOfTime
    return examine_case(replace(case, options=replace(case.options, budget=left, strict=False, **options)), [check])


def _look(target: Target, failure: Result, deadline: float) -> Look | None:
    mode: Mode = "forward" if failure.check == "forward" else "reverse"
    if failure.evidence is None or not math.isfinite(failure.evidence.got or 0.0):
        return None
    with suppress(Raised), isolated(target.case, target.own.runtime):
        wide = target.truth.widest(mode)
        if look := _surrogate(wide, failure.evidence) or _on_surface(wide, mode) or _scaled(wide, mode):
            return look
    return _approximation(target.case, failure.check, failure.evidence, deadline)


def _surrogate(wide: Evaluator, evidence: Evidence) -> Look | None:
    """Both points lie beside the given one, which may be on the very edge of a step."""
    if abs(evidence.expected or 0.0) > (evidence.bar or 0.0):
        return None
    steps = _steps(wide, wide.rng("flat"), wide.epsilon**0.5)
    near, far = (wide.moved([wide.space.apply(times, step, length) for step in steps]).value for length in (1.0, 2.0))
    changed = sum(wide.space.reduce(_changed, one, other)[0][0] for one, other in zip(near, far, strict=True))
    if changed > CROSSING_SHARE * sum(leaf.size for leaf in wide.outputs):
        return None
    words = "The function is flat and the rule is not, as with a surrogate or straight-through gradient."
    return Look("surrogate", words, SURROGATE.format("takes the same arguments, and has the derivative that is meant"))


def _scaled(wide: Evaluator, mode: Mode) -> Look | None:
    """A gradient is scaled or reversed on purpose by an identity. In a formula, a factor is more often a slip."""
    factor = _factor(wide, mode)
    if not factor or abs(factor - 1) <= _tolerance(wide):
        return None
    pairs = ((x, y) for x in wide.point for y in wide.value if x.shape == y.shape)
    declaration = SURROGATE.format(f"takes the same arguments, and returns {factor:.6g} times the value")
    if any(wide.space.same_bits(x, y) for x, y in pairs):
        return Look("factor", f"The function is the identity, and the rule scales by {factor:.6g}.", declaration)
    return Look("", "If that factor is meant, declare a surrogate.", declaration)


def _approximation(case: Case, check: str, evidence: Evidence, deadline: float) -> Look | None:
    """The finest power of ten that the rule passes at, if its error is not that of one entry alone."""
    is_one_entry = evidence.wrong_complete and len(evidence.wrong) == 1 < math.prod(evidence.shape)
    if not evidence.discrepancy or is_one_entry or case.options.accuracy:
        return None
    for digits in range(math.floor(-math.log10(2 * evidence.discrepancy)), LOOSEST_DIGITS - 1, -1):
        if _again(case, check, deadline, accuracy=10.0**-digits).verdict is Verdict.PASS:
            return Look("approximation", f"It passes with accuracy=1e-{digits}.", f"accuracy = 1e-{digits}")
    return None


def _on_surface(wide: Evaluator, mode: Mode) -> Look | None:
    if len(wide.inputs) > 1 or wide.size > MOST_ON_SURFACE or any(x.complex for x in (*wide.inputs, *wide.outputs)):
        return None
    host = wide.on_host
    x, path = host.point[0], host.inputs[0].path
    for name, projection in _surfaces(x):
        if abs((_factor(host, mode, projection) or 0.0) - 1) <= _tolerance(host):
            return Look("surface", f"{path} {name}, and the rule is right along steps that keep it so.")
    if mode == "reverse" and (padded := _padded(host)):
        return Look("chart", f"{padded} has a part of unit norm, and the rule leaves out its last component.")
    return None


def _padded(host: Evaluator) -> str:
    """The array whose derivative is kept in a chart, if any. That has a coordinate less, and is padded with a zero."""
    gradient = host.sample("reverse").derivative[0]
    if _unit_parts(host.point[0]) and gradient.any() and not gradient[..., -1].any():
        return host.inputs[0].path
    for index, y in enumerate(host.value):
        if _unit_parts(y) and gradient.any():
            cotangents = [np.zeros_like(each) for each in host.value]
            cotangents[index][..., -1] = 1
            if not host.derive("reverse", cotangents)[0].any():
                return host.outputs[index].path
    return ""


def _surfaces(x: Host) -> Iterator[tuple[str, Projection]]:
    """The surfaces that the array lies on, each with the projection onto its tangent space."""
    for part in _unit_parts(x):
        normal = np.zeros_like(x)
        normal[..., part] = x[..., part]
        yield "has rows of unit norm", lambda u, normal=normal: u - normal * (normal * u).sum(-1, keepdims=True)  # type: ignore[misc]
    if x.ndim and x.shape[-1] > 1 and _is_near(x.sum(-1), 1):
        yield "has rows that sum to one", lambda u: u - u.mean(-1, keepdims=True)
    if x.ndim > 1 and x.shape[-2] >= x.shape[-1] > 1:
        if _is_near(x.mT @ x, np.eye(x.shape[-1])):
            yield "is orthogonal", lambda u: u - x @ (x.mT @ u + u.mT @ x) / 2
        for triangle in (np.tril, np.triu):
            if np.array_equal(triangle(x), x) and np.count_nonzero(x) == np.count_nonzero(triangle(np.ones_like(x))):
                yield "is triangular", triangle


def _unit_parts(x: Host) -> list[slice]:
    """The ranges of the last axis over which every row has unit norm."""
    width = x.shape[-1] if x.ndim and x.size else 0
    ends = [(0, width)] if width > WIDEST_ROW else [(i, j) for i in range(width) for j in range(i + 2, width + 1)]
    return [slice(*part) for part in ends if _is_near(np.square(x[..., slice(*part)]).sum(-1), 1)]


def _is_near(values: Any, expected: Any) -> bool:
    return bool(np.allclose(values, expected, rtol=0, atol=SURFACE_DRIFT))


def _factor(wide: Evaluator, mode: Mode, projection: Projection | None = None) -> float | None:
    """The one factor by which the rule exceeds central differences along several directions, if there is one."""
    space, rng, claimed, true = wide.space, wide.rng("factor"), [], []

    def dot(ones: Sequence[Stored], others: Sequence[Stored]) -> float:
        return float(sum(space.reduce(_dot, one, other)[0][0] for one, other in zip(ones, others, strict=True)))

    length = wide.epsilon ** (1 / 3)
    for _ in range(DRAWS):
        direction, weights = _steps(wide, rng, 1.0), wide.draw("reverse", rng)
        direction = list(map(projection, direction)) if projection else direction
        ahead, behind = (wide.moved([space.apply(times, u, h) for u in direction]).value for h in (length, -length))
        true.append((dot(weights, ahead) - dot(weights, behind)) / (2 * length))
        given, other = (direction, weights) if mode == "forward" else (weights, direction)
        claimed.append(dot(wide.derive(mode, given), other))
    factor = np.vdot(claimed, true) / np.vdot(true, true)
    fits = np.linalg.norm(np.subtract(claimed, factor * np.array(true))) <= _tolerance(wide) * np.linalg.norm(claimed)
    return float(factor) if fits else None


def _tolerance(wide: Evaluator) -> float:
    """A plain central difference is well within this share of the slope, unless the function is ill conditioned."""
    return float(wide.epsilon ** (1 / 3))


def _steps(wide: Evaluator, rng: np.random.Generator, share: float) -> list[Stored]:
    """Random steps of that share of each array's largest entry."""
    pairs = zip(wide.draw("forward", rng), wide.point, strict=True)
    return [wide.space.apply(times, u, share * (wide.space.largest(x) or 1.0)) for u, x in pairs]


def _changed(xp: Any, one: Stored, other: Stored) -> list[Any]:
    return [xp.sum(xp.where(xp.abs(one - other) > 0, 1.0, 0.0))]


def _dot(xp: Any, one: Stored, other: Stored) -> list[Any]:
    return [np.vdot(one, other).real if xp is np else xp.sum(xp.astype(one, xp.float64) * other)]
