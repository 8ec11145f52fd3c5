"""The exceptions that ruletest raises on purpose, and how it words other people's."""

from __future__ import annotations

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

QUOTE_LENGTH = 300  # This holds an engine's first sentences, and still fits in a table.


class UsageError(ValueError):
    """The request cannot be carried out. The message names the cause and needs no traceback."""


class SpecError(UsageError):
    """A mistake in a spec: one message with file, line and remedy."""

    def __init__(self, problem: str, remedy: str = "", file: str = "", line: int = 0) -> None:
        super().__init__(problem, remedy, file, line)
        self.problem, self.remedy, self.file, self.line = problem, remedy, file, line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.problem}" + (f"\n  {self.remedy}" if self.remedy else "")


class InternalError(Exception):
    """ruletest itself went wrong, or does not work on this release of an engine. It says nothing about the rule."""


class Unsupported(NotImplementedError):
    """The engine or the rule does not offer this mode. A check reports it as `skipped`."""


class Misshapen(Exception):
    """A result whose count, shape or kind does not fit."""


class Untestable(Exception):
    """Nothing can be checked at these arguments, and the message says why."""


def shortened(line: str, length: int) -> str:
    """The line, cut between two words if it is too long. Only a huge word, such as raw data, is cut itself."""
    if len(line) <= length:
        return line
    start = line[: length - len(" ...")]
    space = start.rfind(" ", length // 2)
    return f"{start[:space] if space > 0 else start} ..."


def quote(error: BaseException) -> str:
    """An exception on one line."""
    text = shortened(" ".join(str(error).split()), QUOTE_LENGTH)
    return text if isinstance(error, Unsupported | InternalError) else f"{type(error).__name__}: {text}"


def blame(error: BaseException) -> str:
    """An exception, and on a second line the last place in the user's code that it passed through."""
    if isinstance(error, InternalError):
        return str(error)
    ours = Path(__file__).parents[1]
    libraries = ours, ours.parent / "backends", Path(traceback.__file__).parent  # A checkout has the second.
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if frame.line and "site-packages" not in file.parts and not any(map(file.is_relative_to, libraries)):
            return f"{quote(error)}\nat {file}:{frame.lineno}, in {frame.name}: {frame.line}"
    return quote(error)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them where none is near."""
    known = sorted(choices)
    if near := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
