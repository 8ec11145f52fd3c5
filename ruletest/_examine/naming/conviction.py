"""Convicts suspects: by setting them aside and seeing the failure go, or by seeing them fail alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ..._checks import load
from ..._driver.statuses import run_check
from ..._driver.waivers import with_waivers
from ..._evaluator import MODES
from ..._guard import Raised, attempt
from ..._references._words import percent
from ..._references.directional import is_large, is_network
from ..._results import Result, Status
from ..._suspects import Kind, Site, Suspect, Treatment
from ..._watching import Log, Rule
from .alone import Alone, by_itself, is_built_in
from .causes import PLACES, Cause, declaring
from .gap import Gap, Measured
from .harm import harm
from .lineup import Aside, Lineup, by_line, needed

MOST_CAUSES = 8  # Each costs a bisection, and a few lines of the report.
NEARER = 4  # A trial must bring the gap so many times nearer to its goal, however noisy it is.
# A rule that is right when it is called alone gives a model a wrong derivative if it fails one of these.
IN_COMPANY = ("mutation", "layout", "repeat")
UNNAMED = "No cause was found: no cut, hook, custom rule or built-in explains this."
MORE = "Something else is wrong too, which no cut, hook, custom rule or built-in explains."

Closes = Callable[[Aside], bool]


class Conviction:
    """`causes` and `remarks` grow as the search goes, which an exception may end at any call."""

    def __init__(self, lineup: Lineup, alone: Alone) -> None:
        self.lineup, self.alone, self.target = lineup, alone, lineup.target
        self.causes: list[Cause] = []
        self.remarks: list[str] = []

    @property
    def is_inside(self) -> bool:
        """Whether a cause is a part of the function, and not the rule that the function is."""
        return any(cause.kind is not Kind.RULE or cause.details for cause in self.causes)

    def explain(self, failures: Sequence[Result]) -> None:
        failed = list(dict.fromkeys(failure.check for failure in failures))
        is_first_order = any(failure.check in MODES and not failure.raised for failure in failures)
        if not self.target.survey.inside.has_inner_rules and (itself := self._itself()):
            self.causes += [Cause([Suspect(Kind.RULE, Site(), itself.name)], itself)] if is_first_order else []
            return
        gap = Gap.open(self.lineup) if is_first_order else None
        if gap and isinstance(whole := attempt(lambda: gap.measure({})), Measured) and not whole.is_zero:
            self._by_gap(gap, whole, failed)
            return
        self._alone(self.alone.rules(), failed)
        if not self.causes and not failures[0].raised:
            self._by_repeating(next((each for each in failures if each.check == "reverse"), failures[0]))
        if not self.causes:
            self._last_resort(failed, None)
        if not self.causes and is_first_order:
            self.remarks += [UNNAMED, *self._not_cleared()]

    def _itself(self) -> Rule | None:
        """The rule that the function is, if it is one."""
        fn, logs = self.target.case.fn, self.alone.rules()
        return next((log.rule for log in logs if any(kind.first.is_of(fn) for kind in log.kinds.values())), None)

    def in_own_dtype(self, modes: Sequence[str]) -> list[Result]:
        """Across a whole bfloat16 network honest rounding reaches several percent, and hides one rule's error."""
        convicted, failures = [cause.rule for cause in self.causes], []
        for log in self.alone.rules():
            if log.rule not in convicted and not is_built_in(log.rule):
                failures += self.alone.failures(log, modes, arithmetic_only=True)
        return failures

    def name_in_own_dtype(self, modes: Sequence[str]) -> None:
        convicted = [cause.rule for cause in self.causes]
        logs = [log for log in self.alone.rules() if log.rule not in convicted and not is_built_in(log.rule)]
        self._alone(logs, modes, arithmetic_only=True)

    def declared_cuts(self, cuts: Sequence[Suspect], gap: Gap | None) -> None:
        """Convict the cuts that make a difference, of a function whose gradient is right with all of them held."""
        aside = dict.fromkeys(cuts, Treatment.HOLD)
        if gap and (closes := _closing(gap, gap.measure({}), gap.measure(aside))):
            self._convict(aside, closes)
        elif not gap:
            self.causes = [Cause(group, unsearched=len(group)) for group in by_line(cuts)]

    def _by_gap(self, gap: Gap, whole: Measured, failed: Sequence[str]) -> None:
        aside, rest = self._best_aside(gap, failed)
        closes = _closing(gap, whole, rest)
        aside = self._convict(aside, closes) if closes else {}
        for cause in self.causes:
            cause.details += self._harm(gap, cause, aside, closes)
        for cause in self.causes:
            if log := next((log for log in self._logs(cause.kind) if log.rule.name == cause.suspects[0].name), None):
                failures = self.alone.failures(log, failed) or self.alone.failures(log, IN_COMPANY)
                cause.rule = log.rule
                cause.details += by_itself(log.rule, failures[0]) if failures else []
        if not closes or not (rest.is_zero or abs(rest.value) <= gap.excused):
            last, count = gap.last_wrong(aside), len(self.causes)
            self._last_resort(failed, None if last is None else gap.wide.inputs[last].path)
            if len(self.causes) == count:
                self.remarks += [MORE if count else UNNAMED, *self._not_cleared()]
            if last is not None and len(gap.wide.inputs) > 1:
                path, error = gap.wide.inputs[last].path, percent(gap.relative(aside, last))
                self.remarks.append(f"The last {self._noun} whose gradient is wrong is {path}, by about {error}.")
        if gap.wide is not self.target.held.own and self.lineup.suspects(Kind.RULE):
            self.name_in_own_dtype([check for check in failed if check in MODES][-1:])

    def _logs(self, kind: Kind) -> list[Log]:
        return self.alone.rules() if kind is Kind.RULE else []

    def _best_aside(self, gap: Gap, failed: Sequence[str]) -> tuple[Aside, Measured]:
        """As many suspects as can be set aside truly, and the gap that is left then.

        The engine's derivative of a kernel's forward is not that kernel's. So a rule is mended only where that closes
        the gap, and else it is held, which hides whatever else is wrong behind it, and only if it fails alone.
        """

        def left(aside: Aside) -> Measured | None:
            return None if isinstance(found := attempt(lambda: gap.measure(aside)), Raised) else found

        plain, rules = self._plain(Treatment.HOLD), self.lineup.suspects(Kind.RULE)
        if (rest := left(plain)) is None:
            plain, rest = {}, gap.measure({})
        if rest.is_zero or not rules:
            return plain, rest
        names = {log.rule.name for log in self.alone.rules() if not is_built_in(log.rule)}
        custom = [rule for rule in rules if rule.name in names]
        if custom and (after := left(aside := {**plain, **dict.fromkeys(custom, Treatment.MEND)})) and after.is_zero:
            return aside, after
        names = {log.rule.name for log in self.alone.rules() if self.alone.failures(log, failed)}
        wrong = [rule for rule in rules if rule.name in names]
        for how in (Treatment.MEND, Treatment.HOLD) if wrong else ():
            after = left(aside := {**plain, **dict.fromkeys(wrong, how)})
            if after and (after.is_zero or how is Treatment.HOLD):
                return aside, after
        return plain, rest

    def _plain(self, of_cuts: Treatment) -> Aside:
        """The suspects that can always be set aside. The cuts go first, since trying one costs no backward pass."""
        others = self.lineup.suspects(Kind.HOOK, Kind.CHECKPOINT)
        return dict.fromkeys(self.lineup.suspects(Kind.CUT), of_cuts) | dict.fromkeys(others, Treatment.MEND)

    def _convict(self, aside: Aside, closes: Closes) -> Aside:
        """Find the lines that must be set aside, and then the submodules for each. Gives what is left aside."""

        def only(groups: Iterable[Sequence[Suspect]]) -> Aside:
            return {suspect: aside[suspect] for group in groups for suspect in group}

        lines, unsearched = needed(by_line(aside), lambda some: closes(only(some)), MOST_CAUSES)
        causes = [Cause(line, unsearched=len(line) - 1 and len(line)) for line in lines]
        self.causes += causes
        if unsearched:
            self.remarks.append("There are more causes than these.")
        if cuts := [cause for cause in causes if cause.kind is Kind.CUT]:
            which = "the cut is" if len(cuts) == 1 else "the cuts are"
            option = declaring(self.lineup, [cause.suspects for cause in cuts])
            self.remarks.append(f"If {which} meant, pass {option}, and everything else is still checked.")
        for cause in causes:
            others = [*unsearched, *(other.suspects for other in causes if other is not cause)]
            found, left = needed(cause.suspects, lambda some, others=others: closes(only([*others, some])), PLACES)  # type: ignore[misc]
            cause.suspects, cause.unsearched = [*left, *found], len(left)
        return only([*unsearched, *(cause.suspects for cause in causes)])

    def _harm(self, gap: Gap, cause: Cause, aside: Aside, closes: Closes | None) -> list[str]:
        """From the gradient with the cause mended, if that is the true one. A trip through NumPy cannot be mended."""
        kept = {suspect: how for suspect, how in aside.items() if suspect not in cause.suspects}
        mended = {**kept, **dict.fromkeys(cause.suspects, Treatment.MEND)}
        if closes and closes(mended):
            return harm(gap.wide, gap.gradient(kept), gap.gradient(mended), self._noun)
        if (last := gap.last_wrong(kept)) is None:
            return []
        path, error = gap.wide.inputs[last].path, percent(gap.relative(kept, last))
        return [f"The last {self._noun} that it harms is {path}, by about {error}."]

    @property
    def _noun(self) -> str:
        return "parameter" if is_network(self.target.own) or self.target.function.parameters() else "argument"

    def _alone(self, logs: Sequence[Log], checks: Sequence[str], arithmetic_only: bool = False) -> None:
        for log in logs:
            if not (failures := self.alone.failures(log, checks, arithmetic_only)):
                continue
            cause = Cause(
                [Suspect(Kind.RULE, Site(), log.rule.name)], log.rule, details=by_itself(log.rule, failures[0])
            )
            self.causes.append(cause)
            attempt(self.lineup.watch)
            if calls := [rule for rule in self.lineup.suspects(Kind.RULE) if rule.name == log.rule.name]:
                cause.suspects = calls
            if calls and failures[0].check in MODES:
                harmed = attempt(partial(self._harm_in_own_dtype, calls))
                cause.details[:0] = [] if isinstance(harmed, Raised) else harmed

    def _harm_in_own_dtype(self, calls: Sequence[Suspect]) -> list[str]:
        own, truth = self.target.own, self.target.held.truth
        if truth.without_rules(own, truth.widest("reverse")) is None:
            return []
        mended, sample = self.lineup.following(dict.fromkeys(calls, Treatment.MEND)).own, own.sample("reverse")
        return harm(own, sample.derivative, mended.derive("reverse", sample.directions), self._noun)

    def _by_repeating(self, failure: Result) -> None:
        """Where no direction in float64 shows the failure, the check that did is run again for each trial."""
        check, outcomes = load(failure.check), dict[frozenset[object], bool]()

        def closes(aside: Aside) -> bool:
            if (key := frozenset(aside.items())) not in outcomes:
                results, _ = with_waivers(check, self.lineup.following(aside), partial(run_check, check))
                statuses = {result.status for result in results if result.mode == failure.mode}
                outcomes[key] = Status.PASS in statuses and not any(status.failed for status in statuses)
            return outcomes[key]

        attempt(self.lineup.watch)
        # A reference has the true derivative, which holding a value would not bring any nearer.
        aside = self._plain(Treatment.MEND if self.target.case.reference else Treatment.HOLD)
        if aside and closes(aside) and not closes({}):
            self._convict(aside, closes)

    def _last_resort(self, failed: Sequence[str], last: str | None) -> None:
        """Built-ins are many in a network, and slow to check on an engine that compiles.

        So in a network those are judged that run in the block around the last wrong layer.
        """
        own, count = self.target.own, len(self.causes)
        block = last and last.rpartition(".")[0].rpartition(".")[0]

        def is_likely(site: Site) -> bool:
            if self.target.backend.compiles_each_shape:
                return False
            is_near = block is not None and (site.path.startswith(block) or block.startswith(site.path))
            return is_near or not (is_network(own) or is_large(own))

        convicted = [cause.rule for cause in self.causes]
        logs = [log for log in self.alone.rules() if log.rule not in convicted]
        self._alone(logs, failed)
        if len(self.causes) == count:
            self.causes += self.alone.built_ins(failed, is_likely)
        if len(self.causes) == count:
            self._alone(logs, [check for check in IN_COMPANY if check not in failed])

    def _not_cleared(self) -> list[str]:
        convicted = [cause.rule for cause in self.causes]
        rules = [log.rule for log in self.alone.rules() if log.rule not in convicted and not is_built_in(log.rule)]
        named = "; ".join(f"{rule.name} ({rule.place()})" for rule in rules[:PLACES])
        return [f"These custom rules run, though none was seen to fail alone: {named}."] if rules else []


def _closing(gap: Gap, whole: Measured, rest: Measured) -> Closes | None:
    """The test of whether a trial leaves no more than the `rest` of the gap. None if that is the whole of it."""
    if (explained := whole - rest).is_zero or not rest.error < float("inf") or rest.value != rest.value:
        return None

    def closes(aside: Aside) -> bool:
        if isinstance(found := attempt(lambda: gap.measure(aside) - rest), Raised):
            return False
        return found.is_zero and not NEARER * abs(found.value) >= abs(explained.value)

    return closes
