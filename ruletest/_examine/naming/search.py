"""Adds what the search for causes finds to an examination. Nothing that ends the search takes a failure away."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..._backend.guard import DeviceLost, OutOfTime, Raised, attempt, watching_device
from ..._backend.suspects import Declaration, Kind, Site, Suspect, Treatment
from ..._checks import Target
from ..._driver import Examination, isolated
from ..._function import MODES
from ..._numerics.formats import DOUBLE, epsilon
from ..._results.result import Result, Status, Verdict
from ..._support.errors import InternalError, quote
from ..._truth.explanation import without_advice
from .alone import Alone, is_custom
from .by_check import by_check
from .by_gap import ByGap, closing
from .causes import Cause
from .conviction import Conviction
from .gap import Gap, Measured
from .lineup import Lineup, by_line

LONGEST_ALONE = 30.0  # Once a function has failed, its parts are judged alone for no more than so many seconds.
STOP_GRADIENTS = "stop_gradients"  # This is the name of the waiver.
DECLARED = "declared"


def with_causes(examination: Examination, deadline: float) -> Examination:
    """A failure leads with its causes. A pass lists the declared cuts that it rests on, unless a rule inside fails."""
    if (target := examination.target) is None or target.backend.rules_applied is not None:
        return examination
    with isolated(target.case, target.own.runtime):
        if examination.verdict is Verdict.FAIL:
            return _explained(examination, target, min(deadline, time.monotonic() + LONGEST_ALONE))
        examination = _with_rules_alone(examination, target, deadline)
        return examination if examination.verdict is Verdict.FAIL else _with_declared_cuts(examination, target)


def _conviction(target: Target, results: Sequence[Result], deadline: float) -> Conviction:
    is_forward = all(result.mode == "forward" for result in results)
    target = target.hooked if any(result.check == "reverse" for result in results) else target
    alone = Alone(target, "forward" if is_forward else "reverse", deadline)
    return Conviction(Lineup(target, target.case.stop_gradients), alone)


def _ending(search: Callable[[], object]) -> list[str]:
    """Run a search. If it ends early, a sentence says why."""
    try:
        with watching_device():
            search()
    except OutOfTime:
        why = "the budget ran out"
    except (Raised, DeviceLost, InternalError) as error:
        why = str(error)
    except MemoryError as error:
        why = quote(error)
    else:
        return []
    return [f"The search for the cause ended early: {why}."]


def _changed(examination: Examination, changes: Mapping[int, Result]) -> Examination:
    """The results go by their ids."""
    return replace(examination, results=[changes.get(id(result), result) for result in examination.results])


def _passed(examination: Examination) -> list[Result]:
    return [result for result in examination.results if result.check in MODES and result.status is Status.PASS]


def _explained(examination: Examination, target: Target, deadline: float) -> Examination:
    failures = [result for result in examination.results if result.status is Status.FAIL and not result.warnings]
    if not failures or target.case.surrogate:
        return examination
    conviction = _conviction(target, failures, deadline)
    ending = _ending(lambda: _search(conviction, failures))
    lines, reasons = [*conviction.lines(), *ending], [failure.reason for failure in failures]
    # A fault inside looks small from outside, and must not be declared away.
    if any(suspect.site.line or cause.details for cause in conviction.causes for suspect in cause.suspects):
        reasons = list(map(without_advice, reasons))
    reasons[0] = "\n".join([*lines, reasons[0]] if conviction.causes or conviction.is_model else [reasons[0], *lines])
    return _changed(
        examination, {id(old): replace(old, reason=new) for old, new in zip(failures, reasons, strict=True)}
    )


def _search(conviction: Conviction, failures: Sequence[Result]) -> None:
    failed = list(dict.fromkeys(failure.check for failure in failures))
    is_first_order = any(failure.check in MODES and not failure.raised for failure in failures)
    if not conviction.is_model and (rule := conviction.alone.itself()):
        if is_first_order:
            conviction.causes.append(Cause([Suspect(Kind.RULE, Site(), rule.name)], rule))
        return
    gap = Gap.open(conviction.lineup) if is_first_order else None
    if gap and isinstance(whole := attempt(lambda: gap.measure({})), Measured) and not whole.is_zero:
        ByGap(conviction, gap, failed).run()
        return
    conviction.rules_alone(failed)
    if not conviction.causes and not failures[0].raised:
        by_check(conviction, next((failure for failure in failures if failure.check == "reverse"), failures[0]))
    if not conviction.causes:
        conviction.last_resort(failed)


def _with_rules_alone(examination: Examination, target: Target, deadline: float) -> Examination:
    """A first derivative that passed fails if a rule inside is wrong by itself in the caller's dtypes."""
    passed, inside = _passed(examination), target.survey.inside
    if not passed or not inside.has_inner_rules or max(epsilon(target.dtype), epsilon(inside.narrowest)) == DOUBLE:
        return examination
    conviction, modes = _conviction(target, passed, deadline), [result.check for result in passed]
    try:
        logs = [log for log in conviction.alone.rules() if is_custom(log.rule.name)]
    except InternalError as error:
        return _changed(examination, {id(each): _failed(each, Status.ERROR, f"{error}.", each) for each in passed})
    except (OutOfTime, MemoryError):
        return examination
    wrong = {each.check: each for log in logs for each in conviction.alone.failures(log, modes, arithmetic_only=True)}
    ending = _ending(lambda: conviction.rules_alone(modes, arithmetic_only=True))
    reason = "\n".join([*conviction.lines(), *ending])
    return _changed(
        examination, {id(r): _failed(r, Status.FAIL, reason, wrong[r.check]) for r in passed if r.check in wrong}
    )


def _failed(passed: Result, status: Status, reason: str, alone: Result) -> Result:
    return replace(passed, status=status, reason=reason, evidence=alone.evidence, resolution=None, differentiated=())


def _with_declared_cuts(examination: Examination, target: Target) -> Examination:
    """Those that matter are the causes for which the function would fail without the declaration."""
    if not (passed := _passed(examination)) or not (declared := target.case.stop_gradients):
        return examination
    lineup = Lineup(target.hooked, Declaration(rules=declared.rules))
    conviction = Conviction(lineup, Alone(target, "reverse", deadline=0.0))

    def search() -> None:
        gap = Gap.open(lineup)
        lineup.watch()
        aside = dict.fromkeys(filter(declared.covers, lineup.events(Kind.CUT)), Treatment.HOLD)
        if gap is None:
            conviction.causes = [Cause(line) for line in by_line(aside)]
        elif closes := closing(gap, gap.measure(aside)):
            conviction.by_setting_aside(aside, closes)

    is_whole = not _ending(search)
    waivers = [f"{STOP_GRADIENTS}: {cause.suspects[0].what}{cause.place()}" for cause in conviction.causes]
    if conviction.has_more or not is_whole:
        waivers.append(f"{STOP_GRADIENTS}: not every cut that matters is listed")
    met = (each.name for each in lineup.findings.suspects.values() if each.kind is Kind.RULE and declared.covers(each))
    waivers += (f"{DECLARED}: {name}" for name in dict.fromkeys(met))
    idle = [name for name in declared.names if not any(cut.is_inside(name) for cut in lineup.events(Kind.CUT))]
    notes = [f"stop_gradients= names {name!r}, in which nothing is cut" for name in idle if is_whole]
    last = passed[-1]
    return _changed(
        examination, {id(last): replace(last, waivers=(*last.waivers, *waivers), notes=(*notes, *last.notes))}
    )
