"""The checker's arithmetic on JAX arrays, wherever they lie. Each statistic is one compiled program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ruletest._backend import Array, Device


class JaxDevice(Device):
    xp = jnp

    def __init__(self, float64: Callable[[], AbstractContextManager[object]]) -> None:
        self._float64 = float64

    def detached(self, array: Array) -> Array:
        return array

    def copy(self, array: Array, dtype: str, strides: Sequence[int] | None = None, like: Array | None = None) -> Array:
        return jnp.array(array, dtype)  # A function may donate its arguments, so even these arrays need a copy.

    def direction(self, seed: int, shape: Sequence[int], dtype: str, like: Array) -> Array:
        placed = like is not None and like.committed and len(like.devices()) == 1
        given = jax.device_put(np.uint32(seed), next(iter(like.devices())) if placed else None)
        return _direction(given, tuple(shape), dtype)

    def same_bits(self, one: Array, other: Array) -> bool:
        return (one.shape, one.dtype) == (other.shape, other.dtype) and bool(self.reduce(_equal, one, other)[0][0])

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[NDArray[Any]]:
        with self._float64():
            return [np.asarray(each, np.float64).reshape(-1) for each in jax.device_get(_run(statistic, *arrays))]


@partial(jax.jit, static_argnums=0)
def _run(statistic: Callable[..., list[Array]], *arrays: Any) -> list[Array]:
    return statistic(jnp, *arrays)


@partial(jax.jit, static_argnums=(1, 2))
def _direction(seed: Array, shape: tuple[int, ...], dtype: str) -> Array:
    values = jax.random.uniform(jax.random.key(seed), shape, jnp.float32, -0.5, 0.5)
    return (values + jnp.copysign(0.5, values)).astype(dtype)


def _equal(xp: Any, one: Array, other: Array) -> list[Array]:
    return [xp.array_equal(one, other, equal_nan=True)]
