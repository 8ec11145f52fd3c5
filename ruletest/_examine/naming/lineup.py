"""The suspects of one function, and the search for those among them that must be set aside."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ..._backend.suspects import Declaration, Findings, Kind, Plan, Suspect, Treatment
from ..._checks import Target

Aside = Mapping[Suspect, Treatment]  # Every other suspect is kept, unless it was declared.
T = TypeVar("T")


class Lineup:
    """It lists the suspects of the calls that have followed its plans."""

    def __init__(self, target: Target, declared: Declaration) -> None:
        self.target, self.declared, self.findings = target, declared, Findings()

    def plan(self, aside: Aside) -> Plan:
        def treat(suspect: Suspect) -> Treatment:
            return self.declared.treat(suspect) if self.declared.covers(suspect) else aside.get(suspect, Treatment.KEEP)

        return Plan(treat, self.target.own.point, self.findings)

    def following(self, aside: Aside) -> Target:
        return self.target.following(self.plan(aside))

    def watch(self) -> None:
        """Make one call, unless some have been listed."""
        if not self.findings.used:
            self.following({}).own.evaluate(self.target.own.point)

    def events(self, *kinds: Kind) -> list[Suspect]:
        """A block is among them once for each value that it cuts."""
        every = self.findings.suspects.values()
        return [
            suspect for kind in kinds for suspect in every if suspect.kind is kind and not self.declared.covers(suspect)
        ]

    def suspects(self, *kinds: Kind) -> list[Suspect]:
        return list(dict.fromkeys(self.events(*kinds)))

    def plain(self, of_cuts: Treatment) -> Aside:
        """The suspects that can always be set aside. The cuts go first, since holding one costs no backward pass."""
        others = self.suspects(Kind.HOOK, Kind.CHECKPOINT)
        return dict.fromkeys(self.suspects(Kind.CUT), of_cuts) | dict.fromkeys(others, Treatment.MEND)


def by_line(suspects: Iterable[Suspect]) -> list[list[Suspect]]:
    """A line that runs in every layer is one cause, and so is a rule wherever it is called."""
    groups: dict[tuple[str, ...], list[Suspect]] = {}
    for suspect in suspects:
        line = "" if suspect.kind is Kind.RULE else suspect.site.line
        groups.setdefault((suspect.kind, suspect.name, line), []).append(suspect)
    return list(groups.values())


def needed(candidates: Sequence[T], suffices: Callable[[list[T]], bool], most: int) -> tuple[list[T], list[T]]:
    """Those of the candidates without which the rest would not suffice, and those left unsearched after `most`.

    All of them together must suffice, and none at all must not. Each one that is found costs a bisection: it ends the
    shortest run of candidates that suffices beside those found before.
    """
    necessary: list[T] = []
    left = list(candidates)
    while left and len(necessary) < most:
        # Where one is needed many often are, so the last is tried before any halving.
        if necessary and not suffices([*necessary, *left[:-1]]):
            last = len(left) - 1
        else:
            last = bisect_left(range(len(left) - 1), True, key=lambda end: suffices([*necessary, *left[: end + 1]]))
        necessary.insert(0, left[last])
        left = [] if not last or suffices(necessary) else left[:last]
    return necessary, left
