"""Spectra without their vectors, and the eigendecomposition of a general matrix."""

from ruletest import spec
from ruletest.domains import diagonalisable, full_rank, symmetric
from ruletest.formulas import XP, Args, Array, adjoint, hermitian, real_if

from ._matrices import inverse_gaps
from .solvers import inv
from .spectral import eigh, svd

TILT = 0.01  # of the line along which eigenvalues are sorted, so that a conjugate pair is no tie
SPIRAL = [[0.5, -2.0, 0.3], [1.5, 0.2, -0.4], [0.1, 0.7, 1.8]]  # a real matrix with a conjugate pair


def _diagonal_of(xp: XP, left: Array, da: Array, right: Array) -> Array:
    """The diagonal of left dA right: to first order, the vectors' own motion leaves the spectrum alone."""
    return xp.sum((left @ da) * right.mT, axis=-1)


@spec(
    a=symmetric("... n n", complex=True, separated=True),
    native={"torch": "torch:linalg.eigvalsh", "jax": "jax.numpy:linalg.eigvalsh"},
)
def eigvalsh(xp: XP, a: Array) -> Array:
    return xp.linalg.eigvalsh(hermitian(xp, a))


@eigvalsh.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    _, v = eigh(xp, x.a)
    return xp.real(_diagonal_of(xp, adjoint(xp, v), dx.a, v))


@eigvalsh.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    _, v = eigh(xp, x.a)
    return (v * dy[..., None, :]) @ adjoint(xp, v)


@spec(
    a=full_rank("... m n", complex=True, separated=True),
    native={"torch": "torch:linalg.svdvals", "jax": "jax.numpy:linalg.svdvals"},
)
def svdvals(xp: XP, a: Array) -> Array:
    return xp.linalg.svdvals(a)


@svdvals.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    u, _, vh = svd(xp, x.a)
    return xp.real(_diagonal_of(xp, adjoint(xp, u), dx.a, adjoint(xp, vh)))


@svdvals.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    u, _, vh = svd(xp, x.a)
    return (u * dy[..., None, :]) @ vh


# A V = V diag(w), with columns of unit length in V


def _order(xp: XP, w: Array) -> Array:
    return xp.argsort(xp.real(w) + TILT * xp.imag(w))


@spec(
    a=diagonalisable("n n", complex=True),
    native={
        "torch": "torch:linalg.eig",
        "jax": lambda jax, a: tuple(jax.lax.linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)),
    },
)
def eig(xp: XP, a: Array) -> tuple[Array, Array]:
    w, v = xp.linalg.eig(a)
    return w, v


eig.example("conjugate pair", a=SPIRAL)


@eig.gauge
def _(xp: XP, y: Array) -> Array:
    """Sort, and replace each vector by the projector onto it, which has no free phase."""
    order = _order(xp, y[0])
    v = xp.take(y[1], order, axis=-1)
    return xp.take(y[0], order, axis=-1), v[:, None, :] * xp.conj(v)


def _across(xp: XP, v: Array, dv: Array) -> Array:
    """Each column of dv without its part along that of v."""
    return dv - v * xp.sum(xp.conj(v) * dv, axis=-2, keepdims=True)


@eig.jvp(chunked=True)
def _(xp: XP, y: Array, dx: Args) -> Array:
    w, v = y
    k = xp.matmul(inv(xp, v), dx.a) @ v
    return xp.linalg.diagonal(k), _across(xp, v, v @ (inverse_gaps(xp, w) * k))


@eig.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    (w, v), (dw, dv) = y, dy
    k = xp.diag_embed(dw) + xp.conj(inverse_gaps(xp, w)) * (adjoint(xp, v) @ _across(xp, v, dv))
    return real_if(xp, adjoint(xp, inv(xp, v)) @ k @ adjoint(xp, v), x.a)


@spec(
    a=diagonalisable("n n", complex=True), native={"torch": "torch:linalg.eigvals", "jax": "jax.numpy:linalg.eigvals"}
)
def eigvals(xp: XP, a: Array) -> Array:
    return xp.linalg.eig(a)[0]  # in the order of the vectors that the formulas use


eigvals.example("conjugate pair", a=SPIRAL)
eigvals.gauge(lambda xp, y: xp.take(y, _order(xp, y), axis=-1))


@eigvals.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    _, v = eig(xp, x.a)
    return _diagonal_of(xp, inv(xp, v), xp.astype(dx.a, v.dtype), v)


@eigvals.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    _, v = eig(xp, x.a)
    return real_if(xp, (adjoint(xp, inv(xp, v)) * dy[..., None, :]) @ adjoint(xp, v), x.a)
