"""Products of matrices, vectors and tensors."""

import string

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array, Chunk, adjoint, align, unbroadcast

from ._matrices import resized

Pairs = tuple[tuple[int, ...], tuple[int, ...]]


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


@spec(
    c=array("n", complex=True),
    a=array("m k", complex=True),
    b=array("k n", complex=True),
    beta=choice(0.5, 0.0),
    alpha=-2.0,
    native={"torch": "torch:addmm", "jax": None},
)
def addmm(xp: XP, c: Array, a: Array, b: Array, *, beta: float, alpha: float) -> Array:
    return beta * c + alpha * (a @ b)


@addmm.jvp(chunked=True)
def _(x: Args, dx: Args) -> Array:
    return x.beta * dx.c[..., None, :] + x.alpha * (dx.a @ x.b + x.a @ dx.b)


@addmm.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    scaled = x.alpha * dy
    return {"c": x.beta * xp.sum(dy, axis=-2), "a": scaled @ adjoint(xp, x.b), "b": adjoint(xp, x.a) @ scaled}


@spec(
    a=array("... m n", complex=True),
    b=array("... m n", complex=True),
    axis=choice(-1, -2),
    native={"torch": lambda torch, a, b, axis: torch.linalg.vecdot(a, b, dim=axis), "jax": "jax.numpy:linalg.vecdot"},
)
def vecdot(xp: XP, a: Array, b: Array, *, axis: int) -> Array:
    return xp.vecdot(a, b, axis=axis)


@vecdot.multilinear
def _(xp: XP, x: Args, dy: Array) -> Array:
    dy = xp.expand_dims(dy, axis=x.axis)
    return {"a": unbroadcast(xp, xp.conj(dy) * x.b, x.a), "b": unbroadcast(xp, dy * x.a, x.b)}


@spec(
    a=array("m", complex=True),
    b=array("n", complex=True),
    native={"torch": "torch:outer", "jax": "jax.numpy:linalg.outer"},
)
def outer(xp: XP, a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


@outer.multilinear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    return {"a": xp.matmul(dy, xp.conj(x.b)), "b": xp.matmul(xp.conj(x.a), dy)}


@spec(
    a=array("... 3", complex=True),
    b=array("... 3", complex=True),
    native={
        "torch": lambda torch, a, b: torch.linalg.cross(a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]),
        "jax": "jax.numpy:linalg.cross",
    },
)
def cross(xp: XP, a: Array, b: Array) -> Array:
    return xp.linalg.cross(*xp.broadcast_arrays(a, b))


# The triple product is cyclic: w . (a x b) = a . (b x w) = b . (w x a).
@cross.multilinear
def _(xp: XP, x: Args, dy: Array) -> Array:
    return {
        "a": unbroadcast(xp, cross.primal(xp, xp.conj(x.b), dy), x.a),
        "b": unbroadcast(xp, cross.primal(xp, dy, xp.conj(x.a)), x.b),
    }


@spec(
    a=array("m k n", complex=True),
    b=array("n m k", complex=True),
    axes=choice(((2, 0), (0, 1)), ((1,), (2,))),
    native={"torch": lambda torch, a, b, axes: torch.tensordot(a, b, axes), "jax": "jax.numpy:linalg.tensordot"},
)
def tensordot(xp: XP, a: Array, b: Array, *, axes: Pairs) -> Array:
    return xp.tensordot(a, b, axes=axes)


@tensordot.multilinear
def _(xp: XP, x: Args, dy: Array) -> Array:
    left, right = (list(string.ascii_letters[start : start + n]) for start, n in ((0, x.a.ndim), (x.a.ndim, x.b.ndim)))
    for here, there in zip(*x.axes, strict=True):
        right[there] = left[here]
    free = [label for label in left + right if (label in left) != (label in right)]
    return _contract_back(xp, x, dy, "".join(left), "".join(right), "".join(free))


def _contract_back(xp: XP, x: Args, dy: Array, left: str, right: str, result: str) -> dict[str, Array]:
    """An operand's cotangent is the same contraction, with the result's cotangent in that operand's place."""
    return {
        "a": xp.einsum(f"{result},{right}->{left}", dy, xp.conj(x.b)),
        "b": xp.einsum(f"{left},{result}->{right}", xp.conj(x.a), dy),
    }


@spec(
    subscripts=choice("bij,bjk->bik", "bij,bjk->kji", "bij,bjk->ik"),
    a=array("k m n", complex=True),
    b=array("k n m", complex=True),
    native={"torch": "torch:einsum", "jax": "jax.numpy:einsum"},
)
def einsum(xp: XP, subscripts: str, a: Array, b: Array) -> Array:
    """Two operands, each of whose labels appears once in it, and again in the other or in the result."""
    return xp.einsum(subscripts, a, b)


einsum.multilinear(lambda xp, x, dy: _contract_back(xp, x, dy, *x.subscripts.replace("->", ",").split(",")))


@spec(
    a=array("m n", complex=True),
    b=array("2 m", complex=True),
    native={"torch": "torch:kron", "jax": "jax.numpy:kron"},
)
def kron(xp: XP, a: Array, b: Array) -> Array:
    blocks = a[..., :, None, :, None] * b[..., None, :, None, :]
    return xp.reshape(blocks, (*blocks.shape[:-4], a.shape[-2] * b.shape[-2], a.shape[-1] * b.shape[-1]))


@kron.multilinear(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> Array:
    (m, n), (p, q) = x.a.shape, x.b.shape
    return _contract_back(xp, x, xp.reshape(dy, (*chunk, m, p, n, q)), "...ij", "...kl", "...ikjl")


@spec(
    x=array("n", complex=True),
    columns=choice(4, 2),
    native={
        "torch": lambda torch, x, columns: torch.linalg.vander(x, N=columns),
        "jax": lambda jax, x, columns: jax.numpy.vander(x, columns, increasing=True),
    },
)
def vander(xp: XP, x: Array, columns: int) -> Array:
    """The powers x^0, x^1, ... side by side."""
    powers = [xp.ones_like(x)]
    while len(powers) < columns:
        powers.append(powers[-1] * x)
    return xp.stack(powers, axis=-1)


def _lowered(xp: XP, powers: Array) -> Array:
    """k x^(k-1) in column k."""
    return xp.roll(powers, 1, axis=-1) * xp.asarray(list(range(powers.shape[-1])), dtype=powers.dtype)


vander.jvp(chunked=True)(lambda xp, y, dx: _lowered(xp, y) * dx.x[..., None])
vander.vjp(chunked=True)(lambda xp, y, dy: xp.sum(xp.conj(_lowered(xp, y)) * dy, axis=-1))


# Linear maps of one matrix


@spec(
    a=array("... m n", complex=True),
    native={"torch": lambda torch, a: a.mT, "jax": "jax.numpy:linalg.matrix_transpose"},
)
def matrix_transpose(xp: XP, a: Array) -> Array:
    return xp.matrix_transpose(a)


matrix_transpose.linear(chunked=True)(lambda dy: dy.mT)


@spec(
    a=array("... m n", complex=True),
    offset=choice(0, 1, -1),
    native={"torch": "torch:linalg.diagonal", "jax": "jax.numpy:linalg.diagonal"},
)
def diagonal(xp: XP, a: Array, *, offset: int) -> Array:
    return xp.linalg.diagonal(a, offset=offset)


@diagonal.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    return resized(xp, xp.diag_embed(dy, offset=x.offset), {-2: x.a.shape[-2], -1: x.a.shape[-1]})


@spec(a=array("m n", complex=True), native={"torch": "torch:trace", "jax": "jax.numpy:linalg.trace"})
def trace(xp: XP, a: Array) -> Array:
    return xp.linalg.trace(a)


trace.linear(chunked=True)(lambda xp, x, dy: dy[..., None, None] * xp.eye(*x.a.shape[-2:], dtype=dy.dtype))
trace.example("tall", a=[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0], [9.0, 0.5]])  # a strided diagonal would wrap
