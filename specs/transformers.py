"""Rotary embedding, and attention with shared keys or a window. Arrays are (batch, heads, positions, features)."""

import math
from collections.abc import Callable
from typing import Any

from ruletest import Spec, array, spec
from ruletest.domains import choice, fixed, options
from ruletest.formulas import XP, Args, Array

from ._networks import LOW
from .activations import softmax, softmax_times
from .layers import attend


def _rotated(xp: XP, x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    half = cos.shape[-1]
    first, second = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    turned = [first * cos - second * sin, first * sin + second * cos]
    return xp.reshape(xp.stack(turned, axis=-1 if interleaved else -2), x.shape)


@spec(
    x=array("b h n 2*d"),
    cos=fixed(array("n d", "[-1, 1]")),
    sin=fixed(array("n d", "[-1, 1]")),
    interleaved=choice(False, True),
    dtypes=LOW,
    native=False,
)
def rotary_embedding(xp: XP, x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Rotary position embedding (RoPE). A feature pairs with the one half a row on, or with its neighbour."""
    return _rotated(xp, x, cos, sin, interleaved)


rotary_embedding.linear(chunked=True)(lambda xp, x, dy: {"x": _rotated(xp, dy, x.cos, -x.sin, x.interleaved)})


def _scores(xp: XP, query: Array, key: Array) -> Array:
    return query @ _for_each_head(xp, key, query).mT / math.sqrt(query.shape[-1])


def _for_each_head(xp: XP, shared: Array, query: Array) -> Array:
    """Consecutive query heads share a key or value head."""
    return xp.repeat(shared, query.shape[-3] // max(shared.shape[-3], 1), axis=-3)


def _for_each_group(xp: XP, each: Array, shared: Array) -> Array:
    """The adjoint of `_for_each_head`."""
    *batch, heads, positions, features = each.shape
    groups = shared.shape[-3]
    return xp.sum(xp.reshape(each, (*batch, groups, heads // max(groups, 1), positions, features)), axis=-3)


def _masked_scores(xp: XP, query: Array, key: Array, window: int | None) -> Array:
    """A position sees itself and those before it, `window` in all. Without a window it sees every position."""
    scores, position = _scores(xp, query, key), xp.arange(query.shape[-2])
    if window is None:
        return scores
    back = position[:, None] - position
    return xp.where((back >= 0) & (back < window), scores, -math.inf)


def _attended(xp: XP, query: Array, key: Array, value: Array, window: int | None) -> Array:
    return attend(xp, _masked_scores(xp, query, key, window), _for_each_head(xp, value, query))


def _state_attention_rules(attention: Spec, window: Callable[[Args], int | None]) -> None:
    attention.save(lambda xp, x: {"weights": softmax(xp, _masked_scores(xp, x.query, x.key, window(x)), -1)})

    @attention.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args, saved: Args) -> Array:
        weights = softmax_times(xp, saved.weights, _scores(xp, dx.query, x.key) + _scores(xp, x.query, dx.key))
        return weights @ _for_each_head(xp, x.value, x.query) + saved.weights @ _for_each_head(xp, dx.value, x.query)

    @attention.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Array, saved: Args) -> dict[str, Array]:
        weights = dy @ _for_each_head(xp, x.value, x.query).mT
        scores = softmax_times(xp, saved.weights, weights) / math.sqrt(x.query.shape[-1])
        return {
            "query": scores @ _for_each_head(xp, x.key, x.query),
            "key": _for_each_group(xp, scores.mT @ x.query, x.key),
            "value": _for_each_group(xp, saved.weights.mT @ dy, x.value),
        }


def _torch_grouped(torch: Any, query: Array, key: Array, value: Array, causal: bool) -> Array:
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=causal, enable_gqa=True)


def _torch_windowed(torch: Any, query: Array, key: Array, value: Array, window: int) -> Array:
    n = query.shape[-2]
    seen = torch.ones(n, n, dtype=torch.bool, device=query.device).tril().triu(1 - window)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, seen)


@spec(
    query=array("b h*r n d"),
    key=array("b h n d"),
    value=array("b h n d"),
    causal=choice(False, True),
    dtypes=LOW,
    native={"torch": _torch_grouped, "jax": None},
)
def grouped_query_attention(xp: XP, query: Array, key: Array, value: Array, causal: bool) -> Array:
    """Grouped-query attention (GQA), scaled by 1 / sqrt(d): a key and value head serves r consecutive query heads."""
    return _attended(xp, query, key, value, query.shape[-2] if causal else None)


_state_attention_rules(grouped_query_attention, lambda x: x.query.shape[-2] if x.causal else None)


@spec(
    query=array("b h n d"),
    key=array("b h n d"),
    value=array("b h n d"),
    window=options(lambda n: (2, n // 2 + 2, 1)),
    sizes="n != 2",  # the first window would hide nothing
    dtypes=LOW,
    native={"torch": _torch_windowed, "jax": None},
)
def windowed_attention(xp: XP, query: Array, key: Array, value: Array, window: int) -> Array:
    """Causal sliding-window (local) attention, scaled by 1 / sqrt(d): each position sees the last `window` keys."""
    return _attended(xp, query, key, value, window)


_state_attention_rules(windowed_attention, lambda x: x.window)
