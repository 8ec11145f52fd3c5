"""Elementwise functions with kinks or jumps: selections, roundings and remainders."""

import math

from ruletest import array, spec
from ruletest.domains import mask
from ruletest.formulas import XP, Array

from ._arrays import named

STEP = "it jumps at the integers"


def _where(xp: XP, condition: Array, like: Array) -> Array:
    """The slope of a piece that is an argument itself: 1 where it is in force."""
    return xp.astype(condition, like.dtype)


@spec(condition=mask(), a=array(complex=True), b=array(complex=True), native=named("where"))
def where(xp: XP, condition: Array, a: Array, b: Array) -> Array:
    return xp.where(condition, a, b)


where.partials(
    a=lambda xp, condition, y: _where(xp, condition, y), b=lambda xp, condition, y: _where(xp, ~condition, y)
)


@spec(a=array(), b=array(), native=named("maximum"))
def maximum(xp: XP, a: Array, b: Array) -> Array:
    return xp.maximum(a, b)


maximum.partials(a=lambda xp, a, b: _where(xp, a >= b, a), b=lambda xp, a, b: _where(xp, a < b, a))


@spec(a=array(), b=array(), native=named("minimum"))
def minimum(xp: XP, a: Array, b: Array) -> Array:
    return xp.minimum(a, b)


minimum.partials(a=lambda xp, a, b: _where(xp, a <= b, a), b=lambda xp, a, b: _where(xp, a > b, a))


@spec(
    a=array(),
    b=array(),
    missing=mask(),
    native={
        "torch": lambda torch, a, b, missing: torch.fmax(a, torch.where(missing, math.nan, b)),
        "jax": lambda jax, xp, a, b, missing: jax.numpy.fmax(a, xp.where(missing, math.nan, b)),
    },
)
def fmax(xp: XP, a: Array, b: Array, missing: Array) -> Array:
    """The larger number, where b is NaN if it is missing."""
    return xp.where(missing | (a >= b), a, b)


fmax.partials(
    a=lambda xp, a, b, missing: _where(xp, missing | (a >= b), a),
    b=lambda xp, a, b, missing: _where(xp, ~missing & (a < b), a),
)


@spec(
    a=array(),
    b=array(),
    missing=mask(),
    native={
        "torch": lambda torch, a, b, missing: torch.fmin(torch.where(missing, math.nan, a), b),
        "jax": lambda jax, xp, a, b, missing: jax.numpy.fmin(xp.where(missing, math.nan, a), b),
    },
)
def fmin(xp: XP, a: Array, b: Array, missing: Array) -> Array:
    """The smaller number, where a is NaN if it is missing."""
    return xp.where(missing | (b <= a), b, a)


fmin.partials(
    a=lambda xp, a, b, missing: _where(xp, ~missing & (a < b), a),
    b=lambda xp, a, b, missing: _where(xp, missing | (b <= a), a),
)


@spec(
    x=array(),
    missing=mask(),
    native={
        "torch": lambda torch, x, missing: torch.nan_to_num(torch.where(missing, math.nan, x), nan=2.0),
        "jax": lambda jax, xp, x, missing: jax.numpy.nan_to_num(xp.where(missing, math.nan, x), nan=2.0),
    },
)
def nan_to_num(xp: XP, x: Array, missing: Array) -> Array:
    return xp.where(missing, 2.0, x)


nan_to_num.derivative(lambda xp, x, missing: _where(xp, ~missing, x))


@spec(x=array(), low=array(), high=array(), native=named("clip"))
def clip(xp: XP, x: Array, low: Array, high: Array) -> Array:
    """min(max(x, low), high), which is `high` where the bounds cross."""
    return xp.minimum(xp.maximum(x, low), high)


clip.partials(
    x=lambda xp, x, low, high: _where(xp, (low <= x) & (x <= high), x),
    low=lambda xp, x, low, high: _where(xp, (x < low) & (low <= high), x),
    high=lambda xp, x, low, high: _where(xp, (high < x) | (high < low), x),
)
clip.kink(when=lambda x, low, high: (x == low) & (low == high), reason="all three pieces meet")
clip.point("above-closed-bounds", low=-3.0, high=-3.0)
clip.point("at-crossed-low", x=1.0, low=1.0, high=-1.0)
clip.point("at-crossed-high", x=-1.0, low=1.0, high=-1.0)


@spec(a=array(), b=array(), native=named("copysign"))
def copysign(xp: XP, a: Array, b: Array) -> Array:
    return xp.copysign(a, b)


copysign.partials(a=lambda xp, a, b: xp.sign(a) * xp.sign(b), b=lambda: 0)
copysign.kink(when=lambda a, b: (a == 0) | (b == 0), reason="it has a kink at a = 0 and a jump at b = 0")


@spec(a=array(), b=array(), native=named("remainder"))
def remainder(xp: XP, a: Array, b: Array) -> Array:
    return xp.remainder(a, b)


# y = a - q b with a whole q, which is recovered from y so that both agree next to a jump.
remainder.partials(a=lambda: 1, b=lambda xp, a, b, y: -xp.round((a - y) / b))
remainder.kink(when=lambda a, b: a % b == 0, reason="it jumps where b divides a")


@spec(a=array(), b=array(), native=named("fmod"))
def fmod(xp: XP, a: Array, b: Array) -> Array:
    return xp.fmod(a, b)


fmod.partials(a=lambda: 1, b=lambda xp, a, b, y: -xp.round((a - y) / b))
fmod.kink(when=lambda a, b: (a % b == 0) & (a != 0), reason="it jumps where b divides a, except at a = 0")
for sawtooth in (remainder, fmod):
    sawtooth.kink(
        when=lambda a, b: abs(a) > 1e4 * abs(b),
        checks=["higher-order"],
        reason="the slope in b jumps so often that its stairs cannot be told from rounding",
    )


@spec(
    a=array(), b=array(), native=named("floor_divide", torch=lambda torch, a, b: torch.div(a, b, rounding_mode="floor"))
)
def floor_divide(xp: XP, a: Array, b: Array) -> Array:
    return xp.floor_divide(a, b)


floor_divide.partials(a=lambda: 0, b=lambda: 0)
floor_divide.kink(when=lambda a, b: a % b == 0, reason="it jumps where b divides a")


@spec(x=array(), native=named("frac", jax=lambda jax, x: jax.numpy.modf(x)[0]))
def frac(xp: XP, x: Array) -> Array:
    return x - xp.trunc(x)


frac.derivative(lambda: 1)
frac.kink(when=lambda x: (x % 1 == 0) & (x != 0), reason=f"{STEP}, except at 0")


@spec(x=array(), native=named("floor"))
def floor(xp: XP, x: Array) -> Array:
    return xp.floor(x)


floor.derivative(lambda: 0)
floor.kink(when=lambda x: x % 1 == 0, reason=STEP)


@spec(x=array(), native=named("ceil"))
def ceil(xp: XP, x: Array) -> Array:
    return xp.ceil(x)


ceil.derivative(lambda: 0)
ceil.kink(when=lambda x: x % 1 == 0, reason=STEP)


@spec(x=array(), native=named("trunc"))
def trunc(xp: XP, x: Array) -> Array:
    return xp.trunc(x)


trunc.derivative(lambda: 0)
trunc.kink(when=lambda x: (x % 1 == 0) & (x != 0), reason=f"{STEP}, except at 0")


@spec(x=array(), native=named("round"), name="round")
def nearest(xp: XP, x: Array) -> Array:
    return xp.round(x)


nearest.derivative(lambda: 0)
nearest.kink(when=lambda x: x % 1 == 0.5, reason="it jumps halfway between integers")
