"""List the specs, with their subjects on each backend.

This loads and validates the specs, and runs none.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import UsageError
from . import _selection
from ._console import Exit, say

if TYPE_CHECKING:
    from .._runner.items import SpecItem


def configure(parser: ArgumentParser) -> None:
    _selection.add_selection(parser, "backend", "shard")


class _Listing:
    def __init__(self) -> None:
        self.items: list[SpecItem] = []

    def pytest_collection_finish(self, session: Any) -> None:
        self.items += session.items


def main(arguments: Namespace) -> int:
    from tabulate import tabulate

    from .._runner import files, launch

    request = replace(_selection.request(arguments), extra=["--collect-only"])
    listing = _Listing()
    collector = launch.run(request, plugins=[listing])
    _selection.raise_mistakes(collector)
    if collector.cancelled:
        return Exit.INTERRUPTED
    if not listing.items:
        raise UsageError(f"There is nothing to list: {_selection.why_empty(request, collector)}")

    backends = request.settings.backend_names()
    subjects: dict[tuple[str, str], dict[str, list[str]]] = {}
    for item in listing.items:
        file = Path(item.spec.file).resolve()
        shipped = arguments.suite and file.is_relative_to(files.suite())
        place = f"{file.name if shipped else files.shown(file)}:{item.spec.line}"
        subjects.setdefault((item.spec.name, place), {}).setdefault(item.backend, []).append(item.subject)
    rows = [
        [name, *(", ".join(found.get(backend, ["-"])) for backend in backends), place]
        for (name, place), found in subjects.items()
    ]
    say(tabulate(rows, ["spec", *backends, "defined at"], disable_numparse=True))
    say(f"\nSpecs: {len(rows)}. Items: {len(listing.items)}.")
    for notice in (
        *collector.notices,
        *(notice for inventory in collector.inventories for notice in inventory["notices"]),
    ):
        say(notice)
    return Exit.OK
