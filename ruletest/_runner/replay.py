"""Commands that show a failure again, quoted so that they can be pasted."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

import pytest

from .._results import Level
from .files import shown
from .settings import Settings


def for_spec(where: str, spec: str, backend: str, settings: Settings) -> str:
    """`where` is a spec file's path, or `--suite`."""
    words = ["ruletest", "run", where]
    # -k takes an expression, in which a few words are operators and most punctuation is an error.
    if name := max(re.findall(r"[\w:+.\-]+", spec), key=len, default=""):
        words += ["-k", f"{name}[" if name == spec and name in ("and", "or", "not") else name]
    return _join([*words, "--backend", backend, *_options("--", settings)])


def for_test(item: pytest.Item, settings: Settings | None = None) -> str:
    """With `settings` for a spec in a test module, which may need its conftest.py; without for an ordinary test."""
    _, _, name = item.nodeid.partition("::")
    file = shown(item.path, item.config.invocation_params.dir)
    return _join(["pytest", f"{file}::{name}", *(_options("--ruletest-", settings) if settings else ())])


def _options(prefix: str, settings: Settings) -> list[str]:
    usual = settings.level is Level.STANDARD and settings.usual_level is Level.STANDARD
    words = [] if usual else [f"{prefix}level", str(settings.level)]
    return [*words, f"{prefix}seed", str(settings.seed), *([] if settings.use_known else [f"{prefix}no-known"])]


def _join(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
