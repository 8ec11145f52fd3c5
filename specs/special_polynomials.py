"""Orthogonal polynomials and spherical harmonics.

Each derivative is a sum of polynomials of lower degree. The usual forms divide by x or 1 - x^2, and fail at the ends.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ruletest import array, spec
from ruletest.domains import choice
from ruletest.formulas import XP, Array

DEGREE = choice(3, 0, 1, 4)


def _in_torch(name: str) -> dict[str, Callable[..., Any] | None]:
    return {"torch": lambda torch, n, x: getattr(torch.special, name)(x, n), "jax": None}


@spec(n=DEGREE, x=array(), native=_in_torch("legendre_polynomial_p"))
def legendre(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_legendre(n, x)


legendre.derivative(lambda xp, n, x: sum((2 * k + 1) * legendre(xp, k, x) for k in range(n - 1, -1, -2)))


@spec(n=DEGREE, x=array(), native=_in_torch("chebyshev_polynomial_t"))
def chebyshev_t(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_chebyt(n, x)


@spec(n=DEGREE, x=array(), native=_in_torch("chebyshev_polynomial_u"))
def chebyshev_u(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_chebyu(n, x)


chebyshev_t.derivative(lambda xp, n, x: n * chebyshev_u(xp, n - 1, x))


@chebyshev_u.derivative
def _u_slope(xp: XP, n: int, x: Array) -> Array:
    return sum(2 * (k + 1) * chebyshev_u(xp, k, x) for k in range(n - 1, -1, -2))


@spec(n=DEGREE, x=array(), native=_in_torch("chebyshev_polynomial_v"))
def chebyshev_v(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_chebyu(n, x) - xp.special.eval_chebyu(n - 1, x)


chebyshev_v.derivative(lambda xp, n, x: _u_slope(xp, n, x) - _u_slope(xp, n - 1, x))


@spec(n=DEGREE, x=array(), native=_in_torch("chebyshev_polynomial_w"))
def chebyshev_w(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_chebyu(n, x) + xp.special.eval_chebyu(n - 1, x)


chebyshev_w.derivative(lambda xp, n, x: _u_slope(xp, n, x) + _u_slope(xp, n - 1, x))


@spec(n=DEGREE, x=array(), native=_in_torch("shifted_chebyshev_polynomial_t"))
def shifted_chebyshev_t(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_chebyt(n, 2 * x - 1)


shifted_chebyshev_t.derivative(lambda xp, n, x: 2 * n * chebyshev_u(xp, n - 1, 2 * x - 1))


@spec(n=DEGREE, x=array(), native=_in_torch("hermite_polynomial_h"))
def hermite(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_hermite(n, x)


hermite.derivative(lambda xp, n, x: 2 * n * hermite(xp, n - 1, x) if n else 0)


@spec(n=DEGREE, x=array(), native=_in_torch("hermite_polynomial_he"))
def hermite_e(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_hermitenorm(n, x)


hermite_e.derivative(lambda xp, n, x: n * hermite_e(xp, n - 1, x) if n else 0)


@spec(n=DEGREE, x=array(), native=_in_torch("laguerre_polynomial_l"))
def laguerre(xp: XP, n: int, x: Array) -> Array:
    return xp.special.eval_laguerre(n, x)


laguerre.derivative(lambda xp, n, x: -sum(laguerre(xp, k, x) for k in range(n)))


@spec(n=choice(3, 1), alpha=array("...", "(-1, inf)"), x=array(), native=False)
def generalised_laguerre(xp: XP, n: int, alpha: Array, x: Array) -> Array:
    return xp.on_host(lambda alpha, x: special.eval_genlaguerre(n, alpha, x))(alpha, x)


# The generating function is (1 - t)^(-alpha - 1) exp(-x t / (1 - t)). In alpha it gains a factor -log(1 - t).
generalised_laguerre.partials(
    alpha=lambda xp, n, alpha, x: sum(generalised_laguerre(xp, k, alpha, x) / (n - k) for k in range(n)),
    x=lambda xp, n, alpha, x: -generalised_laguerre(xp, n - 1, alpha + 1, x) if n else 0,
)


def _polar_part(theta: Array, n: int, m: int) -> Array:
    """SciPy takes |sin(theta)|, which creases the odd orders at the poles. With its sign they go on smoothly."""
    return special.sph_legendre_p(n, m, theta)[0] * np.copysign(1, np.sin(theta)) ** m


def _jax_harmonic(jax: Any, n: int, m: int, theta: Array, phi: Array) -> Array:
    degree, order = (jax.numpy.full(theta.shape, index) for index in (n, m))
    return jax.scipy.special.sph_harm_y(degree, order, theta, phi, n_max=n)


@spec(
    n=3,
    m=choice(2, 0, -1),
    theta=array("k", "[0, pi]"),
    phi=array("k"),
    native={"torch": None, "jax": _jax_harmonic},
)
def sph_harm_y(xp: XP, n: int, m: int, theta: Array, phi: Array) -> Array:
    """The spherical harmonic of degree n and order m, at the polar angle theta."""
    return xp.on_host(_polar_part)(theta, n=n, m=m) * xp.exp(1j * m * phi)


def _by_polar_angle(xp: XP, n: int, m: int, theta: Array, phi: Array) -> Array:
    """Half the difference of the raising and lowering operators, which holds at the poles too."""

    def ladder(step: int) -> Array:
        weight = math.sqrt((n - step * m) * (n + step * m + 1))
        return weight * xp.exp(-1j * step * phi) * sph_harm_y(xp, n, m + step, theta, phi) if weight else 0

    return (ladder(1) - ladder(-1)) / 2


sph_harm_y.partials(theta=_by_polar_angle, phi=lambda m, y: 1j * m * y)
