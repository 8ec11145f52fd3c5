"""Diverts every call of an engine's own checker, under whatever name it was imported, and whenever.

The function object itself gets other code, so a name that was bound earlier is diverted too. An engine that is not yet
imported is left so, since a conftest.py may still set the variables that it reads on import.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, update_wrapper
from importlib import import_module
from types import FunctionType
from typing import Any

from .._support.importing import after_import
from .requests import ORIGINALS

# It is called with the function's name, the function as it was, and the call's arguments and keyword arguments.
Handler = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def diverted(handler: Handler) -> Iterator[None]:
    with ExitStack() as undo:

        def divert(name: str, module: str) -> None:
            undo.enter_context(_swapped(getattr(import_module(module), name), partial(handler, name)))

        for name, original in ORIGINALS.items():
            undo.enter_context(after_import(original.backend, partial(divert, name, original.module)))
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
