"""Smooth activations of neural networks, and the softmax family."""

import math

from ruletest import array, spec
from ruletest.domains import axis, choice, mask
from ruletest.formulas import XP, Args, Array, Chunk, from_end, unreduce

from ._networks import ALL_LOW, LOW, builtins

GELU_CUBIC = 0.044715  # part of the definition of the tanh form
GELU_SCALE = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u)


@spec(x=array(), dtypes=ALL_LOW, native={"torch": "torch:sigmoid", "jax": "jax.nn:sigmoid"})
def sigmoid(xp: XP, x: Array) -> Array:
    return xp.special.expit(x)


# y (1 - y) would lose every digit where y rounds to 1.
sigmoid.derivative(lambda xp, x, y: y * sigmoid(xp, -x))


@spec(x=array(), dtypes=ALL_LOW, native=builtins("logsigmoid", "log_sigmoid"))
def log_sigmoid(xp: XP, x: Array) -> Array:
    return xp.special.log_expit(x)


log_sigmoid.derivative(lambda xp, x: sigmoid(xp, -x))


@spec(
    x=array(),
    beta=choice(1.0, 2.0, -0.5),
    dtypes=ALL_LOW,
    native={"torch": "torch.nn.functional:softplus", "jax": lambda jax, x, beta: jax.nn.softplus(beta * x) / beta},
)
def softplus(xp: XP, x: Array, beta: float) -> Array:
    return -xp.special.log_expit(-beta * x) / beta


softplus.derivative(lambda xp, x, beta: sigmoid(xp, beta * x))


@spec(x=array("...", "(0, inf)"), native=builtins(jax="log1mexp"))
def log1mexp(xp: XP, x: Array) -> Array:
    """log(1 - exp(-x)), in the form that keeps its digits on each side of log 2."""
    small = x < math.log(2)
    return xp.where(small, xp.log(-xp.expm1(-x)), xp.log1p(-xp.exp(-xp.where(small, 1.0, x))))


log1mexp.derivative(lambda xp, x: -xp.exp(-x) / xp.expm1(-x))


@spec(x=array(), dtypes=ALL_LOW, native=builtins("silu", "silu"))
def silu(xp: XP, x: Array) -> Array:
    return x * xp.special.expit(x)


@silu.derivative
def silu_slope(xp: XP, x: Array) -> Array:
    return sigmoid(xp, x) * (1 + x * sigmoid(xp, -x))


@spec(x=array(), dtypes=ALL_LOW, native=builtins("mish", "mish"))
def mish(xp: XP, x: Array) -> Array:
    return x * xp.tanh(softplus.primal(xp, x, 1.0))


@mish.derivative
def _(xp: XP, x: Array) -> Array:
    soft = softplus(xp, x, 1.0)
    sech_squared = 4 * sigmoid(xp, 2 * soft) * sigmoid(xp, -2 * soft)
    return xp.tanh(soft) + x * sech_squared * sigmoid(xp, x)


@spec(
    x=array(),
    dtypes=ALL_LOW,
    native={"torch": "torch.nn.functional:gelu", "jax": lambda jax, x: jax.nn.gelu(x, approximate=False)},
)
def gelu(xp: XP, x: Array) -> Array:
    return x * xp.special.ndtr(x)


@gelu.derivative
def gelu_slope(xp: XP, x: Array) -> Array:
    return xp.special.ndtr(x) + x * xp.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@spec(
    x=array(),
    dtypes=ALL_LOW,
    native={"torch": lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"), "jax": "jax.nn:gelu"},
)
def gelu_tanh(xp: XP, x: Array) -> Array:
    return x * xp.special.expit(GELU_SCALE * x * (1 + GELU_CUBIC * x * x))


@gelu_tanh.derivative
def gelu_tanh_slope(xp: XP, x: Array) -> Array:
    u, slope = GELU_SCALE * x * (1 + GELU_CUBIC * x * x), GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)
    return sigmoid(xp, u) * (1 + x * sigmoid(xp, -u) * slope)


@spec(x=array(), dtypes=LOW, native=builtins("softsign", "soft_sign"))
def soft_sign(xp: XP, x: Array) -> Array:
    return x / (1 + xp.abs(x))


soft_sign.derivative(lambda xp, x: 1 / (1 + xp.abs(x)) ** 2)


@spec(x=array(), b=array("...", "(0, inf)"), native=builtins(jax="squareplus"))
def squareplus(xp: XP, x: Array, b: Array) -> Array:
    """(x + sqrt(x^2 + b)) / 2, with the sum made a quotient where it would cancel."""
    larger_root = (xp.where(x < 0, -x, x) + xp.sqrt(x * x + b)) / 2
    return xp.where(x < 0, b / (4 * larger_root), larger_root)


squareplus.partials(x=lambda xp, x, b, y: y / xp.sqrt(x * x + b), b=lambda xp, x, b: 0.25 / xp.sqrt(x * x + b))


@spec(x=array(), native=builtins("tanhshrink"))
def tanh_shrink(xp: XP, x: Array) -> Array:
    return x - xp.tanh(x)


tanh_shrink.derivative(lambda xp, x: xp.tanh(x) ** 2)


def _halves(xp: XP, x: Array, axis: int) -> tuple[Array, Array]:
    half = x.shape[axis] // 2
    return (x[..., :half], x[..., half:]) if axis == -1 else (x[..., :half, :], x[..., half:, :])


@spec(x=array("2*m 2*n"), axis=choice(-1, -2), dtypes=LOW, native=builtins("glu", "glu"))
def glu(xp: XP, x: Array, axis: int) -> Array:
    value, gate = _halves(xp, x, axis)
    return value * xp.special.expit(gate)


@glu.save
def _(xp: XP, x: Args, y: Array) -> dict[str, Array]:
    gate = _halves(xp, x.x, x.axis)[1]
    return {"by_value": sigmoid(xp, gate), "by_gate": y * sigmoid(xp, -gate)}


@glu.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
    value, gate = _halves(xp, dx.x, x.axis)
    return saved.by_value * value + saved.by_gate * gate


glu.vjp(chunked=True)(lambda xp, x, dy, saved: xp.concat([saved.by_value * dy, saved.by_gate * dy], axis=x.axis))


@spec(x=array(), axis=axis("x"), dtypes=ALL_LOW, native={"torch": "torch:softmax", "jax": "jax.nn:softmax"})
def softmax(xp: XP, x: Array, axis: int = -1) -> Array:
    return xp.special.softmax(x, axis=axis)


def softmax_times(xp: XP, y: Array, v: Array, axis: int = -1) -> Array:
    """The Jacobian diag(y) - y y^T is symmetric, so this serves both modes."""
    return y * (v - xp.sum(y * v, axis=from_end(axis, y.ndim), keepdims=True))


softmax.jvp(chunked=True)(lambda xp, x, y, dx: softmax_times(xp, y, dx.x, x.axis))
softmax.vjp(chunked=True)(lambda xp, x, y, dy: softmax_times(xp, y, dy, x.axis))


@spec(
    x=array("*"),
    keep=mask("*"),
    native={
        "torch": lambda torch, x, keep: torch.masked.softmax(x, -1, mask=keep),
        "jax": lambda jax, x, keep: jax.nn.softmax(x, where=keep),
    },
)
def masked_softmax(xp: XP, x: Array, keep: Array) -> Array:
    return xp.special.softmax(xp.where(keep, x, -math.inf), axis=-1)


masked_softmax.jvp(chunked=True)(lambda xp, y, dx: softmax_times(xp, y, dx.x))
masked_softmax.vjp(chunked=True)(lambda xp, y, dy: softmax_times(xp, y, dy))


@spec(x=array(), axis=axis("x"), dtypes=ALL_LOW, native={"torch": "torch:log_softmax", "jax": "jax.nn:log_softmax"})
def log_softmax(xp: XP, x: Array, axis: int = -1) -> Array:
    return xp.special.log_softmax(x, axis=axis)


@log_softmax.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return dx.x - xp.sum(xp.exp(y) * dx.x, axis=from_end(x.axis, y.ndim), keepdims=True)


@log_softmax.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    return dy - xp.exp(y) * xp.sum(dy, axis=from_end(x.axis, y.ndim), keepdims=True)


@spec(x=array(), axis=axis("x"), native=builtins(jax="logmeanexp"))
def logmeanexp(xp: XP, x: Array, axis: int) -> Array:
    return xp.special.logsumexp(x, axis=axis) - math.log(x.shape[axis])


@logmeanexp.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    return xp.sum(softmax(xp, x.x, x.axis) * dx.x, axis=from_end(x.axis, x.x.ndim))


@logmeanexp.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> Array:
    return softmax(xp, x.x, x.axis) * unreduce(xp, dy, x.x, x.axis, chunk)
