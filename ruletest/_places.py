"""Where in a spec file something was written, for messages that point there."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from ._errors import SpecError


class Place(NamedTuple):
    file: str
    line: int

    def mistake(self, problem: str, remedy: str) -> SpecError:
        return SpecError(problem, remedy, self.file, self.line)


def is_ours(frame: FrameType) -> bool:
    """Whether the frame runs ruletest's own code. The shipped specs count as a user's."""
    module = str(frame.f_globals.get("__name__", ""))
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
