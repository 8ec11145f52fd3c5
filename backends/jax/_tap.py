"""A primitive that hands the values of traced arrays to the host, and tells which of them are differentiated.

It has `jax.debug.callback`'s effect, so it goes wherever that does. But it stays one operation under `vmap`, where
that one is repeated for every lane, and it leaves no trace in a program once its listener has heard enough.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ruletest._backend import Array

from ._internals import callback_effects

Moving = tuple[bool, ...]


class Listener(Protocol):
    def wants(self, moving: Moving) -> bool: ...

    def hear(self, moving: Moving, *values: Any) -> None:
        """The values may be views of memory that the program goes on to use."""


_TAP = Primitive("ruletest_tap")
_TAP.multiple_results = True


def tap(listener: Listener, arrays: Sequence[Array], moving: Moving) -> None:
    _TAP.bind(*arrays, listener=listener, moving=moving)


def _evaluate(*arrays: Array, listener: Listener, moving: Moving) -> list[Array]:
    listener.hear(moving, *arrays)
    return []


def _abstract(*avals: Any, listener: Listener, moving: Moving) -> tuple[list[Any], set[Any]]:
    return [], set(callback_effects()) if listener.wants(moving) else set()


def _jvp(arrays: Sequence[Array], tangents: Sequence[Array], *, listener: Listener, moving: Moving) -> Any:
    tap(listener, arrays, tuple(m or not isinstance(t, ad.Zero) for m, t in zip(moving, tangents, strict=True)))
    return [], []


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, listener: Listener, moving: Moving) -> Any:
    """The first lane stands for all."""
    pairs = list(zip(arrays, axes, strict=True))
    if all(axis is None or x.shape[axis] for x, axis in pairs):
        tap(listener, [x if axis is None else jax.lax.index_in_dim(x, 0, axis, False) for x, axis in pairs], moving)
    return [], []


def _lower(context: Any, *operands: Any, listener: Listener, moving: Moving) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export or not listener.wants(moving):
        return []
    hear = partial(listener.hear, moving)
    if getattr(module.axis_context, "num_devices", None) != 1:  # JAX's own callback knows how to gather the shards.
        return mlir.lower_fun(lambda *xs: jax.debug.callback(hear, *xs) or [])(context, *operands)

    def callback(*values: np.ndarray[Any, Any]) -> tuple[()]:
        hear(*values)
        return ()

    mlir.emit_python_callback(context, callback, None, list(operands), context.avals_in, [], has_side_effect=True)
    return []


_TAP.def_impl(_evaluate)
_TAP.def_effectful_abstract_eval(_abstract)
ad.primitive_jvps[_TAP] = _jvp
ad.primitive_transposes[_TAP] = lambda cotangents, *arrays, **_: [None] * len(arrays)
batching.primitive_batchers[_TAP] = _batch
mlir.register_lowering(_TAP, _lower)
