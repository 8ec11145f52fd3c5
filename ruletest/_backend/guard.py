"""The one place that catches what the user's code raises. Everything above it deals with `Raised` alone."""

from __future__ import annotations

import dis
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import ClassVar, TypeVar

from .._support.errors import InternalError, SpecError, Unsupported, blame, quote
from .._support.places import module_of
from . import registry

T = TypeVar("T")

# Engines report exhausted memory as ordinary runtime errors, which only their wording tells apart.
OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "resource_exhausted", "bad_alloc")
# After one of these faults of a GPU, every call in the process fails. torch, Triton and XLA each spell them their way.
BROKEN_DEVICE = re.compile(
    r"\b(cuda|hip).*(device-side assert|error_assert|illegal.(memory|address|instruction)|misaligned.address"
    r"|launch.(failure|failed|timed out|timeout)|hardware.stack|uncorrectable)",
    re.IGNORECASE,
)
# These modules judge a function or adapt an engine. The others, such as `xp` and the walker over arguments, act for the
# user's code, and what they raise is the answer to it.
MACHINERY = re.compile(r"ruletest\.(_checks|_driver|_function|_numerics|_truth|backends\.(jax|torch)(?!\._xp))\b")
# An engine's C++ code has no frame, so its exceptions appear in the frame that called it. It does not raise these.
SLIPS = (AssertionError, AttributeError, ImportError, KeyError, NameError)
RECURRING = 20  # A function that is on the stack so many times is part of the recursion that overflowed it.


class Raised(Exception):
    """The user's function or rule raised `error`, or called `sys.exit`."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error

    @property
    def declined(self) -> bool:
        """Whether the engine or the rule says that it does not offer what was asked."""
        return isinstance(self.error, Unsupported)

    @property
    def is_deliberate(self) -> bool:
        """Whether it came from an `assert` or a `raise`, and not from an operation that went wrong."""
        return is_from_raise_statement(self.error)

    def __str__(self) -> str:
        return quote(self.error)

    def located(self) -> str:
        return blame(self.error)


class OutOfTime(Exception):
    """The time budget ended before this call."""


class DeviceLost(Exception):
    """A device broke with `error`, and nothing more can run on it in this process."""

    count: ClassVar[int] = 0  # The runner reads this to learn that its process needs replacing.

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        DeviceLost.count += 1
        self.error = error
        self.doing = self.mode = ""  # The innermost experiment that it passes through fills these in.

    def __str__(self) -> str:
        call = {"forward": "the JVP", "reverse": "the VJP"}.get(self.mode, "a call of the function")
        doing = f" ({self.doing[:1].lower()}{self.doing[1:]})" if self.doing else ""
        return f"The device broke during {call}{doing}: {blame(self.error)}"


class RankLost(DeviceLost):
    """Another process has died or has stopped answering, so no more calls can be made together."""

    def __str__(self) -> str:
        return f"Another rank has died or does not answer, which ends the check: {quote(self.error)}"


@contextmanager
def watching_device() -> Iterator[None]:
    """A device works ahead of the host, so its fault may come up in ruletest's own arithmetic too."""
    try:
        yield
    except DeviceLost:
        raise
    except Exception as error:
        if BROKEN_DEVICE.search(str(error)):
            raise DeviceLost(error) from error
        raise


def reraise_own_fault(error: BaseException) -> None:
    """Raise `InternalError` if the exception is a fault in ruletest's own code, and not the user's or the engine's."""
    if isinstance(error, InternalError):
        raise error
    if frame := _own_frame(error):
        engines = [f"{name} {registry.release(name)}" for name in registry.OLDEST if name in sys.modules]
        place = f"{module_of(frame)}.{frame.f_code.co_qualname}"
        releases = f", on {' and '.join(engines)}" if engines else ""
        raise InternalError(f"ruletest has a fault of its own in {place}{releases}: {quote(error)}") from error


@contextmanager
def own_faults() -> Iterator[None]:
    """Turn a fault in ruletest's own code into `InternalError`, and let every other exception pass."""
    try:
        yield
    except Exception as error:
        reraise_own_fault(error)
        raise


def traceback_entries(error: BaseException) -> list[TracebackType]:
    """The places that the exception passed through. It arose at the last."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def is_from_raise_statement(error: BaseException) -> bool:
    """An exception from compiled code appears at the call or the operator that led there, and not at a `raise`."""
    entries = traceback_entries(error)
    return bool(entries) and _instruction(entries[-1]) == "RAISE_VARARGS"


def _raised_in_a_call(frame: FrameType, error: BaseException) -> bool:
    """Whether the exception came out of a function that the frame called. JAX takes its frames out of a traceback."""
    entry = next(entry for entry in traceback_entries(error) if entry.tb_frame is frame)
    return _instruction(entry).startswith("CALL")


def _instruction(entry: TracebackType) -> str:
    done = [each for each in dis.get_instructions(entry.tb_frame.f_code) if each.offset <= entry.tb_lasti]
    return done[-1].opname if done else ""


def _own_frame(error: BaseException) -> FrameType | None:
    """The frame of ruletest's machinery that is to blame, if one is."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, RecursionError):  # The stack may overflow anywhere, so the recursion itself is to blame.
        depths = Counter(frame.f_code for frame in frames)
        suspects = [frame for frame in frames if depths[frame.f_code] >= RECURRING]
    elif isinstance(error, SLIPS):  # A name that is missing is the fault of the code that asked for it.
        suspects = [frame for frame in frames if frame.f_code.co_name not in ("__getattr__", "getattr")][-1:]
        suspects = [frame for frame in suspects if not _raised_in_a_call(frame, error)]
    else:
        return None
    ours = all(MACHINERY.match(module_of(frame)) for frame in suspects)
    return suspects[-1] if suspects and ours else None


@contextmanager
def guarded() -> Iterator[None]:
    """Wrap what the user's code raises inside.

    That leaves out a mistake in a spec, a fault of ruletest's, and the end of the time, the memory or the device.
    """
    try:
        yield
    except (Raised, SpecError, OutOfTime, TimeoutError, MemoryError, DeviceLost):
        raise
    except (Exception, SystemExit) as error:
        reraise_own_fault(error)
        if isinstance(error, Exception) and BROKEN_DEVICE.search(str(error)):
            raise DeviceLost(error) from error
        if isinstance(error, RuntimeError) and any(words in str(error).lower() for words in OUT_OF_MEMORY):
            raise MemoryError(str(error)) from error
        raise Raised(error) from error


def attempt(call: Callable[[], T]) -> T | Raised:
    """The result of a call that runs the user's code, or else what it raised."""
    try:
        with guarded():
            return call()
    except Raised as raised:
        return raised
