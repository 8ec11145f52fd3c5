"""Circular and hyperbolic functions, and their inverses on the principal branches."""

import math

from ruletest import array, spec
from ruletest.formulas import XP, Array

from ._arrays import HALVES, named

SINC_RADIUS = 0.1  # outside it, cancellation costs the closed form's derivatives under three digits
SINC_TERMS = 7  # inside it, the series has converged to rounding


@spec(x=array(complex=True), dtypes=HALVES, native=named("sin"))
def sin(xp: XP, x: Array) -> Array:
    return xp.sin(x)


sin.derivative(lambda xp, x: xp.cos(x))


@spec(x=array(complex=True), dtypes=HALVES, native=named("cos"))
def cos(xp: XP, x: Array) -> Array:
    return xp.cos(x)


cos.derivative(lambda xp, x: -xp.sin(x))


@spec(x=array(complex=True), native=named("tan"))
def tan(xp: XP, x: Array) -> Array:
    return xp.tan(x)


tan.derivative(lambda y: 1 + y * y)


@spec(x=array(within="(-1, 1)", complex=True), native=named("asin"))
def asin(xp: XP, x: Array) -> Array:
    return xp.asin(x)


asin.derivative(lambda xp, x: 1 / xp.sqrt((1 - x) * (1 + x)))


@spec(x=array(within="(-1, 1)", complex=True), native=named("acos"))
def acos(xp: XP, x: Array) -> Array:
    return xp.acos(x)


acos.derivative(lambda xp, x: -1 / xp.sqrt((1 - x) * (1 + x)))


@spec(x=array(complex=True), native=named("atan"))
def atan(xp: XP, x: Array) -> Array:
    return xp.atan(x)


atan.derivative(lambda x: 1 / (1 + x * x))
atan.kink(when=lambda x: (x.real == 0) & (abs(x.imag) >= 1), reason="the branch cuts lie on the imaginary axis")


@spec(a=array(), b=array(), native=named("atan2"))
def atan2(xp: XP, a: Array, b: Array) -> Array:
    return xp.atan2(a, b)


atan2.partials(a=lambda a, b: b / (a * a + b * b), b=lambda a, b: -a / (a * a + b * b))
atan2.kink(when=lambda a, b: (a == 0) & (b <= 0), reason="the angle jumps across its branch cut")
atan2.point("positive-axis", a=0.0, b=lambda b: abs(b))


@spec(a=array(), b=array(), native=named("hypot"))
def hypot(xp: XP, a: Array, b: Array) -> Array:
    return xp.hypot(a, b)


hypot.partials(a=lambda a, y: a / y, b=lambda b, y: b / y)
hypot.kink(when=lambda a, b: (a == 0) & (b == 0), reason="the length is a cone at the origin")
hypot.point("opposite", a=1.5, b=-1.5)


@spec(x=array(complex=True), native=named("sinh"))
def sinh(xp: XP, x: Array) -> Array:
    return xp.sinh(x)


sinh.derivative(lambda xp, x: xp.cosh(x))


@spec(x=array(complex=True), native=named("cosh"))
def cosh(xp: XP, x: Array) -> Array:
    return xp.cosh(x)


cosh.derivative(lambda xp, x: xp.sinh(x))


@spec(x=array(complex=True), dtypes=HALVES, native=named("tanh"))
def tanh(xp: XP, x: Array) -> Array:
    return xp.tanh(x)


tanh.derivative(lambda y: (1 - y) * (1 + y))


@spec(x=array(complex=True), native=named("asinh"))
def asinh(xp: XP, x: Array) -> Array:
    return xp.asinh(x)


asinh.derivative(lambda xp, x: 1 / xp.sqrt(1 + x * x))
asinh.kink(when=lambda x: (x.real == 0) & (abs(x.imag) >= 1), reason="the branch cuts lie on the imaginary axis")


@spec(x=array(within="(1, inf)", complex=True), native=named("acosh"))
def acosh(xp: XP, x: Array) -> Array:
    return xp.acosh(x)


# One root of x^2 - 1 would have the wrong sign in the left half-plane.
acosh.derivative(lambda xp, x: 1 / (xp.sqrt(x - 1) * xp.sqrt(x + 1)))


@spec(x=array(within="(-1, 1)", complex=True), native=named("atanh"))
def atanh(xp: XP, x: Array) -> Array:
    return xp.atanh(x)


atanh.derivative(lambda x: 1 / ((1 - x) * (1 + x)))


@spec(x=array(complex=True), native=named("sinc"))
def sinc(xp: XP, x: Array) -> Array:
    angle = math.pi * xp.where(x == 0, 1.0, x)
    return xp.where(x == 0, 1.0, xp.sin(angle) / angle)


@sinc.derivative
def _(xp: XP, x: Array, y: Array) -> Array:
    """(cos(pi x) - sinc(x)) / x, and its Taylor series near 0."""
    near = xp.abs(x) < SINC_RADIUS
    small, large = math.pi * xp.where(near, x, 0.0), xp.where(near, 1.0, x)
    square, series = small * small, 0.0
    for k in range(SINC_TERMS, 0, -1):
        series = series * square + (-1) ** k * 2 * k / math.factorial(2 * k + 1)
    return xp.where(near, math.pi * small * series, (xp.cos(math.pi * large) - y) / large)
