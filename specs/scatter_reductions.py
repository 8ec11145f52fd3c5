"""Scatters that combine what meets at one place by a product, a mean or an extreme.

Each place has a group: the entries of `source` sent there, and its own entry of `x` if `include_self` is set or nothing
is sent. With `x` and `source` joined in one row, each function is a reduction of that row over each group.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ruletest import Spec, array, spec
from ruletest.domains import choice, indices
from ruletest.formulas import XP, Args, Array

from ._arrays import conjugate
from .reductions import prod

Groups = Callable[[XP, Array, Array], Array]  # of the joined row and the membership of each group


def _groups(xp: XP, x: Array, index: Array, source: Array, include_self: bool) -> tuple[Array, Array]:
    places = xp.arange(x.shape[0])
    sent = places[:, None] == index
    own = (places[:, None] == places) & (~xp.any(sent, axis=1, keepdims=True) | include_self)
    return xp.concat([x, source]), xp.concat([own, sent], axis=1)


def _product(xp: XP, row: Array, members: Array) -> Array:
    return prod(xp, xp.where(members, row, 1.0), -1)


def _product_jacobian(xp: XP, row: Array, members: Array) -> Array:
    """The product of the other members, which needs no division."""
    return xp.where(members, _product(xp, row, members[:, None, :] & ~xp.eye(row.shape[0], dtype=xp.bool)), 0.0)


def _shares(xp: XP, row: Array, members: Array) -> Array:
    counted = xp.astype(members, row.dtype)
    return counted / xp.sum(counted, axis=1, keepdims=True)


def _mean(xp: XP, row: Array, members: Array) -> Array:
    return xp.sum(_shares(xp, row, members) * row, axis=1)


def _max(xp: XP, row: Array, members: Array) -> Array:
    return xp.max(xp.where(members, row, -math.inf), axis=1)


def _min(xp: XP, row: Array, members: Array) -> Array:
    return xp.min(xp.where(members, row, math.inf), axis=1)


def _extreme_jacobian(extreme: Groups) -> Groups:
    return lambda xp, row, members: _shares(xp, row, members & (row == extreme(xp, row, members)[:, None]))


def _scatter(name: str, reduce: Groups, jacobian: Groups, native: dict[str, Any], **domains: Any) -> Spec:
    usual = {"x": array("n"), "index": indices("k", into="n"), "source": array("k"), "sizes": "k > 2"}

    @spec(name=name, native=native, **{**usual, "include_self": choice(True, False), **domains})
    def scatter(xp: XP, x: Array, index: Array, source: Array, include_self: bool) -> Array:
        return reduce(xp, *_groups(xp, x, index, source, include_self))

    @scatter.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args) -> Array:
        return xp.concat([dx.x, dx.source], axis=-1) @ jacobian(xp, *_groups(xp, **vars(x))).mT

    @scatter.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
        joined, n = dy @ conjugate(xp, jacobian(xp, *_groups(xp, **vars(x)))), x.x.shape[0]
        return {"x": joined[..., :n], "source": joined[..., n:]}

    return scatter


def _scatter_reduce(how: str) -> Callable[..., Array]:
    return lambda x, index, source, include_self: x.scatter_reduce(0, index, source, how, include_self=include_self)


def _index_reduce(how: str) -> Callable[..., Array]:
    return lambda x, index, source, include_self: x.index_reduce(0, index, source, how, include_self=include_self)


def _at(method: str, neutral: float) -> Callable[..., Array]:
    def scatter(x: Array, index: Array, source: Array, include_self: bool) -> Array:
        return getattr((x if include_self else x.at[index].set(neutral)).at[index], method)(source)

    return scatter


scatter_prod = _scatter("scatter_prod", _product, _product_jacobian, {"torch": _scatter_reduce("prod"), "jax": None})
scatter_mean = _scatter("scatter_mean", _mean, _shares, {"torch": _scatter_reduce("mean"), "jax": None})
scatter_max = _scatter(
    "scatter_max", _max, _extreme_jacobian(_max), {"torch": _scatter_reduce("amax"), "jax": _at("max", -math.inf)}
)
scatter_min = _scatter(
    "scatter_min", _min, _extreme_jacobian(_min), {"torch": _scatter_reduce("amin"), "jax": _at("min", math.inf)}
)

# Torch has a second implementation, with derivatives of its own.
index_prod = _scatter("index_prod", _product, _product_jacobian, {"torch": _index_reduce("prod"), "jax": None})
index_max = _scatter("index_max", _max, _extreme_jacobian(_max), {"torch": _index_reduce("amax"), "jax": None})

# JAX differentiates a product only if no index repeats.
scatter_multiply = _scatter(
    "scatter_multiply",
    _product,
    _product_jacobian,
    {"torch": None, "jax": lambda x, index, source, include_self: x.at[index].multiply(source, unique_indices=True)},
    x=array("n", complex=True),
    index=indices("k", into="n", unique=True),
    source=array("k", complex=True),
    include_self=True,
    sizes="k < n",
)

for product in (scatter_prod, index_prod):
    product.point("zero-in-a-group", source=lambda source: source * (np.arange(source.size) > 0))

# An entry that is left out is no tie, even if it equals the result.
for extreme, pick in ((scatter_max, np.max), (scatter_min, np.min), (index_max, np.max)):
    extreme.point(
        "excluded-equals-result", x=lambda x, source, pick=pick: np.full_like(x, pick(source)), include_self=False
    )


def _segments(xp: XP, x: Array) -> Array:
    """Two segments: the first two entries, and the rest."""
    return xp.stack([xp.arange(x.shape[0]) < 2, xp.arange(x.shape[0]) >= 2])


@spec(
    x=array("n"),
    initial=choice(1.0, 2.5),
    sizes={"n": 5},
    native={
        "torch": lambda torch, x, initial: torch.segment_reduce(
            x, "prod", lengths=torch.tensor([2, len(x) - 2], device=x.device), initial=initial
        ),
        "jax": None,
    },
)
def segment_prod(xp: XP, x: Array, initial: float) -> Array:
    return initial * _product(xp, x, _segments(xp, x))


segment_prod.jvp(chunked=True)(lambda xp, x, dx: x.initial * dx.x @ _product_jacobian(xp, x.x, _segments(xp, x.x)).mT)
segment_prod.vjp(chunked=True)(lambda xp, x, dy: x.initial * dy @ _product_jacobian(xp, x.x, _segments(xp, x.x)))
