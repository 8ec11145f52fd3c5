"""Linear systems and inverses."""

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice, derived, full_rank, triangular
from ruletest.formulas import XP, Args, Array, Chunk, adjoint, align, unbroadcast

from ._matrices import identity, triangle

CLEAR = 0.1  # of a pivot or an eigenvalue from zero, where a family of matrices does not see to that itself


@spec(
    a=full_rank("... n n", complex=True),
    b=array("... n k", complex=True),
    native={"torch": "torch:linalg.solve", "jax": "jax.numpy:linalg.solve"},
)
def solve(xp: XP, a: Array, b: Array) -> Array:
    return xp.linalg.solve(a, b)


# A y = b gives A dy = db - dA y. Calling the spec itself hands the higher orders to these formulas too.
@solve.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args, chunk: Chunk) -> Array:
    return solve(xp, x.a, align(xp, dx.b, y.ndim, chunk) - xp.matmul(align(xp, dx.a, y.ndim, chunk), y))


@solve.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array, chunk: Chunk) -> Array:
    db = solve(xp, adjoint(xp, x.a), dy)
    return {"a": unbroadcast(xp, -xp.matmul(db, adjoint(xp, y)), x.a, chunk), "b": unbroadcast(xp, db, x.b, chunk)}


@spec(a=full_rank("... n n", complex=True), native={"torch": "torch:linalg.inv", "jax": "jax.numpy:linalg.inv"})
def inv(xp: XP, a: Array) -> Array:
    return xp.linalg.inv(a)


inv.jvp(chunked=True)(lambda y, dx: -(y @ dx.a @ y))
inv.vjp(chunked=True)(lambda xp, y, dy: -(adjoint(xp, y) @ dy @ adjoint(xp, y)))


@spec(
    a=triangular("n n", upper="upper", complex=True),
    b=array("n k", complex=True),
    upper=choice(False, True),
    unit=choice(False, True),
    transpose=choice(False, True),
    native={
        "torch": lambda torch, a, b, upper, unit, transpose: (
            torch.linalg.solve_triangular(a, b.mT, upper=upper, unitriangular=unit, left=False).mT
            if transpose
            else torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)
        ),
        "jax": lambda jax, a, b, upper, unit, transpose: jax.scipy.linalg.solve_triangular(
            a, b, trans=int(transpose), lower=not upper, unit_diagonal=unit
        ),
    },
)
def solve_triangular(xp: XP, a: Array, b: Array, upper: bool, unit: bool, transpose: bool) -> Array:
    return xp.linalg.solve_triangular(a.mT if transpose else a, b, lower=upper == transpose, unit_diagonal=unit)


@solve_triangular.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    da = triangle(xp, dx.a, upper=x.upper, strict=x.unit)
    change = dx.b - xp.matmul(da.mT if x.transpose else da, y)
    return solve_triangular.primal(xp, x.a, change, x.upper, x.unit, x.transpose)


@solve_triangular.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    db = solve_triangular.primal(xp, xp.conj(x.a), dy, x.upper, x.unit, not x.transpose)
    da = -(db @ adjoint(xp, y))
    return {"a": triangle(xp, da.mT if x.transpose else da, upper=x.upper, strict=x.unit), "b": db}


# Systems given by a factorisation. A = L L*, where `factor` is L, or L* if it is upper.


def _lower(xp: XP, factor: Array, upper: bool) -> Array:
    return xp.tril(adjoint(xp, factor) if upper else factor)


def _gram_tangent(xp: XP, x: Args, dfactor: Array) -> Array:
    half = _lower(xp, dfactor, x.upper) @ adjoint(xp, _lower(xp, x.factor, x.upper))
    return half + adjoint(xp, half)


def _factor_cotangent(xp: XP, x: Args, dgram: Array) -> Array:
    lower = xp.tril(xp.matmul(dgram + adjoint(xp, dgram), _lower(xp, x.factor, x.upper)))
    return adjoint(xp, lower) if x.upper else lower


@spec(
    factor=triangular("n n", upper="upper", diagonal="positive", complex=True),
    b=array("n k", complex=True),
    upper=choice(False, True),
    native={
        "torch": lambda torch, factor, b, upper: torch.cholesky_solve(b, factor, upper=upper),
        "jax": lambda jax, factor, b, upper: jax.scipy.linalg.cho_solve((factor, not upper), b),
    },
)
def cholesky_solve(xp: XP, factor: Array, b: Array, upper: bool) -> Array:
    lower = _lower(xp, factor, upper)
    return xp.linalg.solve_triangular(adjoint(xp, lower), xp.linalg.solve_triangular(lower, b, lower=True))


@cholesky_solve.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return cholesky_solve.primal(xp, x.factor, dx.b - xp.matmul(_gram_tangent(xp, x, dx.factor), y), x.upper)


@cholesky_solve.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    db = cholesky_solve.primal(xp, x.factor, dy, x.upper)
    return {"factor": _factor_cotangent(xp, x, -(db @ adjoint(xp, y))), "b": db}


@spec(
    factor=triangular("n n", upper="upper", diagonal="positive", complex=True),
    upper=choice(False, True),
    native={"torch": "torch:cholesky_inverse", "jax": None},
)
def cholesky_inverse(xp: XP, factor: Array, upper: bool) -> Array:
    return cholesky_solve.primal(xp, factor, identity(xp, factor), upper)


cholesky_inverse.jvp(chunked=True)(lambda xp, x, y, dx: -(y @ _gram_tangent(xp, x, dx.factor) @ y))
cholesky_inverse.vjp(chunked=True)(lambda xp, x, y, dy: _factor_cotangent(xp, x, -(y @ dy @ y)))


# A = P L U, with L and U packed into one matrix, and P given as LAPACK's row swaps, counted from 0.


def _unpacked(xp: XP, lu: Array, pivots: tuple[int, ...]) -> tuple[Array, Array, Array]:
    rows = list(range(len(pivots)))
    for row, other in enumerate(pivots):
        rows[row], rows[other] = rows[other], rows[row]
    p = xp.asarray(np.eye(len(rows))[:, rows], dtype=lu.dtype)
    return p, xp.tril(lu, k=-1) + identity(xp, lu), xp.triu(lu)


def _substitute(xp: XP, factors: tuple[Array, Array, Array], b: Array, transposed: bool) -> Array:
    """A^-1 b, or A^-* b."""
    (p, lower, upper), divide = factors, xp.linalg.solve_triangular
    if transposed:
        return p @ divide(adjoint(xp, lower), divide(adjoint(xp, upper), b, lower=True))
    return divide(upper, divide(lower, p.mT @ b, lower=True))


@spec(
    lu=full_rank("n n", complex=True),
    pivots=derived(lambda n: (n - 1,) * n),
    b=array("n k", complex=True),
    transposed=choice(False, True),
    native={
        "torch": lambda torch, lu, pivots, b, transposed: torch.linalg.lu_solve(
            lu, torch.tensor(pivots, dtype=torch.int32, device=lu.device) + 1, b, adjoint=transposed
        ),
        "jax": lambda jax, lu, pivots, b, transposed: jax.scipy.linalg.lu_solve(
            (lu, np.array(pivots, dtype=np.int32)), b, trans=2 * transposed
        ),
    },
)
def lu_solve(xp: XP, lu: Array, pivots: tuple[int, ...], b: Array, transposed: bool) -> Array:
    return _substitute(xp, _unpacked(xp, lu, pivots), b, transposed)


lu_solve.assume(lambda lu: abs(np.diagonal(lu)) > CLEAR)


@lu_solve.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    p, lower, upper = factors = _unpacked(xp, x.lu, x.pivots)
    da = p @ (xp.tril(dx.lu, k=-1) @ upper + lower @ xp.triu(dx.lu))
    return _substitute(xp, factors, dx.b - (adjoint(xp, da) if x.transposed else da) @ y, x.transposed)


@lu_solve.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    p, lower, upper = factors = _unpacked(xp, x.lu, x.pivots)
    db = _substitute(xp, factors, dy, not x.transposed)
    product = -(p.mT @ (y @ adjoint(xp, db) if x.transposed else db @ adjoint(xp, y)))
    return {"lu": xp.tril(product @ adjoint(xp, upper), k=-1) + xp.triu(adjoint(xp, lower) @ product), "b": db}


# Structured systems


def _tridiagonal(xp: XP, below: Array, on: Array, above: Array) -> Array:
    """Row i has below[i], on[i] and above[i]. The first of `below` and the last of `above` fall outside."""
    bands = zip((-1, 0, 1), (below, on, above), strict=True)
    return sum(band[..., None] * xp.eye(on.shape[-1], k=k, dtype=on.dtype) for k, band in bands)


@spec(
    below=array("n", complex=True),
    on=array("n", complex=True),
    above=array("n", complex=True),
    b=array("n k", complex=True),
    sizes={"n": (4, 3)},
    native={"torch": None, "jax": "jax.lax:linalg.tridiagonal_solve"},
)
def tridiagonal_solve(xp: XP, below: Array, on: Array, above: Array, b: Array) -> Array:
    return xp.linalg.solve(_tridiagonal(xp, below, on, above), b)


tridiagonal_solve.assume(lambda below, on, above: np.linalg.svdvals(_tridiagonal(np, below, on, above)) > CLEAR)


@tridiagonal_solve.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    da = _tridiagonal(xp, dx.below, dx.on, dx.above)
    return solve(xp, _tridiagonal(xp, x.below, x.on, x.above), dx.b - da @ y)


@tridiagonal_solve.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    db = solve(xp, adjoint(xp, _tridiagonal(xp, x.below, x.on, x.above)), dy)
    da = -(db @ adjoint(xp, y))
    below, on, above = (xp.sum(da * xp.eye(y.shape[0], k=k, dtype=y.dtype), axis=-1) for k in (-1, 0, 1))
    return {"below": below, "on": on, "above": above, "b": db}


@spec(
    a=full_rank("m m", complex=True),
    b=full_rank("n n", complex=True),
    c=array("m n", complex=True),
    native={"torch": None, "jax": "jax.scipy.linalg:solve_sylvester"},
)
def solve_sylvester(xp: XP, a: Array, b: Array, c: Array) -> Array:
    """The Y with A Y + Y B = C, as one linear system in its entries."""
    *batch, m, n = c.shape
    system = xp.einsum("...ik,jl->...ijkl", a, identity(xp, b)) + xp.einsum("ik,...lj->...ijkl", identity(xp, a), b)
    system = xp.reshape(system, (*system.shape[:-4], m * n, m * n))
    return xp.reshape(xp.linalg.solve(system, xp.reshape(c, (*batch, m * n, 1))), c.shape)


solve_sylvester.assume(lambda a, b: abs(np.linalg.eigvals(a)[:, None] + np.linalg.eigvals(b)) > CLEAR)


@solve_sylvester.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args, chunk: Chunk) -> Array:
    da, db = align(xp, dx.a, y.ndim, chunk), align(xp, dx.b, y.ndim, chunk)
    return solve_sylvester(xp, x.a, x.b, dx.c - xp.matmul(da, y) - xp.matmul(y, db))


@solve_sylvester.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array, chunk: Chunk) -> Array:
    dc = solve_sylvester(xp, adjoint(xp, x.a), adjoint(xp, x.b), dy)
    da, db = -(dc @ adjoint(xp, y)), -(adjoint(xp, y) @ dc)
    return {"a": unbroadcast(xp, da, x.a, chunk), "b": unbroadcast(xp, db, x.b, chunk), "c": dc}
