"""What people have in JAX: `custom_vjp`, `custom_jvp`, primitives and callbacks, with x64 on or off."""

from dataclasses import dataclass

import numpy as np
import pytest

import ruletest

jax = pytest.importorskip("jax")
jnp = jax.numpy
FIRST_ORDER = {"level": "quick"}
RIGHT_AND_WRONG = pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.00001, "fail")])


@pytest.fixture(params=[False, True], ids=["x64 off", "x64 on"])
def angle(request, x):
    """An array in the default dtype, under a setting that the test must leave as it is."""
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(request.param):
        yield jnp.asarray(x)
        assert jax.config.jax_enable_x64 is request.param


def sine_vjp(factor=1.0):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (factor * jnp.cos(x) * g,))
    return sine


def sine_jvp(factor=1.0, primal=jnp.sin):
    sine = jax.custom_jvp(lambda x: primal(x))
    sine.defjvps(lambda t, y, x: factor * jnp.cos(x) * t)
    return sine


def on_host(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="sequential")


@RIGHT_AND_WRONG
def test_custom_vjp(angle, factor, verdict, outcomes, reasons):
    report = ruletest.examine(sine_vjp(factor), (angle,))
    assert (report.verdict, report.backend) == (verdict, "jax"), report
    assert outcomes(report, "forward") == {"skipped"}
    assert "custom_vjp" in reasons(report, "forward")


@RIGHT_AND_WRONG
def test_custom_jvp(angle, factor, verdict, outcomes):
    report = ruletest.examine(sine_jvp(factor), (angle,))
    assert report.verdict == verdict, report
    assert outcomes(report, "forward") == outcomes(report, "reverse") == {verdict}


@RIGHT_AND_WRONG
def test_a_callback(angle, factor, verdict):
    report = ruletest.examine(sine_jvp(factor, on_host), (angle,))
    assert report.verdict == verdict, report


def test_a_callback_without_a_rule_is_inconclusive(angle):
    report = ruletest.examine(on_host, (angle,))
    assert report.verdict == "inconclusive"
    assert "do not support JVP" in str(report)


@RIGHT_AND_WRONG
def test_a_primitive_with_no_batching_rule_or_lowering(angle, factor, verdict, outcomes):
    from jax.extend.core import Primitive
    from jax.interpreters import ad

    sine = Primitive("sine")
    sine.def_impl(jnp.sin)
    sine.def_abstract_eval(lambda x: x)
    ad.defjvp(sine, lambda t, x: factor * jnp.cos(x) * t)
    report = ruletest.examine(sine.bind, (angle,))
    assert report.verdict == verdict, report
    assert outcomes(report, "compiled") == outcomes(report, "chunks", "vmap") == {"skipped"}


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.01, "fail")])  # it may only run in float32
def test_a_jitted_function_that_closes_over_constants(angle, factor, verdict):
    on_device, plain = jnp.asarray([0.1, 0.2, 0.3, 0.4]), np.array([0.7, 0.6, 0.9, 1.1])
    fn = jax.jit(lambda x: sine_vjp(factor)(x * on_device) * plain)
    before = fn(angle)
    report = ruletest.examine(fn, (angle,), **FIRST_ORDER)
    assert report.verdict == verdict, report
    assert fn(angle).dtype == before.dtype and (fn(angle) == before).all()


def test_a_while_loop_has_forward_mode_only(angle, outcomes):
    def iterate(x):
        return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, x))[1]

    report = ruletest.check(iterate, (angle,), **FIRST_ORDER)
    assert (outcomes(report, "forward"), outcomes(report, "reverse")) == ({"pass"}, {"skipped"})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "complex64"])
@RIGHT_AND_WRONG
def test_other_dtypes(x, dtype, factor, verdict):
    values = jnp.asarray(x + 0.5j if dtype == "complex64" else x, dtype)
    report = ruletest.examine(sine_vjp(factor), (values,), only=["primal", "reverse", "precision"], strict=True)
    assert report.verdict == verdict, report


@RIGHT_AND_WRONG
def test_numpy_arrays_and_python_floats_as_arguments(x, factor, verdict):
    for argument in (x, 0.7):
        report = ruletest.examine(sine_vjp(factor), (argument,), **FIRST_ORDER)
        assert (report.verdict, report.backend) == (verdict, "jax"), report


def test_keys_integers_and_static_options_are_passed_through(angle):
    def noisy(x, key, index, *, power):
        return (x * jax.random.bernoulli(key, 0.7, x.shape))[index] ** power

    for key in (jax.random.key(1), jax.random.PRNGKey(1)):
        ruletest.check(noisy, (angle, key, jnp.array([0, 1, 3, 3])), {"power": 2}, **FIRST_ORDER)


@jax.tree_util.register_dataclass
@dataclass
class Parameters:
    scale: jax.Array
    layers: list


@pytest.mark.medium
def test_a_registered_pytree_and_the_path_into_it(x):
    def model(factor):
        return lambda p: p.scale * sine_vjp(factor)(p.layers[1]["w"]) + p.layers[0]["w"]

    p = Parameters(jnp.asarray(x + 3), [{"w": jnp.asarray(x * 2)}, {"w": jnp.asarray(x)}])
    ruletest.check(model(1.0), (p,), **FIRST_ORDER)
    assert "/ d p.layers[1]['w'][" in ruletest.examine(model(2.0), (p,), **FIRST_ORDER).failures[0].reason


def test_debug_nans_changes_no_verdict_and_stays_on():
    with jax.debug_nans(True):
        ruletest.check(jnp.log, (jnp.array([1e-6, 0.5, 1.0, 2.0]),), **FIRST_ORDER)
        assert jax.config.jax_debug_nans
