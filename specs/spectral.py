"""The Hermitian eigendecomposition, the singular value decomposition and LQ."""

from ruletest import spec
from ruletest.domains import full_rank, symmetric
from ruletest.formulas import XP, Args, Array, adjoint, hermitian


def _skew(xp: XP, a: Array) -> Array:
    return (a - adjoint(xp, a)) / 2


def _inverse_gaps(xp: XP, values: Array) -> Array:
    """1 / (values[j] - values[i]) at (i, j), and zero on the diagonal."""
    eye = xp.eye(values.shape[-1], dtype=values.dtype)
    return (1 - eye) / (values[..., None, :] - values[..., :, None] + eye)


# A = V diag(w) V*


@spec(
    a=symmetric("... n n", complex=True, separated=True),
    native={"torch": "torch:linalg.eigh", "jax": "jax.numpy:linalg.eigh"},
)
def eigh(xp: XP, a: Array) -> tuple[Array, Array]:
    w, v = xp.linalg.eigh(hermitian(xp, a))
    return w, v


@eigh.gauge
def _(xp: XP, y: Array) -> Array:
    """An eigenvector has no definite phase, but the projector onto it does."""
    w, v = y
    return w, v[..., :, None, :] * xp.conj(v[..., None, :, :])


@eigh.jvp(chunked=True)
def _(xp: XP, y: Array, dx: Args) -> Array:
    w, v = y
    k = adjoint(xp, v) @ hermitian(xp, dx.a) @ v
    return xp.real(xp.linalg.diagonal(k)), v @ (_inverse_gaps(xp, w) * k)


@eigh.vjp(chunked=True)
def _(xp: XP, y: Array, dy: Array) -> Array:
    (w, v), (dw, dv) = y, dy
    k = xp.diag_embed(dw) + hermitian(xp, _inverse_gaps(xp, w) * (adjoint(xp, v) @ dv))
    return {"a": v @ k @ adjoint(xp, v)}


# A = U diag(s) V*, with as many columns in U and V as A has singular values


@spec(
    a=full_rank("... m n", complex=True, separated=True),
    native={
        "torch": lambda torch, a: torch.linalg.svd(a, full_matrices=False),
        "jax": lambda jax, a: jax.numpy.linalg.svd(a, full_matrices=False),
    },
)
def svd(xp: XP, a: Array) -> tuple[Array, Array, Array]:
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return u, s, vh


@svd.gauge
def _(y: Array) -> Array:
    """A pair of singular vectors shares a free phase, which their outer product lacks."""
    u, s, vh = y
    return s, u[..., :, :, None] * vh[..., None, :, :]


@svd.jvp(chunked=True)
def _(xp: XP, y: Array, dx: Args) -> Array:
    """The Hermitian part of K = U* dA V turns U and V together, and its skew part turns them apart."""
    u, s, vh = y
    left, right = dx.a @ adjoint(xp, vh), adjoint(xp, u) @ dx.a
    k = adjoint(xp, u) @ left
    together = hermitian(xp, k) * _inverse_gaps(xp, s)
    apart = _skew(xp, k) / (s[..., None, :] + s[..., :, None])
    du = u @ (together + apart) + (left - u @ k) / s[..., None, :]
    dvh = (apart - together) @ vh + (right - k @ vh) / s[..., :, None]
    return du, xp.real(xp.linalg.diagonal(k)), dvh


@svd.vjp(chunked=True)
def _(xp: XP, y: Array, dy: Array) -> Array:
    (u, s, vh), (du, ds, dvh) = y, dy
    p, q = adjoint(xp, u) @ du, dvh @ adjoint(xp, vh)
    together = hermitian(xp, (p - q) * _inverse_gaps(xp, s))
    apart = _skew(xp, p + q) / (s[..., None, :] + s[..., :, None])
    inside = u @ (xp.diag_embed(ds) + together + apart) + (du - u @ p) / s[..., None, :]
    return {"a": inside @ vh + u @ ((dvh - q @ vh) / s[..., :, None])}


# A = L Q, with L lower triangular and real on its diagonal, and orthonormal rows in Q


@spec(a=full_rank("... m n", complex=True), sizes="m <= n")
def lq(xp: XP, a: Array) -> tuple[Array, Array]:
    q, r = xp.linalg.qr(adjoint(xp, a))
    return adjoint(xp, r), adjoint(xp, q)


@lq.gauge
def _(xp: XP, y: Array) -> Array:
    """Make the diagonal of L positive."""
    lower, q = y
    diagonal = xp.linalg.diagonal(lower)
    signs = diagonal / xp.abs(diagonal)
    return lower * xp.conj(signs)[..., None, :], signs[..., :, None] * q


@lq.jvp(chunked=True)
def _(xp: XP, y: Array, dx: Args) -> Array:
    """Split L^-1 dA Q* into a lower triangle, which is L^-1 dL, and a skew-Hermitian matrix."""
    lower, q = y
    b = xp.linalg.solve_triangular(lower, dx.a, lower=True)
    h = 2 * hermitian(xp, b @ adjoint(xp, q))
    t = (xp.tril(h) + xp.tril(h, k=-1)) / 2
    return lower @ t, b - t @ q


@lq.vjp(chunked=True)
def _(xp: XP, y: Array, dy: Array) -> Array:
    (lower, q), (dl, dq) = y, dy
    t = adjoint(xp, lower) @ dl - dq @ adjoint(xp, q)
    h = hermitian(xp, xp.tril(t) + xp.tril(t, k=-1))
    return {"a": xp.linalg.solve_triangular(adjoint(xp, lower), dq + h @ q)}
