"""Elementwise functions. Each states its derivative once; both modes, chunks and broadcasting follow."""

from ruletest import array, spec
from ruletest.formulas import XP, Array


@spec(x=array(complex=True), native={"torch": "torch:sin", "jax": "jax.numpy:sin"})
def sin(xp: XP, x: Array) -> Array:
    return xp.sin(x)


sin.derivative(lambda xp, x: xp.cos(x))


@spec(x=array(complex=True), native={"torch": "torch:abs", "jax": "jax.numpy:abs"}, name="abs")
def absolute(xp: XP, x: Array) -> Array:
    return xp.abs(x)


# Not holomorphic: d|x| = Re(conj(x) dx) / |x|. At the kink the rule takes the slope 0.
absolute.derivative(lambda xp, x, y: xp.conj(x) / xp.where(y == 0, 1.0, y))


@spec(a=array(complex=True), b=array(complex=True), native={"torch": "torch:divide", "jax": "jax.numpy:divide"})
def divide(xp: XP, a: Array, b: Array) -> Array:
    return a / b


divide.partials(a=lambda b: 1 / b, b=lambda b, y: -y / b)
