"""Finds backends and checks through their entry points, and the backend that owns an array."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .._results.result import CHECKS
from .._support.errors import UsageError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from .protocol import Backend

# The engines of these shipped backends are optional. These are their oldest releases that work, as in pyproject.toml.
OLDEST = {"jax": "0.6.2", "torch": "2.6"}
# The shipped suite was written on these releases, so a built-in that it names may be missing from an earlier one.
CURRENT = {"jax": "0.10.2", "torch": "2.13.0"}


class EngineTooOld(UsageError):
    """The engine is installed, but in a release that its backend does not run on."""


@cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    points = {point.name: point for point in entry_points(group="ruletest.backends")}
    return dict(sorted(points.items(), key=lambda item: (item[0] != "numpy", item[0])))


@cache
def added_checks() -> dict[str, EntryPoint]:
    """The checks of other packages, by name. Nothing of theirs is imported until an entry point is loaded."""
    from importlib.metadata import entry_points

    points = {point.name: point for point in sorted(entry_points(group="ruletest.checks"), key=lambda p: p.name)}
    if taken := sorted(points.keys() & set(CHECKS)):
        raise UsageError(f"{points[taken[0]].value} is registered as the check {taken[0]!r}, which is ruletest's own.")
    return points


def check_names() -> tuple[str, ...]:
    """Every check, in the order of the table's columns."""
    return (*CHECKS, *added_checks())


def backend_names() -> list[str]:
    """Every registered backend, whether or not its engine is installed."""
    return list(_entry_points())


def is_installed(name: str) -> bool:
    return name not in OLDEST or find_spec(name) is not None


def release(name: str) -> str | None:
    """An engine's version, without importing it. None if it does not say."""
    from importlib.metadata import distributions

    if (module := sys.modules.get(name)) is not None:
        return getattr(module, "__version__", None)
    return next((package.version for package in distributions(name=name)), None)


def predates(name: str, releases: Mapping[str, str]) -> bool:
    """Whether an engine is older than its release in the table. A nightly build counts as its release."""
    installed = release(name) if name in releases else None
    return installed is not None and _numbers(installed) < _numbers(releases[name])


def is_within(version: str, releases: str) -> bool:
    """Whether a version is in a range such as "<2.14". A nightly build counts as its release."""
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return not releases or SpecifierSet(releases).contains(Version(version).base_version, prereleases=True)
    except InvalidVersion:
        return False


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]


def require(name: str) -> None:
    """Raise a `UsageError` unless the backend exists and a release that it runs on is installed. Imports no engine."""
    if name not in _entry_points():
        raise UsageError(f"There is no backend {name!r}. {suggest(name, _entry_points())}")
    if not is_installed(name):
        raise UsageError(f"The {name} backend needs {name}, which is not installed: install ruletest[{name}].")
    if predates(name, OLDEST):
        installed, oldest = release(name), OLDEST[name]
        raise EngineTooOld(f"{name} {installed} is older than ruletest supports: it needs {name} {oldest} or later.")


_LOADED: dict[str, Backend] = {}


def load(name: str) -> Backend:
    if name not in _LOADED:
        require(name)
        _LOADED.setdefault(name, _entry_points()[name].load()())
    return _LOADED[name]


def imported() -> list[Backend]:
    """The backends whose engine this process has imported. A backend is named after its engine's module."""
    return [load(name) for name in _entry_points() if _is_in_use(name)]


def _is_in_use(name: str) -> bool:
    """An engine that is too old stays out of the way until one of its own arrays is met."""
    return sys.modules.get(name) is not None and (name in _LOADED or not predates(name, OLDEST))


_OWNERS: dict[type, Backend | None] = {}


def owner(value: object) -> Backend | None:
    """The backend that the value is an array of. NumPy arrays belong to the NumPy backend."""
    kind = type(value)
    if kind not in _OWNERS:
        roots = {base.__module__.partition(".")[0] for base in kind.__mro__}
        # Ask the likely engine first, so that a plain call does not load the other backends.
        likely = [name for name in _entry_points() if any(root.startswith(name) for root in roots)]
        names = [name for name in likely if sys.modules.get(name) is not None]
        candidates = map(load, [*names, *filter(_is_in_use, _entry_points())])
        _OWNERS[kind] = next((backend for backend in candidates if backend.owns(value)), None)
    return _OWNERS[kind]
