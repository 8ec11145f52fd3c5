"""Entropies, log-odds and power transforms."""

import numpy as np

from ruletest import array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array, Axes, Chunk, align, from_end, unbroadcast, unreduce

from ._special import POSITIVE, in_both, in_jax
from .special_integrals import exponential_moment


@spec(a=array(), b=POSITIVE, native=in_both("xlogy"))
def xlogy(xp: XP, a: Array, b: Array) -> Array:
    return xp.special.xlogy(a, b)


xlogy.partials(a=lambda xp, b: xp.log(b), b=lambda a, b: a / b)


@spec(a=array(), b=array("...", "(-1, inf)"), native=in_both("xlog1py"))
def xlog1py(xp: XP, a: Array, b: Array) -> Array:
    return xp.special.xlog1py(a, b)


xlog1py.partials(a=lambda xp, b: xp.log1p(b), b=lambda a, b: a / (1 + b))
xlog1py.point("zero+negative", a=0.0, b=-0.5)


@spec(x=POSITIVE, native=in_both("entr"))
def entr(xp: XP, x: Array) -> Array:
    """-x log(x)"""
    return xp.special.entr(x)


entr.derivative(lambda xp, x: -1 - xp.log(x))


@spec(p=POSITIVE, q=POSITIVE, native=in_jax("rel_entr"))
def rel_entr(xp: XP, p: Array, q: Array) -> Array:
    """p log(p / q)"""
    return xp.special.rel_entr(p, q)


rel_entr.partials(p=lambda xp, p, q: xp.log(p / q) + 1, q=lambda p, q: -p / q)


@spec(p=POSITIVE, q=POSITIVE, native=in_jax("kl_div"))
def kl_div(xp: XP, p: Array, q: Array) -> Array:
    """p log(p / q) - p + q"""
    return xp.special.kl_div(p, q)


kl_div.partials(p=lambda xp, p, q: xp.log(p / q), q=lambda p, q: (q - p) / q)


@spec(p=array("...", "(0, 1)"), dtypes=("float32", "bfloat16"), native=in_both("logit"))
def logit(xp: XP, p: Array) -> Array:
    return xp.special.logit(p)


logit.derivative(lambda p: 1 / (p * (1 - p)))


@spec(p=array("...", "[0, 1]"), eps=choice(0.25, 1e-6), native={"torch": "torch.special:logit", "jax": None})
def clamped_logit(xp: XP, p: Array, eps: float) -> Array:
    return xp.special.logit(xp.clip(p, eps, 1 - eps))


@clamped_logit.derivative
def _(xp: XP, p: Array, eps: float) -> Array:
    inside = (p >= eps) & (p <= 1 - eps)
    return xp.where(inside, 1 / xp.where(inside, p * (1 - p), 1.0), 0.0)


def _by_power(xp: XP, logarithm: Array, power: Array) -> Array:
    """The transform is L exprel(power L), for the logarithm L, which shows that it is smooth at power 0."""
    return logarithm * logarithm * exponential_moment(xp, 1, power * logarithm)


@spec(x=POSITIVE, power=array(), native=in_jax("boxcox"))
def boxcox(xp: XP, x: Array, power: Array) -> Array:
    """(x^power - 1) / power"""
    return xp.special.boxcox(x, power)


boxcox.partials(
    x=lambda xp, x, power: xp.exp((power - 1) * xp.log(x)),
    power=lambda xp, x, power: _by_power(xp, xp.log(x), power),
)


@spec(x=array("...", "(-1, inf)"), power=array(), native=in_jax("boxcox1p"))
def boxcox1p(xp: XP, x: Array, power: Array) -> Array:
    return xp.special.boxcox1p(x, power)


boxcox1p.partials(
    x=lambda xp, x, power: xp.exp((power - 1) * xp.log1p(x)),
    power=lambda xp, x, power: _by_power(xp, xp.log1p(x), power),
)


@spec(
    a=array("*"),
    b=array(),
    axis=axis("a", none=True, tuples=True),
    native={
        "torch": None,
        "jax": lambda jax, a, b, axis: jax.scipy.special.logsumexp(a, axis, b, return_sign=True)[0],
    },
)
def weighted_logsumexp(xp: XP, a: Array, b: Array, axis: Axes = -1) -> Array:
    """log |sum b exp(a)|, for weights of either sign."""
    peak = xp.stop_gradient(xp.max(a, axis=axis, keepdims=True))
    return xp.log(xp.abs(xp.sum(b * xp.exp(a - peak), axis=axis))) + xp.sum(peak, axis=axis)


@weighted_logsumexp.save
def _(xp: XP, x: Args) -> Array:
    """The derivative in b. That in a is b times as much."""
    powers = xp.exp(x.a - xp.stop_gradient(xp.max(x.a, axis=x.axis, keepdims=True)))
    return powers / xp.sum(x.b * powers, axis=x.axis, keepdims=True)


@weighted_logsumexp.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, saved: Array, chunk: Chunk) -> Array:
    return xp.sum(saved * (x.b * dx.a + align(xp, dx.b, x.a.ndim, chunk)), axis=from_end(x.axis, x.a.ndim))


@weighted_logsumexp.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, saved: Array, chunk: Chunk) -> dict[str, Array]:
    spread = saved * unreduce(xp, dy, x.a, x.axis, chunk)
    return {"a": x.b * spread, "b": unbroadcast(xp, spread, x.b, chunk)}


weighted_logsumexp.point("zero-weight", b=lambda b: np.where(b == b.max(), 0, np.abs(b)))
