"""What the specs of elementwise functions, reductions and rearrangements share."""

from collections.abc import Callable
from typing import Any

from ruletest import Spec
from ruletest.formulas import XP, Args, Array, Chunk, from_end, real_if, unreduce

HALVES = ("float32", "bfloat16", "float16")  # for the functions that networks are built from

Slopes = Callable[[XP, Args, Array], Array]


def named(name: str, **others: Any) -> dict[str, Any]:
    """Bindings to the functions of this name in `torch` and `jax.numpy`, except where another is given."""
    return {"torch": f"torch:{name}", "jax": f"jax.numpy:{name}", **others}


def conjugate(xp: XP, a: Array) -> Array:
    return xp.conj(a) if xp.isdtype(a.dtype, "complex floating") else a


def state_gradient(function: Spec) -> Callable[[Slopes], Slopes]:
    """Both modes of a reduction of `x` along `axis`.

    The decorated function gets the result with its reduced axes in place, and returns w for dy = sum(w dx).
    """

    def decorate(slopes: Slopes) -> Slopes:
        def weights(xp: XP, x: Args, y: Array) -> Array:
            return slopes(xp, x, unreduce(xp, y, x.x, x.axis))

        @function.jvp(chunked=True)
        def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
            terms = real_if(xp, weights(xp, x, y) * dx.x, y)
            return xp.sum(terms, axis=from_end(x.axis, x.x.ndim), keepdims=y.ndim == x.x.ndim)

        @function.vjp(chunked=True)
        def _(xp: XP, x: Args, y: Array, dy: Array, chunk: Chunk) -> Array:
            return conjugate(xp, weights(xp, x, y)) * unreduce(xp, dy, x.x, x.axis, chunk)

        return slopes

    return decorate


def to_rows(xp: XP, a: Array, axis: int) -> Array:
    """The array with an axis, counted from the end, moved to the last place."""
    return a if axis == -1 else xp.moveaxis(a, axis, -1)


def from_rows(xp: XP, rows: Array, axis: int) -> Array:
    return rows if axis == -1 else xp.moveaxis(rows, -1, axis)


def state_jacobian(function: Spec) -> Callable[[Slopes], Slopes]:
    """Both modes of a function that maps each line of `x` along `axis` to a line, or to one number.

    The decorated function gets those lines as rows, and returns each one's Jacobian, outputs by inputs.
    """

    def decorate(jacobian: Slopes) -> Slopes:
        @function.jvp(chunked=True)
        def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
            axis = from_end(x.axis, x.x.ndim)
            rows = xp.sum(jacobian(xp, x, to_rows(xp, x.x, axis)) * to_rows(xp, dx.x, axis)[..., None, :], axis=-1)
            return from_rows(xp, rows, axis) if y.ndim == x.x.ndim else rows[..., 0]

        @function.vjp(chunked=True)
        def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
            axis = from_end(x.axis, x.x.ndim)
            rows = to_rows(xp, dy, axis) if y.ndim == x.x.ndim else dy[..., None]
            matrices = conjugate(xp, jacobian(xp, x, to_rows(xp, x.x, axis)))
            return from_rows(xp, xp.sum(matrices * rows[..., None], axis=-2), axis)

        return jacobian

    return decorate


def one_hot(xp: XP, positions: Array, rows: Array) -> Array:
    """The Jacobian of picking these positions from each row."""
    return xp.astype(positions[..., None] == xp.arange(rows.shape[-1]), rows.dtype)
