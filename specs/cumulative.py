"""Running sums, products and extremes, and the differences that undo a running sum."""

import math

from ruletest import array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array, from_end

from ._arrays import from_rows, named, state_jacobian, to_rows


def _so_far(xp: XP, rows: Array) -> Array:
    """Whether input j has entered output i."""
    steps = xp.arange(rows.shape[-1])
    return steps[:, None] >= steps


@spec(x=array(complex=True), axis=axis("x"), native=named("cumsum"))
def cumulative_sum(xp: XP, x: Array, axis: int) -> Array:
    return xp.cumulative_sum(x, axis=axis)


@cumulative_sum.linear
def _(xp: XP, x: Args, dy: Array) -> Array:
    return xp.flip(xp.cumulative_sum(xp.flip(dy, axis=x.axis), axis=x.axis), axis=x.axis)


@spec(x=array(complex=True), axis=axis("x"), native=named("cumprod"))
def cumulative_prod(xp: XP, x: Array, axis: int) -> Array:
    return xp.cumulative_prod(x, axis=axis)


@state_jacobian(cumulative_prod)
def _(xp: XP, x: Args, rows: Array) -> Array:
    """The running product with input j left out. Not y / x, so that every order is right at zeros."""
    without = xp.where(xp.eye(rows.shape[-1], dtype=xp.bool), 1.0, rows[..., None])
    return xp.where(_so_far(xp, rows), cumulative_prod(xp, without, -2), 0.0)


@spec(
    x=array(),
    axis=axis("x"),
    native={"torch": "torch:logcumsumexp", "jax": lambda jax, x, axis: jax.lax.cumlogsumexp(x, axis % x.ndim)},
)
def cumulative_logsumexp(xp: XP, x: Array, axis: int) -> Array:
    return xp.cumulative_logsumexp(x, axis=axis)


@state_jacobian(cumulative_logsumexp)
def _(xp: XP, x: Args, rows: Array) -> Array:
    return xp.special.softmax(xp.where(_so_far(xp, rows), rows[..., None, :], -math.inf), axis=-1)


def _holders(xp: XP, rows: Array, records: Array) -> Array:
    """1 for the input that holds the record at each output. Inputs that tie share it."""
    hits = xp.astype(_so_far(xp, rows) & (rows[..., None, :] == records[..., None]), rows.dtype)
    return hits / xp.sum(hits, axis=-1, keepdims=True)


@spec(
    x=array(),
    axis=axis("x"),
    native={
        "torch": lambda torch, x, axis: torch.cummax(x, axis).values,
        "jax": lambda jax, x, axis: jax.lax.cummax(x, axis % x.ndim),
    },
)
def cumulative_max(xp: XP, x: Array, axis: int) -> Array:
    return xp.cumulative_max(x, axis=axis)


state_jacobian(cumulative_max)(lambda xp, x, rows: _holders(xp, rows, xp.cumulative_max(rows)))


@spec(
    x=array(),
    axis=axis("x"),
    native={
        "torch": lambda torch, x, axis: torch.cummin(x, axis).values,
        "jax": lambda jax, x, axis: jax.lax.cummin(x, axis % x.ndim),
    },
)
def cumulative_min(xp: XP, x: Array, axis: int) -> Array:
    return xp.cumulative_min(x, axis=axis)


state_jacobian(cumulative_min)(lambda xp, x, rows: _holders(xp, rows, xp.cumulative_min(rows)))


@spec(x=array(complex=True), n=choice(1, 2), axis=axis("x"), native=named("diff"))
def diff(xp: XP, x: Array, n: int, axis: int) -> Array:
    return xp.diff(x, n=n, axis=axis)


@diff.linear
def _(xp: XP, x: Args, dy: Array) -> Array:
    axis = from_end(x.axis, dy.ndim)
    padded = xp.pad(to_rows(xp, dy, axis), (*[(0, 0)] * (dy.ndim - 1), (x.n, x.n)))
    return from_rows(xp, (-1) ** x.n * xp.diff(padded, n=x.n), axis)


diff.assume(lambda x, n, axis: x.shape[axis] > n)
