"""Tells a built-in that this release of an engine lacks from a slip in its name."""

from __future__ import annotations

from difflib import get_close_matches
from types import ModuleType

from .._backend import registry
from .._backend.protocol import Backend

NEAR = 0.8  # This similarity admits one wrong or extra letter in a short name.


def lacking(backend: Backend, owner: object, name: str | None) -> str | None:
    """The reason to skip a binding that asks a module of the engine for a name that it does not have.

    A name that nearly exists is a slip, unless the release is an old one: `erfcx` came long after `erfc`.
    """
    if not name or not isinstance(owner, ModuleType) or owner.__name__.partition(".")[0] != backend.name:
        return None
    near = get_close_matches(name, public_names(owner), cutoff=NEAR)
    if near and not registry.predates(backend.name, registry.CURRENT):
        return None
    return f"{backend.name} {backend.version} has no {owner.__name__}.{name}"


def public_names(owner: object) -> list[str]:
    return [name for name in dir(owner) if not name.startswith("_")]
