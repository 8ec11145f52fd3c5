"""Diverts every call of an engine's own checker, under whatever name it was imported, and whenever.

The function object itself gets other code, so a name that was bound earlier is diverted too. An engine that is not yet
imported is left so, since a conftest.py may still set the variables that it reads on import.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, update_wrapper
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from .requests import ORIGINALS

# It is called with the function's name, the function as it was, and the call's arguments and keyword arguments.
Handler = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def diverted(handler: Handler) -> Iterator[None]:
    with ExitStack() as undo:

        def divert(module: ModuleType) -> None:
            for name in (name for name, original in ORIGINALS.items() if original.module == module.__name__):
                undo.enter_context(_swapped(getattr(module, name), partial(handler, name)))

        modules = {original.module for original in ORIGINALS.values()}
        for name in modules & sys.modules.keys():
            divert(sys.modules[name])
        sys.meta_path.insert(0, finder := _AfterImport(modules, divert))
        undo.callback(sys.meta_path.remove, finder)
        yield


def _diversion(*args: Any, _handler: Any, **kwargs: Any) -> Any:
    """This code runs with the engine's globals, so it names none."""
    __tracebackhide__ = True
    return _handler(args, kwargs)


@contextmanager
def _swapped(function: FunctionType, handler: Callable[..., Any]) -> Iterator[None]:
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    original.__annotations__ = function.__annotations__
    function.__code__, function.__defaults__ = _diversion.__code__, None
    function.__kwdefaults__ = {"_handler": partial(handler, original)}
    update_wrapper(function, original, assigned=())  # `inspect.signature` follows this to the original.
    try:
        yield
    finally:
        function.__code__, function.__defaults__ = original.__code__, original.__defaults__
        function.__kwdefaults__ = original.__kwdefaults__
        del vars(function)["__wrapped__"]


class _AfterImport(MetaPathFinder):
    """Calls back with each of these modules as soon as it has run."""

    def __init__(self, names: set[str], callback: Callable[[ModuleType], None]) -> None:
        self._names, self._callback = names, callback

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._names else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_call_back(module: ModuleType) -> None:
                run(module)
                self._callback(module)

            vars(spec.loader)["exec_module"] = run_and_call_back
        return spec
