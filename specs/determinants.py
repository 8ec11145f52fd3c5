"""Determinants and their logarithms."""

import numpy as np

from ruletest import array, spec
from ruletest.domains import full_rank
from ruletest.formulas import XP, Args, Array, adjoint, is_complex

from .solvers import inv


# JAX expands a determinant of order 2 or 3 and factorises a larger one, so the special points are of order 4.
@spec(
    a=array("... n n", complex=True),
    sizes={"n": (4, 3)},
    native={"torch": "torch:linalg.det", "jax": "jax.numpy:linalg.det"},
)
def det(xp: XP, a: Array) -> Array:
    return xp.linalg.det(a)


def _cofactors(xp: XP, a: Array) -> Array:
    """By minors. det(A) A^-T is cheaper, but fails at a singular matrix, where the determinant is just as smooth."""
    n = a.shape[-1]
    if n < 2:
        return xp.ones_like(a)
    others = xp.asarray([[j for j in range(n) if j != i] for i in range(n)])
    minors = xp.swapaxes(xp.take(xp.take(a, others, axis=-2), others, axis=-1), -3, -2)
    return xp.asarray([[(-1) ** (i + j) for j in range(n)] for i in range(n)], dtype=a.dtype) * det(xp, minors)


det.jvp(chunked=True)(lambda xp, x, dx: xp.sum(_cofactors(xp, x.a) * dx.a, axis=(-2, -1)))
det.vjp(chunked=True)(lambda xp, x, dy: xp.conj(_cofactors(xp, x.a)) * dy[..., None, None])
det.point("zero-column", a=lambda a: a * (np.arange(a.shape[-1]) > 0))  # elimination meets its zero pivot first


def _relative_change(xp: XP, a: Array, da: Array) -> Array:
    """d det(A) / det(A) = tr(A^-1 dA)."""
    return xp.sum(inv(xp, a).mT * da, axis=(-2, -1))


@spec(a=full_rank("... n n", complex=True), native={"torch": "torch:linalg.slogdet", "jax": "jax.numpy:linalg.slogdet"})
def slogdet(xp: XP, a: Array) -> tuple[Array, Array]:
    sign, logarithm = xp.linalg.slogdet(a)
    return sign, logarithm


slogdet.example("order two", a=[[1.6, -0.5j], [0.3 + 1j, 1.1]])  # JAX has a rule of its own for this size


# The real part of the relative change stretches the determinant, and the imaginary part turns it.
@slogdet.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    change = _relative_change(xp, x.a, dx.a)
    return y[0] * (change - xp.real(change)), xp.real(change)


@slogdet.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    change = dy[1] + 1j * xp.imag(xp.conj(y[0]) * dy[0]) if is_complex(xp, x.a) else dy[1]
    return change[..., None, None] * adjoint(xp, inv(xp, x.a))


@spec(a=full_rank("n n", complex=True), native={"torch": "torch:logdet", "jax": None})
def logdet(xp: XP, a: Array) -> Array:
    sign, logarithm = xp.linalg.slogdet(a)
    return xp.log(sign) + logarithm


logdet.assume(lambda a: np.linalg.det(a).imag != 0 or np.linalg.det(a).real > 0)
logdet.jvp(chunked=True)(lambda xp, x, dx: _relative_change(xp, x.a, dx.a))
logdet.vjp(chunked=True)(lambda xp, x, dy: dy[..., None, None] * adjoint(xp, inv(xp, x.a)))
