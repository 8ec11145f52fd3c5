"""Factorisations into buffers. QR is written out; the others are derived from their pure specs, gauge included."""

from ruletest import array, inplace
from ruletest.domains import full_rank
from ruletest.formulas import XP, Args, Array, adjoint, hermitian
from ruletest.inplace import Memory, output, scratch

from .factorisations import cholesky, qr
from .spectral import eigh, lq, svd


@inplace.spec(
    a=scratch(full_rank("m n", complex=True)),
    q=output(array("m n", complex=True)),
    r=output(array("n n", complex=True)),
    sizes="m >= n",
    returns=("q", "r"),
    pure=qr,
)
def qr_into(xp: XP, memory: Memory, a: Array, q: Array, r: Array) -> tuple[Array, Array]:
    """As in LAPACK, Q is formed over A."""
    memory.save()
    a[...], r[...] = xp.linalg.qr(a[...])
    q[...] = a[...]
    return q, r


def _upper_half(xp: XP, a: Array) -> Array:
    """The upper triangle, with half the diagonal."""
    return (xp.triu(a) + xp.triu(a, k=1)) / 2


# Q* dA R^-1 is Q* dQ, which is skew, plus dR R^-1, which is upper triangular with a real diagonal.
@qr_into.jvp(chunked=True)
def _(xp: XP, memory: Memory, dx: Args) -> None:
    q, r = memory.q.value, memory.r.value
    b = xp.linalg.solve_triangular(r.mT, dx.a.mT, lower=True).mT
    t = _upper_half(xp, 2 * hermitian(xp, adjoint(xp, q) @ b))
    memory.clear()
    memory.q.accumulate(b - q @ t)
    memory.r.accumulate(t @ r)


@qr_into.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: tuple[Array, Array]) -> None:
    q, r, (dq, dr) = memory.q.value, memory.r.value, dy
    h = 2 * hermitian(xp, _upper_half(xp, dr @ adjoint(xp, r) - adjoint(xp, q) @ dq))
    memory.clear()
    memory.a.accumulate(adjoint(xp, xp.linalg.solve_triangular(r, adjoint(xp, dq + q @ h))))
    memory.restore()


lq_into = inplace.derive(lq, into=("lower", "q"), scratch="a")
eigh_into = inplace.derive(eigh, into=("w", "v"), scratch="a")
svd_into = inplace.derive(svd, into=("u", "s", "vh"), scratch="a")
cholesky_into = inplace.derive(cholesky, into="lower")

# Outputs that take the place of the input, as LAPACK's do.
cholesky_in_place = inplace.derive(cholesky, into="a", name="cholesky_in_place")
eigh_in_place = inplace.derive(eigh, into=("w", "a"), name="eigh_in_place")
