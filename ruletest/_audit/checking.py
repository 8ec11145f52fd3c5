"""Checks the rules that were called, one after another, and gives those that nothing called a row too."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .._backend import registry
from .._backend.watching import Log, Recorder, Role, Unrecordable
from .._examine.recorded import copies
from .._function import Case
from .._function.runtime import GRACE
from .._results.record.model import NEVER_CALLED, NOT_CHECKED
from .._results.result import Result, Status
from .._support.errors import quote
from .definitions import Definition
from .files import Backups, sparing_files
from .isolation import Died, Step, Work, forked, with_standby
from .judging import Request, judge, not_checked, skipped
from .visiting import reached, repeating, sparing_state

PATIENCE = 4 * GRACE  # So long after its budget, no alarm has been able to interrupt a rule, and its process is ended.
# An object of these packages stands for another thread or process, which a forked copy would miss or disturb.
CONCURRENT = ("asyncio", "concurrent", "multiprocessing", "queue", "socket")

Key = tuple[str, str, Role]  # These are a rule's name, its backend and its role.


@dataclass(frozen=True)
class Turn:
    """The start of one rule's checks."""

    key: Key
    queued: dict[Key, list[Result]]  # These rules are now waiting, each with its row should it never get a turn.


def rows(recorder: Recorder, defined: list[Definition], request: Request, standby: bool) -> Iterator[list[Result]]:
    """The results of one rule after another. With `standby`, a forked copy may end the run in this process's place."""
    for backend, fault in recorder.faults.items():
        reason = f"{fault}. So the audit may have missed any call."
        yield [Result(f"every rule on {backend}", backend, "rule", "primal", Status.ERROR, reason=reason)]
    uncalled = {(each.name, each.backend): each for each in defined}
    for row in _called(recorder, request, standby):
        uncalled.pop((row[0].spec, row[0].backend), None)
        yield row
    for each in uncalled.values():
        why = f"{NOT_CHECKED} {each.backend} could not be watched." if each.backend in recorder.faults else NEVER_CALLED
        yield [skipped(each.name, each.backend, f"{why} Defined at {each.place}." if each.place else why)]


def _called(recorder: Recorder, request: Request, standby: bool) -> Iterator[list[Result]]:
    """A forked copy that dies costs the rule whose turn it was, and another copy takes up the rest."""
    objects = [value for log in recorder.logs.values() for value in reached(log)]
    setups, done = _prepared_fork(objects), set[Key]()
    forks, in_place = setups is not None, with_standby if standby and hasattr(os, "fork") else operator.call
    isolated: Callable[[Work], Iterator[Step]] = in_place if setups is None else partial(forked, setups)
    # What a forked copy changes is lost with it, so there large arrays need no copies of their own.
    room = recorder.most_bytes if forks else math.inf
    waiting: dict[Key, list[Result]] = {}
    with sparing_files(objects) as backups:
        is_cut_short = True
        while is_cut_short:
            turn, is_cut_short = None, False
            for event, *_ in isolated(partial(_steps, recorder, request, backups, done, room)):
                if isinstance(event, Turn):
                    turn = event.key
                    waiting |= event.queued
                    continue
                row = _crashed(turn, event) if isinstance(event, Died) else event
                is_cut_short = forks and turn is not None and isinstance(event, Died)
                if turn:
                    del waiting[turn]
                if turn and row:  # A compiled function that has no row must be unfolded again in the next copy.
                    done.add(turn)
                turn = None
                if row:
                    yield row
    yield from waiting.values()


def _crashed(turn: Key | None, death: Died) -> list[Result]:
    name, backend = turn[:2] if turn else ("every rule", "")
    return [Result(name, backend, "rule", "primal", Status.ERROR, reason=f"Its checks crashed or hung: {death}.")]


def _prepared_fork(objects: list[object]) -> list[Callable[[], None]] | None:
    """What a forked copy must do first, unless none would work. On macOS the system's own libraries crash in one."""
    if sys.platform != "linux" or any(str(type(value).__module__).startswith(CONCURRENT) for value in objects):
        return None
    setups = [backend.prepare_fork() for backend in registry.imported() if backend.name != "numpy"]
    return list(filter(None, setups)) if all(setups) else None


def _steps(recorder: Recorder, request: Request, backups: Backups, done: set[Key], room: float) -> Iterator[Step]:
    """A turn and a row for each log that is not done. Compiled functions come first, since they add to the logs."""
    for roles in ([Role.COMPILED], [Role.RULE, Role.MODEL]):
        logs = {(log.rule.name, log.rule.backend, log.rule.role): log for log in recorder.logs.values()}
        logs = {key: log for key, log in logs.items() if key not in done and _has_turn(log, roles)}
        queued = {key: [not_checked(log, request, "the process died before its turn")] for key, log in logs.items()}
        for key in sorted((key for key in logs if key[2] in roles), key=lambda key: key[:2]):
            log, check = logs[key], _unfolded if key[2] is Role.COMPILED else judge
            done.add(key)
            # An engine with mutable arrays has modes and settings, which a crash would leave as the check had them.
            yield Step(Turn(key, queued), request.budget_of(log.rule) + PATIENCE, not registry.load(key[1]).mutable)
            with backups.saving(), sparing_state(log, room):
                row = check(log, request)
            yield Step(row)
            queued = {}


def _has_turn(log: Log, roles: list[Role]) -> bool:
    recorder = log.recorder
    if log.rule.role is Role.COMPILED:
        rules = registry.load(log.rule.backend).rules()
        return Role.COMPILED in roles and (recorder.models or any(map(recorder.covers, rules)))
    return log.differentiated if log.rule.role is Role.MODEL else log.called


def _unfolded(log: Log, request: Request) -> list[Result]:
    """Call a compiled function without its compiler, to record the rules inside. It has a row only if that fails."""
    recorder, faults, calls, has_run = log.recorder, dict(log.left_out), list(copies(log)), False
    backend = registry.load(log.rule.backend)
    for copy, _ in calls:
        try:
            recorder.test = copy.test
            with repeating(copy, request.budget / len(calls)) as call, backend.watch(recorder):
                if backend.communicates(Case(backend, call.fn, call.args, call.kwargs)):
                    raise Unrecordable("it communicates with other ranks")
                call.fn(*call.args, **call.kwargs)
            has_run = True
        except Exception as error:
            faults[f"repeating it eagerly raises {quote(error)}"] = None
    if has_run:
        return []
    return [not_checked(log, request, f"it is compiled, and so hides the rules in it, and {'; '.join(faults)}")]
