"""A rule as a `jax.custom_jvp` whose tangent is a linear primitive, which transposes to the vjp formula.

`custom_jvp` and `custom_vjp` cannot be combined, and alone each gives one formula only.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ruletest._backend.protocol import Array, Flat, FlatRule
from ruletest._support.positions import substituted

from .._linear import Function, Linear

__all__ = ["install"]

MOST_UNROLLED = 16  # A traced loop over more lanes compiles faster as a scan.


def install(rule: FlatRule) -> Flat:
    """The rule's primal as a function that JAX differentiates with the rule's formulas."""

    def primal(*xs: Array) -> list[Array]:
        return list(rule.primal(list(xs)))

    primal.__name__ = primal.__qualname__ = rule.name

    def function(xs: Sequence[Array]) -> list[Array]:
        # Nothing differentiates concrete arrays, and a call through `custom_jvp` costs as much as 15 operations.
        if not any(isinstance(x, jax.core.Tracer) for x in xs):
            return primal(*xs)
        custom = jax.custom_jvp(primal)
        custom.defjvp(jvp, symbolic_zeros=True)
        return custom(*xs)

    def jvp(xs: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        ys = function(xs)  # A second derivative must reach the outputs through the rule too.
        given = tuple(i for i, x in enumerate(xs) if is_inexact(x) and not isinstance(tangents[i], SymbolicZero))
        wanted = tuple(i for i, y in enumerate(ys) if given and is_inexact(y))
        linear = _Linear(rule, False, len(xs), len(ys), given, wanted)
        results = _FORMULA.bind(*xs, *ys, *(tangents[i] for i in given), linear=linear) if wanted else ()
        by_output = dict(zip(wanted, results, strict=True))
        return ys, [by_output[i] if i in by_output else _zero_tangent(y) for i, y in enumerate(ys)]

    return function


def is_inexact(array: Array) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact))


def _zero_tangent(array: Array) -> Array:
    return jnp.zeros_like(array) if is_inexact(array) else np.zeros(jnp.shape(array), jax.dtypes.float0)


class _Linear(Linear):
    @staticmethod
    def zeros(shape: tuple[int, ...], like: Array) -> Array:
        return jnp.zeros(shape, like.dtype)

    @staticmethod
    def cast(array: Array, like: Array) -> Array:
        return jnp.asarray(array, like.dtype)

    @staticmethod
    def loop(function: Function) -> Function:
        def looped(*args: Array) -> list[Array]:
            if len(args[0]) > MOST_UNROLLED and any(isinstance(arg, jax.core.Tracer) for arg in args):
                return list(jax.lax.map(lambda lane: function(*lane), args))
            rows = [function(*lane) for lane in zip(*args, strict=True)]
            return [jnp.stack(column) for column in zip(*rows, strict=True)]

        return looped

    @classmethod
    def vectorise(cls, function: Function) -> Function:
        return jax.vmap(function)


def _evaluate(*args: Array, linear: Linear) -> list[Array]:
    # Constants of a traced program arrive as Python or NumPy values.
    return linear(*(arg if isinstance(arg, jax.Array) else jnp.asarray(arg) for arg in args))


def _describe(*avals: Any, linear: Linear) -> list[Any]:
    # The formula is not traced for this: in reverse mode the jvp never runs, and may be absent or nonlinear.
    return [jax.core.ShapedArray(linear.shape(target), target.dtype) for target in linear.targets(avals)]


def _differentiate(args: Sequence[Array], tangents: Sequence[Any], *, linear: Linear) -> Any:
    """A higher derivative: JAX's own derivative of the formula."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero) and is_inexact(args[i])]

    def formula(*moved: Array) -> list[Array]:
        return _evaluate(*substituted(args, moving, moved), linear=linear)

    return jax.jvp(formula, [args[i] for i in moving], [tangents[i] for i in moving])


def conjugate(array: Array) -> Array:
    """JAX's cotangents are the conjugates of the adjoint's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _transpose(cotangents: Sequence[Any], *args: Any, linear: Linear) -> list[Array | None]:
    """The other formula. That is the adjoint, and JAX wants the transpose: so conjugate on the way in and out."""
    primals, directions = args[: linear.primals], args[linear.primals :]
    present = {i: ct for i, ct in zip(linear.wanted, cotangents, strict=True) if not isinstance(ct, ad.Zero)}
    wanted = tuple(
        i for i, direction in zip(linear.given, directions, strict=True) if isinstance(direction, ad.UndefinedPrimal)
    )
    if not present or not wanted:
        return [None] * len(args)
    adjoint = replace(linear, reverse=not linear.reverse, given=tuple(present), wanted=wanted)
    adjoint.formulas()  # A refusal must come now, not when a compiled program is lowered.
    results = _FORMULA.bind(*primals, *map(conjugate, present.values()), linear=adjoint)
    by_input = dict(zip(wanted, map(conjugate, results), strict=True))
    return [*(None for _ in primals), *(by_input.get(i) for i in linear.given)]


def _batch(args: Sequence[Array], axes: Sequence[int | None], *, linear: Linear) -> tuple[Any, list[int | None]]:
    """Stay a primitive: under `grad(vmap(f))` batching comes first, and the transpose must still be the vjp."""
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    batched, places = linear.batched(axes, size)
    moved = [_place(arg, axis, place, size) for arg, axis, place in zip(args, axes, places, strict=True)]
    return _FORMULA.bind(*moved, linear=batched), [places[-1]] * len(linear.wanted)


def _place(array: Array, axis: int | None, place: int | None, size: int) -> Array:
    if place is None or axis == place:
        return array
    if axis is not None:
        return jnp.moveaxis(array, axis, place)
    shape = jnp.shape(array)
    return jnp.broadcast_to(jnp.expand_dims(array, place), (*shape[:place], size, *shape[place:]))


def _lower(context: Any, *args: Any, linear: Linear) -> Any:
    return mlir.lower_fun(partial(_evaluate, linear=linear), multiple_results=True)(context, *args)


_FORMULA: Any = Primitive("ruletest_formula")
_FORMULA.multiple_results = True
_FORMULA.def_impl(_evaluate)
_FORMULA.def_abstract_eval(_describe)
ad.primitive_jvps[_FORMULA] = _differentiate
ad.primitive_transposes[_FORMULA] = _transpose
batching.primitive_batchers[_FORMULA] = _batch
mlir.register_lowering(_FORMULA, _lower)
