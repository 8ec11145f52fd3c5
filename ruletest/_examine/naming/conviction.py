"""The causes that have been found so far, and the two ways to convict one: set it aside, or see it fail alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ..._backend.guard import Raised, attempt
from ..._backend.suspects import Kind, Site, Suspect, Treatment
from ..._backend.watching import Log
from ..._function import MODES
from ..._results.result import Result
from ..._truth.directional import is_large, is_network
from .alone import Alone, by_itself, is_custom
from .causes import PLACES, Cause, declaring
from .harm import harm
from .lineup import Aside, Lineup, by_line, needed

MOST_CAUSES = 8  # Each costs a bisection, and a few lines of the report.
# A rule that is right when it is called alone gives a model a wrong derivative if it fails one of these.
IN_COMPANY = ("mutation", "layout", "repeat")

Closes = Callable[[Aside], bool]  # It tells whether the failure goes with these suspects set aside.


class Conviction:
    """It grows as the search goes, which an exception may end at any call."""

    def __init__(self, lineup: Lineup, alone: Alone) -> None:
        self.lineup, self.alone, self.target = lineup, alone, lineup.target
        self.causes: list[Cause] = []
        self.has_more = False  # There are more causes than were searched for.
        self.remarks: list[str] = []
        self._cuts: list[Suspect] = []  # These were listed before any was mended, which may bring more to light.
        self.is_model = is_network(self.target.own) or bool(self.target.function.parameters())
        self.noun = "parameter" if self.is_model else "argument"

    def lines(self) -> list[str]:
        lines = [line for cause in self.causes for line in cause.lines()]
        if self.has_more:
            lines.append("There are more causes than these.")
        if cuts := [cause.suspects[-1] for cause in self.causes if cause.kind is Kind.CUT]:
            which = "the cut is" if len(cuts) == 1 else "the cuts are"
            option = declaring(self.lineup.declared, cuts, self._cuts)
            lines.append(f"If {which} meant, pass {option}. Everything else is still checked.")
        return [*lines, *self.remarks]

    def by_setting_aside(self, aside: Aside, closes: Closes) -> Aside:
        """Find the lines that must be set aside, and then the submodules of each. Gives what is still aside."""

        def only(groups: Iterable[Sequence[Suspect]]) -> Aside:
            return {suspect: aside[suspect] for group in groups for suspect in group}

        def suffices(others: list[Sequence[Suspect]], some: Sequence[Suspect]) -> bool:
            return closes(only([*others, some]))

        self._cuts = self._cuts or self.lineup.events(Kind.CUT)
        lines, unsearched = needed(by_line(aside), lambda some: closes(only(some)), MOST_CAUSES)
        self.causes, self.has_more = [Cause(line, unsearched=len(line)) for line in lines], bool(unsearched)
        for cause in self.causes:
            others = [*unsearched, *(other.suspects for other in self.causes if other is not cause)]
            necessary, left = needed(cause.suspects, partial(suffices, list(others)), PLACES)
            cause.suspects, cause.unsearched = [*left, *necessary], len(left)
        return only([*unsearched, *(cause.suspects for cause in self.causes)])

    def free_rules(self) -> list[Log]:
        """Those that have not been convicted."""
        convicted = {cause.suspects[0].name for cause in self.causes}
        return [log for log in self.alone.rules() if log.rule.name not in convicted]

    def rules_alone(self, checks: Sequence[str], arithmetic_only: bool = False) -> None:
        """Across a whole bfloat16 network honest rounding reaches several percent, and hides a rule's own error."""
        for log in self.free_rules():
            if arithmetic_only and not is_custom(log.rule.name):
                continue
            if failures := self.alone.failures(log, checks, arithmetic_only):
                self._convict_rule(log, failures[0])

    def _convict_rule(self, log: Log, failure: Result) -> None:
        cause = Cause([Suspect(Kind.RULE, Site(), log.rule.name)], log.rule, details=by_itself(log, failure))
        self.causes.append(cause)
        attempt(self.lineup.watch)
        calls = [rule for rule in self.lineup.suspects(Kind.RULE) if rule.name == log.rule.name]
        cause.suspects = calls or cause.suspects
        if calls and failure.check in MODES:
            harmed = attempt(partial(self._harm_in_own_dtype, calls))
            if not isinstance(harmed, Raised):
                cause.details = [*harmed, *cause.details]

    def _harm_in_own_dtype(self, calls: Sequence[Suspect]) -> list[str]:
        own, truth = self.target.own, self.target.held.truth
        if truth.without_rules(own, truth.widest("reverse")) is None:
            return []
        mended, sample = self.lineup.following(dict.fromkeys(calls, Treatment.MEND)).own, own.sample("reverse")
        return harm(own, sample.derivative, mended.derive("reverse", sample.directions), self.noun)

    def last_resort(self, failed: Sequence[str], last: str | None = None) -> None:
        """Judge alone whatever could not be set aside, and say so if nothing fails.

        Built-ins are many in a network, and slow to check on an engine that compiles. So of a network only those are
        judged that run in the block around `last`, the last parameter that is wrong.
        """
        own, count = self.target.own, len(self.causes)
        block = last and last.rpartition(".")[0].rpartition(".")[0]

        def is_likely(site: Site) -> bool:
            is_near = block is not None and (site.path.startswith(block) or block.startswith(site.path))
            return not own.backend.compiles_each_shape and (is_near or not (is_network(own) or is_large(own)))

        self.rules_alone(failed)
        if len(self.causes) == count:
            self.causes += self.alone.built_ins(failed, is_likely)
        if len(self.causes) == count:
            self.rules_alone([check for check in IN_COMPANY if check not in failed])
        if len(self.causes) == count and set(failed) & set(MODES):
            what = "Something else is wrong too" if count else "No cause was found"
            self.remarks.append(f"{what}: no cut, hook, custom rule or built-in could be shown to explain it.")
            if rules := [log.rule for log in self.free_rules() if is_custom(log.rule.name)][:PLACES]:
                named = "; ".join(f"{rule.name} ({rule.place()})" for rule in rules)
                self.remarks.append(f"These custom rules run, though none was seen to fail alone: {named}.")
