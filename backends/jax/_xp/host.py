"""JAX's way to the host, under `jit` and `vmap` too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ruletest._backend.protocol import Array

from ..._portable.host import HostFunction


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
    result = jax.pure_callback(on_bytes, jax.typeof(packed[0]), *packed, vmap_method="broadcast_all")
    parts = lax.bitcast_convert_type(result, np.finfo(dtype).dtype)
    return lax.complex(parts[..., 0], parts[..., 1]) if dtype.kind == "c" else parts[..., 0]


def bridge(function: HostFunction, arrays: Sequence[Array]) -> Array:
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return jnp.asarray(function(*map(np.asarray, arrays)))  # Concrete arrays need no compiled callback.

    def refuse(primals: object, tangents: object) -> NoReturn:
        raise function.refusal()

    opaque: Any = jax.custom_jvp(lambda *values: _callback(function, values))
    opaque.defjvp(refuse)
    return opaque(*arrays)
