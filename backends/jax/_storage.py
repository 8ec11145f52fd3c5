"""In-place rules on `jax.Ref`. Indexing a Ref gives a value, so the only alias of one is itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ruletest._backend.protocol import Array, Flat, Storage

from ._internals import new_ref


class JaxStorage(Storage):
    name = "jax.Ref"

    def allocate(self, array: Array) -> Any:
        return new_ref(array)

    def read(self, buffer: Any) -> Array:
        return buffer[...] if _is_buffer(buffer) else buffer

    def write(self, buffer: Any, array: Array) -> None:
        buffer[...] = array

    def is_alias(self, one: Any, other: Any) -> bool:
        return one is other and _is_buffer(one)

    def overlaps(self, one: Any, other: Any) -> bool:
        return self.is_alias(one, other)

    def part(self, buffer: Any, index: int) -> Any:
        return buffer.at[index]

    def seal(self, f: Flat) -> Flat:
        """`jit` cannot compile a `custom_jvp` that makes Refs, and under `vmap` every new Ref counts as mapped."""
        return lambda xs: list(_SEALED.bind(*xs, f=f))


def _is_buffer(value: Any) -> bool:
    """A view of a Ref is of a private class, and holds its Ref."""
    return isinstance(value, jax.Ref) or isinstance(getattr(value, "ref", None), jax.Ref)


def _evaluate(*xs: Array, f: Flat) -> list[Array]:
    # Constants of a traced program arrive as Python or NumPy values.
    return f([x if isinstance(x, jax.Array) else jnp.asarray(x) for x in xs])


def _describe(*avals: Any, f: Flat) -> list[Any]:
    results = jax.eval_shape(f, list(avals))
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _batch(xs: Sequence[Array], axes: Sequence[int | None], *, f: Flat) -> tuple[Any, list[int]]:
    # `vmap` loses track of a new Ref's batch axis unless that comes first.
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(xs, axes, strict=True)]
    results = _SEALED.bind(*moved, f=jax.vmap(f, in_axes=([None if axis is None else 0 for axis in axes],)))
    return results, [0] * len(results)


def _lower(context: Any, *xs: Any, f: Flat) -> Any:
    return mlir.lower_fun(lambda *arrays: _evaluate(*arrays, f=f), multiple_results=True)(context, *xs)


_SEALED: Any = Primitive("ruletest_program")
_SEALED.multiple_results = True
_SEALED.def_impl(_evaluate)
_SEALED.def_abstract_eval(_describe)
batching.primitive_batchers[_SEALED] = _batch
mlir.register_lowering(_SEALED, _lower)
