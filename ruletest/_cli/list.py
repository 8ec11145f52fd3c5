"""List the specs, with their arguments and their subjects on each backend.

A word in place of a path finds specs by name or description, and shows how to call and import each.
Without a path, `ruletest list rope` searches the shipped suite. This loads and validates the specs, and runs none.
"""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._support.errors import UsageError, suggest
from . import _selection
from ._console import Exit, say

if TYPE_CHECKING:
    from .._runner.items import SpecItem
    from .._spec.language import Spec


def configure(parser: ArgumentParser) -> None:
    _selection.add_selection(parser, "backend", "shard")


class _Listing:
    def __init__(self) -> None:
        self.items: list[SpecItem] = []

    def pytest_collection_finish(self, session: Any) -> None:
        self.items += session.items


def main(arguments: Namespace) -> int:
    from .._runner import launch
    from .._spec.describing import mentions

    words = [word for word in arguments.paths if re.fullmatch(r"\w[\w -]*", word) and not os.path.lexists(word)]
    arguments.paths = [path for path in arguments.paths if path not in words]
    arguments.suite |= bool(words) and not arguments.paths
    request = replace(_selection.request(arguments), extra=["--collect-only"])
    listing = _Listing()
    collector = launch.run(request, plugins=[listing])
    _selection.raise_mistakes(collector)
    if collector.cancelled:
        return Exit.INTERRUPTED
    if not listing.items:
        raise UsageError(f"There is nothing to list: {_selection.why_empty(request, collector)}")

    items = [item for item in listing.items if all(mentions(item.spec, word) for word in words)]
    if not items:
        hint = suggest(words[0], {item.spec.name for item in listing.items})
        raise UsageError(f"No spec mentions {' and '.join(map(repr, words))}, and there is no such path. {hint}")
    subjects: dict[Spec, dict[str, list[str]]] = {}
    for item in items:
        subjects.setdefault(item.spec, {}).setdefault(item.backend, []).append(item.subject)
    if words:
        say("\n\n".join(map(_entry, sorted(subjects, key=lambda spec: not all(word in spec.name for word in words)))))
    else:
        say(_table(subjects, request.settings.backend_names(), arguments.suite))
    say(f"\nSpecs: {len(subjects)}. Items: {len(items)}.")
    for notice in (
        *collector.notices,
        *(notice for inventory in collector.inventories for notice in inventory["notices"]),
    ):
        say(notice)
    return Exit.OK


def _place(spec: Spec, suite: bool) -> str:
    from .._runner import files

    file = Path(spec.file).resolve()
    return f"{file.name if suite and file.is_relative_to(files.suite()) else files.shown(file)}:{spec.line}"


def _table(subjects: dict[Spec, dict[str, list[str]]], backends: Sequence[str], suite: bool) -> str:
    from tabulate import tabulate

    from .._spec.describing import signature

    rows = [
        [
            spec.name,
            *(", ".join(by_backend.get(name, ["-"])) for name in backends),
            signature(spec, ""),
            _place(spec, suite),
        ]
        for spec, by_backend in subjects.items()
    ]
    return tabulate(rows, ["spec", *backends, "arguments", "defined at"], disable_numparse=True)


def _entry(spec: Spec) -> str:
    from .._runner import files
    from .._spec import describing

    file = Path(spec.file).resolve()
    shipped = f"from ruletest.specs.{file.stem} import {describing.variable(spec)}"
    lines = [describing.summary(spec), *(f"{name}: {values}" for name, values in describing.arguments(spec))]
    lines.append(shipped if file.parent == files.suite() else _place(spec, suite=False))
    return "\n    ".join([describing.signature(spec), *filter(None, lines)])
