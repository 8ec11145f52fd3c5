"""Reductions along axes."""

from typing import Any

from ruletest import array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array, Axes, Chunk, from_end, unreduce


@spec(
    x=array(complex=True),
    axis=axis("x", none=True, tuples=True),
    keepdims=choice(False, True),
    native={"torch": lambda torch, x, axis, keepdims: torch.sum(x, axis, keepdims), "jax": "jax.numpy:sum"},
    name="sum",
)
def total(xp: XP, x: Array, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return xp.sum(x, axis=axis, keepdims=keepdims)


@total.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    return xp.sum(dx.x, axis=from_end(x.axis, x.x.ndim), keepdims=x.keepdims)


@total.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> Array:
    return xp.broadcast_to(unreduce(xp, dy, x.x, x.axis, chunk), (*chunk, *x.x.shape))


@spec(
    x=array(),
    axis=axis("x", tuples=True),
    native={"torch": "torch:logsumexp", "jax": "jax.scipy.special:logsumexp"},
)
def logsumexp(xp: XP, x: Array, axis: Axes) -> Array:
    return xp.special.logsumexp(x, axis=axis)


@logsumexp.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Any]:
    return {"weights": xp.exp(x.x - unreduce(xp, y, x.x, x.axis))}


@logsumexp.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
    return xp.sum(saved.weights * dx.x, axis=from_end(x.axis, x.x.ndim))


@logsumexp.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, saved: Args, chunk: Chunk) -> Array:
    return saved.weights * unreduce(xp, dy, x.x, x.axis, chunk)
