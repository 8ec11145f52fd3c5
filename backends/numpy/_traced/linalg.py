"""Products, solves and Fourier transforms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ruletest._backend.protocol import Array
from ruletest._rules.tape import concrete
from ruletest._support.errors import Unsupported

from .define import Term, array, broadcasting, cast, conj, is_complex, linear
from .namespace import operation
from .reductions import Axes, trailing


def adjoint(a: Array) -> Array:
    return conj(a.mT)


_matmul = broadcasting(
    "matmul",
    np.matmul,
    (lambda t, a, b, y: t @ b, lambda t, a, b, y: t @ adjoint(b)),
    (lambda t, a, b, y: a @ t, lambda t, a, b, y: adjoint(a) @ t),
)
_solve: Term = broadcasting(
    "linalg.solve",
    np.linalg.solve,
    (lambda t, a, b, y: -_solve(a, t @ y), lambda t, a, b, y: -_solve(adjoint(a), t) @ adjoint(y)),
    (lambda t, a, b, y: _solve(a, t), lambda t, a, b, y: _solve(adjoint(a), t)),
)


@operation("matmul", "linalg.matmul")
def matmul(a: Array, b: Array) -> Array:
    a, b = array(a), array(b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul: an operand does not have enough dimensions")
    if b.ndim == 1:
        return np.squeeze(matmul(a, b.reshape((*b.shape, 1))), -1)
    if a.ndim == 1:
        return np.squeeze(_matmul(a.reshape((1, *a.shape)), b), -2)
    return _matmul(a, b)


@operation("tensordot", "linalg.tensordot")
def tensordot(a: Array, b: Array, axes: int | Sequence[Any] = 2) -> Array:
    a, b = array(a), array(b)
    pair = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = normalize_axis_tuple(pair[0], a.ndim), normalize_axis_tuple(pair[1], b.ndim)
    a, b = np.moveaxis(a, left, range(len(left))), np.moveaxis(b, right, range(len(right)))
    inner, rows, columns = a.shape[: len(left)], a.shape[len(left) :], b.shape[len(right) :]
    if inner != b.shape[: len(right)]:
        raise ValueError("shape-mismatch for sum")
    count = math.prod(inner)
    return (a.reshape((count, math.prod(rows))).mT @ b.reshape((count, math.prod(columns)))).reshape(rows + columns)


@operation("dot")
def dot(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    return tensordot(a, b, (-1, -min(np.ndim(b), 2)))


@operation("vecdot", "linalg.vecdot")
def vecdot(a: Array, b: Array, *, axis: int = -1) -> Array:
    return np.sum(conj(np.moveaxis(a, axis, -1)) * np.moveaxis(b, axis, -1), axis=-1)


@operation("vdot")
def vdot(a: Array, b: Array) -> Array:
    return vecdot(np.ravel(a), np.ravel(b))


@operation("outer", "linalg.outer")
def outer(a: Array, b: Array) -> Array:
    return np.reshape(a, (np.size(a), 1)) * np.ravel(b)


@operation("einsum")
def einsum(subscripts: str, *operands: Array, optimize: object = False) -> Array:
    """Lay every operand along one list of all the labels, multiply, and sum over those that the result lacks."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    np.einsum(subscripts, *map(concrete, operands))  # This lets NumPy reject bad subscripts in its own words.
    arrays = [array(operand) for operand in operands]
    terms = [_labels(term, x.ndim) for term, x in zip(inputs.split(","), arrays, strict=True)]
    batch = max(sum(isinstance(label, int) for label in term) for term in terms)
    if not arrow:
        output = "..." + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    kept = _labels(output, len(output.replace("...", "")) + batch)
    labels = list(dict.fromkeys(itertools.chain(kept, *terms)))
    product: Array = 1
    for term, x in zip(terms, arrays, strict=True):
        shapes = [[-1 if other == label else 1 for other in labels] for label in term]
        product = product * x[tuple(np.arange(n).reshape(shape) for n, shape in zip(x.shape, shapes, strict=True))]
    return np.sum(product, axis=tuple(range(len(kept), len(labels))))


def _labels(term: str, ndim: int) -> list[str | int]:
    """One label an axis. Those under an ellipsis are numbered from the right, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(len(before) + len(after) - ndim, 0) if ellipsis else ()), *after]


@operation("linalg.cross")
def cross(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    return np.moveaxis(np.roll(a * np.roll(b, -1, -1) - np.roll(a, -1, -1) * b, -1, -1), -1, axis)


@operation("linalg.trace")
def matrix_trace(a: Array, *, offset: int = 0) -> Array:
    return trace(a, offset, -2, -1)


@operation("trace")
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1)


@operation("linalg.vector_norm")
def vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    if ord == 0:
        return np.linalg.vector_norm(concrete(x), axis=trailing(x, axis), keepdims=keepdims, ord=0)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis=axis, keepdims=keepdims)
    # Unlike abs(x), the product is smooth where an entry is zero.
    powers = (x * conj(x)).real if ord == 2 else abs(x) ** ord
    return np.sum(powers, axis=axis, keepdims=keepdims) ** (1 / ord)


@operation("linalg.matrix_norm")
def matrix_norm(x: Array, *, keepdims: bool = False, ord: object = "fro") -> Array:
    if ord != "fro":
        raise Unsupported(f"the NumPy engine has no derivative rule for linalg.matrix_norm of order {ord!r}")
    return vector_norm(x, axis=(-2, -1), keepdims=keepdims)


@operation("linalg.norm")
def norm(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return vector_norm(x, axis=axis, keepdims=keepdims)


@operation("linalg.solve")
def solve(a: Array, b: Array) -> Array:
    a, b = array(a), array(b)
    return np.squeeze(_solve(a, b.reshape((*b.shape, 1))), -1) if b.ndim == 1 else _solve(a, b)


@operation("linalg.solve_triangular")
def solve_triangular(a: Array, b: Array, *, lower: bool = False, unit_diagonal: bool = False) -> Array:
    a = np.tril(a, -int(unit_diagonal)) if lower else np.triu(a, int(unit_diagonal))
    return solve(a + np.eye(a.shape[-1], dtype=a.dtype) if unit_diagonal else a, b)


@operation("linalg.inv")
def inv(a: Array) -> Array:
    return _solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@operation("linalg.matrix_power")
def matrix_power(a: Array, n: int) -> Array:
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.linalg.matrix_power(concrete(a), 0)
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def _cofactors(a: Array) -> Array:
    """By minors, so that a singular matrix has its derivative too."""
    n = a.shape[-1]
    if n < 2:
        return np.ones_like(a)
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    signs = (1 - 2 * (np.add.outer(range(n), range(n)) % 2)).astype(a.dtype)
    return signs * det(a[..., others[:, None, :, None], others[None, :, None, :]])


LARGEST_BY_MINORS = 8  # Minors cost n**5, so a larger matrix uses the inverse, which raises if it is singular.


def _det_gradient(a: Array, y: Array) -> Array:
    return _cofactors(a) if a.shape[-1] <= LARGEST_BY_MINORS else y * inv(a).mT


def _matrix_function(name: str, primal: Callable[[Array], Array], gradient: Term) -> Callable[[Array], Array]:
    """A scalar function of a matrix, by its holomorphic gradient. The scalar is a 1 by 1 matrix on the way."""
    function = broadcasting(
        name,
        lambda a: np.asarray(primal(a))[..., None, None],
        (
            lambda t, a, y: np.sum(t * gradient(a, y), axis=(-2, -1), keepdims=True),
            lambda t, a, y: t * conj(gradient(a, y)),
        ),
    )
    return lambda a: np.squeeze(function(a), (-2, -1))


det = operation("linalg.det")(_matrix_function("linalg.det", np.linalg.det, _det_gradient))


_log_det = _matrix_function("linalg.slogdet", lambda a: np.linalg.slogdet(a).logabsdet, lambda a, y: inv(a).mT)


@operation("linalg.slogdet")
def slogdet(a: Array) -> Any:
    values = np.linalg.slogdet(concrete(a))
    return values._replace(sign=np.sign(det(a)) if is_complex(a) else values.sign, logabsdet=_log_det(a))


def _lower_half(a: Array) -> Array:
    return np.tril(a) - np.eye(a.shape[-1], dtype=a.dtype) * a / 2


def _cholesky_jvp(t: Array, a: Array, factor: Array) -> Array:
    return factor @ _lower_half(_solve(factor, adjoint(_solve(factor, t))))


def _cholesky_vjp(t: Array, a: Array, factor: Array) -> Array:
    upper = adjoint(factor)
    return _solve(upper, adjoint(_solve(upper, _lower_half(upper @ t))))


_cholesky = broadcasting("linalg.cholesky", np.linalg.cholesky, (_cholesky_jvp, _cholesky_vjp))


@operation("linalg.cholesky")
def cholesky(a: Array, *, upper: bool = False) -> Array:
    if upper:
        return adjoint(cholesky(adjoint(a)))
    lower = _lower_half(a)  # NumPy reads this triangle alone.
    return _cholesky(lower + adjoint(lower))


def _register_fourier(name: str, inverse: str) -> None:
    forward, backward = getattr(np.fft, name), getattr(np.fft, inverse)
    adjoint_norm = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}

    @operation(f"fft.{name}n")
    def over_axes(x: Array, s: Sequence[int] | None = None, axes: Any = None, norm: str | None = None) -> Array:
        if axes is None and s is not None:
            axes = range(-len(s), 0)
        for position, axis in enumerate(trailing(x, axes)):
            x = transform(x, None if s is None or s[position] == -1 else s[position], axis, norm)
        return x

    @operation(f"fft.{name}")
    def transform(x: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        (last,) = trailing(x, axis)
        x = _resized(x, n, last)
        return linear(
            f"fft.{name}",
            x,
            lambda a: forward(a, axis=last, norm=norm),
            lambda t, lanes: forward(t, axis=last, norm=norm),
            lambda t, lanes: cast(backward(t, axis=last, norm=adjoint_norm[norm]), x.dtype),
        )


def _resized(x: Array, n: int | None, axis: int) -> Array:
    """Cut to a length along an axis, or padded with zeros."""
    if n is None or n == x.shape[axis]:
        return x
    rows = np.moveaxis(x, axis, 0)
    return np.moveaxis(np.concatenate([rows[:n], np.zeros((max(n - len(rows), 0), *rows.shape[1:]), x.dtype)]), 0, axis)


_register_fourier("fft", "ifft")
_register_fourier("ifft", "fft")


@operation("fft.rfft")
def rfft(x: Array, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    if is_complex(x):
        raise TypeError("rfft needs a real array")
    full = np.fft.fft(x, n, axis, norm)
    return _resized(full, full.shape[axis] // 2 + 1, axis)


@operation("fft.irfft")
def irfft(x: Array, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    n = 2 * (x.shape[axis] - 1) if n is None else n
    half = np.moveaxis(_resized(x, n // 2 + 1, axis), axis, 0)
    full = np.concatenate([half, conj(half[1 : (n + 1) // 2][::-1])])
    return np.moveaxis(np.fft.ifft(full, None, 0, norm).real, 0, axis)
