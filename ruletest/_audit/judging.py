"""Judges one rule at its recorded calls, each of which goes through `examine`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._backend.guard import OutOfTime
from .._backend.suspects import Declaration, Treatment
from .._backend.watching import MEBIBYTE, Call, Copy, Log, Role, Rule, Unrecordable
from .._examine.calls import examined
from .._examine.options import budget, check_names, paths
from .._examine.recorded import case_of, copies, with_frozen_arguments
from .._function import MODES, Case, Options
from .._results.record.model import DEFINED_AT, NOT_CHECKED
from .._results.result import EVERY_ARGUMENT, Level, Result, Status, Verdict
from .._results.wording import listed
from .._support.errors import UsageError, quote
from .declarations import require_arguments, treatment_in_model
from .looks import with_looks
from .rows import MISTAKE
from .visiting import repeating

BUDGET = 60.0  # Unless the user says otherwise, one rule may take so many seconds for all its calls.
FIRST_SHARE = 3 / 4
LARGE = MEBIBYTE  # Once a smaller call has had every check, one with more bytes gets only those of `quick`.
OVERDUE = "repeating the call takes longer than the budget"
# What training reads of a model is its first derivative in reverse mode. The rules inside have rows of their own.
OF_A_MODEL = {"level": Level.QUICK, "order": 1, "skip": "forward"}
Keywords = Mapping[str, Any]  # These are options of `check`.


@dataclass(frozen=True)
class Request:
    level: Level = Level.STANDARD
    seed: int = 0
    strict: bool = False
    budget: float = BUDGET
    accuracy: float = 0.0
    order: int | None = None
    declared: Callable[[str], Keywords] = lambda name: {}  # It gives the options that are declared for a rule.
    replay: Callable[[str], str] = lambda test: ""  # It gives the command that audits a test's calls again.

    def keywords(self, rule: Rule) -> dict[str, Any]:
        """The options of `check` for the rule. What is declared for it overrides the audit's own."""
        common: dict[str, Any] = {"level": self.level, "seed": self.seed, "strict": self.strict, "budget": self.budget}
        common |= {"accuracy": self.accuracy or None, "order": self.order}
        return {**common, **(OF_A_MODEL if rule.role is Role.MODEL else {}), **self.declared(rule.name)}

    def budget_of(self, rule: Rule) -> float:
        try:
            return budget(self.keywords(rule)["budget"]) or BUDGET
        except UsageError:  # The rule's row will tell of it.
            return self.budget


def skipped(name: str, backend: str, reason: str) -> Result:
    return Result(name, backend, "rule", "reverse", Status.SKIPPED, reason=reason)


def judge(log: Log, request: Request) -> list[Result]:
    """The rule's row. A mistake in what is declared for it is an error there, and costs no other rule its row."""
    try:
        return _judged(log, request)
    except UsageError as error:
        details: dict[str, Any] = {"reason": f"In the options for {log.rule.name}: {error}", "raised": MISTAKE}
        return [Result(log.rule.name, log.rule.backend, "rule", "primal", Status.ERROR, **details)]


def _judged(log: Log, request: Request) -> list[Result]:
    rule, left_out, keywords = log.rule, dict(log.left_out), request.keywords(log.rule)
    deadline = time.monotonic() + (budget(keywords["budget"]) or BUDGET)
    results: list[Result] = []

    def attempt(examine: Callable[[Log, Call, Keywords], list[Result]], copy: Copy, given: Keywords) -> None:
        try:
            with repeating(copy, given["budget"]) as call:
                row = examine(log, call, given)
            row = [replace(r, notes=(*r.notes, call.note)) if call.note and r.check in MODES else r for r in row]
        except (Unrecordable, MemoryError, OutOfTime) as error:
            left_out[str(error) or ("the memory ran out" if isinstance(error, MemoryError) else OVERDUE)] = None
        except UsageError:
            raise
        except Exception as error:  # One rule's trouble must not cost the others their results.
            results.append(Result(rule.name, rule.backend, "rule", "primal", Status.ERROR, reason=quote(error)))
        else:
            notes = copy.note, copy.test and f"Called in {copy.test}."
            results.extend(_traceable(result, notes, request.replay(copy.test)) for result in row)

    calls, aside = list(copies(log)), _set_aside(log, request)
    for copy, is_first in calls:
        if (left := deadline - time.monotonic()) <= 0:
            left_out[f"over the budget of {keywords['budget']:g} s for one rule"] = None
            break
        is_thorough = is_first and (not results or copy.size <= LARGE)
        # A call that cannot be decided leaves some time for the others. One that is the only hope may need most of it.
        share = left if copy is calls[-1][0] else left / 2 if results else left * FIRST_SHARE
        given = {**(keywords if is_thorough else _briefly(keywords)), "budget": share}
        if any(result.check == "reverse" and result.status is Status.PASS for result in results):
            # A pullback that declines a larger call must not pass on the strength of a smaller one.
            given["require"] = check_names(given.get("require"), "require") | {"reverse"}
        attempt(partial(_examined, aside), copy, given)
    is_sound = results and not any(result.status.failed for result in results)
    if is_sound and rule.role is Role.RULE and "wrt" not in keywords and (left := deadline - time.monotonic()) > 0:
        verified = {path for result in results for path in result.differentiated}
        attempt(partial(_offered, verified), calls[0][0], {**_briefly(keywords), "budget": left})
    if not results:
        return [not_checked(log, request, "; ".join(left_out) or "no call returned, or none ran while watched")]
    results = [_traceable(r, [_defined_at(rule)], r.replay or request.replay("")) for r in _distinct(results)]
    return results + [skipped(rule.name, rule.backend, f"{NOT_CHECKED} {why}.") for why in left_out]


def not_checked(log: Log, request: Request, why: str) -> Result:
    """The row of a rule that has no other result. If the program differentiated the rule, this fails the run."""
    result = skipped(log.rule.name, log.rule.backend, f"{NOT_CHECKED} {why}.")
    if not log.differentiated:
        return replace(result, reason=f"{result.reason} {_defined_at(log.rule)}".strip())
    return _traceable(replace(result, unverified=(EVERY_ARGUMENT,)), [_defined_at(log.rule)], request.replay(""))


def _set_aside(log: Log, request: Request) -> Declaration:
    """The declared rules that a model may call. They would fail it, although their own rows pass."""
    rules = [each.rule for each in log.recorder.logs.values()] if log.rule.role is Role.MODEL else []
    every = {rule.name: treatment_in_model(request.declared(rule.name)) for rule in rules if rule.role is Role.RULE}
    return Declaration(rules={name: treatment for name, treatment in every.items() if treatment is not Treatment.KEEP})


def _defined_at(rule: Rule) -> str:
    return f"{DEFINED_AT} {place}." if (place := rule.place()) else ""


def _briefly(keywords: Keywords) -> Keywords:
    """For a call that differs from one already checked in its values or its size, which the first derivative shows."""
    return {**keywords, "level": Level.QUICK, "order": 1, "require": (), "explore": False}


def _examined(aside: Declaration, log: Log, call: Call, keywords: Keywords) -> list[Result]:
    deadline = time.monotonic() + keywords["budget"]
    case = case_of(log, call, Options(budget=keywords["budget"]))
    return _results(replace(case, stop_gradients=aside), keywords, deadline)


def _offered(verified: set[str], log: Log, call: Call, keywords: Keywords) -> list[Result]:
    """The failures of the gradients that the rule gives for arguments which this program did not differentiate."""
    deadline = time.monotonic() + keywords["budget"]
    if (case := with_frozen_arguments(log, call, Options(budget=keywords["budget"]), verified)) is None:
        return []
    frozen = listed(path for path in case.wrt or () if path not in verified)
    wrong = (r for r in _results(case, keywords, deadline) if r.status is Status.FAIL and not r.raised)
    declaration = f"wrt = {json.dumps(sorted(verified))}"
    return [replace(r, condition=f"when {frozen} is differentiated too", declaration=declaration) for r in wrong]


def _results(case: Case, keywords: Keywords, deadline: float) -> list[Result]:
    require_arguments(keywords, case.names, case.kwargs)
    mutates = (*case.mutates, *paths(keywords.get("mutates"), case.names, "mutates"))
    examination = examined(case, {"backend": case.backend.name, "wrt": case.wrt, **keywords, "mutates": mutates})
    results = examination.marked() if case.looks_inside else with_looks(examination, deadline)
    # A failure in another check may be accepted, and must not then hide that the derivative is unverified.
    undecided = [r for r in results if r.check in MODES and r.status in (Status.INCONCLUSIVE, Status.SKIPPED)]
    if examination.verdict is Verdict.FAIL and undecided:
        return [replace(r, unverified=examination.unverified) if r is undecided[-1] else r for r in results]
    return results


def _traceable(result: Result, notes: Iterable[str], replay: str) -> Result:
    """Only what the user has to look into says where it comes from, and how to see it again."""
    is_trouble = result.status.failed or result.unverified
    return replace(result, notes=(*result.notes, *filter(None, notes)), replay=replay) if is_trouble else result


def _distinct(results: list[Result]) -> list[Result]:
    """The first of the calls that had the same outcome stands for them all."""
    merged: dict[tuple[object, ...], Result] = {}
    for result in results:
        failure = result.raised, result.looks, result.declaration, result.condition
        outcome = result.check, result.mode, result.dtype, result.status, *failure
        key = (*outcome, result.differentiated, result.unverified, result.waivers, bool(result.warnings))
        if (first := merged.get(key)) is None:
            merged[key] = result
            continue
        resolution = max(filter(None, (first.resolution, result.resolution)), default=None)
        evaluations = first.evaluations + result.evaluations
        merged[key] = replace(first, count=first.count + 1, evaluations=evaluations, resolution=resolution)
    return list(merged.values())
