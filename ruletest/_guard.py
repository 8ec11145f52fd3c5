"""The one place that catches what the user's code raises. Everything above it deals with `Raised` alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ._errors import SpecError, Unsupported, blame, quote

T = TypeVar("T")

# Engines report exhausted memory as ordinary runtime errors, which only their wording tells apart.
OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "resource_exhausted", "bad_alloc")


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


@contextmanager
def guarded() -> Iterator[None]:
    """Wrap what is raised inside, but for a mistake in a spec or a lack of time or memory, which are not the rule's."""
    try:
        yield
    except (Raised, SpecError, OutOfTime, TimeoutError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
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
