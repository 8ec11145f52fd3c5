"""The gated units of a transformer's feed-forward block, with the gate and the value as separate arrays."""

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from ._networks import LOW
from .activations import gelu, gelu_slope, gelu_tanh, gelu_tanh_slope, silu, silu_slope


@spec(
    gate=array("n d"),
    up=array("n d"),
    dtypes=LOW,
    native={"torch": lambda torch, gate, up: torch.nn.functional.silu(gate) * up, "jax": None},
)
def swiglu(xp: XP, gate: Array, up: Array) -> Array:
    """SwiGLU: silu(gate) * up."""
    return silu.primal(xp, gate) * up


swiglu.partials(gate=lambda xp, gate, up: silu_slope(xp, gate) * up, up=lambda xp, gate: silu(xp, gate))

GELU = {"none": gelu, "tanh": gelu_tanh}
GELU_SLOPE = {"none": gelu_slope, "tanh": gelu_tanh_slope}


@spec(
    gate=array("n d"),
    up=array("n d"),
    approximate=choice("tanh", "none"),
    dtypes=LOW,
    native={
        "torch": lambda torch, gate, up, approximate: torch.nn.functional.gelu(gate, approximate=approximate) * up,
        "jax": None,
    },
)
def geglu(xp: XP, gate: Array, up: Array, approximate: str) -> Array:
    """GeGLU: gelu(gate) * up, with the tanh form of GELU or the exact one."""
    return GELU[approximate].primal(xp, gate) * up


geglu.partials(
    gate=lambda xp, gate, up, approximate: GELU_SLOPE[approximate](xp, gate) * up,
    up=lambda xp, gate, approximate: GELU[approximate](xp, gate),
)
