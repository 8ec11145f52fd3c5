"""The error function, the normal distribution and their relatives."""

import math

from ruletest import array, spec
from ruletest.formulas import XP, Args, Array

from ._special import in_both, in_jax, real_only

ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
ROOT_TWO = math.sqrt(2)
ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _density(xp: XP, x: Array) -> Array:
    return xp.exp(-x * x / 2) / ROOT_TWO_PI


@spec(
    x=array(complex=True),
    native={"torch": real_only("torch.special", "erf"), "jax": real_only("jax.scipy.special", "erf")},
)
def erf(xp: XP, x: Array) -> Array:
    return xp.special.erf(x)


erf.derivative(lambda xp, x: ERF_SLOPE * xp.exp(-x * x))


@spec(
    x=array(complex=True),
    native={"torch": real_only("torch.special", "erfc"), "jax": real_only("jax.scipy.special", "erfc")},
)
def erfc(xp: XP, x: Array) -> Array:
    return xp.special.erfc(x)


erfc.derivative(lambda xp, x: -ERF_SLOPE * xp.exp(-x * x))


@spec(x=array(complex=True), native={**in_jax("erfcx"), "torch": real_only("torch.special", "erfcx")})
def erfcx(xp: XP, x: Array) -> Array:
    """exp(x^2) erfc(x)"""
    return xp.special.erfcx(x)


erfcx.derivative(lambda x, y: 2 * x * y - ERF_SLOPE)
erfcx.point("far-right", x=lambda x: 20 * abs(x))  # `wide` overflows on the left
erfcx.point("erfc-underflows", x=lambda x: 26.56 + 0.02 * abs(x))  # and exp(x^2) does not overflow yet


@spec(x=array(complex=True), native=False)
def erfi(xp: XP, x: Array) -> Array:
    return xp.special.erfi(x)


erfi.derivative(lambda xp, x: ERF_SLOPE * xp.exp(x * x))


@spec(x=array("...", "(-1, 1)"), native=in_both("erfinv"))
def erfinv(xp: XP, x: Array) -> Array:
    return xp.special.erfinv(x)


erfinv.derivative(lambda xp, y: xp.exp(y * y) / ERF_SLOPE)


@spec(x=array("...", "(0, 2)"), native=False)
def erfcinv(xp: XP, x: Array) -> Array:
    return xp.special.erfcinv(x)


erfcinv.derivative(lambda xp, y: -xp.exp(y * y) / ERF_SLOPE)


@spec(x=array(), native=in_jax("dawsn"))
def dawsn(xp: XP, x: Array) -> Array:
    return xp.special.dawsn(x)


dawsn.derivative(lambda x, y: 1 - 2 * x * y)


@spec(z=array(complex="only"), native=in_jax("wofz"))
def wofz(xp: XP, z: Array) -> Array:
    """Faddeeva's function, exp(-z^2) erfc(-i z)."""
    return xp.special.wofz(z)


wofz.derivative(lambda z, y: 1j * ERF_SLOPE - 2 * z * y)


@spec(x=array(), native=in_both("ndtr"))
def ndtr(xp: XP, x: Array) -> Array:
    return xp.special.ndtr(x)


ndtr.derivative(_density)
ndtr.point("lower-tail", x=lambda x: -8 - abs(x))


@spec(x=array(), native=in_both("log_ndtr"))
def log_ndtr(xp: XP, x: Array) -> Array:
    return xp.special.log_ndtr(x)


@log_ndtr.derivative
def _(xp: XP, x: Array, y: Array) -> Array:
    # The density over the distribution. On the left both underflow, so their common factor is taken out.
    left = x < 0
    scaled = ROOT_TWO_PI / 2 * erfcx(xp, xp.where(left, -x, 0.0) / ROOT_TWO)
    return xp.where(left, 1 / scaled, _density(xp, x) * xp.exp(-xp.where(left, 0.0, y)))


log_ndtr.point("lower-tail", x=lambda x: -20 - abs(x))
log_ndtr.point("upper-tail", x=lambda x: 6 + abs(x))


@spec(p=array("...", "(0, 1)"), native=in_both("ndtri"))
def ndtri(xp: XP, p: Array) -> Array:
    return xp.special.ndtri(p)


ndtri.derivative(lambda xp, y: 1 / _density(xp, y))


@spec(h=array(), a=array(), native=in_jax("owens_t"))
def owens_t(xp: XP, h: Array, a: Array) -> Array:
    return xp.special.owens_t(h, a)


owens_t.partials(
    h=lambda xp, h, a: -_density(xp, h) * xp.special.erf(a * h / ROOT_TWO) / 2,
    a=lambda xp, h, a: _density(xp, h) * _density(xp, a * h) / (1 + a * a),
)


@spec(x=array(complex=True), native={"torch": None, "jax": real_only("jax.scipy.special", "fresnel")})
def fresnel(xp: XP, x: Array) -> Array:
    """S and C, the integrals of the sine and cosine of pi t^2 / 2."""
    return xp.special.fresnel(x)


@fresnel.save
def _(xp: XP, x: Args) -> Array:
    phase = math.pi / 2 * x.x * x.x
    return xp.sin(phase), xp.cos(phase)


fresnel.jvp(chunked=True)(lambda saved, dx: (saved[0] * dx.x, saved[1] * dx.x))
fresnel.vjp(chunked=True)(lambda xp, saved, dy: xp.conj(saved[0]) * dy[0] + xp.conj(saved[1]) * dy[1])
