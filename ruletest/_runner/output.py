"""The report folder. Its reports always come from one run, and files that ruletest did not write are left alone."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from .._support.errors import UsageError, suggest

if TYPE_CHECKING:
    from .._results.record import Record, Renderer

# A report in a shipped format is recognised by how it starts, even after it was copied from another machine.
_OPENINGS = {
    "report.json": rb'\{\s*"schema": \d+,\s*"environment":',
    "report.md": rb"# ruletest: ",
    "report.html": rb"(?s)\s*<!doctype html>.*<title>ruletest: ",
    "junit.xml": rb'<\?xml[^>]*>\s*<testsuites name="ruletest"',
}
_OPENING_BYTES = 1000
# Nothing is known about the text of a third party's format, so this file holds the checksums of those reports.
CHECKSUMS = ".ruletest-checksums"


def renderers() -> dict[str, Renderer]:
    """The formats that have a file, by its name. JSON comes first, because the others can be made again from it."""
    points = sorted(entry_points(group="ruletest.reports"), key=lambda point: (point.name != "json", point.name))
    return {renderer.filename: renderer for renderer in (point.load() for point in points) if renderer.filename}


def render(record: Record, name: str = "terminal", **options: bool) -> str:
    points = entry_points(group="ruletest.reports")
    if name not in points.names:
        raise UsageError(f"There is no format {name!r}. {suggest(name, points.names)}")
    return str(points[name].load().render(record, **options))


def prepare(folder: Path) -> None:
    """Make the folder. Raises `UsageError` if reports cannot be written there, or would replace the user's files."""
    with _explaining_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
        for name in renderers():
            if (folder / name).is_dir():
                raise UsageError(f"Cannot write reports to {folder}: {name} there is a folder.")
            if os.path.lexists(folder / name) and not _is_report(folder, name):
                raise UsageError(
                    f"Cannot write reports to {folder}: {name} there was not written by ruletest."
                    " Move that file, or choose another folder."
                )


def set_aside(folder: Path) -> None:
    """Hide the reports of the last run, so that they cannot be taken for those of a run that dies."""
    prepare(folder)
    with _explaining_errors(folder):
        for name in renderers():
            _previous(folder / name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                (folder / name).replace(_previous(folder / name))


def put_back(folder: Path) -> None:
    """Undo `set_aside`, after a run that turned out to have nothing to report."""
    with _explaining_errors(folder):
        for name in renderers():
            if _previous(folder / name).exists() and not os.path.lexists(folder / name):
                _previous(folder / name).replace(folder / name)


def write(record: Record, folder: Path) -> None:
    """Replace all the reports, or none of them."""
    prepare(folder)
    contents = {name: renderer.render(record).encode() for name, renderer in renderers().items()}
    if checksums := [_checksum(name, content) for name, content in contents.items() if name not in _OPENINGS]:
        # The checksums go in first, so that no report is ever there without its own.
        contents = {CHECKSUMS: "".join(checksums).encode(), **contents}
    with _explaining_errors(folder):
        _replace_together({folder / name: content for name, content in contents.items()})


def _replace_together(contents: Mapping[Path, bytes]) -> None:
    drafts = {file: file.with_name(f".ruletest-draft-{os.getpid()}-{file.name}") for file in contents}
    try:
        for file, draft in drafts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as stream:
                stream.write(contents[file])
                stream.flush()
                os.fsync(stream.fileno())
        # The old files all go before a new one comes, so that a kill in between cannot leave a mixture of two runs.
        for file in reversed(drafts):
            file.unlink(missing_ok=True)
        for file, draft in drafts.items():
            draft.replace(file)
            _previous(file).unlink(missing_ok=True)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _previous(file: Path) -> Path:
    return file.with_name(f".ruletest-previous-{file.name}")


def _is_report(folder: Path, name: str) -> bool:
    file, checksums = folder / name, folder / CHECKSUMS
    if not file.is_file():
        return False
    if name in _OPENINGS:
        with file.open("rb") as stream:
            return re.match(_OPENINGS[name], stream.read(_OPENING_BYTES)) is not None
    return checksums.is_file() and _checksum(name, file.read_bytes()).encode() in checksums.read_bytes()


def _checksum(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = "It is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot write reports to {folder}: {why}.") from None
