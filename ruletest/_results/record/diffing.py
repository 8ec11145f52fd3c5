"""What got worse, what got better and what is no longer tested, between two runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..result import Result, Status
from ..wording import UNVERIFIED, counted, listed, one_line
from .environment import disagreements
from .model import WORST_FIRST, Record, check_order

_WRONG = (Status.FAIL, Status.ERROR, Status.KNOWN)
_UNDECIDED = (Status.INCONCLUSIVE, Status.SKIPPED)
# A quick run compared with a standard one loses thousands of cells, which would bury the regressions.
_LOST_LISTED = 200

_Cell = tuple[str, str, str, str]


@dataclass(frozen=True)
class Change:
    """One check of one subject whose outcome changed. An outcome is a status, "unverified", or None for not run."""

    spec: str
    backend: str
    subject: str
    check: str
    detail: str  # This is the mode, the dtype, the special point, or the paths of a first derivative.
    old: str | None
    new: str | None
    reason: str = ""  # This explains the new status.

    def __str__(self) -> str:
        names = "  ".join(one_line(name) for name in (self.spec, self.backend, self.subject, self.check))
        detail = f" ({one_line(self.detail)})" if self.detail else ""
        reason = one_line(self.reason.strip().partition("\n")[0].rstrip())
        change = f"{names}{detail}: {self.old or 'not run'} -> {self.new or 'not run'}"
        return f"{change}\n    {reason}" if reason else change


@dataclass(frozen=True)
class Diff:
    """The changes from one run to another."""

    regressions: tuple[Change, ...]
    fixes: tuple[Change, ...]
    lost: tuple[Change, ...]
    notices: tuple[str, ...] = ()

    def __str__(self) -> str:
        sections = ["\n".join(self.notices)] if self.notices else []
        lost = [*map(str, self.lost[:_LOST_LISTED])]
        if len(self.lost) > _LOST_LISTED:
            lost.append(f"... and {len(self.lost) - _LOST_LISTED:,} more")
        for title, lines in (("Regressions", self.regressions), ("Fixes", self.fixes), ("Lost coverage", lost)):
            if lines:
                sections.append("\n  ".join([f"{title}:", *map(str, lines)]))
        fixes = "1 fix" if len(self.fixes) == 1 else f"{len(self.fixes):,} fixes"
        sections.append(
            f"{counted(len(self.regressions), 'regression')}, {fixes}, {len(self.lost):,} no longer tested."
        )
        return "\n\n".join(sections)


def diff(old: Record, new: Record) -> Diff:
    """Compare by check, mode and special point, so that an old fault does not hide a new one in the same cell."""
    before, after = _by_cell(old), _by_cell(new)
    regressions: list[Change] = []
    fixes: list[Change] = []
    lost: list[Change] = []
    regressions += _newly_unverified(old, new, before)
    fixes += _newly_verified(old, new)
    for cell in sorted(before.keys() | after.keys(), key=lambda cell: (cell[:3], check_order(cell[3]))):
        regressions += _unique(_regressions(before[cell], after[cell]))
        fixes += _unique(_fixes(before[cell], after[cell]))
        lost += _unique(_losses(before[cell], after[cell]))
    notices = [f"The {name} differs: {' -> '.join(values)}." for name, values in disagreements((old, new)).items()]
    notices += [f"The {age} report is partial." for age, record in (("old", old), ("new", new)) if record.partial]
    return Diff(tuple(regressions), tuple(fixes), tuple(lost), tuple(notices))


def _newly_unverified(old: Record, new: Record, before: Mapping[_Cell, list[Result]]) -> Iterator[Change]:
    """Paths are compared across a whole subject, since any of its checks may be the one that records them."""
    seen = {(_subject(result), path) for result in old.results for path in result.unverified}
    for result in new.results:
        subject = _subject(result)
        if paths := [path for path in result.unverified if (subject, path) not in seen]:
            seen.update((subject, path) for path in paths)
            was = _first(before.get((*subject, result.check), ()), WORST_FIRST)
            detail = f"first derivative in {listed(paths)}"
            yield Change(*subject, result.check, detail, was.status if was else None, UNVERIFIED, result.reason)


def _newly_verified(old: Record, new: Record) -> Iterator[Change]:
    verified = {(_subject(result), path) for result in new.results for path in result.differentiated}
    verified -= {(_subject(result), path) for result in new.results for path in result.unverified}
    for result in old.results:
        subject = _subject(result)
        if paths := [path for path in result.unverified if (subject, path) in verified]:
            verified -= {(subject, path) for path in paths}
            yield Change(*subject, result.check, f"first derivative in {listed(paths)}", UNVERIFIED, Status.PASS)


def _subject(result: Result) -> tuple[str, str, str]:
    return result.spec, result.backend, result.subject


def _regressions(old: Sequence[Result], new: Sequence[Result]) -> Iterator[Change]:
    for result in new:
        if result.status not in _WRONG:
            continue
        earlier = _same_mode(old, result)
        # A fault in another dtype does not account for this one, if this dtype passed.
        alike = _same_dtype(earlier, result)
        earlier = alike if _first(alike, (Status.PASS,)) else earlier
        was = _fault_at(earlier, result.point) or _first(earlier, (Status.PASS, *_UNDECIDED))
        status = was.status if was else None
        # A failure that is listed as known is no regression, unless the check used to pass.
        worse = status is Status.PASS if result.status is Status.KNOWN else not (status and status.failed)
        if worse:
            yield _change(result, result.point, status, result)


def _fixes(old: Sequence[Result], new: Sequence[Result]) -> Iterator[Change]:
    for result in old:
        if result.status in _WRONG:
            later = _same_mode(new, result)
            # An example that is no longer judged was not mended, even though its neighbours pass.
            if _fault_at(later, result.point) or _evaded(later, result):
                continue
            if passed := _first(_same_dtype(later, result), (Status.PASS,)):
                yield _change(result, result.point, result.status, passed)


def _losses(old: Sequence[Result], new: Sequence[Result]) -> Iterator[Change]:
    for result in old:
        if result.status in _UNDECIDED:
            continue
        later = _same_mode(new, result)
        # A pass that gave way to a fault is a regression, not a loss. One fault may stand for several dtypes.
        new_faults = (r for r in later if r.status in _WRONG and not _fault_at(_same_mode(old, r), r.point))
        if _fault_at(later, result.point) or any(new_faults):
            continue
        later = _same_dtype(later, result)
        if result.status in _WRONG and (evasion := _evaded(later, result)):
            yield _change(result, result.point, result.status, evasion)
        elif not _first(later, (Status.PASS,)):
            yield _change(result, result.dtype, result.status, _first(later, _UNDECIDED))


def _fault_at(results: Sequence[Result], point: str) -> Result | None:
    """A fault at ordinary points accounts for one at any special point; the reverse is not so."""
    there = [result for result in results if result.point == point]
    return _first(there, _WRONG) or _first([result for result in results if not result.point], _WRONG)


def _evaded(later: Sequence[Result], fault: Result) -> Result | None:
    """The undecided result that now stands at the special point of a fault, if no pass does."""
    there = [result for result in _same_dtype(later, fault) if fault.point and result.point == fault.point]
    return None if _first(there, (Status.PASS,)) else _first(there, _UNDECIDED)


def _same_mode(results: Sequence[Result], like: Result) -> list[Result]:
    """An empty mode, as of a crash or a check skipped as a whole, stands for every mode that has no result."""
    exact = [result for result in results if result.mode == like.mode]
    return exact or [result for result in results if not result.mode or not like.mode]


def _same_dtype(results: Sequence[Result], like: Result) -> list[Result]:
    return [result for result in results if result.dtype == like.dtype or not result.dtype or not like.dtype]


def _first(results: Sequence[Result], statuses: Iterable[Status]) -> Result | None:
    return next((result for status in statuses for result in results if result.status is status), None)


def _change(result: Result, where: str, old: Status | None, new: Result | None) -> Change:
    detail = ", ".join(part for part in (result.mode if result.mode != result.check else "", where) if part)
    status, reason = (new.status, new.reason) if new else (None, "")
    return Change(result.spec, result.backend, result.subject, result.check, detail, old, status, reason)


def _unique(changes: Iterable[Change]) -> list[Change]:
    first: dict[str, Change] = {}
    for change in changes:
        first.setdefault(change.detail, change)
    return list(first.values())


def _by_cell(record: Record) -> defaultdict[_Cell, list[Result]]:
    cells: defaultdict[_Cell, list[Result]] = defaultdict(list)
    for result in record.results:
        cells[result.spec, result.backend, result.subject, result.check].append(result)
    return cells
