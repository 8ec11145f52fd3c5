"""Known-failures files: each entry turns one fault's failures into `known`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .._backend import registry
from .._results.result import Level, Result, Status
from .._support.tables import Table, parse_toml, read_text
from .files import shown

FORMAT = 1
FOLDER = "known"  # The files in a folder of this name apply to the spec files beside that folder.
SUBJECTS = ("rule", "native")
DTYPES = ("float64", "float32", "float16", "bfloat16", "complex128", "complex64")
CRASH = "crash"  # `raises` calls an error this if it has no exception, as when a worker dies or the time is up.
UNVERIFIED = "unverified"  # `raises` calls a rule this if an audit could not verify it.
_HEADER = re.compile(r"\s*\[\[\s*known\s*\]\]")


@dataclass(frozen=True)
class Entry:
    """An empty `modes`, `dtypes` or `points` stands for any. An empty `raises` stands for wrong numbers only."""

    place: str
    spec: str
    backend: str
    subject: str
    checks: tuple[str, ...]
    reason: str
    modes: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    points: tuple[str, ...] = ()
    versions: SpecifierSet | None = None
    level: Level = Level.QUICK  # The failure shows at this level and above.
    raises: tuple[str, ...] = ()

    def holds_for(self, version: str) -> bool:
        """Whether the entry is about this release of the engine."""
        return registry.is_within(version, str(self.versions or ""))

    def covers(self, result: Result) -> bool:
        """Whether the result is of this entry's item, checks, modes and dtypes, at whatever point."""
        return (
            (result.spec, result.backend, result.subject) == (self.spec, self.backend, self.subject)
            and result.check in self.checks
            and (not self.modes or result.mode in self.modes)
            and (not self.dtypes or result.dtype in self.dtypes)
        )

    def names(self, result: Result) -> bool:
        """Whether the result is also at one of this entry's points."""
        return self.covers(result) and (not self.points or result.point in self.points)

    def matches(self, result: Result) -> bool:
        """Whether the result is also a failure of the kind that the entry was written for."""
        return can_be_known(result) and self.names(result) and raised(result) in (self.raises or ("",))


def acceptable(audited: Result) -> Result:
    """An audit cannot choose its calls, so there an entry may also accept that a derivative is unverified."""
    return replace(audited, raised=UNVERIFIED) if audited.unverified and not audited.status.failed else audited


def can_be_known(result: Result) -> bool:
    return result.status.failed or (result.raised == UNVERIFIED and bool(result.unverified))


def raised(result: Result) -> str:
    """The type name of the exception behind a failure, `CRASH` for an error without one, and "" for wrong numbers."""
    return result.raised or (CRASH if result.status is Status.ERROR else "")


def mark_known(result: Result, entries: Sequence[Entry]) -> Result:
    """The result, as `known` if an entry lists it."""
    for entry in entries:
        if entry.matches(result):
            return replace(result, status=Status.KNOWN, notes=(entry.reason, *result.notes), unverified=())
    return result


def read(file: Path, top: Path | None = None) -> list[Entry]:
    """An entry's place is given from the folder `top`, which is by default the current one."""
    return parse(read_text(file), file, top)


def parse(text: str, file: Path, top: Path | None = None) -> list[Entry]:
    document = Table(parse_toml(text, file), shown(file, top))
    if not document.values:
        return []
    if "format" not in document.values:
        document.expect(optional=("format", "known"))
        raise document.mistake(f"The file must start with the line: format = {FORMAT}")
    if (version := document.get("format", int, FORMAT)) != FORMAT:
        advice = "Upgrade ruletest." if version > FORMAT else f"Write: format = {FORMAT}"
        raise document.mistake(f"The file has format {version}, and this ruletest reads format {FORMAT}. {advice}")
    document.expect(optional=("format", "known"))
    tables = document.values.get("known", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise document.mistake("Each entry must start with the line [[known]], in double brackets.")
    # tomllib keeps no positions, so each entry's line is found from its header.
    lines = [number for number, line in enumerate(text.split("\n"), 1) if _HEADER.match(line)]
    if len(lines) == len(tables):
        places = [f"{document.place}:{line}" for line in lines]
    else:
        places = [f"{document.place}, entry {number + 1}" for number in range(len(tables))]
    return [_entry(Table(table, place)) for table, place in zip(tables, places, strict=True)]


def _entry(table: Table) -> Entry:
    required = ("spec", "backend", "subject", "check", "reason")
    table.expect(required, ("mode", "dtype", "point", "versions", "level", "raises"))
    for name in table.words("raises"):
        if not name.isidentifier():
            raise table.mistake(f'raises must be a name such as "RuntimeError", or "{CRASH}", not {name!r}.')
    if not (reason := table.get("reason", str, "").strip()):
        raise table.mistake("The reason is empty. Say what the fault is.")
    # An unknown backend may be one that another machine has installed, so only a likely misspelling is refused.
    backend = table.get("backend", str, "")
    if difflib.get_close_matches(backend.lower(), registry.backend_names()):
        table.word("backend", registry.backend_names())
    try:
        versions = SpecifierSet(table.get("versions", str, "")) or None
    except InvalidSpecifier:
        raise table.mistake(
            f'versions must be a range like ">=2.13,<2.14", not {table.values["versions"]!r}.'
        ) from None
    return Entry(
        table.place,
        table.get("spec", str, ""),
        backend,
        table.word("subject", SUBJECTS),
        table.words("check", registry.check_names()),
        reason,
        table.words("mode"),
        table.words("dtype", DTYPES),
        table.words("point"),
        versions,
        Level(table.word("level", [str(level) for level in Level], str(Level.QUICK))),
        table.words("raises"),
    )
