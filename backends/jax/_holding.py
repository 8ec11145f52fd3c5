"""Evaluates a program in which some values are held as they are at another point.

The program runs at both points side by side. A loop or a branch is mapped over the two, so that a value inside it is
held turn by turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, Primitive
from jax.interpreters import batching, mlir

from ruletest._backend.protocol import Array

from ._internals import CALLS, bind_alone, inner_jaxprs, is_program, program_parts
from ._jaxprs import equations

Pair = tuple[Array, Array]  # These are a value at the point, and where the function is called. They may be one object.

_HOLD = Primitive("ruletest_hold")  # It is the identity, but under `vmap` the first lane stands for all.
_HOLD.def_impl(lambda x: x)
_HOLD.def_abstract_eval(lambda x: x)
batching.primitive_batchers[_HOLD] = lambda xs, axes: (jax.lax.index_in_dim(xs[0], 0, axes[0], False), None)
mlir.register_lowering(_HOLD, lambda context, x: [x])


def held(x: Array) -> Array:
    """Mark a value in a program that is being traced."""
    return _HOLD.bind(jax.lax.stop_gradient(x))


def with_values_held(program: Any, point: Sequence[Array], xs: Sequence[Array]) -> list[Array]:
    pairs = zip(point if _holds(program_parts(program)[0]) else xs, xs, strict=True)
    return [y for _, y in _evaluate(program, list(pairs))]


def _holds(jaxpr: Any) -> bool:
    return any(each.primitive is _HOLD for each in equations(jaxpr))


def _evaluate(program: Any, arguments: Sequence[Pair]) -> list[Pair]:
    jaxpr, constants = program_parts(program)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*((x, x) for x in constants), *arguments), strict=True))

    def read(variable: Any) -> Pair:
        kind = variable.aval
        return (jnp.asarray(variable.val, kind.dtype),) * 2 if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(jaxpr, equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(jaxpr: Any, equation: Any, operands: list[Pair]) -> list[Pair]:
    bind = partial(bind_alone, jaxpr, equation)
    if equation.primitive is _HOLD:
        return [(operands[0][0],) * 2]
    holds = any(map(_holds, inner_jaxprs(equation)))
    if holds and equation.primitive.name in CALLS - {"scan"}:
        return _evaluate(next(filter(is_program, equation.params.values())), operands)
    if all(first is second for first, second in operands):
        return [(y, y) for y in bind([first for first, _ in operands])]
    if not holds:
        return list(zip(*(bind(lane) for lane in zip(*operands, strict=True)), strict=True))
    lanes = [first if first is second else jnp.stack([first, second]) for first, second in operands]
    axes = [None if first is second else 0 for first, second in operands]
    return [(jax.lax.stop_gradient(y[0]), y[1]) for y in jax.vmap(bind, in_axes=(axes,))(lanes)]
