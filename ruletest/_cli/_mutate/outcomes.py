"""What became of each mutant, as plain data that can travel between processes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    SIGN = "sign"
    FACTOR = "factor of 1 + 1e-5"
    CONJUGATE = "conjugate"
    DROPPED = "argument dropped"
    ENTRY = "one entry"
    LANES = "lanes swapped"
    RESTORE = "restore skipped"
    ASSIGN = "assign for add"


class Fate(StrEnum):
    KILLED = "killed"
    SURVIVED = "survived"
    UNCHANGED = "changes nothing"


@dataclass(frozen=True)
class Outcome:
    spec: str
    backend: str
    kind: str
    mode: str
    argument: str
    fate: str
    check: str = ""  # This check killed the mutant.
    detail: str = ""  # For a survivor, this says where it differs from the rule and what the checks said there.
