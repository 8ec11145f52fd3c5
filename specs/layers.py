"""Dense layers, embeddings and attention."""

import math
from typing import Any

from ruletest import array, spec
from ruletest.domains import choice, indices
from ruletest.formulas import XP, Args, Array, Chunk, unbroadcast

from ._networks import LOW, builtins
from .activations import softmax, softmax_times


@spec(
    x=array("n i", complex=True),
    weight=array("o i", complex=True),
    bias=array("o", complex=True),
    dtypes=LOW,
    native=builtins("linear"),
)
def linear(xp: XP, x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight.mT + bias


linear.jvp(chunked=True)(lambda x, dx: dx.x @ x.weight.mT + x.x @ dx.weight.mT + dx.bias[..., None, :])


@linear.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    return {"x": dy @ xp.conj(x.weight), "weight": dy.mT @ xp.conj(x.x), "bias": xp.sum(dy, axis=-2)}


@spec(a=array("n i"), b=array("n j"), weight=array("o i j"), native=builtins("bilinear"))
def bilinear(xp: XP, a: Array, b: Array, weight: Array) -> Array:
    return xp.einsum("...ni,...nj,...oij->...no", a, b, weight)


@bilinear.multilinear(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> dict[str, Array]:
    return {
        "a": xp.einsum("...no,nj,oij->...ni", dy, x.b, x.weight),
        "b": xp.einsum("...no,ni,oij->...nj", dy, x.a, x.weight),
        "weight": xp.einsum("...no,ni,nj->...oij", dy, x.a, x.b),
    }


@spec(index=indices("b k", into="n"), table=array("n d"), dtypes=LOW, native=builtins("embedding"))
def embedding(xp: XP, index: Array, table: Array) -> Array:
    return xp.take(table, index, axis=-2)


@embedding.linear(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> dict[str, Array]:
    return {"table": xp.scatter_add(xp.zeros((*chunk, *x.table.shape), dtype=dy.dtype), x.index, dy, axis=-2)}


@spec(
    index=indices("b k", into="n"),
    table=array("n d"),
    per_sample_weights=array("b k"),
    mode="sum",
    native=builtins("embedding_bag"),
)
def embedding_bag(xp: XP, index: Array, table: Array, *, per_sample_weights: Array, mode: str) -> Array:
    """A weighted sum of rows for each bag. Torch takes weights only in this mode."""
    return xp.sum(embedding.primal(xp, index, table) * per_sample_weights[..., None], axis=-2)


@embedding_bag.multilinear(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> dict[str, Array]:
    zeros, dy = xp.zeros((*chunk, *x.table.shape), dtype=dy.dtype), dy[..., None, :]
    return {
        "table": xp.scatter_add(zeros, x.index, dy * x.per_sample_weights[..., None], axis=-2),
        "per_sample_weights": xp.sum(dy * embedding.primal(xp, x.index, x.table), axis=-1),
    }


def _scale(query: Array, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _scores(xp: XP, query: Array, key: Array, bias: Array | None, causal: bool, scale: float | None) -> Array:
    scores = _scale(query, scale) * (query @ key.mT)
    if causal:
        return xp.where(xp.arange(query.shape[-2])[:, None] >= xp.arange(key.shape[-2]), scores, -math.inf)
    return scores if bias is None else scores + bias


def attend(xp: XP, scores: Array, value: Array) -> Array:
    """softmax(scores) @ value, divided last as in a fused kernel, so that in 16 bits it is a fair yardstick for one.

    The derivative then uses the rounded result, which costs many digits where one weight is nearly 1.
    """
    if not scores.shape[-1]:
        return scores @ value
    weights = xp.exp(scores - xp.stop_gradient(xp.max(scores, axis=-1, keepdims=True)))
    return weights @ value / xp.sum(weights, axis=-1, keepdims=True)


def _torch_attention(
    torch: Any, query: Array, key: Array, value: Array, bias: Array | None, causal: bool, scale: float | None
) -> Array:
    """With a batch axis, torch picks its fused kernel unless the bias needs a gradient."""
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query[None], key[None], value[None], bias, is_causal=causal, scale=scale)[0]


def _jax_attention(
    jax: Any, query: Array, key: Array, value: Array, bias: Array | None, causal: bool, scale: float | None
) -> Array:
    heads_second = (part.swapaxes(0, 1) for part in (query, key, value))
    return jax.nn.dot_product_attention(*heads_second, bias, is_causal=causal, scale=scale).swapaxes(0, 1)


@spec(
    query=array("2 m d"),
    key=array("2 n d"),
    value=array("2 n d"),
    bias=choice(None, array("m n")),
    causal=choice(False, True),
    scale=choice(None, 0.8),
    dtypes=LOW,
    native={"torch": _torch_attention, "jax": _jax_attention},
)
def attention(
    xp: XP, query: Array, key: Array, value: Array, bias: Array | None, causal: bool, scale: float | None
) -> Array:
    """Scaled dot-product attention, with two heads."""
    return attend(xp, _scores(xp, query, key, bias, causal, scale), value)


attention.transform(lambda bias, causal: {"causal": causal and bias is None})  # torch takes one or the other
attention.save(lambda xp, x: {"weights": softmax(xp, _scores(xp, x.query, x.key, x.bias, x.causal, x.scale), -1)})


@attention.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
    scores = _scale(x.query, x.scale) * (dx.query @ x.key.mT + x.query @ dx.key.mT)
    if x.bias is not None:
        scores = scores + dx.bias[..., None, :, :]
    return softmax_times(xp, saved.weights, scores) @ x.value + saved.weights @ dx.value


@attention.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, saved: Args, chunk: Chunk) -> dict[str, Array]:
    scores, scale = softmax_times(xp, saved.weights, dy @ x.value.mT), _scale(x.query, x.scale)
    return {
        "query": scale * (scores @ x.key),
        "key": scale * (scores.mT @ x.query),
        "value": saved.weights.mT @ dy,
        "bias": None if x.bias is None else unbroadcast(xp, scores, x.bias, chunk),
    }
