"""Activations that are defined piece by piece. Random values of order one miss the far pieces, so points add them."""

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from ._networks import ALL_LOW, LOW, builtins, indicator

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # make mean 0 and variance 1 a fixed point
STRETCH = 4  # takes ordinary values beyond the knots at -3, 3 and 6


@spec(x=array(), dtypes=LOW, native=builtins("relu", "relu"))
def relu(xp: XP, x: Array) -> Array:
    return xp.where(x > 0, x, 0.0)


relu.derivative(lambda xp, x: indicator(xp, x > 0, x))


@spec(x=array(), dtypes=LOW, native=builtins("relu6", "relu6"))
def relu6(xp: XP, x: Array) -> Array:
    return xp.clip(x, 0.0, 6.0)


relu6.derivative(lambda xp, x: indicator(xp, (x > 0) & (x < 6), x))
relu6.point("stretched", x=lambda x: STRETCH * x)


@spec(x=array(), slope=choice(0.01, 1.0, -0.5), dtypes=LOW, native=builtins("leaky_relu", "leaky_relu"))
def leaky_relu(xp: XP, x: Array, slope: float) -> Array:
    return xp.where(x > 0, x, slope * x)


leaky_relu.derivative(lambda xp, x, slope: xp.where(x > 0, xp.ones_like(x), slope))


@spec(x=array("n c"), slope=array("c"), dtypes=LOW, native=builtins("prelu", "leaky_relu"))
def prelu(xp: XP, x: Array, slope: Array) -> Array:
    return xp.where(x > 0, x, slope * x)


prelu.partials(x=lambda xp, x, slope: xp.where(x > 0, 1.0, slope), slope=lambda xp, x: xp.where(x > 0, 0.0, x))
prelu.kink(when=lambda x: x == 0, checks=["higher-order"], reason="there is no first derivative at 0 to differentiate")


def _negative_part(xp: XP, x: Array) -> Array:
    """Keeps the exponential of the unused piece from overflowing."""
    return xp.where(x > 0, 0.0, x)


@spec(x=array(), alpha=choice(1.0, 0.5, -0.5), dtypes=ALL_LOW, native=builtins("elu", "elu"))
def elu(xp: XP, x: Array, alpha: float) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(_negative_part(xp, x)))


elu.derivative(lambda xp, x, alpha: xp.where(x > 0, 1.0, alpha * xp.exp(_negative_part(xp, x))))


@spec(x=array(), alpha=choice(0.5, 1.0, 2.0), dtypes=LOW, native=builtins("celu", "celu"))
def celu(xp: XP, x: Array, alpha: float) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(_negative_part(xp, x) / alpha))


celu.derivative(lambda xp, x, alpha: xp.exp(_negative_part(xp, x) / alpha))


@spec(x=array(), dtypes=LOW, native=builtins("selu", "selu"))
def selu(xp: XP, x: Array) -> Array:
    return SELU_SCALE * elu.primal(xp, x, SELU_ALPHA)


selu.derivative(lambda xp, x: SELU_SCALE * xp.where(x > 0, 1.0, SELU_ALPHA * xp.exp(_negative_part(xp, x))))


@spec(x=array(), dtypes=LOW, native=builtins("hardtanh", "hard_tanh"))
def hard_tanh(xp: XP, x: Array) -> Array:
    return xp.clip(x, -1.0, 1.0)


hard_tanh.derivative(lambda xp, x: indicator(xp, xp.abs(x) < 1, x))


@spec(x=array(), dtypes=LOW, native=builtins("hardsigmoid", "hard_sigmoid"))
def hard_sigmoid(xp: XP, x: Array) -> Array:
    return xp.clip(x + 3, 0.0, 6.0) / 6


hard_sigmoid.derivative(lambda xp, x: indicator(xp, xp.abs(x) < 3, x) / 6)
hard_sigmoid.point("stretched", x=lambda x: STRETCH * x)


@spec(x=array(), dtypes=LOW, native=builtins("hardswish", "hard_swish"))
def hard_swish(xp: XP, x: Array) -> Array:
    return x * hard_sigmoid.primal(xp, x)


hard_swish.derivative(lambda xp, x: xp.where(xp.abs(x) < 3, x / 3 + 0.5, indicator(xp, x > 0, x)))
hard_swish.point("stretched", x=lambda x: STRETCH * x)


@spec(x=array(), native=builtins(jax="sparse_plus"))
def sparse_plus(xp: XP, x: Array) -> Array:
    return xp.where(x >= 1, x, xp.where(x <= -1, 0.0, (x + 1) ** 2 / 4))


sparse_plus.derivative(lambda xp, x: xp.where(x >= 1, 1.0, xp.where(x <= -1, 0.0, (x + 1) / 2)))


# With a threshold of 0, both shrinkages are the identity, and so are smooth at 0.
@spec(x=array(), threshold=choice(0.7, 0.0), native=builtins("softshrink"))
def soft_shrink(xp: XP, x: Array, threshold: float) -> Array:
    return x - xp.clip(x, -threshold, threshold)


@spec(x=array(), threshold=choice(0.7, 0.0), native=builtins("hardshrink"))
def hard_shrink(xp: XP, x: Array, threshold: float) -> Array:
    return xp.where(xp.abs(x) > threshold, x, 0.0)


for shrinkage in (soft_shrink, hard_shrink):
    shrinkage.derivative(lambda xp, x, threshold: indicator(xp, xp.abs(x) >= threshold, x))
