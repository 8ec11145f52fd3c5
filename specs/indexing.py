"""Gathering, and the scatters that are linear. Indices repeat, so an adjoint must add."""

from types import ModuleType

from ruletest import Unsupported, array, spec
from ruletest.domains import choice, indices, mask
from ruletest.formulas import XP, Args, Array

from ._arrays import named


@spec(
    x=array("n d", complex=True),
    index=indices("k", into="n"),
    sizes="k > 2",
    native={
        "torch": lambda torch, x, index: torch.index_select(x, 0, index),
        "jax": lambda jax, x, index: jax.numpy.take(x, index, axis=0),
    },
)
def take(xp: XP, x: Array, index: Array) -> Array:
    return xp.take(x, index, axis=-2)


@take.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    zeros = xp.zeros((*dy.shape[:-2], *x.x.shape), dtype=dy.dtype)
    return xp.scatter_add(zeros, x.index, dy, axis=-2)


@spec(
    x=array("m n", complex=True),
    index=indices("m k", into="n"),
    axis=-1,
    sizes="k > 2",
    native=named("take_along_axis", torch="torch:take_along_dim"),
)
def take_along_axis(xp: XP, x: Array, index: Array, axis: int) -> Array:
    return xp.take_along_axis(x, index, axis=axis)


take_along_axis.linear(lambda xp, x, dy: xp.scatter_add_along_axis(xp.zeros_like(x.x), x.index, dy))


@spec(
    x=array("m n", complex=True),
    rows=indices("k", into="m", negative=True),
    columns=indices("k", into="n", negative=True),
    sizes="k > 2",
    native=dict.fromkeys(("torch", "jax"), lambda x, rows, columns: x[rows, columns]),
)
def index_pairs(xp: XP, x: Array, rows: Array, columns: Array) -> Array:
    return x[rows, columns]


@index_pairs.linear
def _(xp: XP, x: Args, dy: Array) -> Array:
    m, n = x.x.shape
    return xp.reshape(xp.scatter_add(xp.zeros(m * n, dtype=dy.dtype), x.rows % m * n + x.columns % n, dy), (m, n))


@spec(
    x=array("m n", complex=True),
    start=choice(1, 0),
    step=choice(2, 1),
    native={"torch": lambda x, start, step: x[:, start::step], "jax": lambda x, start, step: x[:, start::step]},
    name="slice",
)
def strided_slice(xp: XP, x: Array, start: int, step: int) -> Array:
    return x[..., start::step]


@strided_slice.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    n = x.x.shape[-1]
    zeros = xp.zeros((*dy.shape[:-1], n), dtype=dy.dtype)
    return xp.scatter_add(zeros, xp.arange(n)[x.start :: x.step], dy, axis=-1)


@spec(
    x=array("n d", complex=True),
    index=indices("k", into="n"),
    source=array("k d", complex=True),
    alpha=choice(1.0, -2.5),
    sizes="k > 2",
    native={
        "torch": lambda torch, x, index, source, alpha: torch.index_add(x, 0, index, source, alpha=alpha),
        "jax": lambda x, index, source, alpha: x.at[index].add(alpha * source),
    },
)
def index_add(xp: XP, x: Array, index: Array, source: Array, alpha: float) -> Array:
    return xp.scatter_add(x, index, alpha * source, axis=-2)


index_add.linear(chunked=True)(lambda xp, x, dy: {"x": dy, "source": x.alpha * xp.take(dy, x.index, axis=-2)})


@spec(
    x=array("m n", complex=True),
    index=indices("m k", into="n"),
    source=array("m k", complex=True),
    sizes="k > 2",
    native={
        "torch": lambda torch, x, index, source: torch.scatter_add(x, 1, index, source),
        "jax": lambda xp, x, index, source: x.at[xp.arange(len(x))[:, None], index].add(source),
    },
)
def scatter_add(xp: XP, x: Array, index: Array, source: Array) -> Array:
    return xp.scatter_add_along_axis(x, index, source)


scatter_add.linear(lambda xp, x, dy: {"x": dy, "source": xp.take_along_axis(dy, x.index, axis=-1)})


def _hit(xp: XP, x: Array, index: Array) -> Array:
    """Whether an index names each place of the last axis."""
    return xp.any(index[..., None] == xp.arange(x.shape[-1]), axis=-2)


# With a repeated index, which value is kept is unspecified in both engines.
@spec(
    x=array("m n", complex=True),
    index=indices("m k", into="n", unique=True),
    source=array("m k", complex=True),
    sizes="k < n",
    native={
        "torch": lambda torch, x, index, source: torch.scatter(x, 1, index, source),
        "jax": lambda jax, x, index, source: jax.numpy.put_along_axis(x, index, source, 1, inplace=False),
    },
)
def scatter(xp: XP, x: Array, index: Array, source: Array) -> Array:
    return xp.scatter_add_along_axis(xp.where(_hit(xp, x, index), 0.0, x), index, source)


@scatter.linear
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    return {"x": xp.where(_hit(xp, dy, x.index), 0.0, dy), "source": xp.take_along_axis(dy, x.index, axis=-1)}


@spec(
    x=array("m n", complex=True),
    index=indices("k", into="n"),
    value=array("", complex=True),
    sizes="k > 2",
    native={
        "torch": lambda torch, x, index, value: torch.index_fill(x, 1, index, value),
        "jax": lambda x, index, value: x.at[:, index].set(value),
    },
)
def index_fill(xp: XP, x: Array, index: Array, value: Array) -> Array:
    return xp.where(_hit(xp, x, index), value, x)


@index_fill.linear
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    """A place that is named twice is filled, and counts, once."""
    hit = _hit(xp, dy, x.index)
    return {"x": xp.where(hit, 0.0, dy), "value": xp.sum(xp.where(hit, dy, 0.0))}


def _turns(xp: XP, where: Array) -> Array:
    """At each true place, the number of true places before it."""
    return xp.maximum(xp.cumulative_sum(xp.astype(where, xp.int64)) - 1, 0)


@spec(
    x=array("n", complex=True),
    where=mask("n"),
    source=array("n", complex=True),
    native={
        "torch": "torch:masked_scatter",
        "jax": lambda jax, x, where, source: jax.numpy.place(x, where, source, inplace=False),
    },
)
def masked_scatter(xp: XP, x: Array, where: Array, source: Array) -> Array:
    """The true places take the entries of `source` in turn."""
    return xp.where(where, xp.take(source, _turns(xp, where), axis=0), x)


@masked_scatter.linear
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    source = xp.scatter_add(xp.zeros_like(dy), _turns(xp, x.where), xp.where(x.where, dy, 0.0))
    return {"x": xp.where(x.where, 0.0, dy), "source": source}


def _slice_scatter(torch: ModuleType, x: Array, update: Array, start: int) -> Array:
    if x.is_complex() or update.is_complex():
        raise Unsupported("torch.slice_scatter has no complex derivative")
    return torch.slice_scatter(x, update, 0, start, start + len(update))


@spec(
    x=array("n+2", complex=True),
    update=array("n", complex=True),
    start=choice(1, 0, 2),
    native={
        "torch": _slice_scatter,
        "jax": lambda jax, x, update, start: jax.lax.dynamic_update_slice(x, update, (start,)),
    },
)
def update_slice(xp: XP, x: Array, update: Array, start: int) -> Array:
    return xp.concat([x[..., :start], update, x[..., start + update.shape[-1] :]], axis=-1)


@update_slice.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    inside = dy[..., x.start : x.start + x.update.shape[-1]]
    return {"x": update_slice.primal(xp, dy, xp.zeros_like(inside), x.start), "update": inside}
