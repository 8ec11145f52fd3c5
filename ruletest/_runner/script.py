"""Runs a script as Python would, and acts once when it ends, however it does."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NoReturn

INTERRUPTED = "KeyboardInterrupt"


def run(script: Path, finish: Callable[[str], int]) -> int:
    """`finish` is told how the script ended, unless that was well, and gives the exit code.

    The script stays `__main__` afterwards, since its rules run again.
    """
    process, plain_exit = os.getpid(), os._exit

    def finishing(ending: str) -> int:
        nonlocal process
        process, os._exit = 0, plain_exit  # A process that the script has forked ends as it would alone.
        return finish(ending)

    def exit_at_once(status: int) -> NoReturn:
        if os.getpid() == process:
            status = finishing(f"exit code {status}" if status else "")
        plain_exit(status)

    def terminate(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() == process:
            finishing("SIGTERM")
        os.kill(os.getpid(), number)

    os._exit = exit_at_once
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    try:
        try:
            exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
        except BaseException as stop:
            if os.getpid() != process:
                raise
            ending = _reported(stop)
        else:
            ending = ""
        if os.getpid() != process:
            return 0
        _join_threads()
    except KeyboardInterrupt:
        ending = INTERRUPTED
    return finishing(ending)


def _reported(stop: BaseException) -> str:
    """Print what Python would of the exception that ended the script, and name it."""
    if not isinstance(stop, SystemExit):
        if not isinstance(stop, KeyboardInterrupt):
            stop = stop.with_traceback(stop.__traceback__ and stop.__traceback__.tb_next)
            sys.excepthook(type(stop), stop, stop.__traceback__)
        return type(stop).__name__
    if stop.code is None or isinstance(stop.code, int):
        return f"exit code {stop.code:d}" if stop.code else ""
    print(stop.code, file=sys.stderr)
    return "exit code 1"


def _join_threads() -> None:
    """Wait for the script's threads and pools as Python does at its end. The checks may then start new ones.

    Joining them one by one would wait for ever on the idle workers of a pool, which only this ends.
    """
    vars(threading)["_shutdown"]()
    vars(threading)["_SHUTTING_DOWN"] = False
    if pools := sys.modules.get("concurrent.futures.thread"):
        vars(pools)["_shutdown"] = False
