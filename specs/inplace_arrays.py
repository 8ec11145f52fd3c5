"""Rules that write into arrays.

The primal saves what it will overwrite, then writes. The pullback computes while the outputs are still in place,
clears the cotangents of what was overwritten, and restores.
"""

from ruletest import array, inplace
from ruletest.domains import indices, same
from ruletest.formulas import XP, Args, Array, Chunk, adjoint, align, unbroadcast
from ruletest.inplace import Memory, output, updated

from .products import matmul


@inplace.spec(
    alpha=array("", complex=True),
    x=array("*", complex=True),
    y=updated(array("*", complex=True)),
    returns="y",
    pure=lambda xp, alpha, x, y: alpha * x + y,
    native={
        "torch": lambda torch, alpha, x, y: y.addcmul_(alpha, x),
        "jax": lambda jax, alpha, x, y: jax.ref.addupdate(y, ..., alpha[...] * x[...]),
    },
)
def axpy(memory: Memory, alpha: Array, x: Array, y: Array) -> Array:
    memory.y.save()
    y[...] += alpha[...] * x[...]
    return y


@axpy.jvp(chunked=True)
def _(xp: XP, memory: Memory, dx: Args, chunk: Chunk) -> None:
    x = memory.x.before
    memory.y.accumulate(align(xp, dx.alpha, x.ndim, chunk) * x + memory.alpha.before * dx.x)


@axpy.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array, chunk: Chunk) -> None:
    """The old y is part of the new one, so its cotangent stays."""
    alpha = memory.alpha.before
    memory.alpha.accumulate(unbroadcast(xp, dy * xp.conj(memory.x.before), alpha, chunk))
    memory.x.accumulate(dy * xp.conj(alpha))
    memory.y.restore()


@inplace.spec(
    x=updated(array("*", complex=True)),
    alpha=array("", complex=True),
    returns="x",
    pure=lambda xp, x, alpha: alpha * x,
    native={"torch": "torch:Tensor.mul_"},
)
def scale_in_place(memory: Memory, x: Array, alpha: Array) -> Array:
    memory.x.save()
    x[...] *= alpha[...]
    return x


@scale_in_place.jvp(chunked=True)
def _(xp: XP, memory: Memory, dx: Args, chunk: Chunk) -> None:
    x = memory.x.before
    memory.x.clear()
    memory.x.accumulate(memory.alpha.before * dx.x + align(xp, dx.alpha, x.ndim, chunk) * x)


@scale_in_place.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array, chunk: Chunk) -> None:
    """The saved x is needed: dividing by alpha would round, and fail at zero."""
    alpha = memory.alpha.before
    memory.x.clear()
    memory.x.accumulate(dy * xp.conj(alpha))
    memory.alpha.accumulate(unbroadcast(xp, dy * xp.conj(memory.x.before), alpha, chunk))
    memory.x.restore()


@inplace.spec(
    out=output(array("*", complex=True)),
    value=array("", complex=True),
    returns="out",
    pure=lambda xp, out, value: xp.ones_like(out) * value,
    native={"torch": "torch:Tensor.fill_"},
)
def fill(xp: XP, memory: Memory, out: Array, value: Array) -> Array:
    memory.out.save()
    out[...] = xp.broadcast_to(value[...], out.shape)
    return out


@fill.jvp(chunked=True)
def _(xp: XP, memory: Memory, y: Array, dx: Args, chunk: Chunk) -> None:
    memory.out.clear()
    memory.out.accumulate(xp.broadcast_to(align(xp, dx.value, y.ndim, chunk), (*chunk, *y.shape)))


@fill.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array, chunk: Chunk) -> None:
    memory.out.clear()
    memory.value.accumulate(unbroadcast(xp, dy, memory.value.before, chunk))
    memory.out.restore()


@inplace.spec(
    out=output(array("*", complex=True)),
    x=array("...", complex=True),
    returns="out",
    pure=lambda xp, out, x: xp.ones_like(out) * x,
    native={"torch": "torch:Tensor.copy_"},
)
def copy_into(xp: XP, memory: Memory, out: Array, x: Array) -> Array:
    memory.out.save()
    out[...] = xp.broadcast_to(x[...], out.shape)
    return out


@copy_into.jvp(chunked=True)
def _(xp: XP, memory: Memory, y: Array, dx: Args, chunk: Chunk) -> None:
    memory.out.clear()
    memory.out.accumulate(xp.broadcast_to(align(xp, dx.x, y.ndim, chunk), (*chunk, *y.shape)))


@copy_into.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array, chunk: Chunk) -> None:
    memory.out.clear()
    memory.x.accumulate(unbroadcast(xp, dy, memory.x.before, chunk))
    memory.out.restore()


@inplace.spec(
    a=array("m k", complex=True),
    b=array("k n", complex=True),
    out=output(array("m n", complex=True)),
    returns="out",
    pure=matmul,
    native={"torch": lambda torch, a, b, out: out.addmm_(a, b, beta=0)},
)
def matmul_into(memory: Memory, a: Array, b: Array, out: Array) -> Array:
    memory.out.save()
    out[...] = a[...] @ b[...]
    return out


@matmul_into.jvp(chunked=True)
def _(memory: Memory, dx: Args) -> None:
    memory.out.clear()
    memory.out.accumulate(dx.a @ memory.b.before + memory.a.before @ dx.b)


@matmul_into.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array) -> None:
    memory.out.clear()
    memory.a.accumulate(dy @ adjoint(xp, memory.b.before))
    memory.b.accumulate(adjoint(xp, memory.a.before) @ dy)
    memory.out.restore()


@inplace.spec(
    total=updated(array("m n", complex=True)),
    index=indices("k", into="m"),
    rows=array("k n", complex=True),
    returns="total",
    pure=lambda xp, total, index, rows: xp.scatter_add(total, index, rows),
    native={"torch": lambda torch, total, index, rows: total.index_add_(0, index, rows)},
)
def scatter_add_in_place(xp: XP, memory: Memory, total: Array, index: Array, rows: Array) -> Array:
    """Not `total[index] += rows`, which would add a repeated index once."""
    memory.total.save()
    total[...] += xp.scatter_add(xp.zeros(total.shape, dtype=total.dtype), index[...], rows[...])
    return total


@scatter_add_in_place.jvp(chunked=True)
def _(xp: XP, memory: Memory, dx: Args) -> None:
    memory.total.accumulate(xp.scatter_add(xp.zeros_like(dx.total), memory.index.before, dx.rows, axis=-2))


@scatter_add_in_place.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array) -> None:
    memory.rows.accumulate(xp.take(dy, memory.index.before, axis=-2))
    memory.total.restore()


@inplace.spec(x=array("*", complex=True), out=output(same("x")), returns="out", pure=lambda xp, x: xp.sin(x))
def sin_into_itself(xp: XP, memory: Memory, x: Array, out: Array) -> Array:
    """The output shares its storage with the input, and so its cotangent: clear that first, and then add to it."""
    memory.out.save()
    out[...] = xp.sin(memory.x.value)
    return out


@sin_into_itself.jvp(chunked=True)
def _(xp: XP, memory: Memory, dx: Args) -> None:
    memory.out.clear()
    memory.out.accumulate(dx.x * xp.cos(memory.x.before))


@sin_into_itself.vjp(chunked=True)
def _(xp: XP, memory: Memory, dy: Array) -> None:
    memory.out.clear()
    memory.x.accumulate(dy * xp.conj(xp.cos(memory.x.before)))
    memory.out.restore()
