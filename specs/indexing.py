"""Gathering and scattering. Indices repeat, so an adjoint must add."""

from ruletest import array, spec
from ruletest.domains import axis, indices
from ruletest.formulas import XP, Args, Array


@spec(
    x=array("n d", complex=True),
    index=indices("k", into="n"),
    sizes="k > 2",
    native={
        "torch": lambda torch, x, index: torch.index_select(x, 0, index),
        "jax": lambda jax, x, index: jax.numpy.take(x, index, axis=0),
    },
)
def take(xp: XP, x: Array, index: Array) -> Array:
    return xp.take(x, index, axis=-2)


@take.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    zeros = xp.zeros((*dy.shape[:-2], *x.x.shape), dtype=dy.dtype)
    return xp.scatter_add(zeros, x.index, dy, axis=-2)


@spec(
    x=array(complex=True),
    axis=axis("x"),
    native={"torch": lambda torch, x, axis: torch.flip(x, (axis,)), "jax": "jax.numpy:flip"},
)
def flip(xp: XP, x: Array, axis: int) -> Array:
    return xp.flip(x, axis=axis)


flip.linear(lambda xp, x, dy: xp.flip(dy, axis=x.axis))
