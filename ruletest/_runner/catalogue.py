"""Turns specs into items, and remembers which specs and known failures the session has met."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from .. import _registry
from .._errors import SpecError, UsageError, quote, suggest
from .._spec import loading, running
from .._spec.language import Spec
from . import files, known, replay, stale
from .items import SpecItem
from .settings import Settings


class Catalogue:
    item_type = SpecItem

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = settings.backend_names()
        self.specs: dict[str, Spec] = {}
        self.loaded: set[Path] = set()
        # For each path in a replay command, this maps the specs that it loads to the names of their files.
        self._peers: dict[str, dict[str, str]] = {}
        self._entries: dict[Path, list[known.Entry]] = {}
        self._scopes: dict[Path, Sequence[Path]] = {}  # These are the spec folders of each known-failures file.

    def items(self, parent: pytest.File, specs: Iterable[Spec]) -> list[SpecItem]:
        self.loaded.add(parent.path.resolve())
        entries = self._entries_for(parent)
        items = []
        for spec in specs:
            self._enter(spec)
            spec.validate()
            own = [entry for entry in entries if entry.spec == spec.name]
            for backend in self.backends:
                items += [
                    self._item(parent, spec, backend, subject, own) for subject in running.subjects(spec, backend)
                ]
        return items

    def _enter(self, spec: Spec) -> None:
        other = self.specs.setdefault(spec.name, spec)
        if (Path(other.file).resolve(), other.line) != (Path(spec.file).resolve(), spec.line):
            problem = f"There is already a spec named {spec.name!r}, at {other.file}:{other.line}."
            raise SpecError(problem, "Rename one of them: results are filed by name.", spec.file, spec.line)

    def _item(
        self, parent: pytest.File, spec: Spec, backend: str, subject: str, entries: list[known.Entry]
    ) -> SpecItem:
        name = f"{spec.name}[{backend}-{subject}]"
        item = self.item_type.from_parent(
            parent,
            name=name,
            # The id that pytest derives from a name with brackets does not match the one in its --lf cache.
            nodeid=f"{parent.nodeid}::{name}",
            spec=spec,
            backend=backend,
            subject=subject,
            settings=self.settings,
            entries=entries,
        )
        if isinstance(parent, SpecFile):
            peers = self._peers.setdefault(parent.argument, {})
            peers[spec.name] = parent.path.name
            item.replay = partial(replay.for_spec, parent.argument, spec.name, backend, self.settings, peers)
        else:
            item.replay = partial(replay.for_test, item, self.settings)
        item.extra_keyword_matches.add(replay.keyword(spec.name))
        owners = [vars(spec), getattr(spec.primal, "__dict__", {})]
        if isinstance(parent, SpecFile):  # pytest applies a test module's marks itself.
            owners.append(getattr(spec.primal, "__globals__", {}))
        for owner in owners:
            marks = owner.get("pytestmark", [])
            for mark in marks if isinstance(marks, list) else [marks]:
                item.own_markers.append(mark.mark if isinstance(mark, pytest.MarkDecorator) else mark)
        return item

    def _entries_for(self, parent: pytest.File) -> list[known.Entry]:
        if not self.settings.use_known:
            return []
        scopes: dict[Path, Sequence[Path]] = dict.fromkeys(self.settings.known, self.settings.folders)
        if isinstance(parent, SpecFile):
            folder = parent.path.resolve().parent
            for home in {folder, files.suite()} if folder.is_relative_to(files.suite()) else {folder}:
                scopes |= dict.fromkeys(sorted((home / known.FOLDER).glob("*.toml")), (home,))
        for file in scopes.keys() - self._entries.keys():
            self._entries[file] = known.read(file)
        self._scopes |= scopes
        return [entry for file in scopes for entry in self._entries[file]]

    def unmatched(self, selected: Sequence[SpecItem]) -> Iterator[str]:
        """Notices on the known failures that no item could match, whatever its results."""
        chosen = {item.spec.name for item in selected}
        for file, scope in self._scopes.items():
            unknown = []
            for entry in self._entries[file]:
                if entry.spec not in self.specs:
                    unknown.append(entry)
                elif entry.backend not in _registry.backend_names():
                    yield stale.unmatched(
                        entry, f"No backend of that name is installed. {suggest(entry.backend, self.backends)}"
                    )
                elif entry.spec in chosen and entry.subject not in running.subjects(
                    self.specs[entry.spec], entry.backend
                ):
                    yield stale.unmatched(entry, "The spec has no such subject on that backend.")
            if unknown and self._saw_all(scope):
                elsewhere = stale.mentioned_elsewhere(
                    {entry.spec for entry in unknown}, self.settings.root, self.loaded
                )
                for entry in unknown:
                    if entry.spec not in elsewhere:
                        yield stale.unmatched(entry, f"There is no such spec. {suggest(entry.spec, self.specs)}")

    def _saw_all(self, scope: Sequence[Path]) -> bool:
        present = files.spec_files(path for path in scope if path.exists())
        return all(file in self.loaded or not files.imports_ruletest(file) for file in present)


class SpecFile(pytest.File):
    """A file that ruletest loads itself, as opposed to a test module."""

    def __init__(self, *, catalogue: Catalogue, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.catalogue = catalogue

    @cached_property
    def argument(self) -> str:
        """How to name this file to `ruletest run`."""
        cwd, path = self.config.invocation_params.dir.resolve(), self.path.resolve()
        if path.is_relative_to(files.suite()) and not files.suite().parent.samefile(cwd):
            return "--suite"
        return files.shown(path, cwd)

    def collect(self) -> list[SpecItem]:
        settings = self.catalogue.settings
        # A binding such as "mylib.ops:gelu" must load however the command was started.
        sys.path.extend(path for path in map(str, (*settings.pythonpath, settings.root)) if path not in sys.path)
        try:
            return self.catalogue.items(self, loading.load(self.path))
        except SystemExit as error:
            raise UsageError(f"{self.path}: The file exits while it loads ({quote(error)}).") from None


def specs_in(module: pytest.Module) -> list[Spec]:
    """The specs that a test module defines."""
    return loading.specs_of(module.obj)
