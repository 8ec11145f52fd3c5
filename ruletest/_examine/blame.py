"""When a composite function fails, finds the custom rule or the built-in inside it that is wrong."""

from __future__ import annotations

import re
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from .. import _registry
from .._checks import Target
from .._driver import Examination
from .._errors import InternalError
from .._evaluator import Case
from .._references._explanation import without_advice
from .._references.directional import is_large, is_network
from .._results import Result, Status
from .._watching import Log, Recorder, Rule, Unrecordable
from .inside import watch_one_call
from .recorded import copies, examine_copy

LONGEST = 30.0  # The search ends after so many seconds, because the verdict does not depend on it.
# A rule that is right when it is called alone gives a model a wrong derivative if it fails one of these.
IN_COMPANY = ("mutation", "layout", "repeat")


def blamed(case: Case, found: Examination, deadline: float) -> Examination:
    """The examination, in which the first failure names its cause, if that is a call that fails by itself too."""
    failures = [result for result in found.results if result.status is Status.FAIL and not result.warnings]
    if not failures or not found.target or case.surrogate or case.backend.rules_applied is not None:
        return found
    deadline, failed = min(deadline, time.monotonic() + LONGEST), list(dict.fromkeys(r.check for r in failures))
    try:
        causes = _causes(found.target, failures[0].mode, failed, deadline)
    except InternalError as error:  # The failure stands without its cause.
        causes = [f"No blame: {error}."]
    # A fault inside looks small from outside, and must not be declared away.
    reason = without_advice(failures[0].reason) if causes else failures[0].reason
    first = replace(failures[0], reason="\n".join([reason, *causes]))
    return replace(found, results=[first if result is failures[0] else result for result in found.results])


def _causes(target: Target, mode: str, failed: Sequence[str], deadline: float) -> list[str]:
    """Built-ins are many in a network, and slow to check on an engine that compiles. There only known faults count."""
    case, every = (
        target.case,
        not (target.backend.compiles_each_shape or is_network(target.own) or is_large(target.own)),
    )
    recorders = (
        Recorder(lambda rule: not rule.module.startswith("ruletest."), most_plain_calls=0, on_device=True),
        Recorder(lambda rule: every or bool(_known(rule)), most_plain_calls=0, on_device=True),
    )
    watch_one_call(target, "forward" if mode == "forward" else "reverse", *recorders)
    rules, built_ins = (list(recorder.logs.values()) for recorder in recorders)
    rounds = ((rules, failed), (built_ins, failed), (rules, [check for check in IN_COMPANY if check not in failed]))
    for logs, checks in rounds:
        if causes := [words for log in logs if checks for words in _cause(case, log, checks, deadline)]:
            return causes
    return []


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
