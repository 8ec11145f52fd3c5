"""Sums, products and extremes along axes."""

import math

from ruletest import array, spec
from ruletest.domains import axis, choice, mask
from ruletest.formulas import XP, Args, Array, Axes, Chunk, from_end, unreduce

from ._arrays import HALVES, named, state_gradient

AXES = axis("x", none=True, tuples=True)
KEEP = choice(False, True)


@spec(x=array(complex=True), axis=AXES, keepdims=KEEP, native=named("sum"), name="sum")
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
    missing=mask("*"),
    axis=AXES,
    native={
        "torch": lambda torch, x, missing, axis: torch.nansum(x + torch.where(missing, math.nan, 0), axis),
        "jax": lambda jax, xp, x, missing, axis: jax.numpy.nansum(
            x + xp.where(missing, math.nan, xp.zeros_like(x)), axis
        ),
    },
)
def nansum(xp: XP, x: Array, missing: Array, axis: Axes) -> Array:
    """The engines get NaN for what is missing."""
    return xp.sum(xp.where(missing, 0.0, x), axis=axis)


state_gradient(nansum)(lambda xp, x, y: xp.astype(~x.missing, y.dtype))


@spec(
    x=array(complex=True),
    axis=axis("x", none=True),
    native=named("prod", torch=lambda torch, x, axis: torch.prod(x) if axis is None else torch.prod(x, axis)),
)
def prod(xp: XP, x: Array, axis: int | None) -> Array:
    return xp.prod(x, axis=axis)


@state_gradient(prod)
def _(xp: XP, x: Args, y: Array) -> Array:
    """The product of the other entries. Not y / x, so that every order is right at zeros."""
    rows = xp.reshape(x.x, (-1,)) if x.axis is None else xp.moveaxis(x.x, x.axis, -1)
    others = prod(xp, xp.where(xp.eye(rows.shape[-1], dtype=xp.bool), 1.0, rows[..., None, :]), -1)
    return xp.reshape(others, x.x.shape) if x.axis is None else xp.moveaxis(others, -1, x.axis)


prod.point("all-but-one-zero", x=lambda x: x * (x == x.max()))


def _share(xp: XP, x: Args, extreme: Array) -> Array:
    """1 at the entry that is the extreme. Entries that tie share it."""
    hits = xp.astype(x.x == extreme, x.x.dtype)
    return hits / xp.sum(hits, axis=x.axis, keepdims=True)


@spec(x=array(), axis=AXES, keepdims=KEEP, native=named("max", torch="torch:amax"), name="max")
def largest(xp: XP, x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return xp.max(x, axis=axis, keepdims=keepdims)


state_gradient(largest)(_share)


@spec(
    x=array(),
    axis=axis("x", none=True),
    native=named("min", torch=lambda torch, x, axis: torch.min(x) if axis is None else torch.min(x, axis).values),
    name="min",
)
def smallest(xp: XP, x: Array, axis: int | None) -> Array:
    return xp.min(x, axis=axis)


state_gradient(smallest)(_share)


@spec(
    x=array(),
    axis=axis("x", none=True),
    native=named("ptp", torch=lambda torch, x, axis: -torch.sub(*torch.aminmax(x, dim=axis))),
)
def ptp(xp: XP, x: Array, axis: int | None) -> Array:
    return xp.max(x, axis=axis) - xp.min(x, axis=axis)


@state_gradient(ptp)
def _(xp: XP, x: Args, y: Array) -> Array:
    high, low = xp.max(x.x, axis=x.axis, keepdims=True), xp.min(x.x, axis=x.axis, keepdims=True)
    return _share(xp, x, high) - _share(xp, x, low)


@spec(
    x=array(), axis=axis("x", tuples=True), dtypes=HALVES, native=named("logsumexp", jax="jax.scipy.special:logsumexp")
)
def logsumexp(xp: XP, x: Array, axis: Axes) -> Array:
    return xp.special.logsumexp(x, axis=axis)


state_gradient(logsumexp)(lambda xp, x, y: xp.special.softmax(x.x, axis=x.axis))


@spec(
    x=array("*"),
    keep=mask("*"),
    axis=-1,
    native={
        "torch": lambda torch, x, keep: torch.logsumexp(torch.where(keep, x, -math.inf), -1),
        "jax": lambda jax, x, keep: jax.nn.logsumexp(x, -1, where=keep),
    },
)
def masked_logsumexp(xp: XP, x: Array, keep: Array, axis: int) -> Array:
    return xp.special.logsumexp(xp.where(keep, x, -math.inf), axis=axis)


state_gradient(masked_logsumexp)(lambda xp, x, y: xp.exp(xp.where(x.keep, x.x - y, -math.inf)))


@spec(f=array("m n", complex=True), t=array("n"), native=named("trapezoid"))
def trapezoid(xp: XP, f: Array, t: Array) -> Array:
    return xp.sum((f[..., 1:] + f[..., :-1]) * (t[1:] - t[:-1]), axis=-1) / 2


@trapezoid.multilinear
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    widths = xp.pad(x.t[1:] - x.t[:-1], ((1, 1),))
    heights = xp.pad(xp.sum(xp.real(xp.conj(x.f[:, 1:] + x.f[:, :-1]) * dy[:, None]), axis=0), ((1, 1),))
    return {"f": dy[:, None] * (widths[:-1] + widths[1:]) / 2, "t": (heights[:-1] - heights[1:]) / 2}


trapezoid.assume(lambda n: n > 0)
