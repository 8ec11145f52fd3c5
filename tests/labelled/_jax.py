"""What the labelled JAX rules share."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np


def normal(seed, *shape, dtype="float64"):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def uniform(seed, low, high, *shape, dtype="float64"):
    return jnp.asarray(np.random.default_rng(seed).uniform(low, high, shape), dtype)


def integers(seed, high, *shape):
    return jnp.asarray(np.random.default_rng(seed).integers(high, size=shape))


@cache
def _callback(f, dtype):
    """JAX compiles anew for each new function object."""
    return lambda *xs: np.asarray(f(*map(np.asarray, xs)), dtype)


def on_host(f, like, *args, vmap_method="sequential"):
    """Call the NumPy function f; its result has the shape and dtype of `like`."""
    out = jax.ShapeDtypeStruct(like.shape, like.dtype)
    return jax.pure_callback(_callback(f, out.dtype), out, *args, vmap_method=vmap_method)
