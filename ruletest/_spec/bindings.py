"""Native bindings: an engine's own implementation of a spec, imported when it is first run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, cast

from .._backend import registry
from .._backend.guard import Raised, attempt
from .._backend.protocol import Backend
from .._support.calling import Asking
from .._support.errors import SpecError, Unsupported, suggest
from .._support.places import Place
from .absent import lacking, public_names
from .signatures import ByName, Mismatch, fitted, shown, written

_TARGET = re.compile(r"[\w.]+:[\w.]+")


class Kernel(NamedTuple):
    """What `Spec.bind` knows of a binding whose function must be fitted to the spec's arguments."""

    spec: str
    optional: Collection[str]  # These arguments have one value, so the function need not take them.


class Binding:
    """Either "module:attribute", or a function.

    A function with a parameter named after the backend, or `xp`, is an adapter: it gets the engine's module, and the
    arguments that it asks for. Anything else is called as the primal is, keyword-only arguments by keyword,
    unless it is a `kernel`, whose own signature decides.
    """

    def __init__(
        self,
        backend: str,
        target: str | Callable[..., Any],
        parameters: Sequence[inspect.Parameter],
        place: Place,
        kernel: Kernel | None = None,
    ) -> None:
        self.kernel = kernel
        self.backend, self.target, self.parameters, self.place = backend, target, parameters, place
        if not (callable(target) or (isinstance(target, str) and _TARGET.fullmatch(target))):
            raise place.mistake(
                f"cannot read the {backend} binding {target!r}",
                'Write "module:attribute", as in "torch:linalg.solve", or give a function.',
            )
        self.adapter: Asking | None = None
        if callable(target) and {backend, "xp"} & _parameter_names(target):
            allowed = [backend, "xp", *(parameter.name for parameter in parameters)]
            asked = inspect.signature(target).parameters.values()
            if kernel and (odd := [p.name for p in asked if p.name not in allowed and p.default is p.empty]):
                raise self._mismatch(target, f"the spec has no argument {odd[0]}")
            self.adapter = Asking(target, allowed, f"the {backend} binding")
        elif callable(target):
            self._by_name(target)  # A signature that does not fit is a mistake on the line that binds it.

    def _by_name(self, fn: Callable[..., Any]) -> ByName:
        if self.kernel:
            try:
                return fitted(fn, self.parameters, self.kernel.optional)
            except Mismatch as why:
                raise self._mismatch(fn, str(why)) from None
        keywords = [parameter.name for parameter in self.parameters if parameter.kind is parameter.KEYWORD_ONLY]
        positions = [parameter.name for parameter in self.parameters if parameter.name not in keywords]
        return lambda arguments: fn(*(arguments[n] for n in positions), **{n: arguments[n] for n in keywords})

    def _mismatch(self, fn: Callable[..., Any], why: str) -> SpecError:
        assert self.kernel
        names = ", ".join(parameter.name for parameter in self.parameters)
        return self.place.mistake(
            f"the {self.backend} binding {shown(fn)} does not fit {written(self.kernel.spec, self.parameters)}: {why}",
            f"Adapt it with lambda {names}: ..., or give bind() one value for an argument that it does not take.",
        )

    def validate(self) -> None:
        """A backend that is not installed here is fine, but one that is nearly an installed one is a slip."""
        names = registry.backend_names()
        if self.backend not in names and (hint := suggest(str(self.backend).lower(), names)).startswith("Did"):
            raise self.place.mistake(f"native= names {self.backend!r}, which is not a backend", hint)

    def bind(self, backend: Backend) -> ByName:
        """The binding as a function of the arguments by name. It declines if the engine lacks the built-in."""
        function = self._bind(backend)

        def call(arguments: Mapping[str, Any]) -> Any:
            try:
                return function(arguments)
            except AttributeError as error:
                if why := lacking(backend, error.obj, error.name):
                    raise Unsupported(why) from None
                raise

        return call

    def _bind(self, backend: Backend) -> ByName:
        if (adapter := self.adapter) is not None:
            module = import_module(self.backend) if self.backend in adapter.names else None
            return lambda arguments: adapter({self.backend: module, "xp": backend.xp, **arguments})
        return self._by_name(self.target if callable(self.target) else self._resolve(self.target, backend))

    def _resolve(self, target: str, backend: Backend) -> Callable[..., Any]:
        module, _, path = target.partition(":")
        owner: Any = attempt(lambda: import_module(module))
        if isinstance(owner, Raised) and module.startswith(f"{backend.name}."):  # The engine may lack that module.
            module, path = backend.name, f"{module.partition('.')[2]}.{path}"
            owner = import_module(module)
        if isinstance(owner, Raised):
            problem = f"the binding {target!r} cannot be imported: {owner}"
            raise self.place.mistake(problem, "Name an importable module before the colon.")
        for name in path.split("."):
            if (member := _member(owner, name)) is None:
                if why := lacking(backend, owner, name):
                    return partial(_decline, why)
                problem = f"the binding {target!r} does not exist: no {name!r}"
                raise self.place.mistake(problem, suggest(name, public_names(owner)))
            owner = member
        if not callable(owner):
            raise self.place.mistake(f"the binding {target!r} is not a function", "Name the function after the colon.")
        return cast(Callable[..., Any], owner)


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
