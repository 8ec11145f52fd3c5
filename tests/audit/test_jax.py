"""The audit of a JAX program, whose calls have values only once they are compiled and run."""

import numpy as np
import pytest

import ruletest

jax = pytest.importorskip("jax")
jnp = jax.numpy
X = np.linspace(0.5, 0.9, 3, dtype="float32")


def by_vjp(factor):
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, grad: (factor(x) * x**2 * grad,))
    return cube


def by_jvp(factor):
    @jax.custom_jvp
    def cube(x):
        return x**3

    cube.defjvp(lambda xs, tangents: (cube(*xs), factor(*xs) * xs[0] ** 2 * tangents[0]))
    return cube


def gradient(f):
    return jax.grad(lambda x: f(x).sum())


def scanned(f):
    return lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=3)[0]


def only(found):
    [report] = found.reports.values()
    return report


WAYS = {
    "eager": lambda f: f,
    "grad": gradient,
    "jit": jax.jit,
    "jit of grad of scan": lambda f: jax.jit(gradient(scanned(f))),
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "vmap": lambda f: lambda x: jax.jit(jax.vmap(gradient(f)))(jnp.stack([x, x])),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "cond": lambda f: gradient(lambda x: jax.lax.cond(x[0] > 0, f, jnp.sin, x)),
    "while": lambda f: lambda x: jax.lax.while_loop(lambda y: y[0] > 0.1, f, x),
}


@pytest.mark.parametrize("make", [by_vjp, by_jvp])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_a_wrong_rule_is_found_and_the_result_is_unchanged(make, way):
    program = WAYS[way](make(lambda x: 2))
    plain = program(jnp.asarray(X))  # This leaves a compiled program in JAX's cache, which must not hide the rule.
    with ruletest.audit(level="quick") as found:
        watched = program(jnp.asarray(X))
    assert np.array_equal(watched, plain)
    assert only(found).name == f"{__name__}.{make.__name__}.<locals>.cube"
    assert only(found).verdict == "fail"


@pytest.mark.parametrize("make", [by_vjp, by_jvp])
def test_a_right_rule_passes(make):
    with ruletest.audit() as found:
        jax.jit(gradient(scanned(make(lambda x: 3))))(X)
    assert found
    assert only(found).differentiated == ("x",)


def test_a_later_step_of_a_scan_is_checked():
    rule = by_vjp(lambda x: jnp.where(x < 0.4, 2, 3))
    with ruletest.audit(level="quick") as found:
        jax.jit(gradient(scanned(rule)))(X)
    assert only(found).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_keys_static_arguments_and_what_the_program_holds_constant(factor, verdict):
    def masked(scale, params, target, key):
        return scale * (params["w"] - target) * jax.random.bernoulli(key, 0.9, (3,))

    def backward(scale, key, grad):
        return {"w": factor * masked(scale, {"w": grad}, 0.0, key)}, None, None

    rule = jax.custom_vjp(masked, nondiff_argnums=(0,))
    rule.defvjp(lambda scale, *args: (masked(scale, *args), args[-1]), backward)
    with ruletest.audit(level="quick") as found:
        jax.jit(jax.grad(lambda w, t, key: rule(2.0, {"w": w}, t, key).sum()))(X, X / 2, jax.random.key(0))
    assert only(found).verdict == verdict


def test_a_rule_that_closes_over_a_traced_value_is_listed_as_not_checked():
    with ruletest.audit() as found:
        jax.jit(lambda x, factor: by_vjp(lambda _: factor)(x))(X, 3.0)
    assert "Not checked: it closes over a traced value" in only(found).results[0].reason
    assert not found


def test_the_engines_own_rules_are_left_out_and_no_callback_shows_or_stays_behind():
    program = jax.jit(lambda x: jax.nn.relu(by_vjp(lambda x: 3)(x)))
    with ruletest.audit(level="quick") as found:
        program(X)
        assert "callback" not in program.lower(X).as_text()
    assert only(found).name.endswith("cube")
    assert "callback" not in program.lower(X).as_text()


@pytest.mark.parametrize(("factor", "verdict"), [(3, "pass"), (2, "fail")])
def test_a_filtered_rule_of_equinox(factor, verdict):
    equinox = pytest.importorskip("equinox")

    @equinox.filter_custom_jvp
    def cube(x, act):
        return act(x) ** 3

    cube.def_jvp(lambda xs, tangents: (cube(*xs), factor * xs[0] ** 2 * tangents[0]))
    with ruletest.audit(level="quick") as found:
        equinox.filter_jit(gradient(lambda x: cube(x, jnp.abs)))(X)
    assert only(found).name.endswith("<locals>.cube")
    assert only(found).verdict == verdict
