"""What an engine offers to the `training` check. Like the backend protocol, it deals in flat functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any, Protocol

Array = Any
Flat = Callable[[Sequence[Array]], list[Array]]
Wrapper = Callable[[Flat], Flat]


class Parameters(Protocol):
    """Arrays that last from one step to the next, and that gradients are added to."""

    def backward(self, cotangents: Sequence[Array]) -> list[Array | None]:
        """Call the function on them, add the gradients to theirs, and give the sums."""

    def update(self, values: Sequence[Array], *, recorded: bool) -> None:
        """Write to them as an optimiser does, and clear their gradients. The engine sees a `recorded` write."""


class Training:
    """Subclass it. Every member is optional."""

    # Each makes a function of the same value, by name.
    no_grad: Mapping[str, Wrapper] = MappingProxyType({})  # These need no derivative, and a rule must accept them.
    inference: Mapping[str, Wrapper] = MappingProxyType({})  # So do these, but a rule that refuses one is only fragile.
    checkpoints: Mapping[str, Wrapper] = MappingProxyType({})  # These compute the function again for its pullback.

    # It makes a float32 function compute partly in the named dtype of 16 bits. The pullback runs outside it.
    autocast: Callable[[Flat, str], Flat] | None = None
    # Within it, an array that is allocated without values holds NaN. With False, it has only the side effects of that.
    uncleared: Callable[[bool], AbstractContextManager[object]] | None = None
    parameters: Callable[[Flat, Sequence[Array]], Parameters] | None = None
    # It writes to an array in place, as a later operation may, and tells the engine so.
    overwrite: Callable[[Array], None] | None = None

    def with_compiler(self) -> Training:
        """The same, for a function that needs the engine's compiler, which a session may otherwise turn off."""
        return self

    def session(self) -> AbstractContextManager[object]:
        """Every experiment runs in this. It raises `Unsupported` for a function that itself needs a derivative."""
        return nullcontext()

    def outside_graph(self, f: Flat, xs: Sequence[Array]) -> list[int]:
        """The inputs that the recorded graph lacks. Only a side effect of the pullback can give them a gradient."""
        return []

    def hazards(
        self,
        f: Callable[[Sequence[Array], Sequence[Array]], list[Array]],
        xs: Mapping[str, Array],
        constants: Sequence[Array],
    ) -> Iterable[str]:
        """A sentence for each fragility that the structure of `f(xs, constants)` shows. `xs` go by their paths."""
        return ()
