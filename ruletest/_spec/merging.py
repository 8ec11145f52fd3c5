"""Folds the results of many examples into the few that a reader needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from .._backend.registry import check_names
from .._results.result import Result, Status
from .schedule import Trial

LISTS = ("notes", "warnings", "waivers", "differentiated", "unverified")  # A merged result has the words of all.


@dataclass
class Merged:
    """A result that stands for others, and the trial that it came from."""

    result: Result
    trial: Trial


def _key(result: Result) -> Hashable:
    if result.status.failed:
        dtype = result.dtype if result.check == "precision" else ""
        return result.check, result.mode, result.status, result.point, result.raised, dtype
    if result.status is Status.INCONCLUSIVE:  # Its reason holds numbers that differ between examples.
        return result.check, result.mode, result.status, result.dtype, result.point
    reason = result.reason if result.status is Status.SKIPPED else ""
    return result.check, result.mode, result.status, result.dtype, reason


def _joined(first: Result, other: Result) -> Result:
    joined = replace(first, count=first.count + other.count, evaluations=first.evaluations + other.evaluations)
    if first.status.failed:
        return joined
    resolutions = [result.resolution for result in (first, other) if result.resolution is not None]
    return replace(
        joined,
        point=first.point if first.point == other.point else "",
        resolution=max(resolutions, default=None),
        **{name: tuple(dict.fromkeys((*vars(first)[name], *vars(other)[name]))) for name in LISTS},  # type: ignore[arg-type]
    )


class Merger:
    def __init__(self, is_known: Callable[[Result], bool]) -> None:
        self._is_known = is_known
        self._merged: dict[Hashable, Merged] = {}
        self._everywhere: set[tuple[Hashable, str]] = set()  # These failed at ordinary examples, in these dtypes.
        self.failing: set[str] = set()  # These checks have a failure at an ordinary example that is not known.

    def add(self, result: Result, trial: Trial) -> None:
        key = _key(result)
        if result.status.failed and not self._is_known(result):
            # A formula that is wrong at random values is wrong at special points too: that is one fault, not twenty.
            ordinary = _key(replace(result, point=""))
            if not result.point:
                self._everywhere.add((ordinary, result.dtype))
                self.failing.add(result.check)
            elif (ordinary, result.dtype) in self._everywhere:
                key = ordinary
        if key in self._merged:
            self._merged[key].result = _joined(self._merged[key].result, result)
        else:
            self._merged[key] = Merged(result, trial)

    def merged(self) -> list[Merged]:
        """In the order of the checks, which puts a root cause first."""
        order = {name: index for index, name in enumerate(check_names())}
        return sorted(self._merged.values(), key=lambda merged: order.get(merged.result.check, len(order)))
