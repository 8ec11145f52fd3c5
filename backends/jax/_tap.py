"""A primitive that hands the values of traced arrays to the host, and tells how the program has transformed the call.

It has `jax.debug.callback`'s effect, so it goes wherever that does. But it stays one operation under `vmap`, where
that one is repeated for every lane, and it leaves no trace in a program once its listener has heard enough.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ruletest._backend.protocol import Array

from ._internals import callback_effects


class Lanes(NamedTuple):
    """One `vmap` over the call."""

    axes: tuple[int | None, ...]
    name: Hashable
    size: int


class Way(NamedTuple):
    moving: tuple[bool, ...]  # This tells of each array whether it is differentiated.
    lanes: tuple[Lanes, ...] = ()  # The innermost comes first.


class Listener(Protocol):
    def wants(self, way: Way) -> bool: ...

    def miss(self, way: Way) -> None:
        """The call is in a program that has no taps."""

    def receiver(self, way: Way, arrays: Sequence[Array]) -> tuple[Callable[..., None], list[Array]]:
        """What hears of each call, and the parts of the arrays that it is to get. They may be views of live memory."""


_TAP = Primitive("ruletest_tap")
_TAP.multiple_results = True
_MUTED = ContextVar("muted", default=False)


def tap(listener: Listener, arrays: Sequence[Array], way: Way) -> None:
    _TAP.bind(*arrays, listener=listener, way=way)


@contextmanager
def muted() -> Iterator[None]:
    """Lower programs without their taps. JAX's caches do not tell those from the others."""
    jax.clear_caches()
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)
        jax.clear_caches()


def _evaluate(*arrays: Array, listener: Listener, way: Way) -> list[Array]:
    if listener.wants(way):
        hear, parts = listener.receiver(way, arrays)
        hear(*parts)
    return []


def _abstract(*avals: Any, listener: Listener, way: Way) -> tuple[list[Any], set[Any]]:
    return [], set(callback_effects()) if listener.wants(way) else set()


def _jvp(arrays: Sequence[Array], tangents: Sequence[Array], *, listener: Listener, way: Way) -> Any:
    moving = tuple(moves or not isinstance(t, ad.Zero) for moves, t in zip(way.moving, tangents, strict=True))
    tap(listener, arrays, way._replace(moving=moving))
    return [], []


def _batch(axis: Any, arrays: Sequence[Array], axes: Sequence[int | None], *, listener: Listener, way: Way) -> Any:
    lanes = [Lanes(tuple(axes), axis.name, axis.size)] if any(each is not None for each in axes) else []
    if axis.size:
        tap(listener, arrays, way._replace(lanes=(*way.lanes, *lanes)))
    return [], []


def _lower(context: Any, *operands: Any, listener: Listener, way: Way) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export or _MUTED.get():
        listener.miss(way)
        return []
    if not listener.wants(way):
        return []

    def send(*arrays: Array) -> list[Array]:
        hear, parts = listener.receiver(way, arrays)
        if getattr(module.axis_context, "num_devices", None) == 1:
            return list(_SEND.bind(*parts, hear=hear))
        jax.debug.callback(hear, *parts)  # JAX's own callback knows how to gather the shards.
        return []

    return mlir.lower_fun(send)(context, *operands)


def _lower_send(context: Any, *operands: Any, hear: Callable[..., None]) -> Any:
    def callback(*values: np.ndarray[Any, Any]) -> tuple[()]:
        hear(*values)
        return ()

    mlir.emit_python_callback(context, callback, None, list(operands), context.avals_in, [], has_side_effect=True)
    return []


_TAP.def_impl(_evaluate)
_TAP.def_effectful_abstract_eval(_abstract)
ad.primitive_jvps[_TAP] = _jvp
ad.primitive_transposes[_TAP] = lambda cotangents, *arrays, **_: [None] * len(arrays)
batching.fancy_primitive_batchers[_TAP] = _batch
mlir.register_lowering(_TAP, _lower)

# This is a callback that gets NumPy arrays. JAX's own makes JAX arrays of them, which takes ten times as long.
_SEND = Primitive("ruletest_send")
_SEND.multiple_results = True
_SEND.def_effectful_abstract_eval(lambda *avals, hear: ([], set(callback_effects())))
mlir.register_lowering(_SEND, _lower_send)
