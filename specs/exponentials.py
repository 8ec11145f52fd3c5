"""Exponentials, logarithms, powers and roots."""

import math

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice, integers
from ruletest.formulas import XP, Array, is_complex

from ._arrays import HALVES, named

LN2, LN10 = math.log(2), math.log(10)


@spec(x=array(complex=True), dtypes=HALVES, native=named("exp"))
def exp(xp: XP, x: Array) -> Array:
    return xp.exp(x)


exp.derivative(lambda y: y)


@spec(x=array(complex=True), native=named("exp2"))
def exp2(xp: XP, x: Array) -> Array:
    return xp.exp2(x)


exp2.derivative(lambda y: LN2 * y)


@spec(x=array(complex=True), native=named("expm1"))
def expm1(xp: XP, x: Array) -> Array:
    return xp.expm1(x)


# Not y + 1, which loses every digit for a very negative x.
expm1.derivative(lambda xp, x: xp.exp(x))


@spec(x=array(within="(0, inf)", complex=True), dtypes=HALVES, native=named("log"))
def log(xp: XP, x: Array) -> Array:
    return xp.log(x)


log.derivative(lambda x: 1 / x)


@spec(x=array(within="(0, inf)", complex=True), native=named("log2"))
def log2(xp: XP, x: Array) -> Array:
    return xp.log2(x)


log2.derivative(lambda x: 1 / (LN2 * x))


@spec(x=array(within="(0, inf)", complex=True), native=named("log10"))
def log10(xp: XP, x: Array) -> Array:
    return xp.log10(x)


log10.derivative(lambda x: 1 / (LN10 * x))


@spec(x=array(within="(-1, inf)", complex=True), native=named("log1p"))
def log1p(xp: XP, x: Array) -> Array:
    return xp.log1p(x)


log1p.derivative(lambda x: 1 / (1 + x))


@spec(a=array(complex=True), b=array(complex=True), native=named("logaddexp"))
def logaddexp(xp: XP, a: Array, b: Array) -> Array:
    if is_complex(xp, a) or is_complex(xp, b):
        return xp.log(xp.exp(a) + xp.exp(b))
    return xp.logaddexp(a, b)


logaddexp.partials(a=lambda xp, a, y: xp.exp(a - y), b=lambda xp, b, y: xp.exp(b - y))
logaddexp.gauge(lambda xp, y: xp.exp(y) if is_complex(xp, y) else y)  # the engines choose different branches


@spec(a=array(), b=array(), native=named("logaddexp2"))
def logaddexp2(xp: XP, a: Array, b: Array) -> Array:
    return xp.logaddexp(LN2 * a, LN2 * b) / LN2


logaddexp2.partials(a=lambda xp, a, y: xp.exp2(a - y), b=lambda xp, b, y: xp.exp2(b - y))


@spec(x=array(complex=True), native=named("square"))
def square(xp: XP, x: Array) -> Array:
    return xp.square(x)


square.derivative(lambda x: 2 * x)


@spec(x=array(within="(0, inf)", complex=True), dtypes=HALVES, native=named("sqrt"))
def sqrt(xp: XP, x: Array) -> Array:
    return xp.sqrt(x)


sqrt.derivative(lambda y: 0.5 / y)


@spec(x=array(within="(0, inf)", complex=True), dtypes=HALVES, native=named("rsqrt", jax="jax.lax:rsqrt"))
def rsqrt(xp: XP, x: Array) -> Array:
    return 1 / xp.sqrt(x)


rsqrt.derivative(lambda x, y: -0.5 * y / x)


@spec(x=array(), native=named("cbrt", torch=None))
def cbrt(xp: XP, x: Array) -> Array:
    return xp.cbrt(x)


cbrt.derivative(lambda x, y: y / (3 * x))
cbrt.kink(when=lambda x: x == 0, reason="the slope is infinite at 0")


@spec(a=array(within="[0, inf)", complex=True), b=array(complex=True), native=named("pow"), name="pow")
def power(xp: XP, a: Array, b: Array) -> Array:
    return xp.pow(a, b)


# The factor b is kept where it is 0, since the mixed derivative there is 1 / a.
power.partials(a=lambda xp, a, b: b * power(xp, a, b - 1), b=lambda xp, a, y: y * xp.log(xp.where(a == 0, 1.0, a)))
power.kink(
    when=lambda a, b: (a == 0) & ((b.real <= 1) | (a.dtype.kind == "c")),
    reason="0 is a branch point, with a continuous slope only for real b > 1",
)
power.kink(
    when=lambda a: a == 0, checks=["higher-order"], reason="at a = 0 only the derivatives of order below b exist"
)


@spec(x=array(complex=True), n=choice(3, 2, 1, 0, -1, -2), native=named("pow"))
def integer_power(xp: XP, x: Array, n: int) -> Array:
    return x**n


integer_power.derivative(lambda xp, x, n: n * integer_power(xp, x, n - 1) if n else 0)


@spec(x=array(within="(0, inf)", complex=True), p=choice(2.5, 0.5, -0.5, 1.0, 0.0), native=named("pow"))
def real_power(xp: XP, x: Array, p: float) -> Array:
    return x**p


real_power.derivative(lambda x, y, p: p * y / x)


@spec(
    x=array(),
    n=integers("...", 0, 3),
    floating=choice(True, False),
    native={
        "torch": lambda torch, x, n, floating: torch.pow(x, n.to(x.dtype) if floating else n),
        "jax": lambda jax, x, n, floating: jax.numpy.pow(x, n.astype(x.dtype) if floating else n),
    },
)
def monomials(xp: XP, x: Array, n: Array, floating: bool) -> Array:
    """x^n for an array of whole exponents, which the engines may hold as floats. It is smooth for x <= 0 too."""
    return xp.pow(x, xp.astype(n, x.dtype))


monomials.derivative(
    lambda xp, x, n, floating: xp.astype(n, x.dtype) * monomials(xp, x, xp.maximum(n - 1, 0), floating)
)


@spec(base=choice(2.5, 1.0, 0.5), x=array(complex=True), native=named("pow"))
def exponential(xp: XP, base: float, x: Array) -> Array:
    return xp.exp(math.log(base) * x)


exponential.derivative(lambda base, y: math.log(base) * y)


@spec(x=array(), n=integers("...", -3, 4), native=named("ldexp"))
def ldexp(xp: XP, x: Array, n: Array) -> Array:
    return x * xp.exp2(xp.astype(n, x.dtype))


ldexp.derivative(lambda xp, x, n: xp.exp2(xp.astype(n, x.dtype)))


@spec(a=array(), b=array(), native={"torch": "torch:ldexp", "jax": None})
def real_ldexp(xp: XP, a: Array, b: Array) -> Array:
    return a * xp.exp2(b)


real_ldexp.partials(a=lambda xp, b: xp.exp2(b), b=lambda y: LN2 * y)


def _scale(xp: XP, x: Array) -> Array:
    """The power of two that takes |x| into [1/2, 1)."""
    return 2.0 ** (-1 - xp.floor(xp.log2(xp.abs(x))))


@spec(x=array(), native={"torch": lambda torch, x: torch.frexp(x)[0], "jax": lambda jax, x: jax.numpy.frexp(x)[0]})
def frexp(xp: XP, x: Array) -> Array:
    """The mantissa."""
    return x * _scale(xp, x)


frexp.derivative(lambda xp, x: _scale(xp, x))
frexp.kink(when=lambda x: np.isin(abs(np.frexp(x)[0]), (0, 0.5)), reason="the mantissa jumps at each power of two")
