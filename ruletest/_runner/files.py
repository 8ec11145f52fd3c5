"""Finds spec files, and shortens their paths for messages."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from .._support.errors import UsageError, suggest

_NOT_SPECS = ("conftest.py", "setup.py")


def suite() -> Path:
    """The folder of the shipped suite."""
    return Path(str(files("ruletest.specs"))).resolve()


def mentions_ruletest(file: Path) -> bool:
    try:
        return b"ruletest" in file.read_bytes()
    except OSError:
        return False


def python_files(folder: Path, enclosing: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The Python files in a folder and in those that it links to, except hidden ones and a virtual environment's.

    A folder that cannot be read and a broken link may hold specs too. They are yielded, so that loading reports them.
    """
    if folder.resolve() in enclosing:  # A link leads back to a folder that is being walked.
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder
        return
    folders = [path for path in entries if os.path.isdir(path)]
    for path in entries:
        if path not in folders and (path.suffix == ".py" or not (path.suffix or os.path.exists(path))):
            yield path
    for path in folders:
        if not os.path.exists(path / "pyvenv.cfg"):
            yield from python_files(path, enclosing | {folder.resolve()})


def spec_files_in(folder: Path) -> Iterator[Path]:
    """A file or folder whose name starts with `_` holds helpers."""
    for file in python_files(folder):
        if file.name not in _NOT_SPECS and not any(part.startswith("_") for part in file.relative_to(folder).parts):
            yield file


def spec_files(paths: Iterable[Path]) -> list[Path]:
    """The given files and the spec files in the given folders, each once."""
    listed: list[Path] = []
    for path in paths:
        if path.is_dir():
            listed += spec_files_in(path)
        elif not path.exists():
            beside = os.listdir(path.parent) if path.parent.is_dir() else []
            raise UsageError(f"There is no {shown(path)}. {suggest(path.name, beside) if beside else ''}".strip())
        elif path.suffix != ".py":
            raise UsageError(f"{shown(path)} is not a spec file: those are Python files, and end in .py.")
        else:
            listed.append(path)
    return list(dict.fromkeys(map(real, listed)))


def real(path: Path) -> Path:
    """The path without links. `Path.resolve` would raise for a link that leads to itself."""
    return Path(os.path.realpath(path))


def shown(path: Path, cwd: Path | None = None) -> str:
    """The path from the current folder if it lies there, and else in full."""
    cwd = (cwd or Path.cwd()).resolve()
    return str(path.relative_to(cwd)) if path.is_relative_to(cwd) else str(path)
