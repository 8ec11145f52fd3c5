"""Runs a function and its rules in float64, although they cast to narrow dtypes or close over narrow arrays.

The function is traced, and its program is evaluated with wide operands. JAX differentiates that evaluation, so the
constants in its own derivatives are wide too. Each custom rule becomes one that does the same to the user's formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ruletest._backend.proofs import Proof
from ruletest._backend.protocol import Array, Flat
from ruletest._numerics.formats import EIGHT_BITS
from ruletest._support.errors import Unsupported
from ruletest._support.positions import scattered, substituted

from ._internals import (
    CALLS,
    OPAQUE,
    bind_alone,
    enable_x64,
    function_of_rule,
    has_reverse_rule_only,
    is_program,
    program_parts,
)
from ._jaxprs import draws

Setting = Callable[[], AbstractContextManager[object]]  # The user's code, that of its rules too, is traced inside this.

NARROW = (*EIGHT_BITS, "float16", "bfloat16", "float32")
WIDER: dict[Any, Any] = {jnp.dtype(name): np.dtype("float64") for name in NARROW}
WIDER[np.dtype("complex64")] = np.dtype("complex128")


def widened(f: Flat, dtypes: Sequence[str], tracing: Setting, as_called: bool = True) -> Flat:
    """The function is traced once, with inputs of those dtypes.

    One that draws random numbers has the caller's draws only if it is traced `as_called`.
    """
    PROOF.require()

    @cache
    def compiled(shapes: tuple[tuple[int, ...], ...]) -> Flat:
        with tracing():
            program = jax.make_jaxpr(lambda *xs: f(xs))(*map(jax.ShapeDtypeStruct, shapes, dtypes))
        jaxpr, constants = program_parts(program)
        if not as_called and draws(jaxpr):
            raise Unsupported("a key gives other numbers in float64")
        return partial(jax.jit(partial(_evaluate, tracing, jaxpr)), constants)

    return lambda xs: compiled(tuple(x.shape for x in xs))(list(xs))


def _wide(array: Any) -> Any:
    dtype = getattr(array, "dtype", None)
    return array.astype(WIDER[dtype]) if dtype in WIDER else array


def _is_literal(variable: object) -> bool:
    return isinstance(variable, Literal)


def _evaluate(tracing: Setting, jaxpr: Any, constants: Sequence[Array], arguments: Sequence[Array]) -> list[Array]:
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), map(_wide, (*constants, *arguments)), strict=True))

    def read(variable: Any) -> Array:
        return _wide(np.asarray(variable.val, variable.aval.dtype)) if _is_literal(variable) else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(tracing, jaxpr, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, map(_wide, results), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(tracing: Setting, jaxpr: Any, equation: Any, operands: list[Array]) -> Sequence[Array]:
    primitive, parameters = equation.primitive, equation.params
    if function_of_rule(equation) is not None:
        return _rule(tracing, jaxpr, equation)(*operands)
    if primitive.name in CALLS - {"scan"}:
        return _evaluate(tracing, *program_parts(next(filter(is_program, parameters.values()))), operands)
    if primitive.name in OPAQUE:  # It keeps the dtypes that it was traced with.
        dtypes = [variable.aval.dtype for variable in equation.invars]
        if any(dtype in WIDER and dtype.itemsize < 4 for dtype in dtypes):
            raise Unsupported(f"{primitive.name} computes in 16 bits or fewer")
        operands = [x.astype(dtype) if dtype in WIDER else x for x, dtype in zip(operands, dtypes, strict=True)]
    else:
        parameters = {name: _parameter(tracing, value) for name, value in parameters.items()}
    results = primitive.bind(*operands, **parameters)
    return results if primitive.multiple_results else [results]


def _parameter(tracing: Setting, value: Any) -> Any:
    """A dtype is widened, and the body of a loop or a branch is traced again."""
    if isinstance(value, np.dtype):
        return WIDER.get(value, value)
    if isinstance(value, tuple) and any(map(is_program, value)):
        members = [_parameter(tracing, member) for member in value]
        return tuple(members) if type(value) is tuple else type(value)(*members)
    if not is_program(value):
        return value
    jaxpr, constants = program_parts(value)
    kinds = [x.aval.update(dtype=WIDER[x.aval.dtype]) if x.aval.dtype in WIDER else x.aval for x in jaxpr.invars]
    program = jax.make_jaxpr(lambda *xs: _evaluate(tracing, jaxpr, constants, xs))(*kinds)
    return program if jaxpr is not value else program_parts(program)[0]


def _rule(tracing: Setting, jaxpr: Any, equation: Any) -> Callable[..., Sequence[Array]]:
    """The wide twin of a call of a custom rule. Its derivative is the widened trace of the rule's own."""
    kinds = [variable.aval for variable in equation.invars]
    floating = [i for i, kind in enumerate(kinds) if jnp.issubdtype(kind.dtype, jnp.inexact)]
    results = [j for j, variable in enumerate(equation.outvars) if jnp.issubdtype(variable.aval.dtype, jnp.inexact)]

    def original(xs: Sequence[Array], *moving: Array) -> tuple[list[Array], list[Array]]:
        ys = bind_alone(jaxpr, equation, substituted(xs, floating, moving))
        return [ys[j] for j in results], ys

    def wide(f: Callable[..., list[Array]], direction_kinds: list[Any], xs: Any, directions: Any) -> list[Array]:
        with tracing():
            program = jax.make_jaxpr(f)(kinds, direction_kinds)
        return _evaluate(tracing, *program_parts(program), [*xs, *directions])

    def primal(*xs: Array) -> list[Array]:
        return _evaluate(tracing, *program_parts(function_of_rule(equation)), xs)

    def push(xs: list[Array], tangents: list[Array]) -> list[Array]:
        _, pushed, ys = jax.jvp(partial(original, xs), [xs[i] for i in floating], tangents, has_aux=True)
        return [*ys, *pushed]

    def jvp(xs: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        both = wide(push, [kinds[i] for i in floating], xs, [tangents[i] for i in floating])
        ys, pushed = both[: len(equation.outvars)], dict(zip(results, both[len(equation.outvars) :], strict=True))
        return ys, [pushed.get(j, np.zeros(y.shape, jax.dtypes.float0)) for j, y in enumerate(ys)]

    def linearised(xs: list[Array]) -> tuple[Any, ...]:
        return tuple(jax.vjp(partial(original, xs), *(xs[i] for i in floating), has_aux=True))

    def forward(*xs: Array) -> tuple[list[Array], Sequence[Array]]:
        return wide(lambda xs, _: linearised(xs)[2], [], xs, []), xs

    def backward(xs: Sequence[Array], cotangents: Sequence[Array]) -> tuple[Array | None, ...]:
        result_kinds, given = [equation.outvars[j].aval for j in results], [cotangents[j] for j in results]
        pulled = wide(lambda xs, ws: list(linearised(xs)[1](ws)), result_kinds, xs, given)
        return tuple(scattered(len(xs), floating, pulled))

    if has_reverse_rule_only(equation):
        reverse = jax.custom_vjp(primal)
        reverse.defvjp(forward, backward)
        return reverse
    both_modes = jax.custom_jvp(primal)
    both_modes.defjvp(jvp)
    return both_modes


def _known_case() -> bool:
    """A rule in bfloat16 whose pullback takes a cosine. Its widened gradient must too, and have no narrow array."""
    rule = jax.custom_vjp(lambda x: x.astype("bfloat16") * 2)
    rule.defvjp(
        lambda x: (rule(x), x), lambda x, cotangent: (jnp.cos(x.astype("bfloat16") * cotangent).astype(x.dtype),)
    )
    with enable_x64(True):
        wide = widened(lambda xs: [rule(*xs)], ["float32"], nullcontext)
        text = str(jax.make_jaxpr(jax.grad(lambda x: wide([x])[0]))(jax.ShapeDtypeStruct((), "float64")))
    return " cos " in text and "f64" in text and not any(name in text for name in ("bf16[", "f32["))


PROOF = Proof("jax", "run a function in float64", _known_case)
