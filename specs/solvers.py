"""Linear systems and inverses."""

from ruletest import array, spec
from ruletest.domains import full_rank
from ruletest.formulas import XP, Args, Array, Chunk, adjoint, align, unbroadcast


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
