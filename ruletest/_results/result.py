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


# The order is that of the table's columns, which puts a root cause before its consequences.
# Each name is a module of `ruletest._checks`. Other packages add theirs by entry point.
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
    "training",
    "precision",
    "higher-order",
    "compiled",
)
QUICK_CHECKS = ("primal", "forward", "reverse")
HIGHEST_ORDER = 6  # Each order doubles the arguments.
EVERY_ARGUMENT = "the arguments"  # This stands for their paths where the function could not even be called.


def undecided_check(name: str) -> str:
    """What stands among the unverified paths for a check that was asked for and could not decide."""
    return f"`{name}`"


def is_undecided_check(path: str) -> bool:
    return path.startswith("`")


@dataclass(frozen=True)
class Evidence:
    """The numbers behind a result, for plots. Floats may be NaN or infinite."""

    where: str = ""  # This is the worst entry, as in "d out[2] / d x[2]".
    got: float | None = None  # The rule has this value there.
    expected: float | None = None
    bar: float | None = None  # This is the error estimate of `expected`.
    discrepancy: float | None = None  # This is |got - expected|, relative to the true derivative.
    ladder: tuple[tuple[float, float], ...] = ()  # These are steps, each with its quotient's relative error.
    leaf: str = ""  # `shape` and `wrong` describe the array at this path.
    shape: tuple[int, ...] = ()
    wrong: tuple[int, ...] = ()  # The entries at these row-major indices are shown to be wrong.
    wrong_complete: bool = False  # Every other entry was judged too.
    # The array is seen as a matrix, with its last axis as columns, and cut into at most 32 by 64 equal ranges.
    heat: tuple[tuple[float, ...], ...] = ()  # Each cell holds the size of the error there, and about 1 is right.
    heat_unit: str = ""  # This is like "times the error of plain bfloat16 code".


@dataclass(frozen=True)
class Result:
    """One check of one subject, in one mode and dtype."""

    spec: str
    backend: str
    subject: str  # This is "rule" or "native".
    check: str
    status: Status
    mode: str = ""  # This is like "forward" or "forward-over-reverse", and empty where a check has just one.
    dtype: str = ""
    example: str = ""  # This is like "random 2" or "special zero".
    reason: str = ""  # It is never empty unless the status is `pass`.
    point: str = ""  # This names the special point, if the example is one.
    count: int = 1  # The result stands for so many examples with this outcome.
    resolution: float | None = None  # This estimates the least relative error that would have shown.
    evaluations: int = 0  # The function and its rules were called so often.
    notes: tuple[str, ...] = ()
    input: str = ""  # This is the smallest input that shows a failure.
    replay: str = ""  # This command shows a failure again.
    evidence: Evidence | None = None
    raised: str = ""  # If a failure is an exception, this names its type.
    warnings: tuple[str, ...] = ()  # The numbers are right, but the rule is fragile in these ways.
    waivers: tuple[str, ...] = ()  # Each starts with the name of a waiver that the status rests on.
    differentiated: tuple[str, ...] = ()  # The first derivative in these paths is shown to be right.
    computed_in: str = ""  # That was shown in this dtype and on this device, as in "float64 on cpu".
    unverified: tuple[str, ...] = ()  # No mode and no example verified the first derivative in these paths.
    condition: str = ""  # An audited program does not meet the failure, which shows only under this condition.
    looks: str = ""  # An audit found that the failure looks intended in this way, such as "surrogate".
    declaration: str = ""  # This line of the project's settings would declare it.
