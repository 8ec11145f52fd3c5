"""Turns specs into items, and remembers which specs and known failures the session has met."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .._backend import registry
from .._spec import loading, running
from .._spec.language import Spec
from .._support import watchdog
from .._support.errors import SpecError, UsageError, quote, suggest
from . import files, known, project, replay, stale
from .items import SpecItem
from .settings import Settings


class Catalogue:
    item_type = SpecItem

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = settings.backend_names()
        if settings.device:
            for name in self.backends:
                _require_device(name, settings)
        self.specs: dict[str, Spec] = {}
        # This maps the real path of each loaded file to the path that pytest used.
        self._found_at: dict[Path, Path] = {}
        # For each path in a replay command, this maps the specs that it loads to the names of their files.
        self._peers: dict[str, dict[str, str]] = {}
        self._entries: dict[Path, list[known.Entry]] = {}
        self._scopes: dict[Path, Sequence[Path]] = {}  # These are the spec folders of each known-failures file.

    def items(self, parent: pytest.File, specs: Iterable[Spec]) -> list[SpecItem]:
        file = parent.path.resolve()
        if self._found_at.setdefault(file, parent.path) != parent.path:
            return []  # A link has led pytest to this file a second time.
        entries = self._entries_for(parent)
        items = []
        # A loop over a set defines specs in another order in each process, and the workers must agree on one.
        for spec in sorted(specs, key=lambda spec: (spec.line, spec.name)):
            self._enter(spec)
            spec.validate()
            of_spec = [entry for entry in entries if entry.spec == spec.name]
            for backend in self.backends:
                items += [
                    self._item(parent, spec, backend, subject, of_spec) for subject in running.subjects(spec, backend)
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
        item = self.item_type.from_parent(
            parent,
            name=f"{spec.name}[{backend}-{subject}]",
            spec=spec,
            backend=backend,
            subject=subject,
            settings=self.settings,
            entries=entries,
            marks=_marks(spec, parent),
        )
        if isinstance(parent, SpecFile):
            peers = self._peers.setdefault(parent.argument, {})
            peers[spec.name] = parent.path.name
            item.replay = partial(replay.for_spec, parent.argument, spec.name, backend, self.settings, peers)
        else:
            item.replay = partial(replay.for_test, item, self.settings)
        item.extra_keyword_matches.add(replay.keyword(spec.name))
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
            self._entries[file] = known.read(file, project.top(self.settings.root))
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
                elif entry.backend not in registry.backend_names():
                    yield stale.unmatched(
                        entry, f"No backend of that name is installed. {suggest(entry.backend, self.backends)}"
                    )
                elif entry.spec in chosen and entry.subject not in running.subjects(
                    self.specs[entry.spec], entry.backend
                ):
                    yield stale.unmatched(entry, "The spec has no such subject on that backend.")
            if unknown and self._saw_all(scope):
                elsewhere = stale.mentioned_elsewhere(
                    {entry.spec for entry in unknown}, self.settings.root, self._found_at
                )
                for entry in unknown:
                    if entry.spec not in elsewhere:
                        yield stale.unmatched(entry, f"There is no such spec. {suggest(entry.spec, self.specs)}")

    def _saw_all(self, scope: Sequence[Path]) -> bool:
        present = files.spec_files(path for path in scope if path.exists())
        return all(file in self._found_at or not files.mentions_ruletest(file) for file in present)


def _require_device(backend: str, settings: Settings) -> None:
    try:
        with registry.load(backend).on_device(settings.device):
            pass
    except UsageError as error:
        if len(settings.backend_names()) == 1:
            raise
        raise UsageError(f"{error}\nIf another backend has the device, choose that one alone.") from None


class SpecFile(pytest.Module):
    """A file that ruletest loads itself, as opposed to a test module. Being a `Module`, it can scope fixtures."""

    def __init__(self, *, catalogue: Catalogue, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.catalogue = catalogue

    @cached_property
    def argument(self) -> str:
        """How to name this file to `ruletest run`."""
        root, path = self.catalogue.settings.root, self.path.resolve()
        return "--suite" if project.is_shipped(path, root) else project.shown(path, root)

    def collect(self) -> list[SpecItem]:
        # A binding such as "mylib.ops:gelu" must load however the command was started.
        if (root := str(self.catalogue.settings.root)) not in sys.path:
            sys.path.append(root)
        try:
            specs = loading.load(self.path)
            self.obj = _module_of(self.path)
            super().collect()  # This registers the file's fixtures. Tests that it holds are not run.
            return self.catalogue.items(self, specs)
        except SystemExit as error:
            raise UsageError(f"{self.path}: The file exits while it loads ({quote(error)}).") from None
        except watchdog.TimeIsUp as error:
            raise UsageError(f"{self.path}: The file did not finish loading. {error}") from None


def _module_of(file: Path) -> ModuleType:
    """The module that `loading.load` has made of a file."""
    loaded = (module for name, module in list(sys.modules.items()) if name.startswith(loading.SPEC_MODULES))
    return next(module for module in loaded if getattr(module, "__file__", None) == str(file))


def _marks(spec: Spec, parent: pytest.File) -> list[pytest.Mark]:
    owners = [vars(spec), getattr(spec.primal, "__dict__", {})]
    if isinstance(parent, SpecFile):  # pytest applies a test module's marks itself.
        owners.append(vars(parent.obj))
    every = []
    for owner in owners:
        marks = owner.get("pytestmark", [])
        for mark in marks if isinstance(marks, list) else [marks]:
            every.append(mark.mark if isinstance(mark, pytest.MarkDecorator) else mark)
    return every


def specs_in(module: pytest.Module) -> list[Spec]:
    """The specs that a test module defines."""
    return loading.specs_of(module.obj)
