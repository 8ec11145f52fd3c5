"""When a composite function fails, finds the custom rule or the built-in inside it that is wrong."""

from __future__ import annotations

import re
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from .. import _registry
from .._driver import Examination, isolated, open_target
from .._errors import InternalError, Untestable
from .._evaluator import MODES, Case
from .._guard import OutOfTime, Raised, attempt
from .._results import Result, Status
from .._watching import Log, Recorder, Rule, Unrecordable
from .recorded import copies, examine_copy

LONGEST = 30.0  # The search ends after so many seconds, because the verdict does not depend on it.
# A rule that is right when it is called alone gives a model a wrong derivative if it fails one of these.
IN_COMPANY = ("mutation", "layout", "repeat")


def blamed(case: Case, found: Examination, deadline: float) -> Examination:
    """The examination, in which the first failure names its cause, if that is a call that fails by itself too."""
    failures = [result for result in found.results if result.status is Status.FAIL and not result.warnings]
    if not failures or case.surrogate or case.backend.rules_applied is not None:
        return found
    deadline, failed = min(deadline, time.monotonic() + LONGEST), list(dict.fromkeys(r.check for r in failures))
    try:
        causes = _causes(case, failures[0].mode, failed, deadline)
    except InternalError as error:  # The failure stands without its cause.
        causes = [f"No blame: {error}."]
    first = replace(failures[0], reason="\n".join([failures[0].reason, *causes]))
    return replace(found, results=[first if result is failures[0] else result for result in found.results])


def _causes(case: Case, mode: str, failed: Sequence[str], deadline: float) -> list[str]:
    rules, built_ins = _watch_one_call(case, mode)
    rounds = ((rules, failed), (built_ins, failed), (rules, [check for check in IN_COMPANY if check not in failed]))
    for logs, checks in rounds:
        if causes := [words for log in logs if checks for words in _cause(case, log, checks, deadline)]:
            return causes
    return []


def _watch_one_call(case: Case, mode: str) -> tuple[list[Log], list[Log]]:
    """A built-in of an engine that compiles is dear to check, so there only those with a known fault are."""
    backend = case.backend
    rules = Recorder(lambda rule: not rule.module.startswith("ruletest."), most_plain_calls=0)
    built_ins = Recorder(lambda rule: not backend.compiles_each_shape or bool(_known(rule)), most_plain_calls=0)

    def watched(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with backend.watch(rules, built_ins):
            return fn(*args, **kwargs)

    with isolated(case) as runtime, suppress(Raised, Untestable, OutOfTime, MemoryError):
        target = open_target(case, runtime)[0]
        evaluator = target.own.computing(target.function.flat(around=watched))
        chosen = next((each for each in MODES if each == mode), MODES[-1])
        attempt(lambda: evaluator.measure(chosen, target.own.directions(chosen)))
    if fault := rules.faults.get(backend.name):
        raise InternalError(fault)
    return list(rules.logs.values()), list(built_ins.logs.values())


def _cause(case: Case, log: Log, checks: Sequence[str], deadline: float) -> Iterator[str]:
    rule = log.rule
    for copy, _ in copies(log):
        if copy.is_of(case.fn) or (left := deadline - time.monotonic()) <= 0:
            return
        with suppress(Unrecordable):
            options = replace(case.options, require=frozenset(), strict=False, budget=left)
            results = examine_copy(log, copy, checks, options).results
            if failure := next((result for result in results if result.status is Status.FAIL), None):
                yield _words(rule, failure)
                return


def _words(rule: Rule, failure: Result) -> str:
    built_in = rule.module.partition(".")[0] == rule.backend
    where = f"called at {rule.caller}" if rule.caller else rule.place()
    heading = f"Blame: the {'built-in' if built_in else 'rule'} {rule.name} ({where})"
    lines = [f"{heading} fails `{failure.check}` by itself, {failure.example}:", *failure.reason.split("\n")]
    known = (entry["reason"] for entry in _known(rule) if built_in and failure.check in entry["check"])
    return "\n  ".join(lines + [f"Known fault of this built-in: {reason}" for reason in dict.fromkeys(known)])


def _known(rule: Rule) -> list[dict[str, Any]]:
    """The entries of the shipped suite for the spec that has the built-in's name, unless this release mends them."""
    entries = _known_faults().get((rule.backend, re.sub(r".*\.", "", rule.name).strip("_")), [])
    return [
        entry
        for entry in entries
        if _registry.is_within(_registry.load(rule.backend).version, entry.get("versions", ""))
    ]


@cache
def _known_faults() -> dict[tuple[str, str], list[dict[str, Any]]]:
    found: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for file in files("ruletest.specs").joinpath("known").iterdir():
        for entry in tomllib.loads(file.read_text("utf-8")).get("known", ()):
            if entry["subject"] == "native":
                found.setdefault((entry["backend"], entry["spec"]), []).append(entry)
    return found
