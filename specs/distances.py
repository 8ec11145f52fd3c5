"""Distances and similarities between rows, and the losses that are built on them."""

import itertools

import numpy as np

from ruletest import array, spec
from ruletest.domains import choice, mask
from ruletest.formulas import XP, Args, Array

from ._networks import LOW, REDUCTION, builtins, p_norm, reduced, signed_power, signs, state_gradients

ORDER = choice(2, 1, 3)
COSINE_GUARD = 1e-12  # torch's cosine_embedding_loss adds this to each squared length


def _norm_gradient(xp: XP, v: Array, p: int) -> Array:
    """Of each row's p-norm. At the tip of the cone it is 0, which lies between the one-sided slopes."""
    tip = xp.all(v == 0, axis=-1, keepdims=True)
    return xp.where(tip, 0.0, signed_power(xp, v / p_norm(xp, xp.where(tip, 1.0, v), p)[..., None], p - 1))


@spec(a=array("... d"), b=array("... d"), p=ORDER, eps=choice(1e-6, 0.1), native=builtins("pairwise_distance"))
def pairwise_distance(xp: XP, a: Array, b: Array, p: int, eps: float) -> Array:
    return p_norm(xp, a - b + eps, p)


@state_gradients(pairwise_distance, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    slope = _norm_gradient(xp, x.a - x.b + x.eps, x.p)
    return {"a": slope, "b": -slope}


def _differences(a: Array, b: Array) -> Array:
    return a[..., :, None, :] - b[..., None, :, :]


@spec(
    a=array("m d"),
    b=array("n d"),
    p=ORDER,
    mode=choice("donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist"),
    native={"torch": "torch:cdist", "jax": None},
)
def cdist(xp: XP, a: Array, b: Array, p: int, mode: str) -> Array:
    """`mode` selects one of torch's two algorithms; the function is the same."""
    return p_norm(xp, _differences(a, b), p)


cdist.save(lambda xp, x: {"slopes": _norm_gradient(xp, _differences(x.a, x.b), x.p)})
cdist.jvp(chunked=True)(lambda xp, dx, saved: xp.sum(saved.slopes * _differences(dx.a, dx.b), axis=-1))


@cdist.vjp(chunked=True)
def _(xp: XP, dy: Array, saved: Args) -> dict[str, Array]:
    pulls = saved.slopes * dy[..., None]
    return {"a": xp.sum(pulls, axis=-2), "b": -xp.sum(pulls, axis=-3)}


def _pairs(xp: XP, x: Array) -> Array:
    """The matrix that takes the rows of `x` to their differences, one for each i < j."""
    rows = np.eye(x.shape[0])
    pairs = [first - second for first, second in itertools.combinations(rows, 2)]
    return xp.asarray(np.reshape(pairs, (len(pairs), len(rows))), dtype=x.dtype)


@spec(x=array("n d"), p=ORDER, native=builtins("pdist"))
def pdist(xp: XP, x: Array, p: int) -> Array:
    return p_norm(xp, _pairs(xp, x) @ x, p)


pdist.save(lambda xp, x: {"slopes": _norm_gradient(xp, _pairs(xp, x.x) @ x.x, x.p)})
pdist.jvp(chunked=True)(lambda xp, x, dx, saved: xp.sum(saved.slopes * (_pairs(xp, x.x) @ dx.x), axis=-1))
pdist.vjp(chunked=True)(lambda xp, x, dy, saved: _pairs(xp, x.x).mT @ (saved.slopes * dy[..., None]))


def _dot(xp: XP, a: Array, b: Array) -> Array:
    return xp.sum(a * b, axis=-1, keepdims=True)


@spec(
    a=array("... d"),
    b=array("... d"),
    eps=choice(1e-8, 0.01),
    dtypes=LOW,
    native={"torch": lambda torch, a, b, eps: torch.cosine_similarity(a, b, -1, eps), "jax": None},
)
def cosine_similarity(xp: XP, a: Array, b: Array, eps: float) -> Array:
    """A length below `eps` counts as `eps`."""
    unit_a, unit_b = (v / xp.sqrt(xp.maximum(_dot(xp, v, v), eps**2)) for v in (a, b))
    return xp.sum(unit_a * unit_b, axis=-1)


@state_gradients(cosine_similarity, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    long_a, long_b = (_dot(xp, v, v) > x.eps**2 for v in (x.a, x.b))
    length_a, length_b = (xp.sqrt(xp.maximum(_dot(xp, v, v), x.eps**2)) for v in (x.a, x.b))
    a, b = x.a / length_a, x.b / length_b
    cosine = _dot(xp, a, b)
    return {
        "a": (b - xp.where(long_a, cosine * a, 0.0)) / length_a,
        "b": (a - xp.where(long_b, cosine * b, 0.0)) / length_b,
    }


cosine_similarity.point("short", a=lambda a, eps: a * eps / 10)


def _guarded_cosine(xp: XP, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """A column of cosines, and their gradients in `a` and `b`."""
    square_a, square_b = _dot(xp, a, a) + COSINE_GUARD, _dot(xp, b, b) + COSINE_GUARD
    lengths = xp.sqrt(square_a * square_b)
    cosine = _dot(xp, a, b) / lengths
    return cosine, b / lengths - cosine * a / square_a, a / lengths - cosine * b / square_b


@spec(
    a=array("n d"),
    b=array("n d"),
    similar=mask("n"),
    margin=choice(-0.3, 0.2),
    reduction=REDUCTION,
    native={
        "torch": lambda torch, xp, a, b, similar, margin, reduction: torch.nn.functional.cosine_embedding_loss(
            a, b, signs(xp, similar, a), margin, reduction=reduction
        ),
        "jax": None,
    },
)
def cosine_embedding_loss(xp: XP, a: Array, b: Array, similar: Array, margin: float, reduction: str) -> Array:
    cosine = _guarded_cosine(xp, a, b)[0][:, 0]
    return reduced(xp, xp.where(similar, 1 - cosine, xp.maximum(cosine - margin, 0.0)), reduction)


@state_gradients(cosine_embedding_loss, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    cosine, by_a, by_b = _guarded_cosine(xp, x.a, x.b)
    slope = xp.where(x.similar[:, None], -1.0, xp.astype(cosine > x.margin, cosine.dtype))
    return {"a": slope * by_a, "b": slope * by_b}


@spec(
    anchor=array("n d"),
    positive=array("n d"),
    negative=array("n d"),
    margin=1.0,
    p=ORDER,
    eps=1e-6,
    reduction=REDUCTION,
    native=builtins("triplet_margin_loss"),
)
def triplet_margin_loss(
    xp: XP, anchor: Array, positive: Array, negative: Array, margin: float, p: int, eps: float, *, reduction: str
) -> Array:
    near, far = p_norm(xp, anchor - positive + eps, p), p_norm(xp, anchor - negative + eps, p)
    return reduced(xp, xp.maximum(margin + near - far, 0.0), reduction)


@state_gradients(triplet_margin_loss, rows=True)
def _(xp: XP, x: Args) -> dict[str, Array]:
    near, far = x.anchor - x.positive + x.eps, x.anchor - x.negative + x.eps
    active = (x.margin + p_norm(xp, near, x.p) > p_norm(xp, far, x.p))[:, None]
    pull, push = (xp.where(active, _norm_gradient(xp, v, x.p), 0.0) for v in (near, far))
    return {"anchor": pull - push, "positive": -pull, "negative": push}


triplet_margin_loss.kink(
    "near-zero",
    when=lambda anchor, positive, negative, eps: max(abs(v).max() for v in (anchor, positive, negative)) < eps,
    reason="both norms are within eps of their cones, and what is left of their difference is lost beside the margin",
)
