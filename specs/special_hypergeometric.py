"""Hypergeometric functions, in the argument and in every parameter."""

from ruletest import array, spec
from ruletest.formulas import XP, Array

from . import _parameter_slopes as slopes
from ._special import in_jax


@spec(b=array(), x=array(), native=False)
def hyp0f1(xp: XP, b: Array, x: Array) -> Array:
    return xp.special.hyp0f1(b, x)


hyp0f1.partials(b=lambda xp, b, x: xp.on_host(slopes.hyp0f1)(b, x), x=lambda xp, b, x: hyp0f1(xp, b + 1, x) / b)


@spec(a=array(), b=array(), x=array(), native=in_jax("hyp1f1"))
def hyp1f1(xp: XP, a: Array, b: Array, x: Array) -> Array:
    return xp.special.hyp1f1(a, b, x)


hyp1f1.partials(
    a=lambda xp, a, b, x: xp.on_host(slopes.hyp1f1)(a, b, x, by="a"),
    b=lambda xp, a, b, x: xp.on_host(slopes.hyp1f1)(a, b, x, by="b"),
    x=lambda xp, a, b, x: a / b * hyp1f1(xp, a + 1, b + 1, x),
)
hyp1f1.decline(when=lambda a: abs(a) > 500, reason="SciPy's hyp1f1 can lose every digit for so large a parameter")
hyp1f1.kink(when=lambda b: (b <= 0) & (b % 1 == 0), reason="a pole in b, even where the series ends before it")


@spec(a=array(), b=array(), c=array(), x=array("...", "(-1, 1)"), native=in_jax("hyp2f1"))
def hyp2f1(xp: XP, a: Array, b: Array, c: Array, x: Array) -> Array:
    """Gauss's series, and its continuation to the left."""
    return xp.special.hyp2f1(a, b, c, x)


hyp2f1.partials(
    a=lambda xp, a, b, c, x: xp.on_host(slopes.hyp2f1)(a, b, c, x, by="a"),
    b=lambda xp, a, b, c, x: xp.on_host(slopes.hyp2f1)(a, b, c, x, by="b"),
    c=lambda xp, a, b, c, x: xp.on_host(slopes.hyp2f1)(a, b, c, x, by="c"),
    x=lambda xp, a, b, c, x: a * b / c * hyp2f1(xp, a + 1, b + 1, c + 1, x),
)
hyp2f1.kink(when=lambda c: (c <= 0) & (c % 1 == 0), reason="a pole in c, even where the series ends before it")
hyp2f1.point("near-one", x=0.95)
hyp2f1.point("continued", x=lambda x: x - 3)  # JAX has no value outside the circle, so the random values stay inside
