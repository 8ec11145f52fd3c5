"""Losses that compare a prediction with a target entry by entry."""

import math

from ruletest import array, spec
from ruletest.domains import choice, fixed, mask
from ruletest.formulas import XP, Args, Array

from ._networks import LOW, REDUCTION, builtins, indicator, reduced, signs, state_gradients
from .activations import sigmoid


@spec(x=array("*"), target=array("*"), reduction=REDUCTION, dtypes=LOW, native=builtins("mse_loss"))
def mse_loss(xp: XP, x: Array, target: Array, *, reduction: str) -> Array:
    return reduced(xp, (x - target) ** 2, reduction)


@state_gradients(mse_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    slope = 2 * (x.x - x.target)
    return {"x": slope, "target": -slope}


@spec(x=array("*"), target=array("*"), reduction=REDUCTION, dtypes=LOW, native=builtins("l1_loss"))
def l1_loss(xp: XP, x: Array, target: Array, *, reduction: str) -> Array:
    return reduced(xp, xp.abs(x - target), reduction)


@state_gradients(l1_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    slope = xp.sign(x.x - x.target)
    return {"x": slope, "target": -slope}


@spec(
    x=array("*"),
    target=array("*"),
    reduction=REDUCTION,
    delta=choice(0.7, 1.0),
    dtypes=LOW,
    native=builtins("huber_loss"),
)
def huber_loss(xp: XP, x: Array, target: Array, *, reduction: str, delta: float) -> Array:
    error = x - target
    clipped = xp.clip(error, -delta, delta)
    return reduced(xp, clipped * (error - clipped / 2), reduction)


@state_gradients(huber_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    slope = xp.clip(x.x - x.target, -x.delta, x.delta)
    return {"x": slope, "target": -slope}


@spec(
    x=array("*"),
    target=array("*"),
    reduction=REDUCTION,
    beta=choice(0.7, 1.0),
    dtypes=LOW,
    native=builtins("smooth_l1_loss"),
)
def smooth_l1_loss(xp: XP, x: Array, target: Array, *, reduction: str, beta: float) -> Array:
    return huber_loss.primal(xp, x, target, reduction=reduction, delta=beta) / beta


@state_gradients(smooth_l1_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    slope = xp.clip((x.x - x.target) / x.beta, -1.0, 1.0)
    return {"x": slope, "target": -slope}


@spec(
    p=array("*", "(0, 1)"),
    target=array("*", "[0, 1]"),
    weight=fixed(array("*", "[0, inf)")),
    reduction=REDUCTION,
    dtypes=LOW,
    native=builtins("binary_cross_entropy"),
)
def binary_cross_entropy(xp: XP, p: Array, target: Array, weight: Array, *, reduction: str) -> Array:
    return reduced(xp, -weight * (target * xp.log(p) + (1 - target) * xp.log1p(-p)), reduction)


@state_gradients(binary_cross_entropy)
def _(xp: XP, x: Args) -> dict[str, Array]:
    return {"p": x.weight * (x.p - x.target) / (x.p * (1 - x.p)), "target": -x.weight * xp.special.logit(x.p)}


@spec(
    p=array("*", "[0, 1]"),
    label=mask("*"),
    reduction=REDUCTION,
    native={
        "torch": lambda torch, p, label, reduction: torch.nn.functional.binary_cross_entropy(
            p, label.to(p.dtype), reduction=reduction
        ),
        "jax": None,
    },
)
def log_loss(xp: XP, p: Array, label: Array, *, reduction: str) -> Array:
    """With labels that are true or false, the loss is smooth up to a prediction that is certain and right."""
    return reduced(xp, -xp.where(label, xp.log(xp.where(label, p, 1.0)), xp.log1p(-xp.where(label, 0.0, p))), reduction)


state_gradients(log_loss)(lambda xp, x: {"p": 1 / xp.where(x.label, -x.p, 1 - x.p)})
log_loss.point("certain", p=lambda label: 1.0 * label)
log_loss.kink(
    when=lambda p, label: p == ~label, reason="the loss of a prediction that is certain and wrong is infinite"
)


@spec(
    x=array("n c"),
    target=array("n c", "[0, 1]"),
    weight=fixed(array("c", "[0, inf)")),
    pos_weight=choice(None, fixed(array("c", "[0, inf)"))),
    reduction=REDUCTION,
    dtypes=LOW,
    native=builtins("binary_cross_entropy_with_logits"),
)
def binary_cross_entropy_with_logits(
    xp: XP, x: Array, target: Array, weight: Array, *, pos_weight: Array | None, reduction: str
) -> Array:
    positive = target if pos_weight is None else target * pos_weight
    likelihood = positive * xp.special.log_expit(x) + (1 - target) * xp.special.log_expit(-x)
    return reduced(xp, -weight * likelihood, reduction)


@state_gradients(binary_cross_entropy_with_logits)
def _(xp: XP, x: Args) -> dict[str, Array]:
    boost = 1 if x.pos_weight is None else x.pos_weight
    return {
        "x": x.weight * ((1 - x.target) * sigmoid(xp, x.x) - boost * x.target * sigmoid(xp, -x.x)),
        "target": x.weight * (xp.special.log_expit(-x.x) - boost * xp.special.log_expit(x.x)),
    }


@spec(x=array("*"), target=fixed(array("*")), reduction=REDUCTION, dtypes=LOW, native=builtins("soft_margin_loss"))
def soft_margin_loss(xp: XP, x: Array, target: Array, *, reduction: str) -> Array:
    return reduced(xp, -xp.special.log_expit(x * target), reduction)


state_gradients(soft_margin_loss)(lambda xp, x: {"x": -x.target * sigmoid(xp, -x.x * x.target)})


@spec(log_q=array("*"), p=array("*", "(0, inf)"), reduction=choice("none", "sum"), native=builtins("kl_div"))
def kl_div_loss(xp: XP, log_q: Array, p: Array, *, reduction: str) -> Array:
    return reduced(xp, p * (xp.log(p) - log_q), reduction)


state_gradients(kl_div_loss)(lambda xp, x: {"log_q": -x.p, "p": xp.log(x.p) + 1 - x.log_q})


@spec(
    x=array("*"),
    count=array("*", "[0, inf)"),
    log_input=choice(True, False),
    eps=1e-8,
    reduction=REDUCTION,
    native=builtins("poisson_nll_loss"),
)
def poisson_nll_loss(xp: XP, x: Array, count: Array, *, log_input: bool, eps: float, reduction: str) -> Array:
    """`x` is the rate, or its logarithm."""
    return reduced(xp, xp.exp(x) - count * x if log_input else x - count * xp.log(x + eps), reduction)


poisson_nll_loss.transform(lambda x, log_input: {"x": x if log_input else abs(x)})


@state_gradients(poisson_nll_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    if x.log_input:
        return {"x": xp.exp(x.x) - x.count, "count": -x.x}
    return {"x": 1 - x.count / (x.x + x.eps), "count": -xp.log(x.x + x.eps)}


@spec(
    mean=array("*"),
    target=array("*"),
    variance=array("*", "(0, inf)"),
    full=choice(False, True),
    eps=1e-6,
    reduction=REDUCTION,
    native=builtins("gaussian_nll_loss"),
)
def gaussian_nll_loss(
    xp: XP, mean: Array, target: Array, variance: Array, *, full: bool, eps: float, reduction: str
) -> Array:
    variance = xp.maximum(variance, eps)
    return reduced(xp, (xp.log(variance) + (mean - target) ** 2 / variance + full * math.log(math.tau)) / 2, reduction)


@state_gradients(gaussian_nll_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    variance = xp.maximum(x.variance, x.eps)
    slope = (x.mean - x.target) / variance
    return {"mean": slope, "target": -slope, "variance": xp.where(x.variance > x.eps, 1 / variance - slope**2, 0.0) / 2}


gaussian_nll_loss.point("clamped", variance=lambda variance, eps: eps * variance / (1 + variance))


@spec(
    a=array("*"),
    b=array("*"),
    first_higher=mask("*"),
    margin=choice(0.3, 0.0),
    reduction=REDUCTION,
    native={
        "torch": lambda torch, xp, a, b, first_higher, margin, reduction: torch.nn.functional.margin_ranking_loss(
            a, b, signs(xp, first_higher, a), margin, reduction=reduction
        ),
        "jax": None,
    },
)
def margin_ranking_loss(xp: XP, a: Array, b: Array, first_higher: Array, margin: float, reduction: str) -> Array:
    return reduced(xp, xp.maximum(margin - signs(xp, first_higher, a) * (a - b), 0.0), reduction)


@state_gradients(margin_ranking_loss)
def _(xp: XP, x: Args) -> dict[str, Array]:
    sign = signs(xp, x.first_higher, x.a)
    slope = sign * indicator(xp, sign * (x.a - x.b) < x.margin, x.a)
    return {"a": -slope, "b": slope}
