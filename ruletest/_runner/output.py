"""Writes a record's reports, each one whole or not at all."""

from __future__ import annotations

import os
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import UsageError, suggest

if TYPE_CHECKING:
    from .._record import Record, Renderer


def renderers() -> dict[str, Renderer]:
    """JSON comes first: the others can be made again from it."""
    points = sorted(entry_points(group="ruletest.reports"), key=lambda point: (point.name != "json", point.name))
    return {point.name: point.load() for point in points}


def render(record: Record, name: str = "terminal", **options: bool) -> str:
    points = entry_points(group="ruletest.reports")
    if name not in points.names:
        raise UsageError(f"There is no format {name!r}. {suggest(name, points.names)}")
    return str(points[name].load().render(record, **options))


def prepare(folder: Path) -> None:
    """Make the folder, or raise `UsageError` if reports cannot be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        why = "It is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot write reports to {folder}: {why}. Choose another folder.") from None
    for renderer in renderers().values():
        if renderer.filename and (folder / renderer.filename).is_dir():
            raise UsageError(f"Cannot write reports to {folder}: {renderer.filename} there is a folder.")


def write(record: Record, folder: Path) -> None:
    for renderer in renderers().values():
        if renderer.filename:
            _replace(folder / renderer.filename, renderer.render(record))


def _replace(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.{os.getpid()}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="\n") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
