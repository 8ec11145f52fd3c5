"""Judges each custom rule inside a narrow function alone, in the caller's dtypes, at a call that it really got.

Across a whole bfloat16 network honest rounding reaches several percent, which would hide one rule's own error.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._checks import Target
from .._driver import Examination, isolated
from .._errors import InternalError
from .._evaluator import MODES, Mode
from .._guard import OutOfTime, attempt
from .._numerics.formats import DOUBLE, epsilon
from .._results import Level, Result, Status
from .._watching import Log, Recorder, Rule, Unrecordable
from .recorded import copies, examine_copy


def watch_one_call(target: Target, mode: Mode, rules: Recorder, built_ins: Recorder | None = None) -> None:
    """Raises `InternalError` if the engine's rules cannot be watched."""

    def watched(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with target.backend.watch(rules, built_ins):
            return fn(*args, **kwargs)

    evaluator = target.own.computing(target.function.flat(around=watched))

    def linearise() -> None:
        with evaluator.running():  # The calls are all made before the pullback, which is the larger part of a step.
            target.backend.vjp(evaluator.f, evaluator.arguments())

    with isolated(target.case, target.own.runtime), suppress(OutOfTime, MemoryError):
        attempt(linearise if mode == "reverse" else lambda: evaluator.measure(mode, target.own.directions(mode)))
    if fault := rules.faults.get(target.backend.name):
        raise InternalError(fault)


def is_custom(rule: Rule) -> bool:
    return rule.module.partition(".")[0] not in ("ruletest", rule.backend)


def with_rules_alone(found: Examination, deadline: float) -> Examination:
    """The examination, in which a first derivative that passed fails if a rule inside does."""
    target = found.target
    passed = [result for result in found.results if result.check in MODES and result.status is Status.PASS]
    if target is None or not passed or not target.survey.inside.has_inner_rules:
        return found
    if max(epsilon(target.dtype), epsilon(target.survey.inside.narrowest)) == DOUBLE:
        return found
    rules = Recorder(is_custom, most_bytes=math.inf, most_plain_calls=0, on_device=True)
    failures: dict[str, Result] = {}
    try:
        watch_one_call(target, "reverse" if any(result.check == "reverse" for result in passed) else "forward", rules)
    except InternalError as error:
        failures = {result.check: replace(result, status=Status.ERROR, reason=f"{error}.") for result in passed}
    for log in rules.logs.values():
        failures = _failures(target, log, [result.check for result in passed], deadline) | failures

    def judged(result: Result) -> Result:
        if result not in passed or (failure := failures.get(result.check)) is None:
            return result
        return replace(
            result,
            status=failure.status,
            reason=failure.reason,
            evidence=failure.evidence,
            resolution=None,
            differentiated=(),
        )

    return replace(found, results=list(map(judged, found.results)))


def _failures(target: Target, log: Log, modes: Sequence[str], deadline: float) -> dict[str, Result]:
    """Those at the first call that has any, by mode."""
    options = replace(target.case.options, level=Level.QUICK, require=frozenset(), strict=False, arithmetic_only=True)
    for copy, _ in copies(log):
        if (left := deadline - time.monotonic()) <= 0:
            break
        with suppress(Unrecordable):
            results = examine_copy(log, copy, modes, replace(options, budget=left)).results
            heading = f"The rule {log.rule.name} ({log.rule.place()}) is wrong by itself in the caller's dtypes"
            if failures := [result for result in results if result.status is Status.FAIL and not result.raised]:
                return {r.check: replace(r, reason=f"{heading}, {r.example}:\n{r.reason}") for r in failures}
    return {}
