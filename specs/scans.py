"""The recurrence of state-space models and linear RNNs, on arrays of (batch, positions, features)."""

from typing import Any

from ruletest import array, spec
from ruletest.formulas import XP, Args, Array

from ._networks import LOW

MEMORY = 6  # in a longer sequence, the product of all the gates is like that of this many random ones


def _delayed(xp: XP, x: Array, steps: int) -> Array:
    """Moved to later positions, with zeros before it."""
    return xp.concat([xp.zeros_like(x[..., :steps, :]), x[..., :-steps, :]], axis=-2)


def _scan(xp: XP, gate: Array, x: Array) -> Array:
    """Each pass doubles the span that a position has summed, so there is no division and the loop is short."""
    span = 1
    while span < x.shape[-2]:
        x, gate, span = x + gate * _delayed(xp, x, span), gate * _delayed(xp, gate, span), 2 * span
    return x


def _jax_scan(jax: Any, gate: Array, x: Array) -> Array:
    return jax.lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (gate, x), axis=1)[1]


@spec(
    gate=array("b n d", "[-1, 1]"),
    x=array("b n d"),
    dtypes=LOW,
    native={"torch": None, "jax": _jax_scan},
)
def gated_linear_scan(xp: XP, gate: Array, x: Array) -> Array:
    """The linear recurrence h[t] = gate[t] * h[t - 1] + x[t] along the middle axis, from a state of zero."""
    return _scan(xp, gate, 1 * x)


gated_linear_scan.jvp(chunked=True)(lambda xp, x, y, dx: _scan(xp, x.gate, dx.x + dx.gate * _delayed(xp, y, 1)))


@gated_linear_scan.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> dict[str, Array]:
    """The adjoint runs backwards, and the gate of the next position carries it."""
    carried = xp.flip(_scan(xp, _delayed(xp, xp.flip(x.gate, axis=-2), 1), xp.flip(dy, axis=-2)), axis=-2)
    return {"gate": carried * _delayed(xp, y, 1), "x": carried}


# Gates near 1 carry the state across the blocks of a kernel, where random ones would let it die out in a few steps.
gated_linear_scan.transform(lambda gate, n: {"gate": abs(gate) ** (MEMORY / n)} if n > MEMORY else {})
