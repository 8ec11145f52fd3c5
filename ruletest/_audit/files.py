"""Puts back the files that a rule writes to while it is checked. Each is copied just before its first change."""

from __future__ import annotations

import filecmp
import hashlib
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._support.places import frames, module_of

WRITING = os.O_WRONLY | os.O_RDWR
# Each of Python's audit events that changes a file has its paths at these places among its arguments.
EVENTS = {"open": [0], "os.remove": [0], "os.truncate": [0], "os.mkdir": [0], "os.rename": [0, 1]}
# What these modules write is a cache of compiled code, which is of use and may be shared with other processes.
COMPILERS = ("importlib", "torch._inductor", "torch.utils.cpp_extension", "triton", "numba", "jax._src.compil")

_LISTENERS: list[Callable[[Any], None]] = []


class Backups:
    """They lie on disk, so that the process that made them need not be the one that puts them back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, path: Path) -> None:
        entry = self._folder / hashlib.sha256(bytes(path)).hexdigest()
        if path.is_relative_to(self._folder) or entry.exists() or (path.exists() and not path.is_file()):
            return
        if path.exists():
            shutil.copy2(path, entry.with_suffix(".copy"))
        entry.write_bytes(bytes(path))

    def put_back(self) -> None:
        entries = {Path(os.fsdecode(each.read_bytes())): each for each in self._folder.iterdir() if not each.suffix}
        for path in sorted(entries, reverse=True):  # A new folder comes after the files in it.
            if not (copy := entries[path].with_suffix(".copy")).exists():
                with suppress(OSError):  # It has gone again, or someone else has put a file into the folder.
                    if path.is_dir():
                        path.rmdir()
                    else:
                        path.unlink()
            elif not (path.exists() and filecmp.cmp(copy, path, shallow=False)):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save each file that the checks are about to change. The program's other threads write as they please."""
        others = sys._current_frames().keys() - {threading.get_ident()}

        def save(path: Any) -> None:
            callers = (module_of(frame) for frame in frames())
            if threading.get_ident() not in others and not any(name.startswith(COMPILERS) for name in callers):
                self.save(Path(os.path.realpath(os.fsdecode(path))))

        _listen()
        _LISTENERS.append(save)
        try:
            yield
        finally:
            _LISTENERS.remove(save)


@cache
def _listen() -> None:
    """Python cannot remove a hook, so there is only one."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _LISTENERS and event in EVENTS and (event != "open" or arguments[2] & WRITING):
            for path in (arguments[place] for place in EVENTS[event]):
                if not isinstance(path, int):
                    _LISTENERS[-1](path)

    sys.addaudithook(hear)


@contextmanager
def sparing_files(reached: Iterable[Any]) -> Iterator[Backups]:
    """At the end, put back what was saved. The open files among the objects are saved at once, with their offsets."""
    offsets: dict[Any, int] = {}
    with TemporaryDirectory(prefix="ruletest-") as folder:
        backups = Backups(Path(folder).resolve())
        for file in filter(_is_open_for_writing, reached):
            file.flush()
            offsets[file] = os.lseek(file.fileno(), 0, os.SEEK_CUR)
            backups.save(Path(file.name).resolve())
        try:
            yield backups
        finally:
            for file, offset in offsets.items():
                if not file.closed:
                    file.flush()
                    os.lseek(file.fileno(), offset, os.SEEK_SET)
            backups.put_back()


def _is_open_for_writing(value: Any) -> bool:
    if type(value) not in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO) or value.closed:
        return False
    name = getattr(value, "name", None)
    return bool(value.writable()) and isinstance(name, str | os.PathLike) and os.path.isfile(name)
