"""A cause in words: what is there, where it is, and the option that would declare it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from ..._backend.suspects import Declaration, Kind, Suspect
from ..._backend.watching import Rule

PLACES = 4  # A cause names so many of the submodules that it is in.
UNSPECIFIC = re.compile(r"(forward|__call__|<\w+>|wrap\w*)$")  # These names tell no function from another.
WITHIN_STACK = re.compile(r"\w+[.\[]\d+\b.*")  # From the numbered layer on, a path is short and still tells one place.


@dataclass(eq=False)
class Cause:
    """It is filled in step by step, so that the end of the budget leaves what is known by then."""

    suspects: list[Suspect]  # These share a line or a rule.
    rule: Rule | None = None
    unsearched: int = 0  # The first so many suspects may be harmless.
    details: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return self.suspects[0].kind

    def place(self) -> str:
        sites = [suspect.site for suspect in self.suspects]
        certain = sites[self.unsearched :] or sites
        lines = list(dict.fromkeys(site.line for site in certain if site.line))
        paths = list(dict.fromkeys(site.path for site in certain if site.path))
        more = len({site.path for site in sites if site.path}) - len(paths[:PLACES])
        bound = "up to " if self.unsearched else ""
        others = f" and {bound}{more} more" if more > 0 else ""
        at = f" at {', '.join(lines[:PLACES])}" if lines else ""
        if not paths:
            return at
        classes = {name for site in certain for name in site.classes[-1:] if name not in site.path}
        kind = f" ({classes.pop()})" if len(classes) == 1 else ""
        some = "one or more of " if len(paths) > 1 and self.unsearched == len(sites) else ""
        return f"{at}{',' if at else ''} in {some}{', '.join(paths[:PLACES])}{kind}{others}"

    def lines(self) -> list[str]:
        return [f"Blame: {self._heading()}.", *(f"  {line}" for line in self.details)]

    def _heading(self) -> str:
        first, place = (self.suspects[self.unsearched :] or self.suspects)[0], self.place()
        if first.kind is Kind.CUT and first.inner and first.inner != first.site:
            inner = Cause([Suspect(Kind.CUT, first.inner)]).place()
            return f"{first.what}{place}{',' if first.site.path else ''} cuts the graph{inner}"
        if first.kind is Kind.CUT:
            return f"{first.what} cuts the graph{place}"
        if first.kind is Kind.HOOK:
            return f"{first.what} changes the gradient{place}"
        if first.kind is Kind.CHECKPOINT:
            return f"a checkpoint does not repeat its first run{place}"
        defined = f" ({where})" if self.rule and first.kind is Kind.RULE and (where := self.rule.place()) else ""
        return f"the {first.kind} {first.name}{defined} is wrong{', called' if place else ''}{place}"


def declaring(declared: Declaration, cuts: Sequence[Suspect], events: Sequence[Suspect]) -> str:
    """The option that declares these cuts too, each by a name that covers no other line's `events` if it can."""
    names = list(declared.names)
    for first in cuts:
        ours = [each.site.line == first.site.line for each in events]
        fitting = (name for name in _names(first) if [each.is_inside(name) for each in events] == ours)
        names.append(next(fitting, PurePath(first.site.line).name))
    return f"stop_gradients={json.dumps(list(dict.fromkeys(names)))}"


def _names(cut: Suspect) -> Iterator[str]:
    """What a block calls, and then what the cut is in. The outermost function and module would cover too much."""
    site, inner = cut.site, cut.inner or cut.site
    called = [*inner.paths[len(site.paths) :][:1], *inner.functions[len(site.functions) :][:1]]
    for name in (*called, *site.functions[1:][-1:], *site.paths[1:][-1:], *site.classes[1:][-1:]):
        if not UNSPECIFIC.search(name):
            yield from WITHIN_STACK.findall(name)
            yield name.rpartition("<locals>.")[2].removeprefix("self.")
