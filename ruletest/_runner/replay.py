"""Commands that show a failure again, quoted so that they can be pasted at the top of the project."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence

import pytest

from .._results import Level
from . import project
from .settings import Settings, find


def keyword(spec: str) -> str:
    """A word that `-k` finds in one spec's items only. Most punctuation is an error in a `-k` expression."""
    word = re.sub(r"[^\w+.\-]", "_", spec)
    return f":{word}:"


def for_spec(where: str, spec: str, backend: str, settings: Settings, peers: Mapping[str, str]) -> str:
    """`where` is a spec file's path, or `--suite`; `peers` has the file name of each spec that it holds."""
    # -k matches any part of an item's name or file name, in any case.
    others = (f"{file} {name}[{backend}-rule-native]".lower() for name, file in peers.items() if name != spec)
    plain = (
        spec.isidentifier() and spec not in ("and", "or", "not") and not any(spec.lower() in text for text in others)
    )
    selection = spec if plain else keyword(spec)
    return _join(["ruletest", "run", where, "-k", selection, "--backend", backend, *_options("--", settings)])


def for_test(item: pytest.Item, settings: Settings | None = None) -> str:
    """With `settings` for a spec in a test module, which may need its conftest.py; without for an ordinary test."""
    _, _, name = item.nodeid.partition("::")
    file = project.shown(item.path, (settings or find(item.config.rootpath.resolve())).root)
    return _join(["pytest", f"{file}::{name}", *(_options("--ruletest-", settings) if settings else ())])


def _options(prefix: str, settings: Settings) -> list[str]:
    usual = settings.level is Level.STANDARD and settings.usual_level is Level.STANDARD
    words = [] if usual else [f"{prefix}level", str(settings.level)]
    words += [f"{prefix}device", settings.device] if settings.device else []
    flags = {"strict": settings.strict, "no-known": not settings.use_known}
    return [*words, f"{prefix}seed", str(settings.seed), *(prefix + name for name, given in flags.items() if given)]


def _join(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
