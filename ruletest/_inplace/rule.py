"""What an in-place spec declares, beyond its domains."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .._support.calling import Asking
from .._support.errors import UsageError
from .._support.places import Place
from .handle import Handle

PRIMAL_ASKS = ("xp", "memory", "saved", "engine")
FORMULA_ASKS = (*PRIMAL_ASKS, "x", "y", "chunk")


class Access(StrEnum):
    READ = "read-only"
    OUTPUT = "output"
    UPDATED = "updated"
    SCRATCH = "scratch"


@dataclass
class Rule:
    name: str
    place: Place
    primal: Callable[[Mapping[str, Any]], Any]  # The primal is given the arguments and all else that it may ask for.
    signature: inspect.Signature  # The signature holds the arguments alone.
    written: Mapping[str, Access]  # The other arguments are read-only.
    # Each result names the argument that it is. The whole is `None` if all results are fresh.
    returns: tuple[str | None, ...] | None
    pure: Callable[..., Any] | None = None  # The pure twin takes `xp` and the arguments that `pure_parameters` names.
    pure_parameters: tuple[str, ...] = ()
    formulas: dict[str, Asking] = field(default_factory=dict)  # "jvp", "vjp", "chunked_jvp", "chunked_vjp"
    no_chunks: str = ""  # If the rule refuses chunks, this says why.
    handle: Callable[..., Handle] = Handle  # A subclass changes what every save, clear and restore does.
    restores: bool = True  # The pullback promises to put back the bits that the call overwrote.
    handled: bool = True  # The code is written with handles, so advice may name their methods.

    def access(self, name: str) -> Access:
        return self.written.get(name, Access.READ)

    def advice(self, handled: str, plain: str) -> str:
        return handled if self.handled else plain

    def offers(self, stage: str) -> bool:
        return stage in self.formulas or f"chunked_{stage}" in self.formulas

    def reads(self, name: str) -> bool:
        """Whether the argument's contents matter. Scratch may be an input that is destroyed, or mere workspace."""
        if self.access(name) is Access.SCRATCH:
            return name in self.pure_parameters
        return self.access(name) is not Access.OUTPUT

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{self.name}({', '.join(self.signature.parameters)}): {error}.") from None
        bound.apply_defaults()
        return dict(bound.arguments)


class HasRule:
    """An in-place spec, as far as the tape needs to know it."""

    _rule: Rule
