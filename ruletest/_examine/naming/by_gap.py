"""Convicts suspects by setting them aside and seeing the gap close. This serves where the function runs in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._backend.guard import Raised, attempt
from ..._backend.suspects import Kind, Treatment
from ..._function import MODES
from ..._truth.words import percent
from .alone import by_itself, is_custom
from .causes import Cause
from .conviction import IN_COMPANY, Closes, Conviction
from .gap import Gap, Measured
from .harm import harm
from .lineup import Aside

NEARER = 4  # A trial must bring the gap so many times nearer to its goal, however noisy it is.


def closing(gap: Gap, rest: Measured) -> Closes | None:
    """The test of whether a trial leaves no more than the `rest` of the gap. None if that is the whole of it."""
    if (explained := gap.measure({}) - rest).is_zero or not math.isfinite(rest.value + rest.error):
        return None

    def closes(aside: Aside) -> bool:
        if isinstance(left := attempt(lambda: gap.measure(aside) - rest), Raised):
            return False
        return left.is_zero and not NEARER * abs(left.value) >= abs(explained.value)  # That may be NaN.

    return closes


class ByGap:
    def __init__(self, conviction: Conviction, gap: Gap, failed: Sequence[str]) -> None:
        self.conviction, self.gap, self.failed = conviction, gap, failed
        self.lineup, self.alone = conviction.lineup, conviction.alone

    def run(self) -> None:
        aside, rest = self._convict()
        conviction, gap = self.conviction, self.gap
        for cause in conviction.causes:
            cause.details += self._harm(cause, aside, closing(gap, rest))
        for cause in conviction.causes:
            if cause.kind is Kind.RULE:
                self._explain_rule(cause)
        if not conviction.causes or not (rest.is_zero or abs(rest.value) <= gap.excused):
            last = gap.last_wrong(aside)
            conviction.last_resort(self.failed, None if last is None else gap.wide.inputs[last].path)
            if last is not None and len(gap.wide.inputs) > 1:
                conviction.remarks.append(self._last("whose gradient is wrong", aside, last))
        if gap.wide is not conviction.target.held.own and any(
            is_custom(x.name) for x in self.lineup.suspects(Kind.RULE)
        ):
            conviction.rules_alone([check for check in self.failed if check in MODES][-1:], arithmetic_only=True)

    def _convict(self) -> tuple[Aside, Measured]:
        """The convicted suspects, and the gap that is left without them.

        A cut hides from the gradient whatever is wrong before it. So where mending one opens the gap again, the search
        starts over with that cut mended.
        """
        mended: Aside = {}
        aside, rest = self._most_aside(mended)
        while closes := closing(self.gap, rest):
            aside = self.conviction.by_setting_aside(aside, closes)
            cuts = (cause.suspects for cause in self.conviction.causes if cause.kind is Kind.CUT)
            joined = ({**mended, **dict.fromkeys(cut, Treatment.MEND)} for cut in cuts)
            if (
                more := next((each for each in joined if each != mended and self._uncovers(aside, each)), None)
            ) is None:
                return aside, rest
            mended, (aside, rest) = more, self._most_aside(more)
        return {}, rest

    def _uncovers(self, convicted: Aside, mended: Aside) -> bool:
        """Whether further suspects must be set aside once these cuts are mended. If so, the gap is now theirs."""
        before = self.gap
        if isinstance(beyond := attempt(lambda: before.beyond(mended)), Raised):
            return False
        self.gap = beyond
        if self._left({**convicted, **mended}).is_zero or not self._most_aside(mended)[1].is_zero:
            self.gap = before
            return False
        return True

    def _left(self, aside: Aside) -> Measured:
        left = attempt(lambda: self.gap.measure(aside))
        return Measured(math.nan, 0.0) if isinstance(left, Raised) else left

    def _most_aside(self, mended: Aside) -> tuple[Aside, Measured]:
        """As many suspects as can be set aside truly, and the gap that is left then.

        The engine's derivative of a kernel's forward is not that kernel's. So a rule is mended only where that closes
        the gap. Otherwise it is held if it fails alone, which hides whatever else is wrong before it.
        """
        plain, rules = {**self.lineup.plain(Treatment.HOLD), **mended}, self.lineup.suspects(Kind.RULE)
        if (rest := self._left(plain)).is_zero or not rules:
            return plain, rest
        custom = [rule for rule in rules if is_custom(rule.name)]
        if (after := self._left(aside := {**plain, **dict.fromkeys(custom, Treatment.MEND)})).is_zero:
            return aside, after
        failing = {log.rule.name for log in self.alone.rules() if self.alone.failures(log, self.failed)}
        for treatment in (Treatment.MEND, Treatment.HOLD):
            aside = {**plain, **{rule: treatment for rule in rules if rule.name in failing}}
            if (after := self._left(aside)).is_zero:
                break
        return (aside, after) if math.isfinite(after.value) else (plain, rest)

    def _harm(self, cause: Cause, aside: Aside, closes: Closes | None) -> list[str]:
        """From the gradient with the cause mended, if that is the true one. A trip through NumPy cannot be mended."""
        gap, kept = self.gap, {suspect: how for suspect, how in aside.items() if suspect not in cause.suspects}
        mended = {**kept, **dict.fromkeys(cause.suspects, Treatment.MEND)}
        if closes and closes(mended):
            return harm(gap.wide, gap.gradient(kept), gap.gradient(mended), self.conviction.noun)
        last = gap.last_wrong(kept)
        return [] if last is None else [self._last("that it harms", kept, last)]

    def _last(self, which: str, aside: Aside, index: int) -> str:
        path, error = self.gap.wide.inputs[index].path, self.gap.relative(aside, index)
        size = f"by about {percent(error)}" if math.isfinite(error) else "with NaN or infinite entries"
        return f"The last {self.conviction.noun} {which} is {path}, {size}."

    def _explain_rule(self, cause: Cause) -> None:
        for log in (log for log in self.alone.rules() if log.rule.name == cause.suspects[0].name):
            cause.rule = log.rule
            if failures := self.alone.failures(log, self.failed) or self.alone.failures(log, IN_COMPANY):
                cause.details += by_itself(log, failures[0])
