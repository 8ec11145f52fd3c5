"""`xp` on JAX."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

from ruletest._backend.protocol import Array

from ..._portable.dtypes import Function
from ..._portable.namespace import assemble
from .host import bridge
from .special import SPECIAL

__all__ = ["xp"]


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

xp = assemble(jnp, OWN, SPECIAL, bridge)
