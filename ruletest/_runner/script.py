"""Runs a script as Python would, and acts once when it ends, however it does."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NoReturn

INTERRUPTED, TERMINATED = "KeyboardInterrupt", "SIGTERM"


class Terminated(KeyboardInterrupt):
    """SIGTERM can wait no longer, so the work must stop as it does for Ctrl-C."""


def run(script: Path, finish: Callable[[str], int], grace: float = math.inf) -> int:
    """`finish` is told how the script ended, unless that was well, and gives the exit code.

    SIGTERM waits for `finish`, which gets `Terminated` after `grace` seconds or at a second signal.
    The script stays `__main__` afterwards, since its rules run again.
    """
    process, plain_exit = os.getpid(), os._exit

    def finishing(ending: str) -> int:
        nonlocal process
        process, os._exit = 0, plain_exit  # A process that the script has forked ends as it would alone.
        with _deferring_sigterm(grace):
            if ending == TERMINATED:
                signal.raise_signal(signal.SIGTERM)  # The wait for this signal starts now.
            return finish(ending)

    def exit_at_once(status: int) -> NoReturn:
        if os.getpid() == process:
            status = finishing(f"exit code {status}" if status else "")
        plain_exit(status)

    def terminate(*_: object) -> None:
        if os.getpid() == process:
            finishing(TERMINATED)
        _die_of_sigterm()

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


@contextmanager
def _deferring_sigterm(grace: float) -> Iterator[None]:
    """A SIGTERM that comes within the block ends the process after it. Only the main thread can arrange that."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:
        yield
        return
    process, has_come = os.getpid(), False

    def defer(*_: object) -> None:
        nonlocal has_come
        if os.getpid() != process:
            _die_of_sigterm()
        if has_come:
            raise Terminated
        has_come = True
        if math.isfinite(grace):
            threading.Timer(grace, os.kill, (process, signal.SIGTERM)).start()

    former = signal.signal(signal.SIGTERM, defer)
    try:
        yield
    finally:
        if has_come:
            _die_of_sigterm()
        signal.signal(signal.SIGTERM, former or signal.SIG_DFL)  # Python cannot name a handler that was set in C.


def _die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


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
