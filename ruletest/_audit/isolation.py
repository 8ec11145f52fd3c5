"""Runs the checks so that a crash or a hang in them cannot take the program, or the results so far, with it.

Where the engines allow it, they run in a forked copy of the process. XLA and GPUs do not, so there they run in place,
and the copy stands by to end the run if the process dies.
"""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, NoReturn

from .._watchdog import end_with_parent, place_in

FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")
HANDLER_BYTES = 512  # No C library has a larger `struct sigaction`.
LAST_WORDS = 5.0  # A process that hangs is told to abort, and is killed unless it answers within so many seconds.
HUNG = "no answer within the time limit"


class Step(NamedTuple):
    found: Any
    limit: float = math.inf  # The next step must come within so many seconds.


Work = Callable[[], Iterator[Step]]


class Died(Exception):
    """The process that ran the checks has ended, and the message says how."""


def forked(work: Work) -> Iterator[Step]:
    """The steps of the work, which a copy of this process does."""
    reader, writer = Pipe(duplex=False)
    with reader, TemporaryFile("w+") as stack:
        if not (child := _fork()):
            _serve(work, writer, stack)
        writer.close()
        try:
            yield from _received(reader)
            return
        except Died as death:
            cause = str(death)
        finally:
            code = _end(child)
        stack.seek(0)
        raise Died(f"{cause or (signal.strsignal(-code) if code < 0 else f'exit code {code}')}{place_in(stack.read())}")


def _serve(work: Work, writer: Connection, stack: IO[str]) -> NoReturn:
    """None of the program's own ways of ending may run in the copy."""
    try:
        end_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears of Ctrl-C too, and ends this process.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.enable(stack, all_threads=False)
        for step in work():
            writer.send(step)
        writer.send(None)
    except Exception as error:
        writer.send(error)
    finally:
        os._exit(1)


def with_standby(work: Work) -> Iterator[Step]:
    """The steps of the work, which this process does. If it dies, a copy gives those so far and goes on in its place.

    The copy cannot use an engine, and so must do no more than report.
    """
    reader, writer = Pipe(duplex=False)
    original = os.getpid()
    with reader, writer:
        if not (standby := _fork()):
            writer.close()
            yield from _taking_over(reader, original)

        def hand_over(number: int) -> None:
            with TemporaryFile("w+") as stack:
                faulthandler.dump_traceback(stack, all_threads=False)
                stack.seek(0)
                writer.send(Died(f"{signal.strsignal(number)}{place_in(stack.read())}"))
            os._exit(os.waitstatus_to_exitcode(os.waitpid(standby, 0)[1]))

        try:
            with _on_fatal_signals(hand_over):
                for step in work():
                    writer.send(step)
                    yield step
        finally:
            _end(standby)


def _taking_over(reader: Connection, original: int) -> Iterator[Step]:
    """Waits in silence, and is killed unless the original process dies first."""
    interrupt, steps = signal.signal(signal.SIGINT, signal.SIG_IGN), []
    try:
        for step in _received(reader):
            steps.append(step)
    except Died as death:
        if str(death) == HUNG:
            os.kill(original, signal.SIGABRT)
            if not reader.poll(LAST_WORDS):
                os.kill(original, signal.SIGKILL)
        signal.signal(signal.SIGINT, interrupt)
        atexit.register(_exit_at_once)  # An engine's own way of ending would wait for threads that the fork has lost.
        yield from steps
        raise Died(str(death) or "the process was killed") from None


def _exit_at_once() -> None:
    _flush()
    os._exit(1)


@contextmanager
def _on_fatal_signals(act: Callable[[int], None]) -> Iterator[None]:
    """A handler that `signal` sets would wait for the faulty code to return, so this one is set in C."""
    library, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)(act)
    former = {int(getattr(signal, name)): ctypes.create_string_buffer(HANDLER_BYTES) for name in FATAL_SIGNALS}
    for number, saved in former.items():
        library.sigaction(number, None, saved)
        library.signal(number, handler)
    try:
        yield
    finally:
        for number, saved in former.items():
            library.sigaction(number, saved, None)


def _received(reader: Connection) -> Iterator[Step]:
    """The steps until the last. A `Died` without a message means that the sender ended without a word."""
    limit = math.inf
    while reader.poll(limit if math.isfinite(limit) else None):
        try:
            step = reader.recv()
        except (EOFError, OSError):
            raise Died from None
        if step is None:
            return
        if isinstance(step, Exception):
            raise step
        yield step
        limit = step.limit
    raise Died(HUNG)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(AttributeError, OSError, ValueError):  # The program may have closed it, or put anything there.
            stream.flush()  # type: ignore[union-attr]


def _fork() -> int:
    _flush()  # Both processes would write what is waiting.
    with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of threads, which the copy does not need.
        return os.fork()


def _end(process: int) -> int:
    """The exit code, which is minus the number of a signal."""
    with suppress(ProcessLookupError, ChildProcessError):  # The program may have its children reaped for it.
        os.kill(process, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    return 1
