"""Judges the custom rules and the built-ins inside a function alone, each at a call that it really got."""

from __future__ import annotations

import math
import re
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from ..._backend import registry
from ..._backend.guard import attempt
from ..._backend.suspects import Kind, Site, Suspect
from ..._backend.watching import Log, Recorder, Rule, Unrecordable
from ..._checks import Target
from ..._function import Mode
from ..._function.effort import effort_for
from ..._results.result import Level, Result, Status
from ..._support.errors import InternalError
from ..._truth.directional import is_large
from ..recorded import copies, examine_copy
from .causes import Cause

MOST_CALLS = 200  # A wrong rule shows within so many calls. A right, noisy kernel could be refined for thousands.


def is_custom(rule: str) -> bool:
    """Whether a qualified name is that of a rule which is neither an engine's own nor ruletest's."""
    return rule.partition(".")[0] not in ("ruletest", *registry.backend_names())


class Alone:
    """Its methods raise `InternalError` if the engine's rules cannot be watched."""

    def __init__(self, target: Target, mode: Mode, deadline: float) -> None:
        self._target, self._mode, self._deadline = target, mode, deadline
        self._rules: list[Log] | None = None
        self._failures: dict[tuple[object, ...], list[Result]] = {}

    def _watch(self, rules: Recorder, built_ins: Recorder | None = None) -> None:
        target = self._target

        def watched(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with target.backend.watch(rules, built_ins):
                return fn(*args, **kwargs)

        evaluator = target.own.computing(target.function.flat(around=watched))

        def linearise() -> None:
            with evaluator.running():  # The calls are all made before the pullback, which is the larger part of a step.
                target.backend.vjp(evaluator.f, evaluator.arguments())

        forward = self._mode == "forward"
        attempt(lambda: evaluator.measure("forward", target.own.directions("forward")) if forward else linearise())
        if fault := rules.faults.get(target.backend.name):
            raise InternalError(fault)

    def rules(self) -> list[Log]:
        if self._rules is None:
            recorder = _recorder(lambda rule: not rule.module.startswith("ruletest."), math.inf)
            self._watch(recorder)
            declared = self._target.case.stop_gradients.rules
            self._rules = [log for log in recorder.logs.values() if log.rule.name not in declared]
        return self._rules

    def itself(self) -> Rule | None:
        """The rule that the function is, if it is one."""
        fn, inside = self._target.case.fn, self._target.survey.inside
        logs = self.rules() if inside.has_rules and not inside.has_inner_rules else []
        return next((log.rule for log in logs if any(kind.first.is_of(fn) for kind in log.kinds.values())), None)

    def failures(self, log: Log, checks: Sequence[str], arithmetic_only: bool = False) -> list[Result]:
        """Those at the first call that has any."""
        if (key := (log, *checks, arithmetic_only)) not in self._failures:
            self._failures[key] = next(filter(None, self._each_call(log, checks, arithmetic_only)), [])
        return self._failures[key]

    def _each_call(self, log: Log, checks: Sequence[str], arithmetic_only: bool) -> Iterator[list[Result]]:
        if not checks:
            return
        options = replace(self._target.case.options, require=frozenset(), strict=False)
        if arithmetic_only:
            quick = effort_for(Level.QUICK, self._target.backend.compiles_each_shape)
            options = replace(options, effort=quick, arithmetic_only=True)
        if is_large(self._target.own):
            options = replace(options, effort=replace(options.effort, most_calls=MOST_CALLS))
        for copy, _ in copies(log):
            if (left := self._deadline - time.monotonic()) <= 0:
                return
            with suppress(Unrecordable):
                results = examine_copy(log, copy, checks, replace(options, budget=left)).results
                yield [r for r in results if r.status is Status.FAIL and not (arithmetic_only and r.raised)]

    def built_ins(self, checks: Sequence[str], is_likely: Callable[[Site], bool]) -> Iterator[Cause]:
        """Those that fail, among the likely ones and those with a known fault."""
        sites: dict[tuple[str, str], list[Site]] = {}

        def covers(rule: Rule) -> bool:
            site = self._target.backend.site() if rule.caller else Site()
            if is_covered := bool(_known(rule)) or is_likely(site):
                sites.setdefault((rule.name, rule.caller), []).append(replace(site, line=site.line or rule.caller))
            return is_covered

        self._watch(_recorder(lambda rule: False), recorder := _recorder(covers))
        for log in recorder.logs.values():
            if failures := self.failures(log, checks):
                name = log.rule.name
                suspects = [Suspect(Kind.BUILT_IN, site, name) for site in dict.fromkeys(sites[name, log.rule.caller])]
                yield Cause(suspects, log.rule, details=by_itself(log, failures[0]))


def _recorder(covers: Callable[[Rule], bool], most_bytes: float = Recorder.most_bytes) -> Recorder:
    return Recorder(covers, most_bytes=most_bytes, most_plain_calls=0, on_device=True)


def by_itself(log: Log, failure: Result) -> list[str]:
    is_built_in = log.rule.module.partition(".")[0] == log.rule.backend
    known = (entry["reason"] for entry in _known(log.rule) if is_built_in and failure.check in entry["check"])
    return [
        f"It fails `{failure.check}` by itself, {failure.example}:",
        *(f"  {line}" for line in failure.reason.split("\n")),
        *(f"Known fault of this built-in: {reason}" for reason in dict.fromkeys(known)),
    ]


def _known(rule: Rule) -> list[dict[str, Any]]:
    """The entries of the shipped suite for the spec that has the built-in's name, unless this release mends them."""
    entries = _known_faults().get((rule.backend, re.sub(r".*\.", "", rule.name).strip("_")), [])
    return [
        entry for entry in entries if registry.is_within(registry.load(rule.backend).version, entry.get("versions", ""))
    ]


@cache
def _known_faults() -> dict[tuple[str, str], list[dict[str, Any]]]:
    by_spec: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for file in files("ruletest.specs").joinpath("known").iterdir():
        for entry in tomllib.loads(file.read_text("utf-8")).get("known", ()):
            if entry["subject"] == "native":
                by_spec.setdefault((entry["backend"], entry["spec"]), []).append(entry)
    return by_spec
