"""Arrays that are split over several devices. Under explicit axes, the split is part of an array's type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding

from ruletest._backend.protocol import Array


def split_of(array: Any, shape: Sequence[int] | None = None) -> NamedSharding | None:
    """The sharding of an array that has values and lies on a mesh, provided that it has any given shape."""
    sharding = None if isinstance(array, jax.core.Tracer) else getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) and shape in (None, array.shape) else None


def typed_like(primal: Array, direction: Array) -> Array:
    """A tangent or cotangent with the explicit split of its primal, which JAX insists on."""
    wanted = jax.typeof(primal).sharding
    if not any(wanted.spec) or jax.typeof(direction).sharding == wanted:
        return direction
    if (sharding := split_of(primal)) and not isinstance(direction, jax.core.Tracer):
        return jax.device_put(direction, sharding)
    return jax.sharding.reshard(direction, wanted)


def on_automatic_axes(run: Callable[..., Any], *arrays: Any) -> Any:
    """Call it with the same shards on a mesh whose axes the compiler manages, so that it may reshape them."""
    splits = list(map(split_of, arrays))
    if not any(split and AxisType.Explicit in split.mesh.axis_types for split in splits):
        return run(*arrays)
    with jax.set_mesh(None):
        pairs = zip(arrays, splits, strict=True)
        return run(*(jax.device_put(array, _automatic(split)) if split else array for array, split in pairs))


def _automatic(split: NamedSharding) -> NamedSharding:
    return NamedSharding(Mesh(split.mesh.devices, split.mesh.axis_names), split.spec)
