"""Tells the events of one call apart, so that another call of the same function knows each of them again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch

from ruletest._backend.suspects import Plan, Site, Stack, Suspect, Treatment

from ._internals import under_functorch

LIBRARIES = frozenset({"contextlib", "torch"})  # A message names the line that called into these.


def site_here() -> Site:
    return Stack(LIBRARIES).site(lambda value: issubclass(type(value), torch.nn.Module))


class Witness:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.counts: Counter[Hashable] = Counter()
        self.is_ordinary = torch.is_grad_enabled() and not under_functorch()  # Only such a call shows what is tracked.

    def key(self) -> Hashable | None:
        """The way to the present event and the count of those before it there. None outside the user's function."""
        if not (stack := Stack(LIBRARIES)):
            return None
        self.counts[trail := stack.trail] += 1
        return trail, self.counts[trail]

    def note(self, key: Hashable, suspect: Callable[[Site], Suspect]) -> None:
        if self.is_ordinary and key not in self.plan.findings.suspects:
            self.plan.findings.suspects[key] = suspect(site_here())

    def treatment(self, key: Hashable | None) -> Treatment:
        suspect = self.plan.findings.suspects.get(key)
        return Treatment.KEEP if suspect is None else self.plan.treat(suspect)

    def meet(self, suspect: Callable[[Site], Suspect]) -> Treatment:
        if (key := self.key()) is not None:
            self.note(key, suspect)
        return self.treatment(key)

    @contextmanager
    def repeating(self, counts: Counter[Hashable]) -> Iterator[None]:
        """Go through a part of the call again, from where these were the counts."""
        before, self.counts, self.is_ordinary = (self.counts, self.is_ordinary), counts.copy(), False
        try:
            yield
        finally:
            self.counts, self.is_ordinary = before
