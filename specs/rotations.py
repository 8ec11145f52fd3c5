"""Rotations of space. Each chart has a matrix J that gives the angular velocity in the body's frame: dR = R [J dx].

[v] is the matrix of the cross product with v. A quaternion is (x, y, z, w), of any length but zero.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ruletest import Spec, array, spec
from ruletest.formulas import XP, Args, Array

from ._matrices import identity
from .solvers import inv

GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)  # row i is [e_i]
SMALL = 0.25  # a squared angle above which the closed forms lose under two digits
TERMS = 8  # of the series: below SMALL, the first one left out is under 1e-19


def _built_in(convert: Callable[[Any, Array], Array]) -> dict[str, Any]:
    """A binding that gets JAX's class of rotations."""
    return {"torch": None, "jax": lambda xp, x: convert(import_module("jax.scipy.spatial.transform").Rotation, x)}


def _hat(xp: XP, v: Array) -> Array:
    return xp.reshape(v @ xp.asarray(GENERATORS, dtype=v.dtype), (*v.shape[:-1], 3, 3))


def _chart(rotation: Spec, velocity: Callable[[XP, Array], Array]) -> None:
    @rotation.jvp(chunked=True)
    def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
        return y @ _hat(xp, dx.x @ velocity(xp, x.x).mT)

    @rotation.vjp(chunked=True)
    def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
        turn = xp.reshape(y.mT @ dy, (*dy.shape[:-2], 9))
        return turn @ xp.asarray(GENERATORS.T, dtype=y.dtype) @ velocity(xp, x.x)


def _stumpff(xp: XP, v: Array) -> Array:
    """sin(t) / t, (1 - cos t) / t^2 and (t - sin t) / t^3 for t = |v|. They are entire functions of t^2."""
    square = xp.sum(v * v)
    small = square < SMALL
    near, t = xp.where(small, square, 0), xp.sqrt(xp.where(small, 1, square))
    series = xp.zeros(3, dtype=v.dtype)
    for j in reversed(range(TERMS)):
        series = xp.asarray([1 / math.factorial(2 * j + k) for k in (1, 2, 3)], dtype=v.dtype) - near * series
    return xp.where(small, series, xp.stack([xp.sin(t) / t, (1 - xp.cos(t)) / t**2, (t - xp.sin(t)) / t**3]))


@spec(x=array("3"), native=_built_in(lambda rotation, x: rotation.from_rotvec(x).as_matrix()))
def rotation_from_vector(xp: XP, x: Array) -> Array:
    """exp [x], by Rodrigues's formula."""
    k, c = _hat(xp, x), _stumpff(xp, x)
    return identity(xp, k) + c[0] * k + c[1] * (k @ k)


def _vector_velocity(xp: XP, v: Array) -> Array:
    k, c = _hat(xp, v), _stumpff(xp, v)
    return identity(xp, k) - c[1] * k + c[2] * (k @ k)


_chart(rotation_from_vector, _vector_velocity)
rotation_from_vector.point("small", x=lambda x: x / 10_000)


@spec(x=array("4"), native=_built_in(lambda rotation, x: rotation.from_quat(x).as_matrix()))
def rotation_from_quaternion(xp: XP, x: Array) -> Array:
    k = _hat(xp, x[:3])
    return identity(xp, k) + 2 * (x[3] * k + k @ k) / xp.sum(x * x)


def _quaternion_velocity(xp: XP, q: Array) -> Array:
    """Twice the vector part of q^-1 dq."""
    k = _hat(xp, q[:3])
    return 2 * xp.concat([q[3] * identity(xp, k) - k, -q[:3, None]], axis=1) / xp.sum(q * q)


_chart(rotation_from_quaternion, _quaternion_velocity)
rotation_from_quaternion.point("no-turn", x=[0.0, 0.0, 0.0, 1.0])


@spec(x=array("3"), native=_built_in(lambda rotation, x: rotation.from_mrp(x).as_matrix()))
def rotation_from_mrp(xp: XP, x: Array) -> Array:
    """From modified Rodrigues parameters: the stereographic projection of the unit quaternion."""
    return rotation_from_quaternion.primal(xp, xp.concat([2 * x, 1 - xp.sum(x * x, keepdims=True)]))


def _mrp_velocity(xp: XP, p: Array) -> Array:
    k, square = _hat(xp, p), xp.sum(p * p)
    return 4 * ((1 - square) * identity(xp, k) - 2 * k + 2 * p[:, None] * p) / (1 + square) ** 2


_chart(rotation_from_mrp, _mrp_velocity)


@spec(x=array("4"), native=_built_in(lambda rotation, x: rotation.from_quat(x).as_rotvec()))
def rotation_vector(xp: XP, x: Array) -> Array:
    """The axis of a quaternion's rotation, times its angle of at most pi."""
    q = xp.where(x[3] < 0, -x, x)
    sine = xp.sqrt(xp.sum(q[:3] * q[:3]))
    return 2 * q[:3] * xp.where(sine == 0, 1 / q[3], xp.atan2(sine, q[3]) / sine)


def _change_of_chart(xp: XP, q: Array, v: Array) -> Array:
    """Both charts give the same angular velocity."""
    return inv(xp, _vector_velocity(xp, v)) @ _quaternion_velocity(xp, q)


rotation_vector.jvp(chunked=True)(lambda xp, x, y, dx: dx.x @ _change_of_chart(xp, x.x, y).mT)
rotation_vector.vjp(chunked=True)(lambda xp, x, y, dy: dy @ _change_of_chart(xp, x.x, y))
rotation_vector.point("no-turn", x=[0.0, 0.0, 0.0, 1.0])
rotation_vector.kink(when=lambda x: x[3] == 0, reason="at a half turn the vector jumps to its opposite")
