"""`check_grads`, each case held beside the original."""

import inspect

import numpy as np
import pytest

from ruletest import compat

jax = pytest.importorskip("jax")
original = pytest.importorskip("jax.test_util").check_grads
jnp = jax.numpy

X = np.array([0.3, 0.7, 1.1], np.float32)


def with_vjp(slope, primal=jnp.sin):
    f = jax.custom_vjp(lambda x: jnp.sin(x))
    f.defvjp(lambda x: (primal(x), x), lambda x, dy: (slope(x) * dy,))
    return f


def with_jvp(slope):
    f = jax.custom_jvp(lambda x: jnp.sin(x))
    f.defjvps(lambda dx, _, x: slope(x) * dx)
    return f


def frozen(x):
    return jnp.cos(jax.lax.stop_gradient(x))


def test_the_signature_is_the_originals():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(compat.check_grads) == parameters(original)


clipping = jax.custom_vjp(lambda x: x)
clipping.defvjp(lambda x: (x, None), lambda _, dy: (dy.clip(-1, 1),))
REVERSE, NEAR = {"modes": ["rev"]}, with_jvp(lambda x: 1.02 * jnp.cos(x))
ALIKE = {
    "right": (with_jvp(jnp.cos), 1, {}, None),
    "wrong": (with_jvp(jnp.sin), 1, {}, AssertionError),
    "wrong when linearised": (with_jvp(jnp.sin), 1, {"modes": ["lin"]}, AssertionError),
    "right when linearised": (with_jvp(jnp.cos), 2, {"modes": ["lin"]}, None),
    "no forward mode": (with_vjp(jnp.cos), 1, {}, TypeError),
    "no forward mode, which is not asked for": (with_vjp(jnp.cos), 2, REVERSE, None),
    "another value under differentiation": (with_vjp(jnp.cos, jnp.tan), 1, REVERSE, AssertionError),
    "a wrong second derivative that is not asked for": (with_jvp(frozen), 1, {}, None),
    "a wrong second derivative": (with_jvp(frozen), 2, {"modes": ["fwd"]}, AssertionError),
    "a wrong second derivative in reverse": (with_vjp(frozen), 2, REVERSE, AssertionError),
    "within a stated tolerance": (NEAR, 1, {"rtol": 0.05}, None),
    "within a tolerance by dtype": (NEAR, 1, {"rtol": {np.float32: 0.05}}, None),
    "beyond a stated tolerance": (NEAR, 1, {"rtol": 1e-3}, AssertionError),
    "a backward that clips": (clipping, 1, REVERSE, AssertionError),
    "NaN at a kink": (lambda x: jnp.linalg.norm(x - X), 1, REVERSE, AssertionError),
    "a small entry beyond a stated tolerance": (
        lambda x: jnp.exp(9 * x) + 30 * (x - jax.lax.stop_gradient(x)),
        1,
        {"modes": ["fwd"], "rtol": 1e-2},
        AssertionError,
    ),
    "a function that raises": (lambda x: {}["mine"], 1, {}, KeyError),
}


@pytest.mark.parametrize(("f", "order", "options", "raises"), ALIKE.values(), ids=ALIKE)
@pytest.mark.slow
def test_returns_and_raises_what_the_original_does(f, order, options, raises):
    if options.get("modes") == ["lin"] and '"lin"' not in inspect.getsource(original):
        pytest.skip("The original has no such mode in this release.")
    for checker in (original, compat.check_grads):
        if raises:
            with pytest.raises(raises):
                checker(f, (jnp.asarray(X),), order, **options)
        else:
            assert checker(f, (jnp.asarray(X),), order, **options) is None


def test_trees_floats_and_integers_among_the_arguments():
    def f(p, scale):
        return {"y": jnp.sin(p["x"]) * scale * p["n"], "n": p["n"]}

    assert compat.check_grads(f, [{"x": X, "n": 2}, 0.5], order=2, modes=["rev"]) is None


@pytest.mark.parametrize("f", [with_jvp(lambda x: 1.0005 * jnp.cos(x)), lambda x: x * jnp.nan], ids=["small", "NaN"])
def test_what_the_original_lets_through_does_not_pass(f):
    original(f, (jnp.asarray(X),), 1)
    with pytest.raises(AssertionError) as failure:
        compat.check_grads(f, (jnp.asarray(X),), 1)
    assert failure.value.report.verdict != "pass"


def test_a_call_without_a_mode_warns():
    with pytest.warns(UserWarning, match="modes= names none"):
        compat.check_grads(with_jvp(jnp.sin), (X,), 1, modes=["reverse"])
