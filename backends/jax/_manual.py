"""A rule with a collective means nothing on one shard, so it is repeated under a `shard_map` like the program's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ruletest._backend.guard import Raised, attempt
from ruletest._backend.protocol import Array
from ruletest._backend.watching import Unrecordable

from ._refusals import is_unbound_axis

UNTYPED = (
    "it communicates under a shard_map with check_vma=False, where its gradient means nothing alone. "
    "Call ruletest.check on the function around the shard_map"
)

Program = Callable[..., Any]


@dataclass(frozen=True)
class Manual:
    """The `shard_map` around a call."""

    sizes: dict[str, int]  # These are its axes.
    varying: tuple[tuple[str, ...], ...] | None  # Each array differs along these, if JAX keeps track of that.

    @staticmethod
    def around(arrays: Sequence[Array]) -> Manual | None:
        mesh = jax.sharding.get_abstract_mesh()
        if not (sizes := {name: mesh.shape[name] for name in mesh.manual_axes}):
            return None
        of_index: list[frozenset[str]] = []
        jax.eval_shape(lambda: of_index.append(_varying(jax.lax.axis_index(tuple(sizes)))))
        each = tuple(tuple(name for name in sizes if name in _varying(x)) for x in arrays)
        return Manual(sizes, each if of_index[0] else None)

    def completing(self, program: Program, arrays: list[Array]) -> tuple[Program, list[Array]]:
        """The call over all the shards, if it communicates. The other shards get the recorded one's rows in turn."""
        if not _communicates(program, arrays):
            return program, arrays
        if self.varying is None:
            raise Unrecordable(UNTYPED)
        varying, shape = self.varying, tuple(self.sizes.values())
        mesh = Mesh(np.reshape(jax.devices()[: math.prod(shape)], shape), tuple(self.sizes))

        def on_shard(*stacks: Array) -> Any:
            results = program(*(x[0] if axes else x for x, axes in zip(stacks, varying, strict=True)))
            return jax.tree.map(lambda y: y[None], results)

        def stacked(x: Array, axes: tuple[str, ...]) -> Array:
            turns = range(math.prod(self.sizes[name] for name in axes))
            return jnp.stack([jnp.roll(x, turn, 0) if x.ndim else x for turn in turns]) if axes else x

        specs = tuple(PartitionSpec(axes) if axes else PartitionSpec() for axes in varying)
        whole = jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(tuple(self.sizes)))
        return jax.jit(whole), list(map(stacked, arrays, varying))


def _varying(array: Array) -> frozenset[str]:
    """Older releases of JAX call this `vma`."""
    kind = jax.typeof(array)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def _communicates(program: Program, arrays: Sequence[Array]) -> bool:
    """Outside `shard_map`, a collective in the function or its pullback names an axis that does not exist."""

    def both_passes(*xs: Array) -> Any:
        results, pullback = jax.vjp(program, *xs)
        return pullback(results)

    outcome = attempt(lambda: jax.eval_shape(both_passes, *arrays))
    return isinstance(outcome, Raised) and is_unbound_axis(outcome.error)
