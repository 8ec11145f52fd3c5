"""The cross entropy of a language model: plain labels, of which some are ignored, and the fused output layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ruletest import array, spec
from ruletest.domains import choice, indices
from ruletest.formulas import XP, Args, Array, Chunk, align

from ._networks import LOW, builtins, indicator, reduced
from .activations import softmax

IGNORE_INDEX = choice(-100, 0)  # the convention, and a padding token that is a class too
REDUCTION = choice("mean", "sum", "none")


def _some_ignored(label: NDArray[np.int64], ignore_index: int) -> dict[str, NDArray[np.int64]]:
    """Every third label."""
    return {"label": np.where(np.arange(len(label)) % 3 == 2, ignore_index, label)}


def _shares(xp: XP, logits: Array, label: Array, ignore_index: int, reduction: str) -> Array:
    """Each row's share of the loss, for `reduced`. The mean is over the labels that are not ignored."""
    kept = indicator(xp, label != ignore_index, logits)
    return kept / xp.mean(kept) if reduction == "mean" else kept


def _is_label(xp: XP, logits: Array, label: Array) -> Array:
    return label[:, None] == xp.arange(logits.shape[-1])


def _loss(xp: XP, logits: Array, label: Array, ignore_index: int, reduction: str) -> Array:
    log_p = xp.sum(xp.where(_is_label(xp, logits, label), xp.special.log_softmax(logits, axis=-1), 0.0), axis=-1)
    return reduced(xp, -log_p * _shares(xp, logits, label, ignore_index, reduction), reduction)


def _slopes(xp: XP, x: Args, logits: Array) -> Array:
    """The gradient of each row's loss in its logits."""
    is_label = _is_label(xp, logits, x.label)
    others = xp.where(is_label, 0.0, softmax(xp, logits, -1))
    miss = xp.where(is_label, -xp.sum(others, axis=-1, keepdims=True), others)  # p - 1 would cancel where p is near 1.
    return miss * _shares(xp, logits, x.label, x.ignore_index, x.reduction)[:, None]


def _pushed(xp: XP, x: Args, logits: Array, tangent: Array, chunk: Chunk) -> Array:
    return reduced(xp, xp.sum(_slopes(xp, x, logits) * tangent, axis=-1), x.reduction, chunk)


def _pulled(xp: XP, x: Args, logits: Array, dy: Array, chunk: Chunk) -> Array:
    each = dy / logits.shape[0] if x.reduction == "mean" else dy
    return align(xp, each[..., None], 2, chunk) * _slopes(xp, x, logits)


@spec(
    logits=array("n c"),
    label=indices("n", into="c"),
    ignore_index=IGNORE_INDEX,
    reduction=REDUCTION,
    dtypes=LOW,
    native=builtins("cross_entropy"),
)
def token_cross_entropy(xp: XP, logits: Array, label: Array, *, ignore_index: int, reduction: str) -> Array:
    """Softmax cross entropy with ignored labels, and without class weights or smoothing."""
    return _loss(xp, logits, label, ignore_index, reduction)


token_cross_entropy.jvp(chunked=True)(lambda xp, x, dx, chunk: _pushed(xp, x, x.logits, dx.logits, chunk))
token_cross_entropy.vjp(chunked=True)(lambda xp, x, dy, chunk: {"logits": _pulled(xp, x, x.logits, dy, chunk)})


def _torch_unfused(torch: Any, x: Array, weight: Array, label: Array, ignore_index: int, reduction: str) -> Array:
    return torch.nn.functional.cross_entropy(x @ weight.T, label, ignore_index=ignore_index, reduction=reduction)


@spec(
    x=array("n d"),
    weight=array("c d"),
    label=indices("n", into="c"),
    ignore_index=IGNORE_INDEX,
    reduction=REDUCTION,
    dtypes=LOW,
    native={"torch": _torch_unfused, "jax": None},
)
def linear_cross_entropy(xp: XP, x: Array, weight: Array, label: Array, *, ignore_index: int, reduction: str) -> Array:
    """Fused linear cross entropy: the loss of the logits x @ weight.T, with ignored labels."""
    return _loss(xp, x @ weight.mT, label, ignore_index, reduction)


@linear_cross_entropy.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args, chunk: Chunk) -> Array:
    return _pushed(xp, x, x.x @ x.weight.mT, dx.x @ x.weight.mT + x.x @ dx.weight.mT, chunk)


@linear_cross_entropy.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> dict[str, Array]:
    logits = _pulled(xp, x, x.x @ x.weight.mT, dy, chunk)
    return {"x": logits @ x.weight, "weight": logits.mT @ x.x}


for loss in (token_cross_entropy, linear_cross_entropy):
    loss.transform(_some_ignored)
    loss.assume(lambda label, ignore_index, reduction: reduction != "mean" or (label != ignore_index).any())
    loss.point("all-ignored", label=-100, ignore_index=-100, reduction="sum")
