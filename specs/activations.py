"""Activations of neural networks."""

from ruletest import array, spec
from ruletest.domains import axis
from ruletest.formulas import XP, Array, from_end


@spec(
    x=array(),
    axis=axis("x"),
    dtypes=("float32", "bfloat16"),
    native={"torch": "torch:softmax", "jax": "jax.nn:softmax"},
)
def softmax(xp: XP, x: Array, axis: int = -1) -> Array:
    return xp.special.softmax(x, axis=axis)


def _softmax_times(xp: XP, y: Array, v: Array, axis: int) -> Array:
    """The Jacobian diag(y) - y y^T is symmetric, so this serves both modes."""
    return y * (v - xp.sum(y * v, axis=from_end(axis, y.ndim), keepdims=True))


softmax.jvp(chunked=True)(lambda xp, x, y, dx: _softmax_times(xp, y, dx.x, x.axis))
softmax.vjp(chunked=True)(lambda xp, x, y, dy: _softmax_times(xp, y, dy, x.axis))


@spec(x=array(), native={"torch": "torch:sigmoid", "jax": "jax.nn:sigmoid"})
def sigmoid(xp: XP, x: Array) -> Array:
    return xp.special.expit(x)


# y (1 - y) would lose every digit where y rounds to 1.
sigmoid.derivative(lambda xp, x, y: y * xp.special.expit(-x))
