"""Finds backends and checks through their entry points, and the backend that owns an array."""

from __future__ import annotations

import sys
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ._errors import UsageError, suggest
from ._results import CHECKS

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from ._backend import Backend

EXTRAS = ("jax", "torch")  # The engines of these shipped backends are optional.


@cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    found = {point.name: point for point in entry_points(group="ruletest.backends")}
    return dict(sorted(found.items(), key=lambda item: (item[0] != "numpy", item[0])))


@cache
def added_checks() -> dict[str, EntryPoint]:
    """The checks of other packages, by name. Nothing of theirs is imported until an entry point is loaded."""
    from importlib.metadata import entry_points

    found = {point.name: point for point in sorted(entry_points(group="ruletest.checks"), key=lambda p: p.name)}
    if taken := sorted(found.keys() & set(CHECKS)):
        raise UsageError(f"{found[taken[0]].value} is registered as the check {taken[0]!r}, which is ruletest's own.")
    return found


def check_names() -> tuple[str, ...]:
    """Every check, in the order of the table's columns."""
    return (*CHECKS, *added_checks())


def backend_names() -> list[str]:
    """Every registered backend, whether or not its engine is installed."""
    return list(_entry_points())


def is_installed(name: str) -> bool:
    return name not in EXTRAS or find_spec(name) is not None


def require(name: str) -> None:
    """Raise a `UsageError` unless the backend exists and its engine is installed. Imports no engine."""
    if name not in _entry_points():
        raise UsageError(f"There is no backend {name!r}. {suggest(name, _entry_points())}")
    if not is_installed(name):
        raise UsageError(f"The {name} backend needs {name}, which is not installed: install ruletest[{name}].")


@cache
def load(name: str) -> Backend:
    require(name)
    backend: Backend = _entry_points()[name].load()()
    return backend


def imported() -> list[Backend]:
    """The backends whose engine this process has imported. A backend is named after its engine's module."""
    return [load(name) for name in _entry_points() if sys.modules.get(name) is not None]


_OWNERS: dict[type, Backend | None] = {}


def owner(value: object) -> Backend | None:
    """The backend that the value is an array of. NumPy arrays belong to the NumPy backend."""
    kind = type(value)
    if kind not in _OWNERS:
        roots = {base.__module__.partition(".")[0] for base in kind.__mro__}
        # Ask the likely engine first, so that a plain call does not load the other backends.
        names = sorted(_entry_points(), key=lambda name: not any(root.startswith(name) for root in roots))
        candidates = (load(name) for name in names if sys.modules.get(name) is not None)
        _OWNERS[kind] = next((backend for backend in candidates if backend.owns(value)), None)
    return _OWNERS[kind]
