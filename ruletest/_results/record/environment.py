"""The part of a run's environment that decides its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..wording import one_line
from .model import Record


def settings(environment: Mapping[str, Any]) -> dict[str, str]:
    """Seed, level, strictness, device and the versions of ruletest, Python and each engine, by name."""
    facts = {name: str(environment[name]) for name in ("seed", "level") if name in environment}
    facts["strict setting"] = "on" if environment.get("strict") else "off"
    facts["device"] = str(environment.get("device", "default"))
    versions = environment.get("versions")
    if isinstance(versions, Mapping):
        facts |= {f"{name} version": str(version) for name, version in versions.items()}
    return facts


def disagreements(records: Iterable[Record]) -> dict[str, list[str]]:
    """The settings that have several values, with those values in the order of the records."""
    values: dict[str, dict[str, None]] = {}
    for record in records:
        for name, value in settings(record.environment).items():
            values.setdefault(one_line(name), {})[one_line(value)] = None
    return {name: list(seen) for name, seen in values.items() if len(seen) > 1}
