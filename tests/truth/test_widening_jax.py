"""A JAX function is judged against itself in float64, with its custom rules kept."""

import numpy as np
import pytest

import ruletest

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.random.default_rng(0).standard_normal((8, 16))


def reverse_rule(factor):
    rule = jax.custom_vjp(lambda x: jnp.sin(x.astype("float32")))
    rule.defvjp(lambda x: (rule(x), x), lambda x, w: ((factor * w * jnp.cos(x.astype("float32"))).astype(x.dtype),))
    return rule


def forward_rule(factor):
    rule = jax.custom_jvp(lambda x: jnp.sin(x.astype("float32")))
    rule.defjvps(lambda t, y, x: factor * t.astype("float32") * jnp.cos(x.astype("float32")))
    return rule


PROGRAMS = {
    "plain": lambda rule: rule,
    "jit": jax.jit,
    "scan": lambda rule: lambda x: jax.lax.scan(lambda c, row: (c + rule(row), c), jnp.zeros(16, "float32"), x),
    "cond": lambda rule: lambda x: jax.lax.cond(x[0, 0] > 0, rule, lambda x: 2 * rule(x), x),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", [reverse_rule, forward_rule])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_cast_inside_a_rule_costs_no_resolution(program, rule):
    args = (jnp.asarray(X, "float32"),)
    assert ruletest.check(PROGRAMS[program](rule(1)), args, level="quick").resolution < 1e-5
    assert ruletest.examine(PROGRAMS[program](rule(1 + 1e-4)), args, level="quick").verdict == "fail"


@pytest.mark.medium
def test_the_widened_function_has_the_callers_draws():
    def loss(rule):
        return lambda x: jnp.mean((rule(x) * jax.random.bernoulli(jax.random.key(0), 0.9, x.shape)) ** 2)

    args = (jnp.asarray(X, "bfloat16"),)
    verdicts = [ruletest.examine(loss(reverse_rule(factor)), args, level="quick").verdict for factor in (1, 1.02)]
    assert verdicts == ["pass", "fail"]


def test_the_engines_own_sum_in_bfloat16_is_no_fault_under_a_leaning_cotangent():
    rng = np.random.default_rng(1)
    args = tuple(jnp.asarray(rng.standard_normal(shape), "bfloat16") for shape in ((1024, 16), (16,)))
    assert ruletest.examine(jax.jit(jnp.multiply), args, only=("reverse", "precision")).verdict == "pass"
