"""The gamma function, its ratios and logarithmic derivatives, and the zeta functions."""

import math
from collections.abc import Sequence

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from . import _parameter_slopes as slopes
from ._special import NON_NEGATIVE, POSITIVE, in_both, in_jax

NEAR_POLE = 1e-3  # farther from a pole than this, y * digamma keeps ten digits up to its third derivative


def _is_pole(x: Array) -> Array:
    return (x.real <= 0) & (x == np.round(x.real))


def _by_denominator(xp: XP, y: Array, z: Array, above: Sequence[Array] = (), below: Sequence[Array] = ()) -> Array:
    """dy/dz for y = prod Gamma(above) / (prod Gamma(below) Gamma(z)).

    That is -y digamma(z), but at a pole of Gamma(z) it reads 0 * inf. There 1 / Gamma(z) = sin(pi z) Gamma(1 - z) / pi.
    """
    near = (z < NEAR_POLE) & (xp.abs(z - xp.round(xp.stop_gradient(z))) < NEAR_POLE)
    sign, logarithm = xp.cos(math.pi * z), 0
    for power, arguments in ((1, (1 - z, *above)), (-1, below)):
        for argument in arguments:
            safe = xp.where(near, argument, 1.0)
            sign = sign * xp.special.gammasgn(xp.stop_gradient(safe))
            logarithm = logarithm + power * xp.special.gammaln(safe)
    return xp.where(near, sign * xp.exp(logarithm), 0.0) - y * xp.special.digamma(xp.where(near, 1 - z, z))


@spec(x=array(), n=choice(1, 2, 3, 0), native=in_both("polygamma"))
def polygamma(xp: XP, n: int, x: Array) -> Array:
    return xp.special.polygamma(n, x)


polygamma.derivative(lambda xp, n, x: polygamma(xp, n + 1, x))


@spec(x=array(), native=in_both("digamma"))
def digamma(xp: XP, x: Array) -> Array:
    return xp.special.digamma(x)


digamma.derivative(lambda xp, x: polygamma(xp, 1, x))


@spec(x=array(), native=in_both("gammaln"))
def gammaln(xp: XP, x: Array) -> Array:
    """log |Gamma(x)|"""
    return xp.special.gammaln(x)


gammaln.derivative(lambda xp, x: digamma(xp, x))


@spec(x=array(complex=True), native=in_jax("gamma"))
def gamma(xp: XP, x: Array) -> Array:
    return xp.special.gamma(x)


gamma.derivative(lambda xp, x, y: y * xp.special.digamma(x))

# The point `wide` holds a negative integer, which is a pole. These reach as far, between the poles.
for _function in (polygamma, digamma, gammaln, gamma):
    _function.point("far-right", x=lambda x: 15 * np.abs(x))
    _function.point("far-left", x=lambda x: -np.floor(15 * np.abs(x)) - 0.3)
    _function.point("half-integers", x=lambda x: np.floor(2 * x.real) + 0.5)
    _function.kink(when=_is_pole, reason="a pole, though rounding may leave a finite value")


@spec(z=array("...", "(0, inf)", complex=True), native=in_jax("loggamma"))
def loggamma(xp: XP, z: Array) -> Array:
    """The branch of log Gamma that is analytic off the negative axis."""
    return xp.special.loggamma(z)


loggamma.derivative(lambda xp, z: xp.special.digamma(z))


@spec(x=array(), native=False)
def rgamma(xp: XP, x: Array) -> Array:
    """1 / Gamma(x), which is entire."""
    return xp.special.rgamma(x)


rgamma.derivative(lambda xp, x, y: _by_denominator(xp, y, x))


@spec(x=NON_NEGATIVE, native=in_jax("factorial"))
def factorial(xp: XP, x: Array) -> Array:
    return xp.special.gamma(x + 1)


factorial.derivative(lambda xp, x, y: y * digamma(xp, x + 1))


@spec(a=POSITIVE, d=choice(2, 1, 3), native=in_both("multigammaln"))
def multigammaln(xp: XP, a: Array, d: int) -> Array:
    return xp.special.multigammaln(a, d)


multigammaln.transform(lambda a, d: {"a": a + (d - 1) / 2})
multigammaln.derivative(lambda xp, a, d: sum(digamma(xp, a - j / 2) for j in range(d)))


@spec(a=array(), b=array(), native=in_jax("betaln"))
def betaln(xp: XP, a: Array, b: Array) -> Array:
    """log |B(a, b)|"""
    return xp.special.betaln(a, b)


betaln.partials(
    a=lambda xp, a, b: digamma(xp, a) - digamma(xp, a + b),
    b=lambda xp, a, b: digamma(xp, b) - digamma(xp, a + b),
)


@spec(a=array(), b=array(), native=in_jax("beta"))
def beta(xp: XP, a: Array, b: Array) -> Array:
    return xp.special.beta(a, b)


beta.partials(
    a=lambda xp, a, b, y: y * digamma(xp, a) + _by_denominator(xp, y, a + b, (a, b)),
    b=lambda xp, a, b, y: y * digamma(xp, b) + _by_denominator(xp, y, a + b, (a, b)),
)
beta.point("root", a=-0.25, b=-0.75)

for _function in (betaln, beta):
    _function.point("far-right", a=lambda a: 3 * np.abs(a), b=lambda b: 8 + np.abs(b))
    _function.kink(when=lambda a, b: _is_pole(a) | _is_pole(b), reason="a pole of Gamma(a) or Gamma(b)")


@spec(z=array(), m=array(), native=in_jax("poch"))
def poch(xp: XP, z: Array, m: Array) -> Array:
    """The rising factorial Gamma(z + m) / Gamma(z)."""
    return xp.special.poch(z, m)


poch.partials(
    z=lambda xp, z, m, y: y * digamma(xp, z + m) + _by_denominator(xp, y, z, (z + m,)),
    m=lambda xp, z, m, y: y * digamma(xp, z + m),
)
poch.kink(when=lambda z, m: _is_pole(z + m), reason="a pole of Gamma(z + m), even where the ratio has a limit")


@spec(n=array(), k=array(), native=False)
def binom(xp: XP, n: Array, k: Array) -> Array:
    """Gamma(n + 1) / (Gamma(k + 1) Gamma(n - k + 1))"""
    return xp.special.binom(n, k)


def _by_part(xp: XP, n: Array, part: Array, y: Array) -> Array:
    return _by_denominator(xp, y, part + 1, (n + 1,), (n - part + 1,))


binom.partials(
    n=lambda xp, n, k, y: y * digamma(xp, n + 1) + _by_part(xp, n, n - k, y),
    k=lambda xp, n, k, y: _by_part(xp, n, k, y) - _by_part(xp, n, n - k, y),
)
binom.kink(when=lambda n: _is_pole(n + 1), reason="a pole of Gamma(n + 1)")


@spec(n=POSITIVE, k=NON_NEGATIVE, native=in_jax("comb"))
def comb(xp: XP, n: Array, k: Array) -> Array:
    """The binomial coefficient for 0 <= k <= n, and 0 elsewhere."""
    return xp.where((k >= 0) & (k <= n), xp.special.binom(n, k), 0.0)


def _digamma_of_rest(xp: XP, n: Array, k: Array) -> Array:
    return digamma(xp, xp.where(k <= n, n - k, 0.0) + 1)


comb.partials(
    n=lambda xp, n, k, y: y * (digamma(xp, n + 1) - _digamma_of_rest(xp, n, k)),
    k=lambda xp, n, k, y: y * (_digamma_of_rest(xp, n, k) - digamma(xp, k + 1)),
)
comb.kink(
    when=lambda k: (k > 0) & (k < 1e-6),
    checks=["higher-order"],
    reason="the jump at k = 0 is too close for a step to get clear of the slope's rounding",
)


@spec(s=array("...", "(1, inf)"), q=POSITIVE, native=in_both("zeta"))
def zeta(xp: XP, s: Array, q: Array) -> Array:
    """Hurwitz's: the sum of (k + q)^-s."""
    return xp.special.zeta(s, q)


zeta.partials(s=lambda xp, s, q: xp.on_host(slopes.hurwitz_zeta)(s, q), q=lambda xp, s, q: -s * zeta(xp, s + 1, q))


@spec(s=array(), native=False)
def riemann_zeta(xp: XP, s: Array) -> Array:
    return xp.special.zeta(s)


riemann_zeta.derivative(lambda xp, s: xp.on_host(slopes.riemann_zeta)(s))
