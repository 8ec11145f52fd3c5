"""The checker's arithmetic on JAX arrays, wherever they lie. Each statistic is one compiled program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ruletest._backend.protocol import Array, Device, Flat, Inside, Widened
from ruletest._numerics.formats import DOUBLE, EIGHT_BITS, FORMATS, epsilon, widened

from . import _jaxprs, _widening
from ._internals import CALLS, enable_x64, function_of_rule, inner_jaxprs, is_built_in
from ._sharding import on_automatic_axes, split_of


class JaxDevice(Device):
    xp = jnp
    most_host_entries = 2**22  # Each statistic is compiled for each shape, which takes as long as NumPy does here.

    def __init__(self, float64: Callable[[], AbstractContextManager[object]]) -> None:
        self._float64 = float64

    def detached(self, array: Array) -> Array:
        return array

    def copy(self, array: Array, dtype: str, strides: Sequence[int] | None = None, like: Array | None = None) -> Array:
        with self._float64():
            made = jnp.array(array, dtype)  # A function may donate its arguments, so even these arrays need a copy.
            return jax.device_put(made, split) if (split := split_of(like, made.shape)) else made

    def direction(self, seed: int, shape: Sequence[int], dtype: str, like: Array) -> Array:
        placed = like is not None and like.committed and len(like.devices()) == 1
        given = jax.device_put(np.uint32(seed), next(iter(like.devices())) if placed else None)
        with self._float64():
            return _drawing(split_of(like, tuple(shape)))(given, tuple(shape), dtype)

    def same_bits(self, one: Array, other: Array) -> bool:
        return (one.shape, one.dtype) == (other.shape, other.dtype) and bool(self.reduce(_equal, one, other)[0][0])

    def reduce(self, statistic: Callable[..., list[Array]], *arrays: Any) -> list[NDArray[Any]]:
        with self._float64():
            statistics = jax.device_get(on_automatic_axes(partial(_run, statistic), *arrays))
            return [np.asarray(each, np.float64).reshape(-1) for each in statistics]

    def apply(self, formula: Callable[..., Array], *arrays: Any) -> Array:
        with self._float64():
            return _run(formula, *arrays)

    def is_accelerator(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer) and any(each.platform != "cpu" for each in array.devices())

    def repeatable(self) -> AbstractContextManager[object]:
        """A GPU uses TF32 for a product with a matrix and not with a vector, and `vmap` turns one into the other."""
        return nullcontext() if _has_x64() and _on_cpu() else jax.default_matmul_precision("highest")

    def inside(self, f: Flat, xs: Sequence[Array], outputs: Sequence[Array]) -> Inside:
        if (program := _jaxprs.traced(f, xs)) is None:
            return Inside()
        equations = list(_jaxprs.equations(program))
        narrowest = max(sorted(FORMATS.keys() & _result_dtypes(program)), key=epsilon, default="float64")
        rules = [body for body in map(function_of_rule, equations) if body is not None]
        of_user = not all(map(is_built_in, rules))
        while len(program.eqns) == 1 and program.eqns[0].primitive.name in CALLS - {"scan"}:
            program = next(inner_jaxprs(program.eqns[0]))
        is_one_rule = len(program.eqns) == 1 and function_of_rule(program.eqns[0]) is not None
        return Inside(narrowest, bool(rules), of_user and not is_one_rule, epsilon(narrowest) > DOUBLE)

    def eight_bits(self, f: Callable[[Sequence[Array]], Any], xs: Sequence[Array]) -> set[str]:
        program = _jaxprs.traced(f, xs)
        return set() if program is None else EIGHT_BITS.keys() & _result_dtypes(program)

    def widenings(self, f: Callable[[bool], Flat], dtypes: Sequence[str], dtype: str) -> Iterator[Widened]:
        """Traced in float64, a function has exact constants. Traced as it is called, it has the caller's branches."""
        if dtype == "float64":
            as_called = partial(enable_x64, _has_x64())
            wide = _widening.widened(f(True), list(map(widened, dtypes)), self._float64, as_called=False)
            yield Widened(wide, self._float64)
            yield Widened(_widening.widened(f(False), dtypes, as_called), self._float64)


def _has_x64() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def _on_cpu() -> bool:
    return bool(jax.default_backend() == "cpu")


def _result_dtypes(jaxpr: Any) -> set[str]:
    return {str(getattr(y.aval, "dtype", "")) for equation in _jaxprs.equations(jaxpr) for y in equation.outvars}


@partial(jax.jit, static_argnums=0)
def _run(function: Callable[..., Any], *arrays: Any) -> Any:
    return function(jnp, *arrays)


@cache
def _drawing(split: Any) -> Callable[..., Array]:
    """Each device draws only its own shard."""
    return jax.jit(_direction, static_argnums=(1, 2), out_shardings=split)


def _direction(seed: Array, shape: tuple[int, ...], dtype: str) -> Array:
    values = jax.random.uniform(jax.random.key(seed), shape, jnp.float32, -0.5, 0.5)
    return (values + jnp.copysign(0.5, values)).astype(dtype)


def _equal(xp: Any, one: Array, other: Array) -> list[Array]:
    return [xp.array_equal(one, other, equal_nan=True)]
