"""JAX rules with the faults, and the causes of false alarms, that rule authors meet in practice."""

import jax
import jax.numpy as jnp
import numpy as np

from ._labels import right, wrong


def _randn(*shape, seed=0, dtype=jnp.float64):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), dtype=dtype)


@wrong
def least_squares_omits_conjugate():
    """The residual term transposes dA without conjugating it: right for real tangents only."""

    @jax.custom_jvp
    def fit(a, b):
        return jnp.linalg.solve(a.conj().T @ a, a.conj().T @ b)

    @fit.defjvp
    def fit_jvp(primals, tangents):
        (a, b), (da, db) = primals, tangents
        x = fit(a, b)
        return x, jnp.linalg.solve(a.conj().T @ a, a.conj().T @ (db - da @ x) + da.T @ (b - a @ x))

    return fit, (_randn(4, 2) + 1j * _randn(4, 2, seed=1), _randn(4, seed=2) + 1j * _randn(4, seed=3))


@wrong
def jvp_multiplies_by_tangent_twice():
    """The JVP is quadratic in the tangent: right on basis vectors, and reverse mode cannot transpose it."""

    @jax.custom_jvp
    def root(x):
        return jnp.cbrt(x)

    @root.defjvp
    def root_jvp(primals, tangents):
        y = root(*primals)
        step = tangents[0] / (3 * y**2)
        return y, step * tangents[0]

    return root, (jnp.array([0.5, 2.0, 7.0]),)


@wrong
def stable_softplus_flat_at_zero():
    """The kinks of max and abs cancel in the value but their conventions at 0 do not: slope 0, not 1/2."""

    def fn(x):
        return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))

    return fn, (jnp.array([-1.2, 0.0, 0.7]),)


@wrong
def pullback_assigns_instead_of_adding():
    """One entry is read twice, and its second contribution overwrites the first."""

    @jax.custom_vjp
    def take(table, index):
        return table[index]

    take.defvjp(
        lambda table, index: (take(table, index), (table, index)),
        lambda saved, g: (jnp.zeros_like(saved[0]).at[saved[1]].set(g), None),
    )
    return take, (_randn(6), jnp.array([4, 1, 0, 1, 5]))


@wrong
def zero_guard_leaks_into_rule():
    """x log y masks its tangent wherever x = 0, though the slope in x there is log y."""

    @jax.custom_jvp
    def weighted_log(x, y):
        return jnp.where(x == 0, 0.0, x * jnp.log(y))

    @weighted_log.defjvp
    def weighted_log_jvp(primals, tangents):
        (x, y), (dx, dy) = primals, tangents
        return weighted_log(x, y), jnp.where(x == 0, 0.0, dx * jnp.log(y) + dy * x / y)

    return weighted_log, (jnp.array([0.6, 0.0, 1.4]), jnp.array([0.5, 3.0, 2.0]))


@right
def inputs_of_very_different_scale():
    """One input is 3e7 and the other 2e-6: no single absolute step suits both."""

    def fn(drag, gap):
        return jnp.log(drag) * jnp.log(gap)

    return fn, (jnp.array(3e7), jnp.array(2e-6))


@right
def float32_sum_of_many_terms():
    """A float32 scalar summing 200000 terms: its rounding error grows with the input's size."""

    def fn(x):
        return jnp.log(jnp.cosh(x)).sum()

    return fn, (_randn(200_000, dtype=jnp.float32),)
