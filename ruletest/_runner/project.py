"""Names files as the project does, so that a report reads the same from whichever folder its run began."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from .._support.places import by_package
from . import files

if TYPE_CHECKING:
    from .._results.record import Record


def top(root: Path) -> Path:
    """The folder of the project's pyproject.toml. Without one, it is the top of the repository, or else `root`."""
    if (root / "pyproject.toml").is_file():
        return root
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)


def is_shipped(file: Path, root: Path) -> bool:
    """Whether the file belongs to the suite that ships with ruletest, and the project is not ruletest itself."""
    return file.is_relative_to(files.suite()) and files.suite().parent != root


def shown(file: Path, root: Path) -> str:
    """The path from the top of the project, with forward slashes. A file outside the project keeps its whole path."""
    file = files.real(file)
    if is_shipped(file, root):
        return Path("ruletest", "specs", file.relative_to(files.suite())).as_posix()
    return Path(files.shown(file, top(root))).as_posix()


def locate(path: Path, root: Path) -> Path:
    """A path from the current folder or, failing that, from the top of the project, as in a replay command."""
    from_top = top(root) / path
    return (from_top if from_top.exists() and not os.path.lexists(path) else path).resolve()


def shown_id(nodeid: str, rootdir: Path, root: Path) -> str:
    """One of pytest's ids. Those start with a path from pytest's own root, which depends on the arguments."""
    file, separator, name = nodeid.partition("::")
    return shown(rootdir / file, root) + separator + name if file else nodeid


def relative(record: Record, root: Path) -> Record:
    """The record, in whose messages, such as an exception's, no path leads to the project or to a package."""
    from .._results.wording import reworded

    folder = top(root)
    prefix = re.compile(rf"(?<![\w./\\-]){re.escape(f'{folder}{os.sep}')}")

    @cache
    def cut(text: str) -> str:
        return prefix.sub("", by_package(text, folder)) if os.sep in text else text

    results, notices = tuple(reworded(result, cut) for result in record.results), tuple(map(cut, record.notices))
    items = tuple(replace(item, file=cut(item.file)) for item in record.items)
    return replace(record, results=results, notices=notices, items=items)
