"""Factorisations into triangular and orthogonal matrices."""

import math
from types import ModuleType

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice, full_rank, positive_definite
from ruletest.formulas import XP, Args, Array, adjoint, hermitian, is_complex

from ._matrices import identity, over, resized

Factors = tuple[Array, Array, Array]


def _lower_half(xp: XP, a: Array) -> Array:
    """The lower triangle, with half the diagonal."""
    return (xp.tril(a) + xp.tril(a, k=-1)) / 2


@spec(
    a=positive_definite("... n n", complex=True),
    native={"torch": "torch:linalg.cholesky", "jax": "jax.numpy:linalg.cholesky"},
)
def cholesky(xp: XP, a: Array) -> Array:
    return xp.linalg.cholesky(hermitian(xp, a))


# A = L L* gives L^-1 dA L^-* = X + X*, where X = L^-1 dL is lower triangular with a real diagonal.
@cholesky.jvp(chunked=True)
def _(xp: XP, y: Array, dx: Args) -> Array:
    inner = xp.linalg.solve_triangular(y, hermitian(xp, dx.a), lower=True)
    return y @ _lower_half(xp, over(xp, inner, adjoint(xp, y), lower=False))


@cholesky.vjp(chunked=True)
def _(xp: XP, y: Array, dy: Array) -> Array:
    inner = xp.linalg.solve_triangular(adjoint(xp, y), _lower_half(xp, adjoint(xp, y) @ dy))
    return hermitian(xp, over(xp, inner, y, lower=True))


@spec(a=full_rank("... m n", complex=True), native={"torch": "torch:linalg.qr", "jax": "jax.numpy:linalg.qr"})
def qr(xp: XP, a: Array) -> tuple[Array, Array]:
    q, r = xp.linalg.qr(a)
    return q, r


def _skew(xp: XP, c: Array) -> Array:
    """The skew-Hermitian matrix that differs from c by an upper triangle with a real diagonal."""
    below = _lower_half(xp, c)
    return below - adjoint(xp, below)


# For A = [A1 A2] with A1 = Q R1 of full column rank, Q* dA1 R1^-1 = Q* dQ + dR1 R1^-1: skew plus upper triangular.
@qr.jvp(chunked=True)
def _(xp: XP, y: tuple[Array, Array], dx: Args) -> tuple[Array, Array]:
    q, r = y
    rank = q.shape[-1]
    scaled = over(xp, dx.a[..., :rank], r[..., :rank], lower=False)
    inner = adjoint(xp, q) @ scaled
    turn = _skew(xp, inner)
    return scaled + q @ (turn - inner), xp.triu(adjoint(xp, q) @ dx.a - turn @ r)


@qr.vjp(chunked=True)
def _(xp: XP, y: tuple[Array, Array], dy: tuple[Array, Array]) -> Array:
    (q, r), dq, dr = y, dy[0], xp.triu(dy[1])
    rank = q.shape[-1]
    along = adjoint(xp, q) @ dq
    turn = along - dr @ adjoint(xp, r)
    inner = _lower_half(xp, turn - adjoint(xp, turn)) - along
    first = over(xp, dq + q @ inner, adjoint(xp, r[..., :rank]), lower=True)
    return q @ dr + xp.pad(first, [(0, 0)] * (first.ndim - 1) + [(0, r.shape[-1] - rank)])


@qr.gauge
def _(xp: XP, y: tuple[Array, Array]) -> tuple[Array, Array]:
    """Make the diagonal of R positive."""
    q, r = y
    diagonal = xp.linalg.diagonal(r)
    phase = diagonal / xp.abs(diagonal) if is_complex(xp, r) else xp.sign(diagonal)
    return q * phase[..., None, :], xp.conj(phase)[..., :, None] * r


# P' A = L U, with partial pivoting. With L completed to a square by columns of the identity, G = L^-1 P' dA equals
# T U + dU, where T = L^-1 dL is strictly lower. Only pivots with a row beneath them divide, so the last may be zero.


def _completed(xp: XP, lower: Array, upper: Array) -> tuple[Array, int]:
    """The square L, and the number of pivots that divide."""
    rows = lower.shape[-2]
    square = xp.tril(resized(xp, lower, {-1: rows}), k=-1)
    return square + identity(xp, square), max(min(rows - 1, upper.shape[-1]), 0)


def _lu_tangents(xp: XP, factors: Factors, da: Array) -> tuple[Array, Array]:
    p, lower, upper = factors
    (square, count), rank = _completed(xp, lower, upper), lower.shape[-1]
    g = xp.linalg.solve_triangular(square, p.mT @ da, lower=True)
    t = xp.tril(over(xp, g[..., :count], upper[..., :count, :count], lower=False), k=-1)
    return resized(xp, square @ t, {-1: rank}), xp.triu(resized(xp, g - t @ upper[..., :count, :], {-2: rank}))


def _lu_cotangent(xp: XP, factors: Factors, dlower: Array, dupper: Array) -> Array:
    p, lower, upper = factors
    square, count = _completed(xp, lower, upper)
    g, top = resized(xp, xp.triu(dupper), {-2: square.shape[-1]}), adjoint(xp, upper[..., :count, :])
    t = xp.tril(adjoint(xp, square) @ dlower[..., :count] - g @ top, k=-1)
    g = g + resized(xp, over(xp, t, top[..., :count, :], lower=True), {-1: g.shape[-1]})
    return p @ xp.linalg.solve_triangular(adjoint(xp, square), g)


def _without_last_row(a: Array) -> Array:
    return a * (np.arange(a.shape[-2]) < a.shape[-2] - 1)[:, None]


def _jax_lu(jax: ModuleType, a: Array) -> Factors:
    """It takes no batch axes, and its permutation is real."""
    p, lower, upper = jax.vmap(jax.scipy.linalg.lu)(a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:]))
    p, lower, upper = (part.reshape(a.shape[:-2] + part.shape[1:]) for part in (p.astype(a.dtype), lower, upper))
    return p, lower, upper


@spec(a=full_rank("... m n", complex=True), native={"torch": "torch:linalg.lu", "jax": _jax_lu})
def lu(xp: XP, a: Array) -> Factors:
    p, lower, upper = xp.linalg.lu(a)
    return p, lower, upper


lu.jvp(chunked=True)(lambda xp, y, dx: (None, *_lu_tangents(xp, y, dx.a)))
lu.vjp(chunked=True)(lambda xp, y, dy: _lu_cotangent(xp, y, dy[1], dy[2]))
lu.point("last-pivot-zero", a=_without_last_row)


def _packed(xp: XP, lower: Array, upper: Array) -> Array:
    return xp.tril(resized(xp, lower, {-1: upper.shape[-1]}), k=-1) + resized(xp, upper, {-2: lower.shape[-2]})


@spec(
    a=full_rank("m n", complex=True),
    native={
        "torch": lambda torch, a: torch.linalg.lu_factor_ex(a)[0],
        "jax": lambda jax, a: jax.scipy.linalg.lu_factor(a)[0],
    },
)
def lu_factor(xp: XP, a: Array) -> Array:
    """L and U in one matrix."""
    return _packed(xp, *xp.linalg.lu(a)[1:])


lu_factor.jvp(chunked=True)(lambda xp, x, dx: _packed(xp, *_lu_tangents(xp, lu(xp, x.a), dx.a)))
lu_factor.point("last-pivot-zero", a=_without_last_row)


@lu_factor.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    rank = min(x.a.shape)
    return _lu_cotangent(xp, lu(xp, x.a), xp.tril(dy[..., :rank], k=-1), dy[..., :rank, :])


# The product of the reflectors I - tau_i v_i v_i* is Q = I - V T V*, where T = (I + D S)^-1 D, D = diag(tau), and S is
# the strict upper triangle of V* V. That inverse is a polynomial, so this holds where a reflector is singular too.

REFLECTORS = {"m": (3, 3), "n": (2, 3)}  # tall and square, but small: torch differentiates one reflector at a time


def _compact(xp: XP, a: Array, tau: Array) -> Factors:
    """V, S and T."""
    v = xp.tril(a, k=-1) + xp.eye(*a.shape, dtype=a.dtype)
    s = xp.triu(adjoint(xp, v) @ v, k=1)
    return v, s, xp.linalg.solve_triangular(tau[:, None] * s, xp.diag_embed(tau), unit_diagonal=True)


def _reflection(xp: XP, a: Array, tau: Array) -> Array:
    v, _, t = _compact(xp, a, tau)
    return identity(xp, a.mT) - v @ t @ adjoint(xp, v)


def _reflection_tangent(xp: XP, x: Args, dx: Args) -> Array:
    (v, s, t), dv, eye = _compact(xp, x.a, x.tau), xp.tril(dx.a, k=-1), identity(xp, x.a)
    half = adjoint(xp, v) @ dv
    dt = ((eye - t @ s) * dx.tau[..., None, :]) @ (eye - s @ t) - t @ xp.triu(half + adjoint(xp, half), k=1) @ t
    return -((dv @ t + v @ dt) @ adjoint(xp, v) + v @ t @ adjoint(xp, dv))


def _reflection_cotangents(xp: XP, x: Args, dq: Array) -> dict[str, Array]:
    (v, s, t), eye = _compact(xp, x.a, x.tau), identity(xp, x.a)
    dt = -(adjoint(xp, v) @ dq @ v)
    ds = -xp.triu(adjoint(xp, t) @ dt @ adjoint(xp, t), k=1)
    dv = v @ (ds + adjoint(xp, ds)) - dq @ v @ adjoint(xp, t) - adjoint(xp, dq) @ v @ t
    dtau = xp.linalg.diagonal(adjoint(xp, eye - t @ s) @ dt @ adjoint(xp, eye - s @ t))
    return {"a": xp.tril(dv, k=-1), "tau": dtau}


@spec(
    a=array("m n", complex=True),
    tau=array("n", complex=True),
    sizes=REFLECTORS,
    native={"torch": "torch:linalg.householder_product", "jax": "jax.lax:linalg.householder_product"},
)
def householder_product(xp: XP, a: Array, tau: Array) -> Array:
    """The first columns of Q."""
    return _reflection(xp, a, tau)[:, : a.shape[1]]


householder_product.jvp(chunked=True)(lambda xp, x, dx: _reflection_tangent(xp, x, dx)[..., : x.a.shape[1]])
householder_product.vjp(chunked=True)(lambda xp, x, dy: _reflection_cotangents(xp, x, resized(xp, dy, {-1: len(x.a)})))
householder_product.point("projector", a=0.0, tau=1.0)


@spec(
    a=array("m n", complex=True),
    tau=array("n", complex=True),
    c=array("m k", complex=True),
    transpose=choice(False, True),
    sizes=REFLECTORS,
    native={"torch": "torch:ormqr", "jax": "jax.lax:linalg.ormqr"},
)
def ormqr(xp: XP, a: Array, tau: Array, c: Array, *, transpose: bool) -> Array:
    """Q C, or Q* C."""
    q = _reflection(xp, a, tau)
    return (adjoint(xp, q) if transpose else q) @ c


ormqr.point("projector", a=0.0, tau=1.0)


@ormqr.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    dq = _reflection_tangent(xp, x, dx)
    return (adjoint(xp, dq) if x.transpose else dq) @ x.c + ormqr.primal(xp, x.a, x.tau, dx.c, transpose=x.transpose)


@ormqr.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    dq = x.c @ adjoint(xp, dy) if x.transpose else dy @ adjoint(xp, x.c)
    return {**_reflection_cotangents(xp, x, dq), "c": ormqr.primal(xp, x.a, x.tau, dy, transpose=not x.transpose)}
