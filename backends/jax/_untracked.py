"""Leaves out the results that a rule declares to have no derivative, as a solver does its statistics.

A rule says so with a symbolic zero, or in Equinox with `None`, as one of torch's does with `mark_non_differentiable`.
An array of zeros is no declaration, since it may as well be a forgotten term.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from ruletest._backend.guard import attempt
from ruletest._backend.protocol import Array


def untracked(program: Callable[..., Any], arrays: Sequence[Array], moving: Sequence[bool]) -> dict[int, str]:
    """The paths of such results by their positions among the leaves, provided that another result has a derivative."""
    reasons: dict[int, str] = {}

    def inspect(results: Any, tangents: Any) -> Any:
        leaves = jax.tree_util.tree_flatten_with_path(tangents[0], is_leaf=_is_zero)[0]
        floating = {i: leaf for i, leaf in enumerate(leaves) if leaf[1].dtype != jax.dtypes.float0}
        reasons.update({i: f"out{jax.tree_util.keystr(path)}" for i, (path, t) in floating.items() if _is_zero(t)})
        return (), ()

    probe = jax.custom_jvp(lambda results: ())
    probe.defjvp(inspect, symbolic_zeros=True)  # JAX does not call this if every tangent is zero.

    def probed(*given: Array) -> Any:
        rest = iter(given)
        return probe(program(*(next(rest) if moves else x for x, moves in zip(arrays, moving, strict=True))))

    attempt(lambda: jax.eval_shape(lambda *xs: jax.jvp(probed, xs, xs), *compress(arrays, moving)))
    return reasons


def without(results: Any, positions: dict[int, str]) -> Any:
    leaves, tree = jax.tree.flatten(results)
    return jax.tree.unflatten(tree, [None if i in positions else leaf for i, leaf in enumerate(leaves)])


def _is_zero(tangent: object) -> bool:
    return isinstance(tangent, SymbolicZero)
