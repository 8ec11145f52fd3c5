"""Results in words. Names and exception text come from the code under test, so none of it is trusted."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from .result import Result

# This matches controls except the newline, line separators, marks that reorder text, surrogates, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
WIDTH = 120  # Lines for a terminal are wrapped at this width.
NAMED = 8  # A module has hundreds of parameters, and about this many paths fit on a line.
NAMED_IN_PROSE = 4  # More names than this would hide the rest of a sentence.
UNVERIFIED = "unverified"  # This word stands in for the status of a result that has unverified paths.


def printable(text: str, encoding: str | None = None) -> str:
    """The text with what a terminal would obey, or could not encode, spelt out as Python escapes."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n").replace("\t", "    "))
    return text.encode(encoding, "backslashreplace").decode(encoding) if encoding else text


def one_line(text: str) -> str:
    """A name, printable and unable to start a line of its own."""
    return printable(text).replace("\n", "\\n")


def wrapped(text: str, first: str = "", later: str = "  ") -> str:
    """The text in lines that fit a terminal, after these indents. No name is split."""
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=later, break_long_words=False, break_on_hyphens=False
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def listed(names: Iterable[str], most: int = NAMED) -> str:
    """The first few distinct names, and a count of the others: "a, b and 5 more"."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return one_line(", ".join(distinct[:most])) + rest


def in_prose(names: Iterable[str]) -> str:
    """For the middle of a sentence: "a, b and c". Only the first few are read, since a path costs a walk."""
    *others, last = map(one_line, islice(names, NAMED_IN_PROSE + 1))
    if len(others) == NAMED_IN_PROSE:
        last = "more"
    return f"{', '.join(others)} and {last}" if others else last


def reworded(result: Result, change: Callable[[str], str]) -> Result:
    """The result, with a change to each of its messages."""
    notes, warnings, waivers = (tuple(map(change, some)) for some in (result.notes, result.warnings, result.waivers))
    return replace(result, reason=change(result.reason), notes=notes, warnings=warnings, waivers=waivers)


def status_word(result: Result) -> str:
    return UNVERIFIED if result.unverified and not result.status.failed else str(result.status)


def variant(result: Result) -> str:
    """What tells a result from the others of its check: "reverse, float32, special zero"."""
    mode = result.mode if result.mode != result.check else ""
    example = result.example or result.point
    return one_line(", ".join(part for part in (mode, result.dtype, example) if part))


def headline(result: Result, word: str = "") -> str:
    """The status or another word, the spec, backend and check, then whatever else is needed to find the result."""
    names = ((word or result.status).upper(), result.spec, result.backend, result.check)
    subject = result.subject if result.subject != "rule" else ""
    examples = counted(result.count, "example") if result.count > 1 else ""
    detail = ", ".join(part for part in (one_line(subject), variant(result), examples) if part)
    return "  ".join(one_line(name) for name in names if name) + (f"  ({detail})" if detail else "")


def describe(result: Result, word: str = "") -> str:
    """A result as the user reads it: the headline, the reason, the notes, and how to see it again."""
    body = [result.reason, *(f"Note: {note}" for note in result.notes)]
    again = (("Smallest input", result.input), ("Replay", result.replay))
    body.append("   ".join(f"{label}: {text}" for label, text in again if text))
    lines = (line for part in body if part for line in printable(part).rstrip().split("\n"))
    return "\n".join([headline(result, word), *(f"  {line}".rstrip() for line in lines)])
