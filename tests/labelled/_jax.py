"""What the labelled JAX rules share."""

import jax
import jax.numpy as jnp
import numpy as np


def normal(seed, *shape, dtype="float64"):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def uniform(seed, low, high, *shape, dtype="float64"):
    return jnp.asarray(np.random.default_rng(seed).uniform(low, high, shape), dtype)


def integers(seed, high, *shape):
    return jnp.asarray(np.random.default_rng(seed).integers(high, size=shape))


def on_host(f, like, *args, vmap_method="sequential"):
    """Call the NumPy function f; its result has the shape and dtype of `like`."""
    out = jax.ShapeDtypeStruct(like.shape, like.dtype)

    def call(*xs):
        return np.asarray(f(*map(np.asarray, xs)), out.dtype)

    return jax.pure_callback(call, out, *args, vmap_method=vmap_method)
