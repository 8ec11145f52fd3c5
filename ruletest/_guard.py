"""The one place that catches what the user's code raises. Everything above it deals with `Raised` alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from ._errors import SpecError, Unsupported, blame, quote

T = TypeVar("T")

# Engines report exhausted memory as ordinary runtime errors, which only their wording tells apart.
OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "resource_exhausted", "bad_alloc")
# After one of these faults of a GPU, every call in the process fails. torch, Triton and XLA each spell them their way.
BROKEN_DEVICE = re.compile(
    r"\b(cuda|hip).*(device-side assert|error_assert|illegal.(memory|address|instruction)|misaligned.address"
    r"|launch.(failure|failed|timed out|timeout)|hardware.stack|uncorrectable)",
    re.IGNORECASE,
)


class Raised(Exception):
    """The user's function or rule raised `error`, or called `sys.exit`."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error

    @property
    def declined(self) -> bool:
        """Whether the engine or the rule says that it does not offer what was asked."""
        return isinstance(self.error, Unsupported)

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


@contextmanager
def guarded() -> Iterator[None]:
    """Wrap what is raised inside, but for a mistake in a spec, or the end of the time, the memory or the device."""
    try:
        yield
    except (Raised, SpecError, OutOfTime, TimeoutError, MemoryError, DeviceLost):
        raise
    except (Exception, SystemExit) as error:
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
