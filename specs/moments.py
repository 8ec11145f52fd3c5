"""Means, variances and correlations."""

import math

from ruletest import array, spec
from ruletest.domains import axis, choice, mask
from ruletest.formulas import XP, Args, Array, Axes, adjoint, from_end

from ._arrays import HALVES, conjugate, named, state_gradient

AXES = axis("x", none=True, tuples=True)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in from_end((axis,) if isinstance(axis, int) else axis, x.ndim))


def _centred(xp: XP, x: Array, axis: Axes) -> Array:
    return x - xp.mean(x, axis=axis, keepdims=True)


@spec(x=array(complex=True), axis=AXES, keepdims=choice(False, True), dtypes=HALVES, native=named("mean"))
def mean(xp: XP, x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return xp.mean(x, axis=axis, keepdims=keepdims)


state_gradient(mean)(lambda xp, x, y: xp.ones_like(x.x) / _count(x.x, x.axis))


@spec(x=array(complex=True), axis=AXES, correction=choice(1, 0, 0.5), native=named("var"))
def var(xp: XP, x: Array, axis: Axes, *, correction: float) -> Array:
    centred = _centred(xp, x, axis)
    return xp.sum(xp.real(centred * conjugate(xp, centred)), axis=axis) / (_count(x, axis) - correction)


@state_gradient(var)
def _(xp: XP, x: Args, y: Array) -> Array:
    return 2 * conjugate(xp, _centred(xp, x.x, x.axis)) / (_count(x.x, x.axis) - x.correction)


@spec(x=array(complex=True), axis=AXES, correction=choice(1, 0), native=named("std"))
def std(xp: XP, x: Array, axis: Axes, *, correction: float) -> Array:
    return xp.sqrt(var.primal(xp, x, axis, correction=correction))


@state_gradient(std)
def _(xp: XP, x: Args, y: Array) -> Array:
    return conjugate(xp, _centred(xp, x.x, x.axis)) / (y * (_count(x.x, x.axis) - x.correction))


std.kink(
    when=lambda x, axis: x.size > 0 and (x.real.max(axis) == x.real.min(axis)) & (x.imag.max(axis) == x.imag.min(axis)),
    reason="it is a cone where all the entries are equal",
)


@spec(x=array("m n", complex=True), native={"torch": lambda torch, x: torch.var_mean(x, -1, correction=0), "jax": None})
def var_mean(xp: XP, x: Array) -> tuple[Array, Array]:
    return var.primal(xp, x, -1, correction=0), xp.mean(x, axis=-1)


@var_mean.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> tuple[Array, Array]:
    return 2 * xp.mean(xp.real(xp.conj(_centred(xp, x.x, -1)) * dx.x), axis=-1), xp.mean(dx.x, axis=-1)


@var_mean.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    return (2 * _centred(xp, x.x, -1) * dy[0][..., None] + dy[1][..., None]) / x.x.shape[-1]


def _shares(xp: XP, x: Array, missing: Array) -> Array:
    """Equal weights that sum to 1 over what is present in each row."""
    present = xp.astype(~missing, x.dtype)
    return present / xp.sum(present, axis=-1, keepdims=True)


def _with_nans(xp: XP, x: Array, missing: Array) -> Array:
    """By addition, since `where` would hide a NaN in the derivative of a missing entry."""
    return x + xp.where(missing, math.nan, xp.zeros_like(x))


@spec(
    x=array("*"),
    missing=mask("*"),
    axis=-1,
    native={
        "torch": lambda torch, xp, x, missing: torch.nanmean(_with_nans(xp, x, missing), -1),
        "jax": lambda jax, xp, x, missing: jax.numpy.nanmean(_with_nans(xp, x, missing), -1),
    },
)
def nanmean(xp: XP, x: Array, missing: Array, axis: int) -> Array:
    return xp.sum(_shares(xp, x, missing) * x, axis=axis)


state_gradient(nanmean)(lambda xp, x, y: _shares(xp, x.x, x.missing))


@spec(
    x=array("*"),
    missing=mask("*"),
    axis=-1,
    native={"torch": None, "jax": lambda jax, xp, x, missing: jax.numpy.nanvar(_with_nans(xp, x, missing), -1)},
)
def nanvar(xp: XP, x: Array, missing: Array, axis: int) -> Array:
    centred = x - nanmean.primal(xp, x, missing, axis)[..., None]
    return nanmean.primal(xp, centred * centred, missing, axis)


@state_gradient(nanvar)
def _(xp: XP, x: Args, y: Array) -> Array:
    return 2 * _shares(xp, x.x, x.missing) * (x.x - nanmean.primal(xp, x.x, x.missing, -1)[..., None])


@spec(
    x=array("m n"),
    weights=array("n", "[0, inf)"),
    native={"torch": None, "jax": lambda jax, x, weights: jax.numpy.average(x, -1, weights)},
)
def average(xp: XP, x: Array, weights: Array) -> Array:
    return xp.sum(x * weights, axis=-1) / xp.sum(weights)


@average.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return xp.sum(dx.x * x.weights + (x.x - y[:, None]) * dx.weights[..., None, :], axis=-1) / xp.sum(x.weights)


@average.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> dict[str, Array]:
    scaled = dy[..., None] / xp.sum(x.weights)
    return {"x": scaled * x.weights, "weights": xp.sum(scaled * (x.x - y[:, None]), axis=-2)}


@spec(
    x=array("m n", complex=True),
    correction=choice(1, 0),
    sizes="m > 1 and n > 1",
    native={
        "torch": lambda torch, x, correction: torch.cov(x, correction=correction),
        "jax": lambda jax, x, correction: jax.numpy.cov(x, ddof=correction),
    },
)
def cov(xp: XP, x: Array, correction: int) -> Array:
    """Each row is a variable."""
    centred = _centred(xp, x, -1)
    return centred @ adjoint(xp, centred) / (x.shape[-1] - correction)


@cov.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    half = dx.x @ adjoint(xp, _centred(xp, x.x, -1)) / (x.x.shape[-1] - x.correction)
    return half + adjoint(xp, half)


@cov.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    return (dy + adjoint(xp, dy)) @ _centred(xp, x.x, -1) / (x.x.shape[-1] - x.correction)


def _directions(xp: XP, x: Array) -> tuple[Array, Array]:
    """The centred rows at unit length, and their lengths."""
    centred = _centred(xp, x, -1)
    lengths = xp.sqrt(xp.sum(xp.real(centred * conjugate(xp, centred)), axis=-1, keepdims=True))
    return centred / lengths, lengths


def _across(xp: XP, units: Array, v: Array) -> Array:
    """The part of each row of v that turns the unit row."""
    return v - units * xp.sum(xp.real(v * conjugate(xp, units)), axis=-1, keepdims=True)


@spec(x=array("m n", complex=True), sizes="m > 1 and n > 2", native=named("corrcoef"))
def corrcoef(xp: XP, x: Array) -> Array:
    units, _ = _directions(xp, x)
    return units @ adjoint(xp, units)


@corrcoef.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    units, lengths = _directions(xp, x.x)
    half = _across(xp, units, dx.x / lengths) @ adjoint(xp, units)
    return half + adjoint(xp, half)


@corrcoef.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    units, lengths = _directions(xp, x.x)
    return _across(xp, units, (dy + adjoint(xp, dy)) @ units) / lengths


corrcoef.kink(when=lambda x: (x == x[:, :1]).all(axis=1), reason="a constant variable has no correlation")
corrcoef.point("equal-variables", x=lambda x: x[[0, *range(len(x) - 1)]])
