"""The checks. Each is one module with a `CHECK`, and the modules whose names start with `_` are what they share."""

from functools import cache
from importlib import import_module

from .._backend import registry
from .._results.result import CHECKS, Level
from .._support.errors import UsageError
from ._check import Check, Experiment, Holds, Outcome, Vacuous, Violation
from ._target import Target

__all__ = ["Check", "Experiment", "Holds", "Outcome", "Target", "Vacuous", "Violation", "checks_at", "load"]


@cache
def load(name: str) -> Check:
    if name in CHECKS:
        check: Check = import_module(f".{name.replace('-', '_')}", __name__).CHECK
        return check
    point = registry.added_checks()[name]
    if not isinstance(check := point.load(), Check) or check.name != name:
        raise UsageError(
            f"{point.value} is registered as a check, so it must be a ruletest.extend.Check named {name!r}."
        )
    return check


def checks_at(level: Level) -> tuple[str, ...]:
    """The names of the checks that run at a level."""
    levels = list(Level)
    return tuple(name for name in registry.check_names() if levels.index(load(name).level) <= levels.index(level))
