"""Arithmetic and the parts of a complex number. Each states its derivative once; both modes follow."""

import math

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array, is_complex

from ._arrays import HALVES, named


@spec(a=array(complex=True), b=array(complex=True), native=named("add"))
def add(xp: XP, a: Array, b: Array) -> Array:
    return a + b


add.partials(a=lambda: 1, b=lambda: 1)


@spec(
    a=array(complex=True),
    b=array(complex=True),
    alpha=choice(1.0, -2.5),
    native={"torch": "torch:subtract", "jax": lambda jax, a, b, alpha: jax.numpy.subtract(a, alpha * b)},
)
def subtract(xp: XP, a: Array, b: Array, *, alpha: float) -> Array:
    return a - alpha * b


subtract.partials(a=lambda: 1, b=lambda alpha: -alpha)


@spec(a=array(complex=True), b=array(complex=True), dtypes=HALVES, native=named("multiply"))
def multiply(xp: XP, a: Array, b: Array) -> Array:
    return a * b


multiply.partials(a=lambda b: b, b=lambda a: a)


@spec(a=array(complex=True), b=array(complex=True), dtypes=HALVES, native=named("divide"))
def divide(xp: XP, a: Array, b: Array) -> Array:
    return a / b


divide.partials(a=lambda b: 1 / b, b=lambda b, y: -y / b)


@spec(x=array(complex=True), native=named("positive"))
def positive(xp: XP, x: Array) -> Array:
    return xp.positive(x)


positive.derivative(lambda: 1)


@spec(x=array(complex=True), native=named("negative"))
def negative(xp: XP, x: Array) -> Array:
    return xp.negative(x)


negative.derivative(lambda: -1)


@spec(x=array(complex=True), native=named("reciprocal"))
def reciprocal(xp: XP, x: Array) -> Array:
    return xp.reciprocal(x)


reciprocal.derivative(lambda y: -y * y)


@spec(x=array(), native=named("deg2rad"))
def deg2rad(xp: XP, x: Array) -> Array:
    return x * (math.pi / 180)


deg2rad.derivative(lambda: math.pi / 180)


@spec(x=array(), native=named("rad2deg"))
def rad2deg(xp: XP, x: Array) -> Array:
    return x * (180 / math.pi)


rad2deg.derivative(lambda: 180 / math.pi)


@spec(a=array(complex=True), b=array(complex=True), weight=array(complex=True), native=named("lerp", jax=None))
def lerp(xp: XP, a: Array, b: Array, weight: Array) -> Array:
    return a + weight * (b - a)


lerp.partials(a=lambda weight: 1 - weight, b=lambda weight: weight, weight=lambda a, b: b - a)


@spec(
    x=array(complex=True),
    a=array(complex=True),
    b=array(complex=True),
    value=choice(-0.5, 1.0),
    native=named("addcmul", jax=None),
)
def addcmul(xp: XP, x: Array, a: Array, b: Array, *, value: float) -> Array:
    return x + value * a * b


addcmul.partials(x=lambda: 1, a=lambda b, value: value * b, b=lambda a, value: value * a)


@spec(
    x=array(complex=True),
    a=array(complex=True),
    b=array(complex=True),
    value=choice(-0.5, 1.0),
    native=named("addcdiv", jax=None),
)
def addcdiv(xp: XP, x: Array, a: Array, b: Array, *, value: float) -> Array:
    return x + value * a / b


addcdiv.partials(x=lambda: 1, a=lambda b, value: value / b, b=lambda a, b, value: -value * a / (b * b))


# None of the rest is holomorphic. A pair (A, B) means dy = A dx + B conj(dx); a real result has dy = Re(A dx).


@spec(x=array(complex=True), native=named("conj"))
def conj(xp: XP, x: Array) -> Array:
    return xp.conj(x)


conj.derivative(lambda: (0, 1))


@spec(x=array(complex=True), native=named("real"))
def real(xp: XP, x: Array) -> Array:
    return xp.real(x)


real.derivative(lambda: 1)


@spec(x=array(complex="only"), native=named("imag"))
def imag(xp: XP, x: Array) -> Array:
    return xp.imag(x)


imag.derivative(lambda: -1j)


@spec(x=array(complex=True), native=named("abs"), name="abs")
def absolute(xp: XP, x: Array) -> Array:
    return xp.abs(x)


# At the kink the rule takes the slope 0.
absolute.derivative(lambda xp, x, y: xp.conj(x) / xp.where(y == 0, 1.0, y))


@spec(x=array(complex=True), native=named("angle"))
def angle(xp: XP, x: Array) -> Array:
    return xp.angle(x)


angle.derivative(lambda xp, x: -1j / x if is_complex(xp, x) else 0)
angle.kink(
    when=lambda x: (x.imag == 0) & (x.real <= 0) if x.dtype.kind == "c" else x == 0,
    reason="the angle jumps across its branch cut",
)


@spec(x=array(complex=True), native=named("sign", torch="torch:sgn"))
def sign(xp: XP, x: Array) -> Array:
    return xp.sign(x)


sign.derivative(lambda xp, x, y: (0.5 / xp.abs(x), -0.5 * y * y / xp.abs(x)) if is_complex(xp, x) else 0)
sign.kink(when=lambda x: x == 0, reason="the sign jumps at 0")


@spec(a=array("*"), b=array("*"), native={"torch": "torch:complex", "jax": "jax.lax:complex"}, name="complex")
def from_parts(xp: XP, a: Array, b: Array) -> Array:
    return a + 1j * b


from_parts.partials(a=lambda: 1, b=lambda: 1j)


@spec(radius=array(within="[0, inf)"), phase=array(), native=named("polar", jax=None))
def polar(xp: XP, radius: Array, phase: Array) -> Array:
    return radius * xp.exp(1j * phase)


polar.partials(radius=lambda xp, phase: xp.exp(1j * phase), phase=lambda y: 1j * y)
polar.point("negative-radius", radius=lambda radius: -radius)
