"""Arithmetic and the elementwise functions of the array API."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ruletest._backend.protocol import Array
from ruletest._rules.tape import Tracer, concrete

from .define import Term, array, broadcasting, cast, is_complex, linear, smooth
from .namespace import OPERATIONS, has_tracer, operation


def _pow_base(x: Array, exponent: Array, y: Array) -> Array:
    if isinstance(exponent, int | float):
        return exponent * x ** (exponent - 1) if exponent else 0
    exponent = cast(array(exponent), y.dtype)
    # The slope of x ** 0 at zero is 0, where the plain formula would give 0 * inf.
    return exponent * x ** np.where((exponent == 0) & (x == 0), 0, exponent - 1)


def _pow_exponent(x: Array, exponent: Array, y: Array) -> Array:
    x = cast(array(x), y.dtype)
    return y * np.log(np.where(x == 0, 1, x))


def _share(larger: Array, smaller: Array) -> Array:
    """The weight of an argument in a maximum: a tie is split evenly."""
    return (larger > smaller) + 0.5 * (larger == smaller)


UNARY: dict[str, Term] = {
    "acos": lambda x, y: -1 / np.sqrt((1 - x) * (1 + x)),
    "acosh": lambda x, y: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "asin": lambda x, y: 1 / np.sqrt((1 - x) * (1 + x)),
    "asinh": lambda x, y: 1 / np.sqrt(1 + x * x),
    "atan": lambda x, y: 1 / (1 + x * x),
    "atanh": lambda x, y: 1 / ((1 - x) * (1 + x)),
    "cbrt": lambda x, y: 1 / (3 * y * y),
    "cos": lambda x, y: -np.sin(x),
    "cosh": lambda x, y: np.sinh(x),
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "expm1": lambda x, y: np.exp(x),
    "log": lambda x, y: 1 / x,
    "log10": lambda x, y: 1 / (x * math.log(10)),
    "log1p": lambda x, y: 1 / (1 + x),
    "log2": lambda x, y: 1 / (x * math.log(2)),
    "reciprocal": lambda x, y: -y * y,
    "sin": lambda x, y: np.cos(x),
    "sinh": lambda x, y: np.cosh(x),
    "sqrt": lambda x, y: 0.5 / y,
    "square": lambda x, y: 2 * x,
    "tan": lambda x, y: 1 + y * y,
    "tanh": lambda x, y: (1 / np.cosh(x)) ** 2 if is_complex(x) else _sech_squared(x),
}
BINARY: dict[str, tuple[Term, Term]] = {
    "atan2": (lambda a, b, y: b / (a * a + b * b), lambda a, b, y: -a / (a * a + b * b)),
    "copysign": (lambda a, b, y: np.where(np.signbit(a) == np.signbit(b), 1, -1), lambda a, b, y: 0),
    "divide": (lambda a, b, y: np.divide(1, b), lambda a, b, y: -y / b),
    "fmod": (lambda a, b, y: 1, lambda a, b, y: -np.round((a - y) / b)),
    "hypot": (lambda a, b, y: a / y, lambda a, b, y: b / y),
    "logaddexp": (lambda a, b, y: np.exp(a - y), lambda a, b, y: np.exp(b - y)),
    "maximum": (lambda a, b, y: _share(a, b), lambda a, b, y: _share(b, a)),
    "minimum": (lambda a, b, y: _share(b, a), lambda a, b, y: _share(a, b)),
    "multiply": (lambda a, b, y: b, lambda a, b, y: a),
    "pow": (_pow_base, _pow_exponent),
    "remainder": (lambda a, b, y: 1, lambda a, b, y: -np.floor_divide(a, b)),
}

for _name, _partial in UNARY.items():
    smooth(_name, getattr(np, _name), _partial)
for _name, _partials in BINARY.items():
    smooth(_name, getattr(np, _name), *_partials)


def _sech_squared(x: Array) -> Array:
    """1 - tanh(x)**2 without its cancellation, and without the overflow of cosh."""
    decay = np.exp(-2 * np.where(x < 0, -x, x))
    return 4 * decay / (1 + decay) ** 2


def _own_adjoint(term: Term) -> tuple[Term, Term]:
    return term, term


_KEEP = _own_adjoint(lambda t, *values: t)
_NEGATE = _own_adjoint(lambda t, *values: -t)
_conj = broadcasting("conj", np.conj, _own_adjoint(lambda t, x, y: np.conj(t)))
_real = broadcasting("real", np.real, (lambda t, x, y: t.real, lambda t, x, y: t))
_imag = broadcasting("imag", np.imag, (lambda t, x, y: t.imag, lambda t, x, y: 1j * t))

OPERATIONS.update(
    add=broadcasting("add", np.add, _KEEP, _KEEP),
    subtract=broadcasting("subtract", np.subtract, _KEEP, _NEGATE),
    negative=broadcasting("negative", np.negative, _NEGATE),
    positive=broadcasting("positive", np.positive, _KEEP),
    copy=broadcasting("copy", np.copy, _KEEP),
    abs=broadcasting("abs", np.abs, (lambda t, x, y: (t * np.conj(np.sign(x))).real, lambda t, x, y: t * np.sign(x))),
    conj=lambda x: _conj(x) if is_complex(x) else x,
    real=lambda x: _real(x) if is_complex(x) else x,
    imag=lambda x: _imag(x) if is_complex(x) else np.zeros_like(x),
    angle=lambda x: np.atan2(x.imag, x.real),
    where=broadcasting(
        "where",
        np.where,
        _own_adjoint(lambda t, *values: np.zeros_like(t)),
        _own_adjoint(lambda t, condition, *values: np.where(condition, t, 0)),
        _own_adjoint(lambda t, condition, *values: np.where(condition, 0, t)),
    ),
)


@operation("sign")
def sign(x: Array) -> Array:
    if not is_complex(x):
        return np.sign(concrete(x))
    return np.where(x == 0, 0, x / abs(np.where(x == 0, 1, x)))


@operation("clip")
def clip(x: Array, min: Array | None = None, max: Array | None = None) -> Array:
    if min is not None:
        x = np.where(x < min, min, x)
    return x if max is None else np.where(x > max, max, x)


@operation("astype")
def astype(x: Array, dtype: Any, *, copy: bool = True, device: object = None) -> Array:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fc":
        return concrete(x).astype(dtype)
    if dtype == x.dtype:
        return x
    return linear(
        "astype", x, lambda a: a.astype(dtype), lambda t, lanes: cast(t, dtype), lambda t, lanes: cast(t, x.dtype)
    )


@operation("asarray")
def asarray(value: Any, dtype: Any = None, *, device: object = None, copy: bool | None = None) -> Array:
    if not has_tracer((value,)):
        return np.asarray(value, dtype)
    if not isinstance(value, Tracer):
        value = np.stack([asarray(item) for item in value])
    return value if dtype is None else astype(value, dtype)


@operation("full")
def full(shape: Any, fill_value: Array, dtype: Any = None, *, device: object = None) -> Array:
    return np.broadcast_to(asarray(fill_value, dtype), shape)


@operation("full_like")
def full_like(x: Array, fill_value: Array, dtype: Any = None, *, device: object = None) -> Array:
    if isinstance(fill_value, Tracer):
        return full(x.shape, fill_value, x.dtype if dtype is None else dtype)
    return np.full_like(concrete(x), fill_value, dtype)
