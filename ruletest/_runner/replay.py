"""Commands that show a failure again, quoted so that they can be pasted at the top of the project."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pytest

from .._results.result import Level
from .._support.places import command_line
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
    return command_line(["ruletest", "run", where, "-k", selection, "--backend", backend, *_options("--", settings)])


def for_test(item: pytest.Item, settings: Settings | None = None) -> str:
    """With `settings` for a spec in a test module, which may need its conftest.py; without for an ordinary test."""
    _, _, name = item.nodeid.partition("::")
    file = project.shown(item.path, (settings or find(item.config.rootpath.resolve())).root)
    return command_line(["pytest", f"{file}::{name}", *(_options("--ruletest-", settings) if settings else ())])


def for_audit(config: pytest.Config, settings: Settings, test: str) -> str:
    """The test that made a call, or without one the whole session, under the same audit."""
    words = [project.shown_id(test, config.rootpath, settings.root)] if test else []
    for name, value in vars(config.option).items():
        if name.startswith("ruletest_audit") and value:
            words += [f"--{name.replace('_', '-')}", ",".join(value) if isinstance(value, list) else str(value)]
    return command_line(["pytest", *words, *_options("--ruletest-", settings)])


def _options(prefix: str, settings: Settings) -> list[str]:
    usual = settings.level is Level.STANDARD and settings.usual_level is Level.STANDARD
    words = [] if usual else [f"{prefix}level", str(settings.level)]
    if settings.device:
        words += [f"{prefix}device", settings.device]
    flags = {"strict": settings.strict, "no-known": not settings.use_known}
    return [*words, f"{prefix}seed", str(settings.seed), *(prefix + name for name, given in flags.items() if given)]
