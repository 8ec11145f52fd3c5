"""What a check is, and what it can yield. A check knows nothing of engines, exceptions or statuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .._function import Evaluator, Mode
from .._results.result import Level
from .._truth import Comparison, by_itself
from .._truth.base import OTHER_FUNCTION
from .._truth.finite_differences import has_slopes_to_show
from ._target import Target


@dataclass(frozen=True)
class Violation:
    """A fault that takes words and no numbers, such as an overwritten argument."""

    words: str
    fragile: bool = False  # Training would still see the right numbers, so this is a warning.


@dataclass(frozen=True)
class Holds:
    """The check looked for a violation and found none."""

    note: str = ""


@dataclass(frozen=True)
class Vacuous:
    """Nothing could fail here."""

    reason: str


@dataclass(frozen=True)
class Experiment:
    """A part of a check that the rule may refuse without ending the rest."""

    run: Callable[[], Iterable[Outcome]]
    doing: str = ""  # A message says that this "raises", as in "a chunk".
    # The outcomes are filed under this mode and dtype, and by default under the enclosing ones.
    mode: str | None = None
    dtype: str | None = None
    plain: bool = False  # Ordinary use does the same, so an exception is a failure.
    fragile: bool = False  # Some training does the same, so an exception is a warning.
    optional: bool = False  # The rule may refuse it even if the check is required.


def warning(comparison: Comparison, cause: str = "") -> Comparison | Violation:
    """The comparison, in which a fault is no more than a warning."""
    if not comparison.fault:
        return comparison
    return Violation(f"{cause} {comparison.fault.splitlines()[0]}".strip(), fragile=True)


Outcome = Comparison | Violation | Holds | Vacuous | Experiment


def of_other_function(target: Target, failure: Comparison, route: Evaluator, mode: Mode, label: str = "") -> Outcome:
    """The outcome for a failure that may only show that the route computes another function than the plain call.

    At first the failure stands, and names the waiver. On the waiver's second run, the route is judged by itself.
    """
    if not target.routes_differ:
        return failure.naming(OTHER_FUNCTION)
    if not has_slopes_to_show(route):
        return Vacuous(f"another route computes another function, too large to difference in {route.dtype}")
    return by_itself(target.holding(route), mode).under(label)


def of_other_draws(target: Target, failure: Comparison, label: str) -> Outcome:
    """The same for a route that has no derivative of its own to judge."""
    skipped = Vacuous(f"{label} the function draws other random numbers")
    return skipped if target.routes_differ else failure.naming(OTHER_FUNCTION)


@dataclass(frozen=True)
class Check:
    """`run` is called once, and then `each_mode` for every mode that the rule offers."""

    name: str
    run: Callable[[Target], Iterable[Outcome]] | None = None
    each_mode: Callable[[Target, Mode], Iterable[Outcome]] | None = None
    level: Level = Level.STANDARD  # It runs at this level and the deeper ones.
    needs: Callable[[Target], str | None] = lambda target: None  # This says why it cannot run, if it cannot.
    after: tuple[str, ...] = ()  # It runs after these checks, and a failure of theirs in a mode makes it moot there.
    doing: str = ""  # A message says that this "raises", as in "another cotangent".
    compares_routes: bool = False  # It compares two routes to one derivative, which may break a tie differently.
