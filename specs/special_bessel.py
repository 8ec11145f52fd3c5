"""Bessel and Airy functions.

Each derivative is a sum of neighbouring orders. The forms with a division, such as J0 - J1 / x, fail at 0.
"""

from scipy import special

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

from . import _parameter_slopes as slopes
from ._special import POSITIVE, in_both, in_torch, scaled_in

# Integer orders


@spec(
    n=choice(2, 0, 1),
    x=array(),
    native={"torch": None, "jax": lambda jax, n, x: jax.scipy.special.bessel_jn(x, v=n)[n]},
)
def bessel_jn(xp: XP, n: int, x: Array) -> Array:
    return xp.special.jv(n, x)


bessel_jn.derivative(lambda xp, n, x: (bessel_jn(xp, n - 1, x) - bessel_jn(xp, n + 1, x)) / 2)


@spec(n=choice(2, 0, 1), x=array(complex=True), native=False)
def bessel_in(xp: XP, n: int, x: Array) -> Array:
    return xp.on_host(lambda x: special.iv(n, x))(x)


bessel_in.derivative(lambda xp, n, x: (bessel_in(xp, n - 1, x) + bessel_in(xp, n + 1, x)) / 2)


@spec(x=array(), native=in_torch("bessel_j0"))
def j0(xp: XP, x: Array) -> Array:
    return xp.special.j0(x)


@spec(x=array(), native=in_torch("bessel_j1"))
def j1(xp: XP, x: Array) -> Array:
    return xp.special.j1(x)


j0.derivative(lambda xp, x: -j1(xp, x))
j1.derivative(lambda xp, x: (j0(xp, x) - bessel_jn(xp, 2, x)) / 2)


@spec(x=POSITIVE, native=in_torch("bessel_y0"))
def y0(xp: XP, x: Array) -> Array:
    return xp.special.y0(x)


@spec(x=POSITIVE, native=in_torch("bessel_y1"))
def y1(xp: XP, x: Array) -> Array:
    return xp.special.y1(x)


y0.derivative(lambda xp, x: -y1(xp, x))
y1.derivative(lambda xp, x, y: y0(xp, x) - y / x)


@spec(x=array(), native=in_both("i0"))
def i0(xp: XP, x: Array) -> Array:
    return xp.special.i0(x)


@spec(x=array(), native={"torch": "torch.special:modified_bessel_i0", "jax": "jax.numpy:i0"})
def modified_bessel_i0(xp: XP, x: Array) -> Array:
    """I0 again: each engine has a second implementation, with another derivative rule."""
    return xp.special.i0(x)


@spec(x=array(), native=in_both("i1"))
def i1(xp: XP, x: Array) -> Array:
    return xp.special.i1(x)


i0.derivative(lambda xp, x: i1(xp, x))
modified_bessel_i0.derivative(lambda xp, x: i1(xp, x))
i1.derivative(lambda xp, x: (i0(xp, x) + bessel_in(xp, 2, x)) / 2)


@spec(x=array(), native=in_both("i0e"))
def i0e(xp: XP, x: Array) -> Array:
    """exp(-|x|) I0(x)"""
    return xp.special.i0e(x)


@spec(x=array(), native=in_both("i1e"))
def i1e(xp: XP, x: Array) -> Array:
    """exp(-|x|) I1(x)"""
    return xp.special.i1e(x)


i0e.derivative(lambda xp, x, y: i1e(xp, x) - xp.sign(x) * y)
i1e.derivative(lambda xp, x, y: (i0e(xp, x) + scaled_in(xp, 2, x)) / 2 - xp.sign(x) * y)


@spec(x=POSITIVE, native=in_torch("modified_bessel_k0"))
def k0(xp: XP, x: Array) -> Array:
    return xp.special.k0(x)


@spec(x=POSITIVE, native=in_torch("modified_bessel_k1"))
def k1(xp: XP, x: Array) -> Array:
    return xp.special.k1(x)


k0.derivative(lambda xp, x: -k1(xp, x))
k1.derivative(lambda xp, x, y: -k0(xp, x) - y / x)


@spec(x=POSITIVE, native=in_torch("scaled_modified_bessel_k0"))
def k0e(xp: XP, x: Array) -> Array:
    """exp(x) K0(x)"""
    return xp.special.k0e(x)


@spec(x=POSITIVE, native=in_torch("scaled_modified_bessel_k1"))
def k1e(xp: XP, x: Array) -> Array:
    """exp(x) K1(x)"""
    return xp.special.k1e(x)


k0e.derivative(lambda xp, x, y: y - k1e(xp, x))
k1e.derivative(lambda xp, x, y: y - k0e(xp, x) - y / x)


# Real orders


@spec(v=array(), x=POSITIVE, native=False)
def jv(xp: XP, v: Array, x: Array) -> Array:
    return xp.special.jv(v, x)


jv.partials(
    v=lambda xp, v, x: xp.on_host(slopes.bessel)(v, x, kind="j"),
    x=lambda xp, v, x, y: v / x * y - jv(xp, v + 1, x),
)


@spec(v=array(), x=POSITIVE, native=False)
def yv(xp: XP, v: Array, x: Array) -> Array:
    return xp.special.yv(v, x)


yv.partials(
    v=lambda xp, v, x: xp.on_host(slopes.bessel)(v, x, kind="y"),
    x=lambda xp, v, x: (yv(xp, v - 1, x) - yv(xp, v + 1, x)) / 2,
)


@spec(v=array(), x=POSITIVE, native=False)
def iv(xp: XP, v: Array, x: Array) -> Array:
    return xp.special.iv(v, x)


iv.partials(
    v=lambda xp, v, x: xp.exp(x) * xp.on_host(slopes.ive)(v, x),
    x=lambda xp, v, x, y: v / x * y + iv(xp, v + 1, x),
)


@spec(v=array(), x=POSITIVE, native=False)
def kv(xp: XP, v: Array, x: Array) -> Array:
    return xp.special.kv(v, x)


kv.partials(
    v=lambda xp, v, x: xp.exp(-x) * xp.on_host(slopes.kve)(v, x),
    x=lambda xp, v, x: -(kv(xp, v - 1, x) + kv(xp, v + 1, x)) / 2,
)


# Spherical Bessel functions and Airy's


@spec(x=array(), native=in_torch("spherical_bessel_j0"))
def spherical_j0(xp: XP, x: Array) -> Array:
    return xp.special.spherical_jn(0, x)


@spec(n=choice(1, 2, 5), x=array(), native=False)
def spherical_jn(xp: XP, n: int, x: Array) -> Array:
    return xp.special.spherical_jn(n, x)


@spherical_jn.derivative
def _(xp: XP, n: int, x: Array) -> Array:
    below = n * spherical_jn(xp, n - 1, x) if n else 0
    return (below - (n + 1) * spherical_jn(xp, n + 1, x)) / (2 * n + 1)


@spec(n=choice(0, 1, 3), x=array(), native=False)
def spherical_yn(xp: XP, n: int, x: Array) -> Array:
    return xp.special.spherical_yn(n, x)


spherical_j0.derivative(lambda xp, x: -spherical_jn(xp, 1, x))
spherical_yn.derivative(lambda xp, n, x, y: n / x * y - spherical_yn(xp, n + 1, x))


@spec(x=array(complex=True), native=False)
def airy(xp: XP, x: Array) -> Array:
    """Ai, Ai', Bi and Bi'. Both functions solve f'' = x f."""
    return xp.special.airy(x)


airy.save(lambda x, y: (y[1], x.x * y[0], y[3], x.x * y[2]))
airy.jvp(chunked=True)(lambda saved, dx: tuple(slope * dx.x for slope in saved))
airy.vjp(chunked=True)(lambda xp, saved, dy: sum(xp.conj(slope) * d for slope, d in zip(saved, dy, strict=True)))


@spec(x=array(), native=in_torch("airy_ai"))
def airy_ai(xp: XP, x: Array) -> Array:
    return xp.special.airy(x)[0]


@spec(x=array(), native=False)
def airy_ai_prime(xp: XP, x: Array) -> Array:
    """Apart from `airy`, whose Bi overflows where Ai is still smooth."""
    return xp.special.airy(x)[1]


airy_ai.derivative(lambda xp, x: airy_ai_prime(xp, x))
airy_ai_prime.derivative(lambda xp, x: x * airy_ai(xp, x))
