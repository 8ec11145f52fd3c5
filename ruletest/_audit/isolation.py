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
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, NoReturn

from .._support.watchdog import end_with_parent, place_in

FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGXCPU")
HANDLER_BYTES = 512  # No C library has a larger `struct sigaction`.
INTERRUPTS, INTERRUPT_SECONDS = 20, 0.25  # A process that hangs gets so many signals before it is killed.
HUNG = "no answer within the time limit"


class Step(NamedTuple):
    outcome: Any
    limit: float = math.inf  # The next step must come within so many seconds.
    is_resumable: bool = False  # A crash before then leaves nothing behind that would change the rest of the work.


class Died(Exception):
    """The work has crashed or hung since its last step, and the message says how."""


Work = Callable[[], Iterator[Step]]  # Each call takes it up after the last step that was begun.


def forked(setups: Sequence[Callable[[], None]], work: Work) -> Iterator[Step]:
    """The steps of the work, which a copy of this process does. If that dies, the last step holds `Died`."""
    reader, writer = Pipe(duplex=False)
    with reader, TemporaryFile("w+") as stack:
        if not (child := _fork()):
            _serve(setups, work, writer, stack)
        writer.close()
        try:
            yield from _received(reader)
            return
        except Died as death:
            cause = str(death)
        finally:
            code = _end(child)
        stack.seek(0)
        cause = cause or (str(signal.strsignal(-code)) if code < 0 else f"exit code {code}")
        yield Step(Died(f"{cause}{place_in(stack.read())}"))


def _serve(setups: Sequence[Callable[[], None]], work: Work, writer: Connection, stack: IO[str]) -> NoReturn:
    """None of the program's own ways of ending may run in the copy."""
    try:
        end_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears of Ctrl-C too, and ends this process.
        # SIGTERM is the parent's to act on too, but must still end any process that a rule starts.
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        faulthandler.enable(stack, all_threads=False)
        for setup in setups:
            setup()
        for step in work():
            writer.send(step)
        writer.send(None)
    except Exception as error:
        writer.send(error)
    finally:
        os._exit(1)


def with_standby(work: Work) -> Iterator[Step]:
    """The steps of the work, which this process does. If it dies, a copy gives them and goes on in its place.

    The copy cannot use an engine, and so must do no more than report.
    """
    reader, writer = Pipe(duplex=False)
    original, thread, last = os.getpid(), threading.get_ident(), Step(None)

    def told() -> Iterator[Step]:
        nonlocal last
        for last in work():
            writer.send(last)
            yield last

    def hand_over(number: int) -> None:
        """The code that crashed can never go on, so the rest of the work is done from here, if it can be."""
        try:
            with TemporaryFile("w+") as stack:
                faulthandler.dump_traceback(stack, all_threads=False)
                stack.seek(0)
                writer.send(Step(Died(f"{signal.strsignal(number)}{place_in(stack.read())}"), last.limit))
            if last.is_resumable and threading.get_ident() == thread and number != signal.SIGABRT:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
                list(told())
        finally:
            writer.send(None)
            os._exit(os.waitstatus_to_exitcode(os.waitpid(standby, 0)[1]))

    with reader, writer:
        if not (standby := _fork()):
            writer.close()
            yield from _taking_over(reader, original)
            return
        try:
            with _on_fatal_signals(hand_over):
                yield from told()
        finally:
            _end(standby)


def _taking_over(reader: Connection, original: int) -> list[Step]:
    """Waits in silence, and is killed unless the original process dies first."""
    interrupt, steps = signal.signal(signal.SIGINT, signal.SIG_IGN), list[Step]()
    while True:
        try:
            steps.extend(_received(reader))
        except Died as death:
            if str(death) == HUNG and _interrupted(original, reader):
                continue
            steps.append(Step(Died(str(death) or "the process was killed")))
        break
    signal.signal(signal.SIGINT, interrupt)
    atexit.register(_exit_at_once)  # An engine's own way of ending would wait for threads that the fork has lost.
    return steps


def _interrupted(process: int, reader: Connection) -> bool:
    """Treat a hang as a crash. An alarm that is pending may raise as the handler starts, so the signal is repeated."""
    with suppress(ProcessLookupError):
        for _ in range(INTERRUPTS):
            os.kill(process, signal.SIGXCPU)
            if reader.poll(INTERRUPT_SECONDS):
                return True
        os.kill(process, signal.SIGKILL)
    return False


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
