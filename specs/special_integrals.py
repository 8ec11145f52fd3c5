"""Exponential, trigonometric and elliptic integrals, the dilogarithm, and Lambert's function."""

import math
from typing import Any

from scipy import special

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from ._special import NON_NEGATIVE, POSITIVE, gauss, in_jax


@spec(n=choice(1, 0, 4), x=array(), native=False)
def exponential_moment(xp: XP, n: int, x: Array) -> Array:
    """The integral of t^n exp(x t) over (0, 1): the nth derivative of exprel, with no 0 / 0 at x = 0."""
    return xp.special.hyp1f1(n + 1.0, n + 2.0, x) / (n + 1)


exponential_moment.derivative(lambda xp, n, x: exponential_moment(xp, n + 1, x))


@spec(x=array(), native=False)
def exprel(xp: XP, x: Array) -> Array:
    """(exp(x) - 1) / x"""
    return xp.special.exprel(x)


exprel.derivative(lambda xp, x: exponential_moment(xp, 1, x))


def _in_time(jax: Any, x: Array, least: float = 5e-3) -> Array:
    """JAX's exp1(x), expn(n, x) and expi(-x) take a time that grows as 1 / x: most of a second at 1e-4."""
    slow = (x > 0) & (x < least)
    if not isinstance(slow, jax.core.Tracer) and slow.any():
        raise ValueError("JAX would take too long at so small an argument")
    return x + jax.numpy.where(slow, math.nan, 0).astype(x.dtype)


@spec(x=array(), native={"torch": None, "jax": lambda jax, x: jax.scipy.special.expi(-_in_time(jax, -x, 1e-5))})
def expi(xp: XP, x: Array) -> Array:
    return xp.special.expi(x)


expi.derivative(lambda xp, x: xp.exp(x) / x)


@spec(x=POSITIVE, native={"torch": None, "jax": lambda jax, x: jax.scipy.special.exp1(_in_time(jax, x))})
def exp1(xp: XP, x: Array) -> Array:
    return xp.special.exp1(x)


exp1.derivative(lambda xp, x: -xp.exp(-x) / x)


@spec(
    n=choice(5, 2, 1, 0),
    x=NON_NEGATIVE,
    native={"torch": None, "jax": lambda jax, n, x: jax.scipy.special.expn(n, _in_time(jax, x))},
)
def expn(xp: XP, n: int, x: Array) -> Array:
    """The integral of exp(-x t) / t^n over (1, inf)."""
    return xp.special.expn(n, x)


expn.derivative(lambda xp, n, x, y: -expn(xp, n - 1, x) if n else -y * (1 + 1 / x))
expn.kink(when=lambda n, x: (n <= 2) & (x == 0), reason="the term x^(n-1) log(x) has no finite slope at 0")


# The engines compute Si with Ci, but only Si is smooth at and below 0.
@spec(x=array(), native={"torch": None, "jax": lambda jax, x: jax.scipy.special.sici(x)[0]})
def sine_integral(xp: XP, x: Array) -> Array:
    return xp.special.sici(x)[0]


sine_integral.derivative(lambda xp, x: xp.special.sinc(x / math.pi))


@spec(x=array(), native={"torch": None, "jax": lambda jax, x: jax.scipy.special.sici(x)[1]})
def cosine_integral(xp: XP, x: Array) -> Array:
    """Below 0, the real part."""
    return xp.special.sici(x)[1]


cosine_integral.derivative(lambda xp, x: xp.cos(x) / x)


@spec(x=array(), native=False)
def sinh_integral(xp: XP, x: Array) -> Array:
    return xp.special.shichi(x)[0]


sinh_integral.derivative(lambda xp, x: (exprel(xp, x) + exprel(xp, -x)) / 2)


@spec(x=array(), native=False)
def cosh_integral(xp: XP, x: Array) -> Array:
    return xp.special.shichi(x)[1]


cosh_integral.derivative(lambda xp, x: xp.cosh(x) / x)


@spec(x=POSITIVE, native=in_jax("spence"))
def spence(xp: XP, x: Array) -> Array:
    """The dilogarithm of 1 - x."""
    return xp.special.spence(x)


spence.derivative(lambda xp, x: -1 / exprel(xp, xp.log(x)))  # log(x) / (1 - x), also at 1


@spec(m=array("...", "(-inf, 1)"), native=False)
def ellipk(xp: XP, m: Array) -> Array:
    return xp.special.ellipk(m)


# K and E are hypergeometric. The forms in K and E themselves, such as (E - K) / 2m, are 0 / 0 at m = 0.
ellipk.derivative(lambda xp, m: math.pi / 8 * gauss(xp, 1.5, 1.5, 2.0, m))


@spec(m=array("...", "(-inf, 1)"), native=False)
def ellipe(xp: XP, m: Array) -> Array:
    return xp.special.ellipe(m)


ellipe.derivative(lambda xp, m: -math.pi / 8 * gauss(xp, 0.5, 1.5, 2.0, m))


@spec(x=array("...", "(-1/e, inf)"), native=False)
def lambertw(xp: XP, x: Array) -> Array:
    """The principal solution of y exp(y) = x."""
    return xp.on_host(lambda x: special.lambertw(x, tol=math.ulp(1.0)).real)(x)


lambertw.derivative(lambda xp, y: xp.exp(-y) / (1 + y))
