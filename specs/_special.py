"""What the files of special functions share."""

from collections.abc import Callable
from importlib import import_module

from ruletest import Unsupported, array, spec
from ruletest.formulas import XP, Array, is_complex

POSITIVE = array("...", "(0, inf)")
NON_NEGATIVE = array("...", "[0, inf)")


def in_both(name: str) -> dict[str, str | None]:
    """The bindings of a function that `torch.special` and `jax.scipy.special` have under one name."""
    return {"torch": f"torch.special:{name}", "jax": f"jax.scipy.special:{name}"}


def in_jax(name: str) -> dict[str, str | None]:
    return {**in_both(name), "torch": None}


def in_torch(name: str) -> dict[str, str | None]:
    return {**in_both(name), "jax": None}


def real_only(module: str, name: str) -> Callable[[XP, Array], Array]:
    """The binding of a built-in that takes no complex `x`, for a spec that does."""

    def binding(xp: XP, x: Array) -> Array:
        if is_complex(xp, x):
            raise Unsupported(f"{module}.{name} takes real arguments only")
        return getattr(import_module(module), name)(x)

    return binding


@spec(a=0.5, b=0.5, c=1.0, x=array("...", "(-inf, 1)"), native=False)
def gauss(xp: XP, a: float, b: float, c: float, x: Array) -> Array:
    """2F1 with numbers as its parameters, which has derivatives of every order on every engine."""
    return xp.special.hyp2f1(a, b, c, x)


gauss.derivative(lambda xp, a, b, c, x: a * b / c * gauss(xp, a + 1, b + 1, c + 1, x))


@spec(n=2, x=array(), native=False)
def scaled_in(xp: XP, n: int, x: Array) -> Array:
    """exp(-|x|) In(x)"""
    return xp.special.ive(n, x)


scaled_in.derivative(lambda xp, n, x, y: (scaled_in(xp, n - 1, x) + scaled_in(xp, n + 1, x)) / 2 - xp.sign(x) * y)
