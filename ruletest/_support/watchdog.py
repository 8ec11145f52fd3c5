"""Time limits, and the cause of a worker's death.

A worker that xdist can replace is simply ended, by a thread of `faulthandler` that needs no lock, so that a hang
inside C code is no obstacle and no engine goes on in a half-finished state. Any other process is interrupted by a
signal, which Python handles only between bytecodes.
"""

from __future__ import annotations

import ctypes
import faulthandler
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from .alarm import raising_after

_PR_SET_PDEATHSIG = 1  # This is the number of the request in <linux/prctl.h>.
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_NOT_THE_RULE = re.compile(r"[/\\](site-packages|dist-packages|[Ll]ib[/\\]python[\d.]*)[/\\]|^<")


class TimeIsUp(BaseException):
    """Not an `Exception`, so that neither a rule nor a check takes it for a result."""


def _overdue(limit: float) -> str:
    return f"Timed out: no result within the time limit of {limit:g} seconds"


def dump_file(run: str, worker: str) -> Path:
    """Where a worker leaves its stack, for the process that started it."""
    return Path(tempfile.gettempdir(), f"ruletest-{run}-{worker}.txt")


def end_with_parent() -> None:
    """Have Linux kill this worker when its parent dies. xdist cannot end a worker that hangs inside C code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


@contextmanager
def ending_after(limit: float, dump: Path) -> Iterator[None]:
    """End this process when the time is up. That, or a crash, leaves the stack in `dump`."""
    ours = not faulthandler.is_enabled()  # If pytest has enabled it, pytest prints the stack of a crash.
    with dump.open("x") as file:
        try:
            if ours:
                faulthandler.enable(file, all_threads=False)
            if limit:
                faulthandler.dump_traceback_later(limit, exit=True, file=file)
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            if ours:
                faulthandler.disable()
            file.close()
            dump.unlink(missing_ok=True)


def interrupting_after(limit: float) -> AbstractContextManager[None]:
    return raising_after(limit, TimeIsUp(f"{_overdue(limit)}."))


def cause_of_death(dump: Path) -> str:
    """Why a worker died, and at which line of the user's code, from its dump."""
    try:
        text = dump.read_text("utf-8", errors="replace")
    except OSError:
        text = ""
    # Loading has a longer limit than an item, so the limit is read from the dump, which holds the one that applied.
    if timeout := re.match(r"Timeout \((\d+):(\d+):([\d.]+)\)", text):
        hours, minutes, seconds = map(float, timeout.groups())
        cause = _overdue(3600 * hours + 60 * minutes + seconds)
    elif fatal := re.match(r"(?:Fatal Python error|Windows fatal exception): (.*)", text):
        cause = f"The worker process crashed: {fatal[1]}"
    else:
        cause = "The worker process crashed, exited or was killed"
    return f"{cause}{place_in(text)}."


def place_in(dump: str) -> str:
    """The innermost line of the user's code in a stack that `faulthandler` wrote, as the end of a sentence."""
    package = Path(__file__).parents[1]
    # The main thread, which runs the rule, comes last.
    for escaped, line, function in _FRAME.findall(dump.rpartition("(most recent call first)")[2]):
        file = re.sub(r"\\(?:x(\w\w)|u(\w{4}))", lambda code: chr(int(code[1] or code[2], 16)), escaped)
        if not _NOT_THE_RULE.search(file) and not Path(file).is_relative_to(package):
            return f", at {file}:{line} in {function}"
    return ""
