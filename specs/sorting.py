"""Sorting and order statistics. Between ties each picks entries, or blends two, by their rank."""

from ruletest import array, spec
from ruletest.domains import axis, choice
from ruletest.formulas import XP, Args, Array

from ._arrays import named, one_hot, state_jacobian


def _ranked(xp: XP, rows: Array, *, descending: bool = False) -> Array:
    """The permutation matrix that sorts each row."""
    return one_hot(xp, xp.argsort(-rows if descending else rows, axis=-1), rows)


@spec(
    x=array(),
    axis=axis("x"),
    descending=choice(False, True),
    native=named("sort", torch=lambda torch, x, axis, descending: torch.sort(x, axis, descending).values),
)
def sort(xp: XP, x: Array, axis: int, *, descending: bool) -> Array:
    return xp.sort(x, axis=axis, descending=descending)


state_jacobian(sort)(lambda xp, x, rows: _ranked(xp, rows, descending=x.descending))


@spec(
    x=array(),
    k=choice(2, 1),
    axis=-1,
    native={"torch": lambda torch, x, k: torch.topk(x, k).values, "jax": lambda jax, x, k: jax.lax.top_k(x, k)[0]},
)
def top_k(xp: XP, x: Array, k: int, axis: int) -> Array:
    return xp.sort(x, axis=axis, descending=True)[..., :k]


state_jacobian(top_k)(lambda xp, x, rows: _ranked(xp, rows, descending=True)[..., : x.k, :])
top_k.assume(lambda x, k: x.shape[-1] >= k)


@spec(
    x=array(),
    k=choice(1, 0),
    axis=axis("x"),
    native={
        "torch": lambda torch, x, k, axis: torch.kthvalue(x, k + 1, axis).values,
        "jax": lambda jax, x, k, axis: jax.numpy.partition(x, k, axis).take(k, axis),
    },
)
def kth_value(xp: XP, x: Array, k: int, axis: int) -> Array:
    return xp.sort(xp.moveaxis(x, axis, -1), axis=-1)[..., k]


state_jacobian(kth_value)(lambda xp, x, rows: _ranked(xp, rows)[..., x.k : x.k + 1, :])
kth_value.assume(lambda x, k, axis: x.shape[axis] > k)


@spec(
    x=array(),
    axis=axis("x"),
    native=named("median", torch=lambda torch, x, axis: torch.quantile(x, 0.5, axis, interpolation="midpoint")),
)
def median(xp: XP, x: Array, axis: int) -> Array:
    """The mean of the two middle entries."""
    ordered, n = xp.sort(xp.moveaxis(x, axis, -1), axis=-1), x.shape[axis]
    return (ordered[..., (n - 1) // 2] + ordered[..., n // 2]) / 2


@state_jacobian(median)
def _(xp: XP, x: Args, rows: Array) -> Array:
    n = rows.shape[-1]
    return xp.mean(_ranked(xp, rows)[..., (n - 1) // 2 : n // 2 + 1, :], axis=-2, keepdims=True)


@spec(x=array("n"), axis=-1, native={"torch": lambda torch, x: torch.median(x), "jax": None})
def lower_median(xp: XP, x: Array, axis: int) -> Array:
    return xp.sort(x, axis=axis)[(x.shape[0] - 1) // 2]


state_jacobian(lower_median)(lambda xp, x, rows: _ranked(xp, rows)[(rows.shape[0] - 1) // 2][None])


def _blend(xp: XP, x: Array, q: Array) -> tuple[Array, Array]:
    """For each q, the weight of each rank, and that weight's slope in q."""
    last = x.shape[-1] - 1
    below = xp.clip(xp.floor(q * last), 0, max(last - 1, 0))[:, None]
    ranks = xp.arange(last + 1, dtype=x.dtype)
    lower, upper = xp.astype(ranks == below, x.dtype), xp.astype(ranks == below + 1, x.dtype)
    return lower + (q[:, None] * last - below) * (upper - lower), last * (upper - lower)


@spec(x=array("n"), q=array("k", "[0, 1]"), sizes="n > 0", native=named("quantile"))
def quantile(xp: XP, x: Array, q: Array) -> Array:
    """Linear between the sorted entries, and differentiable in q as well."""
    return _blend(xp, x, q)[0] @ xp.sort(x)


@quantile.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    (weights, slopes), order = _blend(xp, x.x, x.q), _ranked(xp, x.x)
    return dx.x @ (weights @ order).mT + dx.q * (slopes @ order @ x.x)


@quantile.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    (weights, slopes), order = _blend(xp, x.x, x.q), _ranked(xp, x.x)
    return {"x": dy @ (weights @ order), "q": dy * (slopes @ order @ x.x)}


quantile.kink(
    when=lambda q, n: q * (n - 1) % 1 == 0, reason="two pieces meet, or the last one ends, where q falls on an entry"
)
quantile.kink(
    when=lambda x: len(set(x)) < len(x), checks=["higher-order"], reason="the slope in q has a kink where entries tie"
)
