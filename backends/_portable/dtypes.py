"""One rule for the dtype of a floating result, whichever engine computes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ruletest._backend.protocol import Array

Function = Callable[..., Any]

PYTHON_SCALARS = (bool, int, float, complex)


def only_scalars(args: Sequence[object]) -> bool:
    """Whether all are Python's own numbers. `numpy.float64` subclasses `float`, but is an array here."""
    return all(type(arg) in PYTHON_SCALARS for arg in args)


def is_complex(dtype: object) -> bool:
    return "complex" in str(dtype)


def is_inexact(dtype: object) -> bool:
    """By name, since NumPy's own tests do not know bfloat16."""
    return "float" in str(dtype) or is_complex(dtype)


def floating_type(xp: Any, args: Sequence[Array]) -> Any:
    """The arguments' common floating dtype. Integers and Python scalars do not widen it."""
    inexact = [arg.dtype for arg in args if is_inexact(getattr(arg, "dtype", None))]
    dtype = xp.result_type(*inexact) if inexact else xp.asarray(0.0).dtype
    return xp.result_type(dtype, xp.complex64) if any(type(arg) is complex for arg in args) else dtype


def working_type(xp: Any, dtype: Any) -> Any:
    """The dtype to compute in: float32 for the half precisions, which few kernels accept."""
    return xp.float32 if "float16" in str(dtype) else dtype


def cast(xp: Any, value: Array, dtype: Any) -> Array:
    if type(value) in PYTHON_SCALARS or not hasattr(value, "dtype"):
        return xp.asarray(value, dtype=dtype)
    return value if value.dtype == dtype else xp.astype(value, dtype)


def promoting(xp: Any, function: Function, arity: int | None = None) -> Function:
    """The function with its first `arity` arguments in one floating dtype, and half precision done in float32."""

    def promoted(*args: Any, **options: Any) -> Any:
        arrays = args[:arity]
        dtype = floating_type(xp, arrays)
        working = working_type(xp, dtype)
        result = function(*(cast(xp, array, working) for array in arrays), *args[len(arrays) :], **options)
        if working == dtype:
            return result
        if isinstance(result, tuple):
            return tuple(cast(xp, part, dtype) if part.dtype == working else part for part in result)
        return cast(xp, result, dtype) if result.dtype == working else result

    return promoted
