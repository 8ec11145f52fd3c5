"""Solutions of equations. The rules differentiate the equation, and never the solver's steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ruletest import Engine, array, spec
from ruletest.domains import choice, positive_definite
from ruletest.formulas import XP, Args, Array, hermitian

from ._matrices import identity
from .solvers import solve

Equation = Callable[[XP, Array, Array], Array]

STEPS = 27  # of a map that contracts by a quarter or better: 4^-27 is below the rounding of float64
EPS = float(np.finfo(float).eps)


def _ring(xp: XP, z: Array, theta: Array) -> Array:
    return xp.tanh(xp.roll(z, 1) / 4 + theta)


def _mean_field(xp: XP, z: Array, theta: Array) -> Array:
    return theta + xp.cos(theta * 0.5 + xp.mean(z)) / 4


@spec(f=choice(_ring, _mean_field), theta=array("n"), native=False)
def fixed_point(xp: XP, f: Equation, theta: Array) -> Array:
    """The z with z = f(z, theta)."""
    z = xp.zeros_like(theta)
    for _ in range(STEPS):
        z = f(xp, z, theta)
    return z


def _feedback(xp: XP, x: Args, y: Array, engine: Engine) -> Array:
    """I - df/dz. The equation gives (I - df/dz) dz = df/dtheta dtheta."""
    eye = identity(xp, y)
    return eye - engine.jvp_many(lambda z: x.f(xp, z, x.theta), (y,), (eye,))[1].mT


@fixed_point.jvp
def _(xp: XP, x: Args, y: Array, dx: Args, engine: Engine) -> Array:
    _, push = engine.jvp(lambda theta: x.f(xp, y, theta), (x.theta,), (dx.theta,))
    return solve(xp, _feedback(xp, x, y, engine), push[:, None])[:, 0]


@fixed_point.vjp
def _(xp: XP, x: Args, y: Array, dy: Array, engine: Engine) -> Array:
    _, pullback = engine.vjp(lambda theta: x.f(xp, y, theta), (x.theta,))
    return pullback(solve(xp, _feedback(xp, x, y, engine).mT, dy[:, None])[:, 0])[0]


def _cubic(xp: XP, z: Array, theta: Array) -> Array:
    return z * z * z + z - theta


def _kepler(xp: XP, z: Array, theta: Array) -> Array:
    return z - xp.sin(z) / 2 - theta


def _bracketed(f: Equation, theta: float) -> float:
    reach = 1 + abs(theta)
    return float(brentq(lambda z: f(np, z, theta), -reach, reach, xtol=EPS**2, rtol=4 * EPS, maxiter=1000))


def _custom_root(jax: Any, xp: XP, f: Equation, theta: Array) -> Array:
    found = root.primal(xp, f, xp.stop_gradient(theta))
    return jax.lax.custom_root(
        lambda z: f(xp, z, theta), found, lambda _, guess: guess, lambda linear, b: b / linear(xp.ones_like(b))
    )


@spec(f=choice(_cubic, _kepler), theta=array("n"), native={"torch": None, "jax": _custom_root})
def root(xp: XP, f: Equation, theta: Array) -> Array:
    """Entry by entry, the z with f(z, theta) = 0 and |z| < 1 + |theta|, by a solver that no engine can see into."""
    return xp.on_host(np.vectorize(lambda entry: _bracketed(f, entry), otypes=[float]))(theta)


def _root_slope(xp: XP, x: Args, y: Array, engine: Engine) -> Array:
    """-f_theta / f_z."""
    by_z, by_theta = engine.vjp(lambda z, theta: x.f(xp, z, theta), (y, x.theta))[1](xp.ones_like(y))
    return -by_theta / by_z


root.jvp(chunked=True)(lambda xp, x, y, dx, engine: _root_slope(xp, x, y, engine) * dx.theta)
root.vjp(chunked=True)(lambda xp, x, y, dy, engine: _root_slope(xp, x, y, engine) * dy)


def _conjugate_gradients(jax: Any, xp: XP, a: Array, b: Array) -> Array:
    return jax.scipy.sparse.linalg.cg(a, b, tol=xp.finfo(a.dtype).eps)[0]


@spec(a=positive_definite("n n"), b=array("n"), native={"torch": None, "jax": _conjugate_gradients})
def quadratic_minimiser(xp: XP, a: Array, b: Array) -> Array:
    """The z that minimises z' A z / 2 - b' z."""
    return xp.linalg.solve(hermitian(xp, a), b)


# The gradient A z - b stays zero.
@quadratic_minimiser.jvp
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    return quadratic_minimiser(xp, x.a, dx.b - hermitian(xp, dx.a) @ y)


@quadratic_minimiser.vjp
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    db = quadratic_minimiser(xp, x.a, dy)
    return {"a": -hermitian(xp, db[:, None] * y), "b": db}
