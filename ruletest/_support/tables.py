"""Reads TOML files, and explains the mistakes in them."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .errors import UsageError, suggest

T = TypeVar("T")
KINDS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}
# The plugin loads in every project, so invalid TOML is reported only if the file seems to configure ruletest.
_MENTION = re.compile(r"""^[\s\[]*(tool\s*\.\s*)?["']?ruletest["']?\s*[\].=]""", re.MULTILINE | re.IGNORECASE)


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, which may have a byte-order mark and any line ending."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: This is not UTF-8 text. Save the file as UTF-8.") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line is shown by its repr, so that an invisible character such as a no-break space can be seen.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise UsageError(f"{path} is not valid TOML: {error}." + (f"\n  {line!r}" if line else "")) from None


def project_file(start: Path) -> Path | None:
    """The nearest pyproject.toml, up to the top of the repository."""
    for folder in (start, *start.parents):
        if (folder / "pyproject.toml").is_file():
            return folder / "pyproject.toml"
        if (folder / ".git").exists():
            break
    return None


def document_of(file: Path) -> dict[str, Any]:
    """The contents of a pyproject.toml."""
    text = read_text(file)
    try:
        return parse_toml(text, file)
    except UsageError:
        if _MENTION.search(text):
            raise
        return {}


@dataclass(frozen=True)
class Table:
    """A TOML table whose getters check what they return."""

    values: Mapping[str, Any]
    place: str  # Every message starts with this.

    def mistake(self, problem: str) -> UsageError:
        return UsageError(f"{self.place}: {problem}")

    def expect(self, required: Collection[str] = (), optional: Collection[str] = ()) -> None:
        for key in self.values:
            if key not in required and key not in optional:
                raise self.mistake(f"There is no key {key!r}. {suggest(key, [*required, *optional])}")
        for key in required:
            if key not in self.values:
                raise self.mistake(f"The key {key!r} is missing.")

    def get(self, key: str, kind: type[T], default: T) -> T:
        value = self.values.get(key, default)
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind:
            raise self.mistake(f"{key} must be {KINDS[kind]}, not {value!r}.")
        return value

    def word(self, key: str, choices: Collection[str], default: str = "") -> str:
        return self._among(key, self.get(key, str, default), choices)

    def words(self, key: str, choices: Collection[str] | None = None) -> tuple[str, ...]:
        """One string or a list of them; none if the key is absent."""
        if key not in self.values:
            return ()
        value = self.values[key]
        words = value if isinstance(value, list) else [value]
        if not words or not all(isinstance(word, str) for word in words):
            raise self.mistake(f"{key} must be a string or a non-empty list of strings, not {value!r}.")
        return tuple(word if choices is None else self._among(key, word, choices) for word in dict.fromkeys(words))

    def _among(self, key: str, word: str, choices: Collection[str]) -> str:
        if word not in choices:
            raise self.mistake(f"There is no {key.removesuffix('s')} {word!r}. {suggest(word, choices)}")
        return word
