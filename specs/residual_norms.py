"""Add-and-norm: a residual connection fused with a normalisation. The sum is returned too, for the next block."""

from typing import Any

from ruletest import Spec, array, spec
from ruletest.formulas import XP, Args, Array

from ._networks import LOW
from .normalisations import EPSILON, FEATURES, SQUARES, Statistics

Pair = tuple[Array, Array]


def _state_rules(norm: Spec, statistics: Statistics) -> None:
    @norm.jvp(chunked=True)
    def _(xp: XP, x: Args, dx: Args) -> Pair:
        (z, deviation), total = statistics.standardise(xp, x.x + x.residual, x.eps), dx.x + dx.residual
        normed = statistics.times(xp, z, deviation, total) * x.weight + z * dx.weight[..., None, :]
        return (normed + dx.bias[..., None, :] if "bias" in vars(x) else normed), total

    @norm.vjp(chunked=True)
    def _(xp: XP, x: Args, dy: Pair) -> dict[str, Array]:
        (z, deviation), (normed, total) = statistics.standardise(xp, x.x + x.residual, x.eps), dy
        total = total + statistics.times(xp, z, deviation, normed * x.weight)
        found = {"x": total, "residual": total, "weight": xp.sum(normed * z, axis=-2)}
        return {**found, "bias": xp.sum(normed, axis=-2)} if "bias" in vars(x) else found


def _torch_rms(torch: Any, x: Array, residual: Array, weight: Array, eps: float) -> Pair:
    total = x + residual
    return torch.nn.functional.rms_norm(total, weight.shape, weight, eps), total


@spec(
    x=array("n d"),
    residual=array("n d"),
    weight=array("d"),
    eps=EPSILON,
    sizes="d != 2",
    dtypes=LOW,
    native={"torch": _torch_rms, "jax": None},
)
def add_rms_norm(xp: XP, x: Array, residual: Array, weight: Array, eps: float) -> Pair:
    """Fused add and RMS norm: returns the norm of x + residual, and that sum."""
    total = x + residual
    return SQUARES.standardise(xp, total, eps)[0] * weight, total


_state_rules(add_rms_norm, SQUARES)


def _torch_layer(torch: Any, x: Array, residual: Array, weight: Array, bias: Array, eps: float) -> Pair:
    total = x + residual
    return torch.nn.functional.layer_norm(total, weight.shape, weight, bias, eps), total


@spec(
    x=array("n d"),
    residual=array("n d"),
    weight=array("d"),
    bias=array("d"),
    eps=EPSILON,
    sizes="d != 2",  # two numbers standardise to -1 and 1, whatever they are
    dtypes=LOW,
    native={"torch": _torch_layer, "jax": None},
)
def add_layer_norm(xp: XP, x: Array, residual: Array, weight: Array, bias: Array, eps: float) -> Pair:
    """Fused add and layer norm: returns the norm of x + residual, and that sum."""
    total = x + residual
    return FEATURES.standardise(xp, total, eps)[0] * weight + bias, total


_state_rules(add_layer_norm, FEATURES)
