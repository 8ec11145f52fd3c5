"""What a renderer is given, and what it must offer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from ..result import CHECKS, Result, Status


@dataclass(frozen=True)
class Item:
    """Where one subject of a spec was defined, and how long its checks took."""

    spec: str
    backend: str
    subject: str
    file: str = ""  # This path is relative to the project.
    seconds: float = 0.0  # This is the time on the clock, and not the processor's.


@dataclass(frozen=True)
class Record:
    """Everything that a run found."""

    environment: dict[str, Any]  # This is plain data. `merge` and `diff` read "seed", "level", "versions" and "shard".
    results: tuple[Result, ...]
    partial: bool = False  # The run stopped early, or a shard is missing.
    notices: tuple[str, ...] = ()  # These concern the run as a whole, as a stale known failure does.
    items: tuple[Item, ...] = ()  # A subject may have none, as in an older report, or several, as in a merged one.

    @property
    def is_audit(self) -> bool:
        return any(notice.startswith(AUDIT) for notice in self.notices)


class Renderer(Protocol):
    """The object behind an entry point of the group `ruletest.reports`."""

    @property
    def filename(self) -> str | None:
        """The file to write in the report folder, or None for the terminal."""

    def render(self, record: Record) -> str: ...


# A pass comes before the undecided statuses, because one decided example outweighs undecided ones.
WORST_FIRST = (Status.ERROR, Status.FAIL, Status.KNOWN, Status.PASS, Status.INCONCLUSIVE, Status.SKIPPED)

NEVER_CALLED = "Never called."  # This starts the reason in the one result of a rule that an audit saw no call of.
NOT_CHECKED = "Not checked:"  # This starts the reason for calls that an audit saw and left out.
DEFINED_AT = "Defined at"  # This starts the note that gives an audited rule's place in the source.
AUDIT = "Audit:"  # This starts the notice with an audit's counts.

_POSITIONS = {name: position for position, name in enumerate(CHECKS)}


def fails_run(result: Result) -> bool:
    """Whether the result fails its run. An unverified first derivative does, whatever the status beside it is."""
    return result.status.failed or bool(result.unverified)


def check_order(name: str) -> tuple[int, str]:
    """A sort key that puts root causes first, and checks that this release does not know last."""
    return _POSITIONS.get(name, len(CHECKS)), name


def result_order(result: Result) -> tuple[tuple[int, str], bool, int, str, bool]:
    """A sort key for the results of one subject. A failure at an ordinary point says more than one at a special one."""
    severity = not fails_run(result), WORST_FIRST.index(result.status)
    return check_order(result.check), *severity, result.mode, bool(result.point)
