"""Turns a report's failures into entries of a known-failures file."""

from __future__ import annotations

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._results.record import Record
from .._results.record.model import check_order
from .._results.result import Level, Result
from .._support.errors import UsageError
from .._support.tables import parse_toml, read_text
from . import known
from .files import shown

Fields = dict[str, Any]  # These are the keys of one entry, each with a string or a tuple of strings.


def new_entries(record: Record, listed: Sequence[known.Entry], reason: str) -> list[Fields]:
    """Entries for the failures that none of those listed covers. Another check, mode or exception will still fail."""
    if not reason.strip():
        raise UsageError("The reason is empty. Say what the fault is, or why it can wait.")
    versions = record.environment.get("versions", {})
    valid = [entry for entry in listed if entry.holds_for(str(versions.get(entry.backend, "")))]
    cells: dict[tuple[str, str, str, str, str], list[Result]] = defaultdict(list)
    for r in record.results:
        if known.can_be_known(r) and not _from_test(r) and not any(entry.matches(r) for entry in valid):
            cells[r.spec, r.backend, r.subject, known.raised(r), r.check].append(r)
    # Checks share an entry where it would be the same for each of them.
    checks: dict[tuple[tuple[str, Any], ...], list[str]] = defaultdict(list)
    for (spec, backend, subject, raised, check), failures in cells.items():
        fields = {"spec": spec, "backend": backend, "subject": subject, "check": (), **_extent(check, failures)}
        checks[(*fields.items(), ("raises", raised))].append(check)
    level = record.environment.get("level", "")
    common = {"level": level if level in (Level.STANDARD, Level.DEEP) else "", "reason": reason.strip()}
    return [
        {**dict(fields), "check": tuple(sorted(names, key=check_order)), **common} for fields, names in checks.items()
    ]


def _extent(check: str, failures: Sequence[Result]) -> Fields:
    """A report folds together the dtypes of a failure, but for `precision`, and the points of one that is general."""

    def named(words: Iterable[str]) -> tuple[str, ...]:
        distinct = set(words)
        return () if "" in distinct else tuple(sorted(distinct))

    return {
        "mode": named(r.mode if r.mode != check else "" for r in failures),
        "dtype": named(r.dtype if check == "precision" and r.dtype in known.DTYPES else "" for r in failures),
        "point": named(r.point for r in failures),
    }


def uncovered(record: Record) -> list[str]:
    """What will still fail, with the reason."""
    missing = []
    for result in record.results:
        name = f"{result.spec}  {result.backend}  {result.subject}"
        if result.status.failed and _from_test(result):
            missing.append(f"{name}: the test {result.example} decides its own outcome, so mark it with xfail")
        elif result.unverified and not known.can_be_known(result):
            missing.append(f"{name}: the first derivative in {', '.join(result.unverified)} is unverified")
    return list(dict.fromkeys(missing))


def _from_test(result: Result) -> bool:
    """The example of a `check` call in a test starts with the test's id."""
    return ".py::" in result.example


def append(file: Path, entries: Sequence[Fields]) -> None:
    """Add the entries at the end, in the file's own line endings. If that fails, the file stays as it was."""
    exists = file.exists()
    before, text = (file.read_bytes(), read_text(file)) if exists else (b"", "")
    added = "\n" if text and not text.endswith("\n") else ""
    if not parse_toml(text, file):
        added += f"format = {known.FORMAT}\n"
    for entry in entries:
        added += "\n[[known]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in entry.items() if value)
    try:
        known.parse(text + added, file)
    except UsageError as error:
        raise UsageError(f"Nothing was added, since {shown(file)} could then not be read.\n{error}") from None
    draft = file.with_name(f".ruletest-draft-{os.getpid()}-{file.name}")
    try:
        newline = "\r\n" if b"\r\n" in before else "\n"
        draft.write_bytes(before + added.replace("\n", newline).encode(errors="replace"))
        if exists:
            shutil.copymode(file, draft)
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"Cannot write {shown(file)}: {error.strerror}.") from None


def _toml(value: str | tuple[str, ...]) -> str:
    """TOML reads JSON's strings and lists, but wants the delete character escaped too."""
    one = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    return json.dumps(one, ensure_ascii=False).replace("\x7f", "\\u007f")
