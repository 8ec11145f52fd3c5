"""Factorisations into triangular and orthogonal matrices."""

from ruletest import spec
from ruletest.domains import full_rank, positive_definite
from ruletest.formulas import XP, Args, Array, adjoint, hermitian, is_complex


def _lower_half(xp: XP, a: Array) -> Array:
    """The lower triangle, with half the diagonal."""
    return (xp.tril(a) + xp.tril(a, k=-1)) / 2


def _over(xp: XP, a: Array, t: Array, *, lower: bool) -> Array:
    """a t^-1, for a triangular t."""
    return xp.linalg.solve_triangular(t.mT, a.mT, lower=not lower).mT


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
    return y @ _lower_half(xp, _over(xp, inner, adjoint(xp, y), lower=False))


@cholesky.vjp(chunked=True)
def _(xp: XP, y: Array, dy: Array) -> Array:
    inner = xp.linalg.solve_triangular(adjoint(xp, y), _lower_half(xp, adjoint(xp, y) @ dy))
    return hermitian(xp, _over(xp, inner, y, lower=True))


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
    scaled = _over(xp, dx.a[..., :rank], r[..., :rank], lower=False)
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
    first = _over(xp, dq + q @ inner, adjoint(xp, r[..., :rank]), lower=True)
    return q @ dr + xp.pad(first, [(0, 0)] * (first.ndim - 1) + [(0, r.shape[-1] - rank)])


@qr.gauge
def _(xp: XP, y: tuple[Array, Array]) -> tuple[Array, Array]:
    """Make the diagonal of R positive."""
    q, r = y
    diagonal = xp.linalg.diagonal(r)
    phase = diagonal / xp.abs(diagonal) if is_complex(xp, r) else xp.sign(diagonal)
    return q * phase[..., None, :], xp.conj(phase)[..., :, None] * r
