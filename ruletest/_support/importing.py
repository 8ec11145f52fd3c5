"""Acts when a program imports a module. Importing it ahead would defeat the settings that the program makes first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


@contextmanager
def after_import(name: str, act: Callable[[], object]) -> Iterator[None]:
    """Act once the module is imported, which may be at once."""
    if sys.modules.get(name) is not None:
        act()
        yield
        return
    sys.meta_path.insert(0, finder := _Finder(name, act))
    try:
        yield
    finally:
        finder.name = ""
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, name: str, act: Callable[[], object]) -> None:
        self.name, self.act, self._searching = name, act, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, self)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, finder: _Finder) -> None:
        self._spec, self._finder = spec, finder
        self._own: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._own
        self._own.exec_module(module)
        if self._finder.name:
            self._finder.name = ""
            self._finder.act()
