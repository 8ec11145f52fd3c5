"""Native bindings: an engine's own implementation of a spec, imported when it is first run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from .. import _registry
from .._backend import Backend
from .._calling import Asking
from .._errors import Unsupported, suggest
from .._guard import Raised, attempt
from .._places import Place
from .absent import lacking, public_names

_TARGET = re.compile(r"[\w.]+:[\w.]+")


class Binding:
    """Either "module:attribute", or a function.

    A function with a parameter named after the backend, or `xp`, is an adapter: it gets the engine's module, and the
    arguments that it asks for. Anything else is called as the primal is, keyword-only arguments by keyword.
    """

    def __init__(
        self, backend: str, target: str | Callable[..., Any], parameters: Sequence[inspect.Parameter], place: Place
    ) -> None:
        self.backend, self.target, self.parameters, self.place = backend, target, parameters, place
        if not (callable(target) or (isinstance(target, str) and _TARGET.fullmatch(target))):
            raise place.mistake(
                f"cannot read the {backend} binding {target!r}",
                'Write "module:attribute", as in "torch:linalg.solve", or give a function.',
            )
        self.adapter: Asking | None = None
        if callable(target) and {backend, "xp"} & _parameter_names(target):
            allowed = [backend, "xp", *(parameter.name for parameter in parameters)]
            self.adapter = Asking(target, allowed, f"the {backend} binding")

    def validate(self) -> None:
        """A backend that is not installed here is fine, but one that is nearly an installed one is a slip."""
        names = _registry.backend_names()
        if self.backend not in names and (hint := suggest(str(self.backend).lower(), names)).startswith("Did"):
            raise self.place.mistake(f"native= names {self.backend!r}, which is not a backend", hint)

    def bind(self, backend: Backend) -> Callable[[Mapping[str, Any]], Any]:
        """The binding as a function of the arguments by name. It declines if the engine lacks the built-in."""
        found = self._bind(backend)

        def call(arguments: Mapping[str, Any]) -> Any:
            try:
                return found(arguments)
            except AttributeError as error:
                if why := lacking(backend, error.obj, error.name):
                    raise Unsupported(why) from None
                raise

        return call

    def _bind(self, backend: Backend) -> Callable[[Mapping[str, Any]], Any]:
        if (adapter := self.adapter) is not None:
            module = import_module(self.backend) if self.backend in adapter.names else None
            return lambda arguments: adapter({self.backend: module, "xp": backend.xp, **arguments})
        fn = self.target if callable(self.target) else self._resolve(self.target, backend)
        keywords = [parameter.name for parameter in self.parameters if parameter.kind is parameter.KEYWORD_ONLY]
        positions = [parameter.name for parameter in self.parameters if parameter.name not in keywords]
        return lambda arguments: fn(*(arguments[n] for n in positions), **{n: arguments[n] for n in keywords})

    def _resolve(self, target: str, backend: Backend) -> Callable[..., Any]:
        module, _, path = target.partition(":")
        found: Any = attempt(lambda: import_module(module))
        if isinstance(found, Raised) and module.startswith(f"{backend.name}."):  # The engine may lack that module.
            module, path = backend.name, f"{module.partition('.')[2]}.{path}"
            found = import_module(module)
        if isinstance(found, Raised):
            problem = f"the binding {target!r} cannot be imported: {found}"
            raise self.place.mistake(problem, "Name an importable module before the colon.")
        for name in path.split("."):
            if (member := _member(found, name)) is None:
                if why := lacking(backend, found, name):
                    return partial(_decline, why)
                problem = f"the binding {target!r} does not exist: no {name!r}"
                raise self.place.mistake(problem, suggest(name, public_names(found)))
            found = member
        if not callable(found):
            raise self.place.mistake(f"the binding {target!r} is not a function", "Name the function after the colon.")
        return lambda *args, **kwargs: found(*args, **kwargs)


def _member(owner: Any, name: str) -> Any:
    if isinstance(owner, ModuleType) and not hasattr(owner, name):
        with suppress(ImportError):
            return import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name, None)


def _decline(why: str, /, *args: Any, **kwargs: Any) -> None:
    raise Unsupported(why)


def _parameter_names(fn: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(fn).parameters)
    except ValueError:  # A built-in has no signature.
        return set()
