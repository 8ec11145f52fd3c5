"""Where in a file something was written, for messages that point there."""

from __future__ import annotations

import inspect
import os
import re
import shlex
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from .errors import SpecError

_SOURCE_FILE = re.compile(r"""(?<![\w./\\-])(?:[A-Za-z]:\\|/)(?=\S)[^:"\n]*?\.py\b""")
INSTALLED = ("site-packages", "dist-packages")


class Place(NamedTuple):
    file: str
    line: int

    def mistake(self, problem: str, remedy: str) -> SpecError:
        return SpecError(problem, remedy, self.file, self.line)


def module_of(frame: FrameType) -> str:
    """The name of the module whose code the frame runs."""
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    """Whether the frame runs ruletest's own code. The shipped specs count as a user's."""
    module = module_of(frame)
    return module.startswith("ruletest.") and not module.startswith("ruletest.specs")


def frames() -> Iterator[FrameType]:
    """The running frames that are not ruletest's, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if not is_ours(frame):
            yield frame
        frame = frame.f_back


def here() -> Place:
    """The line that called into ruletest."""
    return next((Place(frame.f_code.co_filename, frame.f_lineno) for frame in frames()), Place("", 0))


def mistake(problem: str, remedy: str) -> SpecError:
    """A mistake on the line that called into ruletest."""
    return here().mistake(problem, remedy)


def raised_at(error: BaseException, near: Place) -> Place:
    """The last line that an exception passed in the file of `near`; `near` itself if there is none."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == near.file]
    return Place(near.file, lines[-1]) if lines else near


def _by_package(file: Path, top: Path) -> str:
    if installed := [folder for folder in file.parents if folder.name in INSTALLED]:
        return file.relative_to(installed[0]).as_posix()
    if file.is_relative_to(top) and top != top.parent:
        return str(file)
    if packages := [folder for folder in file.parents if os.path.isfile(folder / "__init__.py")]:
        return file.relative_to(packages[-1].parent).as_posix()
    is_module = str(file.parent) in sys.path[1:]  # The first entry is the folder of the running script.
    return file.name if is_module or file.is_relative_to(os.path.expanduser("~")) else str(file)


def by_package(text: str, top: Path) -> str:
    """The text, in which each Python file outside the project is named by its package, as `peft/tuners/lora.py` is."""
    return _SOURCE_FILE.sub(lambda path: _by_package(Path(path[0]), top) if os.path.isfile(path[0]) else path[0], text)


def command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def from_top(words: Sequence[str], top: Path) -> str:
    """A command that was given in the current folder, as one that can be pasted at the top of the project."""
    folder = Path.cwd()
    line = command_line([os.path.relpath(word) if Path(word).is_relative_to(top) else word for word in words])
    return line if folder == top else f"{command_line(['cd', os.path.relpath(folder, top)])} && {line}"
