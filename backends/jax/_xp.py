"""`xp` on JAX."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
from jax import lax

from ruletest._backend import Array

from .._portable.dtypes import Function
from .._portable.host import HostFunction
from .._portable.namespace import assemble

__all__ = ["xp"]


def _to_bytes(x: Array) -> Array:
    parts = jnp.stack([x.real, x.imag], axis=-1) if jnp.iscomplexobj(x) else x[..., None]
    return lax.bitcast_convert_type(parts, jnp.uint8)


def _callback(function: HostFunction, arrays: Sequence[Array]) -> Array:
    """Call the host from traced code.

    The values travel as bytes: `jax.enable_x64` is thread-local, and a callback that runs on another thread would
    have its arguments and result rounded to float32.
    """
    dtype = np.dtype(arrays[0].dtype)

    def on_bytes(*buffers: Array) -> Array:
        shape = buffers[0].shape
        values = [np.frombuffer(np.asarray(buffer).tobytes(), dtype).reshape(shape[:-2]) for buffer in buffers]
        return np.frombuffer(function(*values).tobytes(), np.uint8).reshape(shape)

    packed = [_to_bytes(array) for array in arrays]
    layout = jax.ShapeDtypeStruct(packed[0].shape, jnp.uint8)
    result = jax.pure_callback(on_bytes, layout, *packed, vmap_method="broadcast_all")
    parts = lax.bitcast_convert_type(result, np.finfo(dtype).dtype)
    return lax.complex(parts[..., 0], parts[..., 1]) if dtype.kind == "c" else parts[..., 0]


def _bridge(function: HostFunction, arrays: Sequence[Array]) -> Array:
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return jnp.asarray(function(*map(np.asarray, arrays)))  # nothing to compile

    def refuse(primals: object, tangents: object) -> NoReturn:
        raise function.refusal()

    opaque: Any = jax.custom_jvp(lambda *values: _callback(function, values))
    opaque.defjvp(refuse)
    return opaque(*arrays)


def _accumulate(operation: Function, x: Array, /, *, axis: int = -1) -> Array:
    return operation(x, axis=range(x.ndim)[axis])


def pad(x: Array, widths: Sequence[tuple[int, int]], /, *, value: complex = 0) -> Array:
    return jnp.pad(x, widths, constant_values=value) if x.ndim else x


def scatter_add(x: Array, indices: Array, values: Array, /, *, axis: int = 0) -> Array:
    leading = (slice(None),) * range(x.ndim)[axis]
    return jnp.asarray(x, dtype=jnp.result_type(x, values)).at[(*leading, indices)].add(values)


def solve_triangular(a: Array, b: Array, /, *, lower: bool = False, unit_diagonal: bool = False) -> Array:
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], lower=lower, unit_diagonal=unit_diagonal)[..., 0]
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, unit_diagonal=unit_diagonal)


def lu(a: Array, /) -> tuple[Array, Array, Array]:
    packed, _, order = lax.linalg.lu(a)
    rows, rank = a.shape[-2], min(a.shape[-2:])
    permutation = (jnp.arange(rows)[:, None] == order[..., None, :]).astype(a.dtype)
    lower = jnp.tril(packed[..., :rank], -1) + jnp.eye(rows, rank, dtype=a.dtype)
    return permutation, lower, jnp.triu(packed[..., :rank, :])


OWN: dict[str, Function] = {
    "cumulative_logsumexp": partial(_accumulate, lax.cumlogsumexp),
    "cumulative_max": partial(_accumulate, lax.cummax),
    "cumulative_min": partial(_accumulate, lax.cummin),
    "pad": pad,
    "scatter_add": scatter_add,
    "stop_gradient": lax.stop_gradient,
    "linalg.expm": jax.scipy.linalg.expm,
    "linalg.lu": lu,
    "linalg.solve_triangular": solve_triangular,
}

ACCURATE = ("digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "logit", "ndtr", "ndtri")

SPECIAL: dict[str, Function] = {name: getattr(jax.scipy.special, name) for name in ACCURATE}

xp = assemble(jnp, OWN, SPECIAL, _bridge)
