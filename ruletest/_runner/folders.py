"""Makes plain pytest find the same spec files as the command line."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

import pytest

from . import files
from .settings import Settings

# By default pytest does not enter folders with these names, nor hidden ones.
_SKIPPED_BY_PYTEST = ("build", "dist", "node_modules", "venv")


class SpecFolders:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config, self.settings = config, settings
        self._entered: list[Path] = []  # pytest would have skipped these folders, and enters them for specs alone.

    def hold(self, file: Path) -> bool:
        """Whether the file is a spec file."""
        return file.suffix == ".py" and bool(self._files) and files.real(file) in self._files

    def ignores(self, path: Path, by_pytest: bool | None) -> bool | None:
        """Whether pytest should leave out a path, given what it would do by itself."""
        by_name = by_pytest and (path.name in _SKIPPED_BY_PYTEST or path.name.startswith("."))
        if by_name and self._leads_to_specs(path) and not self._is_excluded_by_user(path):
            self._entered.append(path)
            return False
        if not by_pytest and any(map(path.is_relative_to, self._entered)) and not self._leads_to_specs(path):
            return True
        return by_pytest

    def _leads_to_specs(self, path: Path) -> bool:
        target = files.real(path)
        return any(file.is_relative_to(target) for file in self._files)

    def _is_excluded_by_user(self, path: Path) -> bool:
        return str(path) in map(os.path.abspath, self.config.getoption("ignore") or ())

    @cached_property
    def _files(self) -> set[Path]:
        settings = self.settings
        folders = [path for path in settings.folders if path.is_dir()]
        # In a project that does not use ruletest, a folder with the default name is about something else.
        sources = (file for folder in folders for file in files.python_files(folder))
        if not settings.configured and not any(map(files.mentions_ruletest, sources)):
            return set()
        return set(files.spec_files(path for path in settings.folders if path.is_dir() or path.suffix == ".py"))
