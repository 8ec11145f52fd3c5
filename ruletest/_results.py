"""What a check found, as plain data. Imports nothing heavy: the plugin and the reports build on it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """The outcome of one check."""

    PASS = "pass"
    FAIL = "fail"
    KNOWN = "known"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    ERROR = "error"

    @property
    def failed(self) -> bool:
        return self in (Status.FAIL, Status.ERROR)


class Verdict(StrEnum):
    """The outcome of a whole examination."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Level(StrEnum):
    """How much is checked."""

    QUICK = "quick"
    STANDARD = "standard"
    DEEP = "deep"


# In the order of the table's columns, which puts a root cause before its consequences.
# Each name is a module of `ruletest._checks`.
CHECKS = (
    "primal",
    "mutation",
    "forward",
    "reverse",
    "adjoint",
    "linearity",
    "chunks",
    "restore",
    "accumulate",
    "graph",
    "layout",
    "repeat",
    "precision",
    "higher-order",
    "compiled",
)
QUICK_CHECKS = ("primal", "forward", "reverse")


def checks_at(level: Level) -> tuple[str, ...]:
    return QUICK_CHECKS if level is Level.QUICK else CHECKS


@dataclass(frozen=True)
class Evidence:
    """The numbers behind a result, for plots. Floats may be NaN or infinite."""

    where: str = ""  # the worst entry, as in "d out[2] / d x[2]"
    got: float | None = None  # the rule's value there
    expected: float | None = None
    bar: float | None = None  # the error bar of `expected`
    discrepancy: float | None = None  # |got - expected| over the leaf's largest true entry
    ladder: tuple[tuple[float, float], ...] = ()  # (step, the difference quotient's relative error), long to short
    leaf: str = ""  # the path of the array that `shape` and `wrong` describe
    shape: tuple[int, ...] = ()
    wrong: tuple[int, ...] = ()  # row-major indices of entries shown to be wrong
    wrong_complete: bool = False  # whether every other entry was judged too


@dataclass(frozen=True)
class Result:
    """One check of one subject, in one mode and dtype."""

    spec: str
    backend: str
    subject: str  # "rule" or "native"
    check: str
    status: Status
    mode: str = ""  # "forward", "reverse", "forward-over-reverse", ...; empty where a check has just one
    dtype: str = ""
    example: str = ""  # which example, as in "random 2" or "special zero"
    reason: str = ""  # one or more lines; never empty unless the status is `pass`
    point: str = ""  # the special point's name, if the example is one
    count: int = 1  # how many examples with this outcome the result stands for
    resolution: float | None = None  # of a pass: the smallest relative error that would have failed
    evaluations: int = 0  # calls of the function and its rules
    notes: tuple[str, ...] = ()
    input: str = ""  # of a failure: the smallest input, printed
    replay: str = ""  # of a failure: a command that shows it again
    evidence: Evidence | None = None
