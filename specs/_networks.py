"""What the specs of neural-network functions share."""

import math
from collections.abc import Callable

from ruletest import Spec
from ruletest.domains import choice
from ruletest.formulas import XP, Args, Array, Chunk, align, unbroadcast

LOW = ("float32", "bfloat16")  # the precisions in which networks are trained
ALL_LOW = (*LOW, "float16")  # for functions with an exponential or a square, which may overflow its short range
REDUCTION = choice("none", "mean", "sum")

Gradients = Callable[[XP, Args], dict[str, Array]]


def builtins(torch: str | None = None, jax: str | None = None) -> dict[str, str | None]:
    """Bindings to the functions of these names in `torch.nn.functional` and `jax.nn`."""
    return {"torch": torch and f"torch.nn.functional:{torch}", "jax": jax and f"jax.nn:{jax}"}


def indicator(xp: XP, condition: Array, like: Array) -> Array:
    """1 where the condition holds and 0 elsewhere, in the dtype of `like`."""
    return xp.astype(condition, like.dtype)


def signs(xp: XP, condition: Array, like: Array) -> Array:
    """1 where the condition holds and -1 elsewhere."""
    return 2 * indicator(xp, condition, like) - 1


def signed_power(xp: XP, x: Array, p: int) -> Array:
    """sign(x) |x|^p, as a product that is as smooth at 0 as the function is."""
    return math.prod([x] * (p - 1), start=x) if p % 2 else math.prod([x] * p, start=xp.sign(x))


def p_norm(xp: XP, x: Array, p: int) -> Array:
    """The p-norm of each row."""
    return xp.sum(x * signed_power(xp, x, p - 1), axis=-1) ** (1 / p)


def reduced(xp: XP, losses: Array, reduction: str, chunk: Chunk = ()) -> Array:
    """The losses as they are ("none"), or their "sum" or "mean"."""
    axes = tuple(range(len(chunk), losses.ndim))
    if reduction == "none" or not axes:
        return losses
    total = xp.sum(losses, axis=axes)
    return total / math.prod(losses.shape[len(chunk) :]) if reduction == "mean" else total


def state_gradients(function: Spec, *, rows: bool = False) -> Callable[[Gradients], Gradients]:
    """Both modes of a function that gives one number for each entry or row, and may have a `reduction` of those.

    The decorated function returns the gradient of each such number by argument, in the arguments' broadcast shape.
    """

    def decorate(gradients: Gradients) -> Gradients:
        @function.jvp(chunked=True)
        def _(xp: XP, x: Args, dx: Args, chunk: Chunk) -> Array:
            terms = [g * align(xp, getattr(dx, name), g.ndim, chunk) for name, g in gradients(xp, x).items()]
            total = sum(terms[1:], terms[0])
            return reduced(xp, xp.sum(total, axis=-1) if rows else total, vars(x).get("reduction", "none"), chunk)

        @function.vjp(chunked=True)
        def _(xp: XP, x: Args, dy: Array, chunk: Chunk) -> dict[str, Array]:
            found = gradients(xp, x)
            shape = next(iter(found.values())).shape
            if vars(x).get("reduction", "none") == "mean":
                dy = dy / math.prod(shape[:-1] if rows else shape)
            dy = align(xp, dy[..., None] if rows else dy, len(shape), chunk)
            return {name: unbroadcast(xp, dy * g, getattr(x, name), chunk) for name, g in found.items()}

        return gradients

    return decorate
