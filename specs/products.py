"""Products of matrices, vectors and tensors."""

from ruletest import array, spec
from ruletest.formulas import XP, Args, Array, Chunk, adjoint, align, unbroadcast


@spec(
    a=array("... m k", complex=True),
    b=array("... k n", complex=True),
    dtypes=("float32", "bfloat16"),
    native={"torch": "torch:matmul", "jax": "jax.numpy:matmul"},
)
def matmul(xp: XP, a: Array, b: Array) -> Array:
    return xp.matmul(a, b)


@matmul.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args, chunk: Chunk) -> Array:
    return xp.matmul(align(xp, dx.a, y.ndim, chunk), x.b) + xp.matmul(x.a, align(xp, dx.b, y.ndim, chunk))


@matmul.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> Array:
    return {
        "a": unbroadcast(xp, xp.matmul(dy, adjoint(xp, x.b)), x.a, chunk),
        "b": unbroadcast(xp, xp.matmul(adjoint(xp, x.a), dy), x.b, chunk),
    }
