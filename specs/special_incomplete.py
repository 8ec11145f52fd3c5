"""The regularised incomplete gamma and beta functions, their inverses, and distributions made of them.

The engines differentiate these in x alone, or only once in a parameter. The distributions hold the parameters fixed,
and so reach those derivatives to every order.
"""

import math

from scipy import special

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from . import _parameter_slopes as slopes
from ._special import NON_NEGATIVE, POSITIVE, in_both

PROBABILITY = array("...", "(0, 1)")


def _gamma_density(xp: XP, a: Array, x: Array) -> Array:
    return xp.exp(xp.special.xlogy(a - 1, x) - x - xp.special.gammaln(a))


def _beta_density(xp: XP, a: Array, b: Array, x: Array) -> Array:
    return xp.exp(xp.special.xlogy(a - 1, x) + xp.special.xlog1py(b - 1, -x) - xp.special.betaln(a, b))


@spec(a=POSITIVE, x=POSITIVE, native=in_both("gammainc"))
def gammainc(xp: XP, a: Array, x: Array) -> Array:
    return xp.special.gammainc(a, x)


gammainc.partials(a=lambda xp, a, x: xp.on_host(slopes.gammainc)(a, x), x=_gamma_density)


@spec(a=POSITIVE, x=POSITIVE, native=in_both("gammaincc"))
def gammaincc(xp: XP, a: Array, x: Array) -> Array:
    return xp.special.gammaincc(a, x)


gammaincc.partials(a=lambda xp, a, x: -xp.on_host(slopes.gammainc)(a, x), x=lambda xp, a, x: -_gamma_density(xp, a, x))


@spec(a=POSITIVE, p=PROBABILITY, native=False)
def gammaincinv(xp: XP, a: Array, p: Array) -> Array:
    return xp.on_host(special.gammaincinv)(a, p)


gammaincinv.partials(
    a=lambda xp, a, y: -xp.on_host(slopes.gammainc)(a, y) / _gamma_density(xp, a, y),
    p=lambda xp, a, y: 1 / _gamma_density(xp, a, y),
)


# JAX raises a ValueError for a derivative in a or b; `bdtrc` binds its betainc.
@spec(a=POSITIVE, b=POSITIVE, x=PROBABILITY, native=False)
def betainc(xp: XP, a: Array, b: Array, x: Array) -> Array:
    return xp.special.betainc(a, b, x)


betainc.partials(
    a=lambda xp, a, b, x: xp.on_host(slopes.betainc)(a, b, x, by="a"),
    b=lambda xp, a, b, x: xp.on_host(slopes.betainc)(a, b, x, by="b"),
    x=_beta_density,
)


def _power(x: Array, n: int) -> Array:
    """By products, whose derivatives of every order are right at 0."""
    return math.prod([x] * n)


@spec(
    k=choice(0, 1, 3),
    rate=NON_NEGATIVE,
    native={
        "torch": lambda torch, k, rate: torch.special.gammaincc(torch.full_like(rate, k + 1), rate),
        "jax": lambda jax, k, rate: jax.scipy.special.gammaincc(k + 1.0, rate),
    },
)
def pdtr(xp: XP, k: int, rate: Array) -> Array:
    """The chance of at most k events of a Poisson process."""
    return xp.special.gammaincc(k + 1.0, rate)


pdtr.derivative(lambda xp, k, rate: -_power(rate, k) * xp.exp(-rate) / math.factorial(k))


@spec(
    k=choice(0, 1, 3),
    n=choice(4, 9),
    p=array("...", "[0, 1]"),
    native={"torch": None, "jax": lambda jax, k, n, p: jax.scipy.special.betainc(k + 1.0, float(n - k), p)},
)
def bdtrc(xp: XP, k: int, n: int, p: Array) -> Array:
    """The chance of more than k successes in n trials."""
    return xp.special.betainc(k + 1.0, float(n - k), p)


bdtrc.derivative(lambda k, n, p: n * math.comb(n - 1, k) * _power(p, k) * _power(1 - p, n - k - 1))
