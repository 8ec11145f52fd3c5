"""Finds spec files, and shortens their paths for messages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from .._errors import UsageError, suggest

_NOT_SPECS = ("conftest.py", "setup.py")
_NOT_SOURCE = ("node_modules", "site-packages", "build", "dist")
_IMPORT = re.compile(rb"\b(from|import) +ruletest\b")


def suite() -> Path:
    """The folder of the shipped suite."""
    return Path(str(files("ruletest.specs"))).resolve()


def is_spec_file(file: Path, folder: Path) -> bool:
    """Whether a file counts as one of the folder's spec files. A name that starts with `_` marks a helper."""
    if file.suffix != ".py" or file.name in _NOT_SPECS or not file.is_relative_to(folder):
        return False
    return not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)


def imports_ruletest(file: Path) -> bool:
    try:
        return _IMPORT.search(file.read_bytes()) is not None
    except OSError:
        return False


def python_files(folder: Path) -> Iterator[Path]:
    """A project's own Python files, in a stable order: not those of a virtual environment or a build."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and name not in _NOT_SOURCE and not Path(parent, name, "pyvenv.cfg").exists()
        )
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".py"))


def spec_files(paths: Iterable[Path]) -> list[Path]:
    """The given files and the spec files in the given folders, each once."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += (file for file in python_files(path) if is_spec_file(file, path))
        elif not path.exists():
            beside = os.listdir(path.parent) if path.parent.is_dir() else []
            raise UsageError(f"There is no {shown(path)}. {suggest(path.name, beside) if beside else ''}".strip())
        elif path.suffix != ".py":
            raise UsageError(f"{shown(path)} is not a spec file: those are Python files, and end in .py.")
        else:
            found.append(path)
    return list(dict.fromkeys(file.resolve() for file in found))


def shown(path: Path, cwd: Path | None = None) -> str:
    """The path from the current folder if it lies there, and else in full."""
    cwd = (cwd or Path.cwd()).resolve()
    return str(path.relative_to(cwd)) if path.is_relative_to(cwd) else str(path)
