"""Norms of vectors and matrices. Each has a gradient G, with dy = Re <G, dx>."""

import math
from collections.abc import Callable

import numpy as np

from ruletest import Spec, array, spec
from ruletest.domains import choice, full_rank
from ruletest.formulas import XP, Args, Array, Axes, Chunk, adjoint, from_end, unreduce

from ._matrices import closed_gaps, identity
from .matrix_functions import polar_decomposition
from .solvers import inv
from .spectral import svd

MATRIX = (-2, -1)


def _of_matrices(norm: Spec, gradient: Callable[[XP, Args, Array], Array]) -> None:
    """Both rules of a real function of the matrix `a`, from its gradient."""
    norm.jvp(chunked=True)(lambda xp, x, y, dx: xp.sum(xp.real(xp.conj(gradient(xp, x, y)) * dx.a), axis=MATRIX))
    norm.vjp(chunked=True)(lambda xp, x, y, dy: gradient(xp, x, y) * dy[..., None, None])


def _direction(xp: XP, x: Array) -> Array:
    """x / |x|, and 0 at 0."""
    return x / xp.abs(xp.where(x == 0, 1, x))


def _share(xp: XP, sizes: Array, axis: Axes, *, largest: bool) -> Array:
    """One, divided among the extreme entries."""
    extreme = (xp.max if largest else xp.min)(sizes, axis=axis, keepdims=True)
    hits = xp.astype(sizes == extreme, sizes.dtype)
    return hits / xp.sum(hits, axis=axis, keepdims=True)


@spec(
    x=array("...", complex=True),
    ord=choice(2, 1, 4, 2.5, math.inf, -1),
    axis=choice(-1, None),
    dtypes=("float32", "bfloat16"),
    native={
        "torch": lambda torch, x, ord, axis: torch.linalg.vector_norm(x, ord, dim=axis),
        "jax": "jax.numpy:linalg.vector_norm",
    },
)
def vector_norm(xp: XP, x: Array, *, ord: float, axis: Axes) -> Array:
    return xp.linalg.vector_norm(x, ord=ord, axis=axis)


vector_norm.kink(when=lambda x, axis: np.all(x == 0, axis=axis), reason="a norm is a cone at 0")
vector_norm.kink(when=lambda x, ord: ord <= 1 and x == 0, reason="up to order 1, each zero entry is a corner")


def _vector_gradient(xp: XP, x: Args, y: Array) -> Array:
    """u |u|^(p-2) for u = x / y."""
    if math.isinf(x.ord):
        return _direction(xp, x.x) * _share(xp, xp.abs(x.x), x.axis, largest=x.ord > 0)
    u = x.x / unreduce(xp, y, x.x, x.axis)
    if x.ord > 0 and x.ord % 2 == 0:  # a polynomial, and so smooth at a zero entry
        return math.prod([xp.conj(u) * u] * int(x.ord / 2 - 1), start=u)
    return xp.where(u == 0, 0, u * xp.abs(xp.where(u == 0, 1, u)) ** (x.ord - 2))


@vector_norm.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return xp.sum(xp.real(xp.conj(_vector_gradient(xp, x, y)) * dx.x), axis=from_end(x.axis, x.x.ndim))


@vector_norm.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array, chunk: Chunk) -> Array:
    return _vector_gradient(xp, x, y) * unreduce(xp, dy, x.x, x.axis, chunk)


@spec(
    a=array("... m n", complex=True),
    ord=choice("fro", 1, -math.inf),
    native={"torch": "torch:linalg.matrix_norm", "jax": "jax.numpy:linalg.matrix_norm"},
)
def matrix_norm(xp: XP, a: Array, *, ord: float | str) -> Array:
    """Frobenius's norm, or the extreme sum of a column (orders 1 and -1) or of a row (the infinite orders)."""
    return xp.linalg.matrix_norm(a, ord=ord)


def _entrywise_gradient(xp: XP, x: Args, y: Array) -> Array:
    if x.ord == "fro":
        return x.a / y[..., None, None]
    sums = xp.sum(xp.abs(x.a), axis=-1 if math.isinf(x.ord) else -2, keepdims=True)
    return _direction(xp, x.a) * _share(xp, sums, MATRIX, largest=x.ord > 0)


_of_matrices(matrix_norm, _entrywise_gradient)
matrix_norm.kink(when=lambda a: np.all(a == 0, axis=MATRIX), reason="a norm is a cone at 0")


@spec(
    a=full_rank("m n", complex=True),
    native={
        "torch": lambda torch, a: torch.linalg.matrix_norm(a, "nuc"),
        "jax": lambda jax, a: jax.numpy.linalg.matrix_norm(a, ord="nuc"),
    },
)
def nuclear_norm(xp: XP, a: Array) -> Array:
    """The sum of the singular values. It is smooth where they repeat, though they are not."""
    return xp.sum(xp.linalg.svdvals(a), axis=-1)


def _polar_factor(xp: XP, a: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(xp, _polar_factor(xp, adjoint(xp, a)))
    return polar_decomposition(xp, a)[0]


_of_matrices(nuclear_norm, lambda xp, x, y: _polar_factor(xp, x.a))


@spec(
    a=array("m n", complex=True),
    native={
        "torch": lambda torch, a: torch.linalg.matrix_norm(a, 2),
        "jax": lambda jax, a: jax.numpy.linalg.matrix_norm(a, ord=2),
    },
)
def operator_norm(xp: XP, a: Array) -> Array:
    """The largest singular value. It is smooth while it is simple, whatever the others do."""
    return xp.linalg.svdvals(a)[..., 0]


def _top_pair(xp: XP, x: Args, y: Array) -> Array:
    """u v*, from the eigenproblem A* A v = y^2 v, so that higher orders divide by no gap but those to y.

    Bordered by the held vector h, that is (y^2 - A* A + y^2 h h*) v = y^2 h, which is regular near A.
    """
    held = adjoint(xp, xp.linalg.svd(xp.stop_gradient(x.a), full_matrices=False)[2][:1])
    scaled = x.a / y
    v = inv(xp, identity(xp, x.a) - adjoint(xp, scaled) @ scaled + held @ adjoint(xp, held)) @ held
    return scaled @ v @ adjoint(xp, v) / (adjoint(xp, v) @ v)


_of_matrices(operator_norm, _top_pair)
operator_norm.kink("empty", reason="an empty matrix has no singular value")
operator_norm.kink(when=lambda a: closed_gaps(a)[..., :1], reason="the largest singular value is repeated or zero")
operator_norm.point("rank-one", a=lambda a: a * (np.arange(a.shape[-1]) == 0))


@spec(
    a=full_rank("m n", complex=True, separated=True),
    native={"torch": "torch:linalg.cond", "jax": "jax.numpy:linalg.cond"},
)
def cond(xp: XP, a: Array) -> Array:
    """The largest singular value over the smallest."""
    s = xp.linalg.svdvals(a)
    return s[..., 0] / s[..., -1]


def _cond_gradient(xp: XP, x: Args, y: Array) -> Array:
    u, s, vh = svd(xp, x.a)
    return (u[:, :1] * vh[:1] - y * u[:, -1:] * vh[-1:]) / s[-1]


_of_matrices(cond, _cond_gradient)
