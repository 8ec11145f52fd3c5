"""Joins the reports of a CI matrix into one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ..._support.errors import UsageError
from ..result import Result
from .environment import disagreements
from .model import Record

_SHARD = re.compile(r"(\d{1,9})/(\d{1,9})")
_MISSING_NAMED = 20  # A longer list of missing shards would not be read.
_MISSING = "Shards missing from the merge: "
_DIFFERENT = " The shards divided different selections of items. Give them the same specs, options and engines."
_STOPPED = "One of the merged runs stopped early."


def merge(records: Iterable[Record]) -> Record:
    """Every distinct result of the records. The merge is partial if any of them is, or if a shard is missing."""
    records = list(records)
    if not records:
        raise UsageError("There are no reports to merge.")
    results, repeats = _distinct_results(records)
    shards = sorted({shard for record in records for shard in _shards(record)})
    environment = _join([record.environment for record in records])
    for key in ("shard", "selection", "selections"):
        environment.pop(key, None)
    selections: defaultdict[str, list[str]] = defaultdict(list)
    for selection, total, index in shards:
        selections[selection].append(f"{index}/{total}")
    if shards:
        environment["shards"] = [f"{index}/{total}" for total, index in sorted({shard[1:] for shard in shards})]
    if any(selections):
        environment["selections"] = dict(selections)

    # An earlier merge's missing shards may have arrived since.
    notices = [notice for record in records for notice in record.notices if not notice.startswith(_MISSING)]
    for name, values in disagreements(records).items():
        notices.append(f"The merged reports have a conflicting {name}: {', '.join(values)}.")
    if repeats:
        notices.append(f"Results that stood in more than one report are counted once ({repeats:,} left out).")
    if missing := _missing(shards):
        notices.append(_MISSING + missing + (_DIFFERENT if len(selections) > 1 else ""))
    if stopped := any(map(_stopped_early, records)):
        notices.append(_STOPPED)
    items = tuple(dict.fromkeys(item for record in records for item in record.items))
    return Record(environment, results, stopped or bool(missing), tuple(dict.fromkeys(notices)), items)


def _stopped_early(record: Record) -> bool:
    """Whether the record is partial for a reason that no further shard can mend."""
    lacks_shards = any(notice.startswith(_MISSING) for notice in record.notices)
    return record.partial and (_STOPPED in record.notices or not lacks_shards)


def _distinct_results(records: Sequence[Record]) -> tuple[tuple[Result, ...], int]:
    """A result repeated within one record was really found twice; one repeated by another record was not."""
    kept: list[Result] = []
    earlier: Counter[Hashable] = Counter()
    for record in records:
        run = str(record.environment.get("seed")), str(record.environment.get("level"))
        here: Counter[Hashable] = Counter()
        for result in record.results:
            key = run, _identity(result)
            here[key] += 1
            if here[key] > earlier[key]:
                earlier[key] += 1
                kept.append(result)
    repeats = sum(len(record.results) for record in records) - len(kept)
    return tuple(sorted(kept, key=lambda result: (result.spec, result.backend, result.subject))), repeats


def _identity(result: Result) -> Hashable:
    # Measured numbers are left out: they differ in their last bits between machines.
    cell = result.spec, result.backend, result.subject, result.check
    outcome = result.status, result.reason, result.unverified, bool(result.warnings)
    return cell, result.mode, result.dtype, result.example, result.point, outcome, result.count


def _join(environments: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One value for each key where the environments agree, and a list of the values where they do not."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys(key for environment in environments for key in environment):
        values = [environment[key] for environment in environments if key in environment]
        distinct = [value for position, value in enumerate(values) if value not in values[:position]]
        if len(distinct) == 1:
            joined[key] = distinct[0]
        else:
            joined[key] = _join(distinct) if all(isinstance(value, Mapping) for value in distinct) else distinct
    return joined


def _shards(record: Record) -> list[tuple[str, int, int]]:
    """(selection, total, index) of each shard that the record covers. A selection is a digest of the divided items."""
    environment = record.environment
    selections = environment.get("selections")
    if not isinstance(selections, Mapping):
        selections = {str(environment.get("selection", "")): environment.get("shards") or [environment.get("shard")]}
    return [
        (selection, int(shard[2]), int(shard[1]))
        for selection, labels in selections.items()
        if isinstance(labels, list)
        for label in labels
        if (shard := _SHARD.fullmatch(str(label)))
    ]


def _missing(shards: Iterable[tuple[str, int, int]]) -> str:
    """Shards complete each other only if they divide the same selection into the same number of parts."""
    present: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for selection, total, index in shards:
        present[selection, total].add(index)
    several = len({selection for selection, _ in present}) > 1
    absent = (
        f"{index}/{total}" + (f" of selection {selection or 'unknown'}" if several else "")
        for (selection, total), seen in present.items()
        for index in range(1, total + 1)
        if index not in seen
    )
    named = list(islice(absent, _MISSING_NAMED + 1))
    if len(named) > _MISSING_NAMED:
        named[-1] = "and more"
    return ", ".join(named) + "." if named else ""
