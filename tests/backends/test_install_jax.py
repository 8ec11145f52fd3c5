"""`install` against JAX's own interfaces, and the facts about JAX that shaped it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ruletest import FlatRule, Unsupported
from ruletest._backend.registry import load

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

from ruletest.backends.jax._install import MOST_UNROLLED, install  # noqa: E402

X = np.array([0.3, -0.7, 1.1], np.float32)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def exp_rule(forward=1.0, reverse=1.0, calls=None):
    """exp, whose formulas read the output. The factors show which formula a derivative came from."""

    def formula(name):
        def scale(xs, ys, seeds):
            if calls is not None:
                calls.append((name, seeds[0].shape))
            return [(forward if "jvp" in name else reverse) * ys[0] * seeds[0]]

        return scale

    return FlatRule("exp", lambda xs: [jnp.exp(xs[0])], *map(formula, ["jvp", "vjp", "chunked_jvp", "chunked_vjp"]))


def unary(rule):
    installed = install(rule)
    return lambda x: installed([x])[0]


def by_jvp(f):
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def by_grad(f):
    return jax.grad(lambda x: f(x).sum())


def by_jacfwd(f):
    return lambda x: jax.jacfwd(f)(x).sum(0)


def by_jacrev(f):
    return lambda x: jax.jacrev(f)(x).sum(0)


FACTORS = {by_jvp: 2.0, by_jacfwd: 2.0, by_grad: 3.0, by_jacrev: 3.0}
NESTINGS = [
    *(ways for order in (1, 2) for ways in itertools.product(FACTORS, repeat=order)),
    *itertools.product([by_jvp, by_grad], repeat=3),
    (jax.jit, by_grad),
    (jax.jit, by_jacfwd),
    (by_jvp, jax.jit),
    (by_jacrev, jax.jit),
    (by_grad, jax.jit, by_grad),
    (jax.checkpoint, by_grad),
    *((jax.vmap, way) for way in FACTORS),
]


@pytest.mark.parametrize("ways", NESTINGS, ids=lambda ways: "-".join(way.__name__ for way in ways))
def test_each_derivative_comes_from_its_own_formula(ways):
    f = unary(exp_rule(forward=2.0, reverse=3.0))
    for way in ways:
        f = way(f)
    assert_close(f(jnp.asarray(X)), np.prod([FACTORS.get(way, 1.0) for way in ways]) * np.exp(X))


@pytest.mark.parametrize("way", FACTORS)
def test_vmap_over_a_derivative(way):
    batch = np.stack([X, -X, 2 * X])
    got = jax.vmap(way(unary(exp_rule(forward=2.0, reverse=3.0))), in_axes=1, out_axes=1)(batch)
    assert_close(got, FACTORS[way] * np.exp(batch))


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product([by_jvp, by_grad], repeat=2)))
def test_second_order_through_inputs_and_seeds(inner, outer):
    def formula(xs, ys, seeds):
        return [jnp.cos(xs[0]) * seeds[0]]

    sin = unary(FlatRule("sin", lambda xs: [jnp.sin(xs[0])], formula, formula))
    assert_close(outer(inner(lambda x: sin(x * x) ** 2))(X), outer(inner(lambda x: jnp.sin(x * x) ** 2))(X))


@pytest.mark.parametrize(("jacobian", "kind"), [(jax.jacfwd, "jvp"), (jax.jacrev, "vjp")])
def test_lanes_reach_the_chunked_formula_at_once_or_the_plain_one_singly(jacobian, kind):
    calls = []
    rule = exp_rule(calls=calls)
    assert_close(jacobian(unary(rule))(X), np.diag(np.exp(X)))
    assert calls == [(f"chunked_{kind}", (3, 3))]
    calls.clear()
    assert_close(jacobian(unary(replace(rule, chunked_jvp=None, chunked_vjp=None)))(X), np.diag(np.exp(X)))
    assert calls == [(kind, (3,))] * 3


def test_a_long_compiled_loop_is_not_unrolled():
    calls = []
    x = np.linspace(0, 1, MOST_UNROLLED + 1, dtype=np.float32)
    f = unary(replace(exp_rule(calls=calls), chunked_jvp=None))
    assert_close(jax.jit(jax.jacfwd(f))(x), np.diag(np.exp(x)))
    assert calls == [("jvp", x.shape)]


def test_nested_lanes_on_any_axis():
    _, pullback = jax.vjp(unary(exp_rule()), X)
    lanes = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    (got,) = jax.vmap(jax.vmap(pullback, in_axes=1, out_axes=1))(lanes)
    assert_close(got, lanes * np.exp(X)[:, None])


def test_python_scalars_and_constants():
    rule = FlatRule(
        "multiply",
        lambda xs: [xs[0] * xs[1]],
        vjp=lambda xs, ys, dys: [dys[0] * xs[1], dys[0] * xs[0]],
    )
    gradient = jax.grad(lambda x: install(rule)([x, 2.0])[0])
    assert gradient(3.0) == jax.jit(gradient)(3.0) == 2.0


@pytest.mark.parametrize(("kind", "lost", "kept"), [("jvp", by_jvp, by_grad), ("vjp", by_grad, by_jvp)])
def test_a_missing_formula_costs_only_its_mode(kind, lost, kept):
    f = unary(replace(exp_rule(), **{kind: None, f"chunked_{kind}": None}))
    assert_close(jax.jit(kept(kept(f)))(X), np.exp(X))
    for refused in (lost(f), jax.jit(lost(f)), lost(kept(f))):
        with pytest.raises(Unsupported, match=f"exp has no {kind}"):
            refused(X)


@pytest.mark.parametrize("way", FACTORS)
def test_formulas_call_back_into_jax(way):
    rule = FlatRule(
        "map",
        lambda xs: [jnp.sin(xs[0])],
        lambda xs, ys, dxs: [jax.jvp(jnp.sin, (xs[0],), (dxs[0],))[1]],
        lambda xs, ys, dys: list(jax.vjp(jnp.sin, xs[0])[1](dys[0])),
    )
    assert_close(way(unary(rule))(X), np.cos(X))
    assert_close(way(by_grad(unary(rule)))(X), -np.sin(X))


def test_eager_formulas_see_values():
    def formula(xs, ys, seeds):
        return [np.sign(np.asarray(xs[0])) * np.asarray(seeds[0])]

    f = unary(FlatRule("abs", lambda xs: [abs(xs[0])], formula, formula))
    for way in FACTORS:
        assert_close(way(f)(X), np.sign(X))


def test_complex_gradients_follow_the_convention_of_jax():
    """The formula is the adjoint, which gives 2+2i."""
    z = jnp.asarray(1 + 1j)
    rule = FlatRule("abs2", lambda xs: [abs(xs[0]) ** 2], vjp=lambda xs, ys, dys: [2 * xs[0] * dys[0]])
    assert_close(jax.grad(lambda z: abs(z) ** 2)(z), 2 - 2j)
    assert_close(jax.grad(unary(rule))(z), 2 - 2j)


def test_custom_jvp_and_custom_vjp_do_not_combine():
    """Why `install` needs a primitive."""
    reverse = jax.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, w: (3 * w,))
    both = jax.custom_jvp(lambda x: reverse(x))
    both.defjvp(lambda xs, dxs: (xs[0], 2 * dxs[0]))
    assert jax.grad(both)(1.0) == 2.0
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(reverse, (1.0,), (1.0,))


def test_integer_outputs_have_float0_tangents():
    rule = FlatRule("top", lambda xs: [xs[0], xs[0].argmax()], lambda xs, ys, dxs: [dxs[0], None])
    _, tangents = jax.jvp(lambda x: install(rule)([x]), (X,), (X,))
    assert [tangent.dtype for tangent in tangents] == [np.float32, jax.dtypes.float0]


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="This release of JAX has no references.")
def test_a_program_on_references_maps_along_any_axis(rows):
    storage = load("jax").storage()

    def doubled(xs):
        buffer = storage.allocate(xs[0])
        storage.write(buffer, 2 * storage.read(buffer))
        return [storage.read(buffer)]

    x = jax.numpy.arange(3.0 * rows).reshape(rows, 3)
    [found] = load("jax").vmap(storage.seal(doubled), -1)([x])
    np.testing.assert_array_equal(found, 2 * x.T)
