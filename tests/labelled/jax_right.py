"""JAX rules that are right, though hard to confirm."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from scipy import special

from ._jax import integers, normal, on_host, uniform
from ._labels import right


@right
def layer_norm():
    """The usual fused backward rule, with residuals that stay differentiable."""

    def fwd(x, gain, bias):
        inv = lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        unit = (x - x.mean(-1, keepdims=True)) * inv
        return unit * gain + bias, (unit, inv, gain)

    def bwd(saved, g):
        unit, inv, gain = saved
        h = g * gain
        dx = inv * (h - h.mean(-1, keepdims=True) - unit * (h * unit).mean(-1, keepdims=True))
        return dx, (g * unit).sum(0), g.sum(0)

    fn = jax.custom_vjp(lambda x, gain, bias: fwd(x, gain, bias)[0])
    fn.defvjp(fwd, bwd)
    return fn, (normal(41, 4, 6), uniform(42, 0.5, 1.5, 6), normal(43, 6))


def rope(x, sign=1):
    tokens, half = x.shape[-2], x.shape[-1] // 2
    angle = (jnp.arange(tokens)[:, None] * 100.0 ** (-jnp.arange(half) / half)).astype(x.dtype)
    a, b, cos, sin = x[..., :half], x[..., half:], jnp.cos(angle), sign * jnp.sin(angle)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


@right
def rope_primitive():
    """A linear primitive with its own transpose and batching rules; its Hessian is zero."""
    p = Primitive("rope")
    p.def_impl(rope)
    p.def_abstract_eval(lambda x, *, sign: jax.core.ShapedArray(x.shape, x.dtype))
    mlir.register_lowering(p, mlir.lower_fun(rope, multiple_results=False))
    ad.deflinear2(p, lambda g, x, *, sign: [p.bind(g, sign=-sign)])
    batching.primitive_batchers[p] = lambda xs, dims, *, sign: (
        p.bind(jnp.moveaxis(*xs, *dims, 0), sign=sign),
        0,
    )
    return lambda x: p.bind(x, sign=1), (normal(44, 4, 6),)


@right
def dawson_callback():
    """SciPy computes the value, and D' = 1 - 2xD gives derivatives of every order."""
    fn = jax.custom_jvp(lambda x: on_host(special.dawsn, x, x, vmap_method="expand_dims"))
    fn.defjvps(lambda t, y, x: t * (1 - 2 * x * y))
    return fn, (uniform(45, -2.5, 2.5, 6),)


@right
def float32_logsumexp():
    """Values near 20 in float32 leave few digits for a difference quotient."""
    fn = jax.custom_jvp(lambda x: jax.nn.logsumexp(x, -1))
    fn.defjvps(lambda t, y, x: (jax.nn.softmax(x) * t).sum(-1))
    return fn, (20 + normal(46, 4, 6, dtype="float32"),)


@right
def bfloat16_softmax():
    """Every operation rounds to eight bits."""
    fn = jax.custom_vjp(lambda x: jax.nn.softmax(x))
    fn.defvjp(
        lambda x: (jax.nn.softmax(x),) * 2,
        lambda p, g: (p * (g - (p * g).sum(-1, keepdims=True)),),
    )
    return fn, (normal(47, 4, 6, dtype="bfloat16"),)


@right
def float16_silu():
    """Half precision throughout, with a slope that crosses zero."""

    def tangent(t, y, x):
        s = jax.nn.sigmoid(x)
        return t * (s + y * (1 - s))

    fn = jax.custom_jvp(lambda x: x * jax.nn.sigmoid(x))
    fn.defjvps(tangent)
    return fn, (uniform(48, -3, 3, 4, 6, dtype="float16"),)


@right
def float32_only_erfc():
    """The host kernel rejects every dtype but float32."""

    @jax.custom_jvp
    def fn(x):
        if x.dtype != jnp.float32:
            raise TypeError(f"this kernel takes float32, not {x.dtype}")
        return on_host(special.erfc, x, x)

    fn.defjvps(lambda t, y, x: -2 / np.pi**0.5 * jnp.exp(-x * x) * t)
    return fn, (normal(49, 6, dtype="float32"),)


@right
def float32_inside():
    """Arguments and result are float64, but the layer and its rule compute in float32."""

    def fwd(x, w):
        x32, w32 = x.astype("float32"), w.astype("float32")
        y = jnp.tanh(x32 @ w32)
        return y.astype(x.dtype), (x32, w32, y)

    def bwd(saved, g):
        x, w, y = saved
        h = g.astype("float32") * (1 - y * y)
        return (h @ w.T).astype(g.dtype), (x.T @ h).astype(g.dtype)

    fn = jax.custom_vjp(lambda x, w: fwd(x, w)[0])
    fn.defvjp(fwd, bwd)
    return fn, (normal(50, 4, 6), 0.4 * normal(51, 6, 3))


@right
def tiny_unit_vector():
    """Inputs are about 1e-9, so an ordinary step is far larger than the vector."""
    fn = jax.custom_jvp(lambda x: x / jnp.linalg.norm(x))
    fn.defjvps(lambda t, u, x: (t - u * (u @ t)) / jnp.linalg.norm(x))
    return fn, (1e-9 * normal(52, 6),)


@right
def huge_hypot():
    """Inputs are about 1e9, so an ordinary step is mostly lost to rounding."""
    fn = jax.custom_jvp(lambda x, y: jnp.sqrt(x * x + y * y))
    fn.defjvps(lambda t, r, x, y: t * x / r, lambda t, r, x, y: t * y / r)
    return fn, (1e9 * normal(53, 6), 1e9 * normal(54, 6))


@right
def energy_with_offset():
    """A constant 1e11 in the output leaves five decimal places for the part that varies."""
    fn = jax.custom_vjp(lambda x: 1e11 + jnp.sum(jnp.cos(x)))
    fn.defvjp(lambda x: (fn(x), x), lambda x, g: (-g * jnp.sin(x),))
    return fn, (normal(55, 6),)


@right
def fast_sine():
    """The period is 6e-6 while the inputs are of order 1."""
    fn = jax.custom_jvp(lambda x: jnp.sin(1e6 * x))
    fn.defjvps(lambda t, y, x: 1e6 * jnp.cos(1e6 * x) * t)
    return fn, (uniform(56, 0.5, 1.5, 6),)


@right
def arccos_near_ends():
    """Every input lies within 1e-8 of -1 or 1, beyond which the value is NaN."""
    fn = jax.custom_jvp(lambda x: jnp.arccos(x))
    fn.defjvps(lambda t, y, x: -t * lax.rsqrt((1 - x) * (1 + x)))
    return fn, (jnp.array([1, -1, 1, 1, -1, 1]) * (1 - uniform(57, 1e-9, 9e-9, 6)),)


@right
def relu_at_zero():
    """Two inputs are exactly 0, where the rule picks the valid subgradient 0."""
    fn = jax.custom_jvp(lambda x: jnp.maximum(x, 0))
    fn.defjvps(lambda t, y, x: jnp.where(x > 0, t, 0))
    return fn, (jnp.array([0.0, 1.2, -0.7, 0.0, 0.4, -2.1]),)


@right
def l1_distance_near_kink():
    """Three differences are 1e-8 from zero: differentiable, but almost any step crosses a kink."""
    fn = jax.custom_vjp(lambda x, y: jnp.abs(x - y).sum())
    fn.defvjp(lambda x, y: (fn(x, y), jnp.sign(x - y)), lambda sign, g: (g * sign, -g * sign))
    x = normal(58, 6)
    return fn, (x, x + jnp.array([1e-8, 0.5, -1e-8, -1.1, 1e-8, 0.3]))


def with_spectrum(left_seed, right_seed, values):
    n = len(values)
    u, v = (np.linalg.qr(np.asarray(normal(seed, n, n)))[0] for seed in (left_seed, right_seed))
    return jnp.asarray(u * values @ v.T)


@right
def ill_conditioned_solve():
    """The matrix has condition number 1e8, so a step of 1e-8 can make it singular."""

    def fwd(a, b):
        x = jnp.linalg.solve(a, b)
        return x, (a, x)

    def bwd(saved, g):
        a, x = saved
        adjoint = jnp.linalg.solve(a.T, g)
        return -jnp.outer(adjoint, x), adjoint

    fn = jax.custom_vjp(lambda a, b: jnp.linalg.solve(a, b))
    fn.defvjp(fwd, bwd)
    return fn, (with_spectrum(59, 60, np.logspace(0, -8, 6)), normal(61, 6))


@right
def close_eigenvalues():
    """Two eigenvalues of the symmetric part are 1e-7 apart, so their curvature is about 1e7."""

    def tangent(t, values, a):
        vectors = jnp.linalg.eigh((a + a.T) / 2)[1]
        return jnp.einsum("ik,ij,jk->k", vectors, t, vectors)

    fn = jax.custom_jvp(lambda a: jnp.linalg.eigvalsh((a + a.T) / 2))
    fn.defjvps(tangent)
    return fn, (with_spectrum(62, 62, np.array([-0.6, 1, 1 + 1e-7, 2.5])),)


@right
def equilibrium_layer():
    """The iteration stops at a step of 1e-9, so the value jumps by about that much."""

    @jax.custom_jvp
    def fn(w, b):
        def unconverged(state):
            count, previous, z = state
            return (count < 500) & (jnp.abs(z - previous).max() > 1e-9)

        def step(state):
            count, _, z = state
            return count + 1, z, jnp.tanh(w @ z + b)

        return lax.while_loop(unconverged, step, (0, jnp.ones_like(b), jnp.zeros_like(b)))[2]

    @fn.defjvp
    def rule(primals, tangents):
        (w, _), (dw, db), z = primals, tangents, fn(*primals)
        slope = 1 - z * z
        system = jnp.eye(len(z), dtype=z.dtype) - slope[:, None] * w
        return z, jnp.linalg.solve(system, slope * (dw @ z + db))

    return fn, (with_spectrum(63, 64, np.linspace(0.6, 0.85, 6)), 0.5 * normal(65, 6))


@right
def segment_sum_of_squares():
    """300000 inputs fall into 1000 segments, so the full Jacobian is out of reach."""

    def bwd(saved, g):
        x, ids = saved
        return 2 * x * g[ids], None

    fn = jax.custom_vjp(lambda x, ids: jax.ops.segment_sum(x * x, ids, 1000))
    fn.defvjp(lambda *args: (fn(*args), args), bwd)
    return fn, (normal(66, 300_000), integers(67, 1000, 300_000))


@right
def phase_shifted_product():
    """Holomorphic in z, antiholomorphic in w and real in the phase, in JAX's convention."""

    def bwd(saved, g):
        z, w, phase = saved
        turned = g * jnp.exp(1j * phase)
        return turned * w.conj(), (turned * z).conj(), (1j * turned * z * w.conj()).real

    fn = jax.custom_vjp(lambda z, w, phase: z * w.conj() * jnp.exp(1j * phase))
    fn.defvjp(lambda *args: (fn(*args), args), bwd)
    z, w = normal(68, 2, 6) + 1j * normal(69, 2, 6)
    return fn, (z, w, normal(70, 6))


class Dense(NamedTuple):
    weight: jax.Array
    bias: jax.Array | None


@right
def dropout_layer():
    """A namedtuple holding None, a dict holding integers, and a typed PRNG key."""

    def fwd(layer, batch, key):
        rows = batch["table"][batch["ids"]]
        keep = jax.random.bernoulli(key, 0.75, rows.shape).astype(rows.dtype) / 0.75
        return {"out": rows * keep @ layer.weight}, (layer, batch, rows, keep)

    def bwd(saved, g):
        layer, batch, rows, keep = saved
        by_rows = g["out"] @ layer.weight.T * keep
        by_table = jnp.zeros_like(batch["table"]).at[batch["ids"]].add(by_rows)
        return Dense((rows * keep).T @ g["out"], None), {"table": by_table, "ids": None}, None

    fn = jax.custom_vjp(lambda layer, batch, key: fwd(layer, batch, key)[0])
    fn.defvjp(fwd, bwd)
    batch = {"table": normal(71, 4, 6), "ids": jnp.array([3, 0, 3, 1])}
    return fn, (Dense(normal(72, 6, 3), None), batch, jax.random.key(73))


@jax.tree_util.register_dataclass
@dataclass
class Pair:
    query: jax.Array
    key: jax.Array


@right
def best_match():
    """A dataclass holds the same array twice, and one of the outputs is an integer index."""

    @jax.custom_vjp
    def fn(pair):
        scores = pair.query * jnp.sin(pair.key)
        return scores.max(), scores.argmax()

    def fwd(pair):
        best, index = fn(pair)
        return (best, index), (pair, index)

    def bwd(saved, cotangents):
        pair, index = saved
        g = jnp.zeros_like(pair.key).at[index].set(cotangents[0])
        return (Pair(g * jnp.sin(pair.key), g * pair.query * jnp.cos(pair.key)),)

    fn.defvjp(fwd, bwd)
    x = jnp.array([0.3, -0.8, 1.7, 0.5, -1.1, 0.9])
    return fn, (Pair(x, x),)


@right
def project_onto_ball():
    """A Python `if` on the norm rules out jit and vmap over inputs; the derivatives are right."""

    @jax.custom_jvp
    def fn(x):
        norm = jnp.linalg.norm(x)
        return x / norm if norm > 1 else x

    def tangent(t, y, x):
        norm = jnp.linalg.norm(x)
        return (t - y * (y @ t)) / norm if norm > 1 else t

    fn.defjvps(tangent)
    return fn, (2 * normal(74, 6),)
