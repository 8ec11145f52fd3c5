"""The special functions that JAX does well."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax.scipy import special
from numpy.polynomial import Polynomial

from ruletest._backend.protocol import Array

from ..._portable.dtypes import Function


def polygamma(order: int, x: Array) -> Array:
    """By reflection below zero, where JAX's own, and so the derivative of its `digamma`, loses every digit."""
    negative = x < 0
    right = jnp.where(negative, 1 - x, x)
    direct = special.polygamma(order, right) if order else special.digamma(right)
    # Each derivative of pi cot(pi x) is a polynomial in cot(pi x).
    in_cotangent = Polynomial([0, math.pi])
    for _ in range(order):
        in_cotangent = in_cotangent.deriv() * Polynomial([-math.pi, 0, -math.pi])
    angle = math.pi * jnp.where(negative, x - jnp.round(x), 0.5)
    pole = jnp.polyval(jnp.asarray(in_cotangent.coef[::-1].tolist(), dtype=x.dtype), jnp.cos(angle) / jnp.sin(angle))
    return jnp.where(negative, (-1) ** order * direct - pole, direct)


def _with_slope(function: Function, slope: Function) -> Function:
    """JAX's value, differentiated by `slope(x, y)`."""
    mended = jax.custom_jvp(function)
    mended.defjvps(lambda dx, y, x: dx * slope(x, y))
    return mended


_scaled_erfc = _with_slope(lambda x: jnp.exp(x * x) * special.erfc(x), lambda x, y: 2 * x * y - 2 / math.sqrt(math.pi))


def erfcx(x: Array) -> Array:
    """The product is 0 where erfc has underflowed and exp(x^2) has not yet overflowed. The asymptotic series is not."""
    far = x > 0.95 * math.sqrt(math.log(float(jnp.finfo(x.dtype).max)))  # type: ignore[no-untyped-call]
    large = jnp.where(far, x, 1)
    series = jnp.ones_like(x)
    for odd in range(17, 0, -2):
        series = 1 - series * odd / 2 / large / large
    return jnp.where(far, series / large / math.sqrt(math.pi), _scaled_erfc(jnp.where(far, 0, x)))


def log_ndtr(x: Array) -> Array:
    """JAX's own is off by up to 4% in the upper tail."""
    upper = x > 0
    above, below = jnp.where(upper, x, 0), jnp.where(upper, 0, x)
    lower_tail = jnp.log(erfcx(-below / math.sqrt(2)) / 2) - below**2 / 2
    return jnp.where(upper, jnp.log1p(-special.ndtr(-above)), lower_tail)


# Not here: beta, betaln, betainc, hyp1f1, hyp2f1 and owens_t, which lose digits; poch, which overflows early;
# boxcox and boxcox1p, whose derivatives are wrong at lambda = 0; and the exponential integrals, which take seconds.
ACCURATE = """
    dawsn entr erf erfc erfinv expit fresnel gammainc gammaincc i0 i0e i1 i1e
    kl_div logit ndtr ndtri rel_entr sici xlog1py xlogy zeta
"""

# What an older release lacks is left to SciPy, on the host.
_OWN: dict[str, Function] = {name: getattr(special, name) for name in ACCURATE.split() if hasattr(special, name)}
_FUNCTIONS: dict[str, Function] = _OWN | {
    "digamma": lambda x: polygamma(0, x),
    "erfcx": erfcx,
    "gamma": _with_slope(special.gamma, lambda x, y: y * polygamma(0, x)),
    "gammaln": _with_slope(special.gammaln, lambda x, y: polygamma(0, x)),
    "log_expit": jax.nn.log_sigmoid,
    "log_ndtr": log_ndtr,
    "sinc": jnp.sinc,
    "spence": _with_slope(special.spence, lambda x, y: jnp.log(x) / (1 - x)),  # JAX's own slope is NaN above 1.
}

# Compiled whole: run eagerly, each of their operations would be compiled on its own.
SPECIAL: dict[str, Function] = {name: jax.jit(function) for name, function in _FUNCTIONS.items()} | {
    "polygamma": jax.jit(polygamma, static_argnums=0)
}
