"""Calling a spec's functions with the parameters that they ask for by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .errors import suggest
from .places import Place, here, mistake


class Args:
    """A spec's arguments, or their tangents, as attributes: `x.a`, `dx.a`."""

    __slots__ = ("__dict__", "_absent")

    def __init__(self, values: Mapping[str, Any], absent: Callable[[str], Exception] | None = None) -> None:
        self.__dict__.update(values)
        self._absent = absent

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._absent is None:
            raise AttributeError(f"there is no argument {name!r}")
        raise self._absent(name)

    def __repr__(self) -> str:
        return f"Args({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...


class Asking:
    """A function of a spec, with the names of the parameters that it asks for.

    `allowed` may be `None` where the choices are not known yet; `allow` checks them later. A parameter with a
    default that is not on offer keeps its default.
    """

    def __init__(self, fn: Callable[..., Any], allowed: Iterable[str] | None, what: str) -> None:
        if not callable(fn):
            raise mistake(f"{what} must be a function, not {fn!r}", "Pass a `def` or a `lambda`.")
        self.fn, self.what = fn, what
        self.place: Place = here()
        try:
            parameters = list(inspect.signature(fn).parameters.values())
        except ValueError:
            raise mistake(f"{what} has no signature to read", "Wrap it in a `lambda`.") from None
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise mistake(f"{what} cannot be given `{parameter}` by name", "List the parameters that it needs.")
        self.names = tuple(parameter.name for parameter in parameters)
        self._optional = {parameter.name for parameter in parameters if parameter.default is not parameter.empty}
        if allowed is not None:
            self.allow(allowed)

    def allow(self, allowed: Iterable[str]) -> None:
        choices = set(allowed)
        for name in self.names:
            if name not in choices and name not in self._optional:
                raise self.place.mistake(
                    f"{self.what} asks for {name!r}, which is not on offer",
                    f"It can ask for: {', '.join(sorted(choices))}.",
                )
        self.names = tuple(name for name in self.names if name in choices)

    def __call__(self, providers: Mapping[str, Any]) -> Any:
        return self.fn(**{name: providers[name] for name in self.names})

    def args(self, values: Mapping[str, Any], label: str = "x") -> Args:
        """The namespace `x` or `dx`, in which a misspelt argument is a mistake in this function."""

        def absent(name: str) -> Exception:
            return self.place.mistake(
                f"{self.what} reads {label}.{name}, but there is no such argument", suggest(name, values)
            )

        return Args(values, absent)
