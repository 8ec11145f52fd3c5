"""What the files of special functions share."""

from ruletest import array, spec
from ruletest.formulas import XP, Array

POSITIVE = array("...", "(0, inf)")
NON_NEGATIVE = array("...", "[0, inf)")


def in_both(name: str) -> dict[str, str | None]:
    """The bindings of a function that `torch.special` and `jax.scipy.special` have under one name."""
    return {"torch": f"torch.special:{name}", "jax": f"jax.scipy.special:{name}"}


def in_jax(name: str) -> dict[str, str | None]:
    return {**in_both(name), "torch": None}


def in_torch(name: str) -> dict[str, str | None]:
    return {**in_both(name), "jax": None}


@spec(a=0.5, b=0.5, c=1.0, x=array("...", "(-inf, 1)"), native=False)
def gauss(xp: XP, a: float, b: float, c: float, x: Array) -> Array:
    """2F1 with numbers as its parameters, which has derivatives of every order on every engine."""
    return xp.special.hyp2f1(a, b, c, x)


gauss.derivative(lambda xp, a, b, c, x: a * b / c * gauss(xp, a + 1, b + 1, c + 1, x))
