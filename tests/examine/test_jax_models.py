"""A model as the function has its parameters checked, and only what its framework would train."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pytest

import ruletest

pytestmark = pytest.mark.slow

jax = pytest.importorskip("jax")
jnp = jax.numpy

# A failure is followed up entry by entry, and eager calls of JAX are slow, so there is just one.
X = np.array([-1.2], np.float32)
W = np.array([0.8], np.float32)
examine = partial(ruletest.examine, level="quick", only="reverse")
twins = pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (2.1, "fail")])


@cache  # A new function would be compiled at each call.
def square_with(factor):
    square = jax.custom_vjp(lambda w: w * w)
    square.defvjp(lambda w: (w * w, w), lambda w, g: (factor * w * g,))
    return jax.jit(square)


def notes(report):
    return "\n".join(note for result in report.results for note in result.notes)


@partial(jax.tree_util.register_dataclass, data_fields=["w", "rate"], meta_fields=["inner"])
@dataclass(eq=False)
class Weights:
    w: jax.Array
    rate: float
    inner: object

    def predict(self, x):
        return self.inner(self.w) * x / (1 - self.rate)


@partial(jax.tree_util.register_dataclass, data_fields=["w", "rate"], meta_fields=["inner"])
class Layer(Weights):
    __call__ = Weights.predict


FORMS = {
    "callable": lambda *fields: Layer(*fields),
    "method": lambda *fields: Weights(*fields).predict,
    "partial": lambda *fields: partial(Layer.predict, Layer(*fields)),
    "Partial": lambda *fields: jax.tree_util.Partial(Weights.predict, Weights(*fields)),
}


@twins
@pytest.mark.parametrize("form", FORMS)
def test_a_pytree_as_the_function(form, factor, verdict):
    report = examine(FORMS[form](jnp.asarray(W), 0.25, square_with(factor)), (jnp.asarray(X),))
    assert report.verdict == verdict, report
    assert ".rate was left out: a Python number in a model" in notes(report)


def test_a_transformed_model_says_that_its_parameters_were_left_out():
    report = examine(jax.vmap(Layer(jnp.asarray(W), 0.25, jnp.sin)), (jnp.asarray(X),))
    assert report.differentiated == ("x",) and "pass it as an argument" in notes(report)


def test_formulas_for_a_models_arguments_run_on_their_engine():
    layer = Layer(jnp.asarray(W), 0.0, jnp.abs)
    assert examine(layer.__call__, (jnp.asarray(X),), vjp=lambda x, g: abs(W) * g).differentiated == ("x",)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_an_array_behind_stop_gradient_is_a_buffer_unless_it_is_named(wrap):
    layer = Layer(jnp.asarray(W), 0.25, wrap(lambda w: jnp.sin(jax.lax.stop_gradient(w))))
    report = examine(layer, (jnp.asarray(X),))
    assert report.differentiated == ("x",) and "self.w was left out" in notes(report)
    assert examine(layer, (jnp.asarray(X),), wrt="self.w").verdict == "fail"


def test_a_gradient_that_is_lost_in_any_other_way_fails():
    ignoring = jax.custom_jvp(lambda w: jnp.sin(jax.lax.stop_gradient(w)))
    ignoring.defjvp(lambda ws, dws: (jnp.sin(ws[0]), jnp.zeros_like(ws[0])))
    for inner in (ignoring, square_with(0), lambda w: jax.lax.stop_gradient(2 * w)):
        assert examine(Layer(jnp.asarray(W), 0.25, inner), (jnp.asarray(X),)).verdict == "fail"
    assert examine(lambda w, x: jax.lax.stop_gradient(w) * x, (jnp.asarray(W), jnp.asarray(X))).verdict == "fail"


def test_a_float_beside_arrays_is_a_hyperparameter_only_if_it_gets_no_gradient():
    def run(inner, **options):
        return examine(lambda m: m["w"] * inner(m["rate"]), ({"w": jnp.asarray(W), "rate": 0.3},), **options)

    assert "m['rate'] was left out" in notes(report := run(jax.lax.stop_gradient)) and report
    assert run(jax.lax.stop_gradient, wrt="m").verdict == "fail"
    assert "m['rate']" in run(square_with(2)).differentiated
    assert run(square_with(3)).verdict == "fail"
    assert examine(lambda x, rate: x * jax.lax.stop_gradient(rate), (jnp.asarray(X), 0.3)).verdict == "fail"


@twins
def test_dropout_draws_another_mask_in_float64(factor, verdict):
    @jax.jit
    def dropped(w):
        return jnp.where(jax.random.bernoulli(jax.random.key(1), 0.5, (16, 1)), square_with(factor)(w), 0)

    layer = replace(Layer(jnp.asarray(W), 0.5, None), inner=dropped)
    assert ruletest.examine(layer, (jnp.asarray(X),), only=("reverse", "precision")).verdict == verdict


@twins
def test_equinox(factor, verdict):
    eqx = pytest.importorskip("equinox")

    class Model(eqx.Module):
        w: jax.Array
        running: eqx.nn.StateIndex
        temperature: float

        def __call__(self, x, state):
            return square_with(factor)(self.w) * (x - square_with(0)(state.get(self.running))) / self.temperature

    model = Model(jnp.asarray(W), eqx.nn.StateIndex(jnp.asarray(W)), 2.0)
    args = jnp.asarray(X), eqx.nn.State(model)
    assert examine(eqx.filter_jit(model), args).verdict == verdict
    assert (report := examine(model, args)).verdict == verdict
    assert not report or report.differentiated == ("x", "self.w")


@twins
def test_flax_linen(factor, verdict):
    nn = pytest.importorskip("flax.linen")

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            mean = self.variable("batch_stats", "mean", lambda: None)
            mean.value = mean.value + 1
            return square_with(factor)(self.param("w", lambda key: W)) * (x - mean.value)

    variables = {"params": {"w": jnp.asarray(W)}, "batch_stats": {"mean": jnp.asarray(X)}}
    assert examine(partial(Model().apply, variables, mutable=["batch_stats"]), (jnp.asarray(X),)).verdict == verdict
    bound = Model().bind(variables, mutable=["batch_stats"])
    assert (report := examine(bound, (jnp.asarray(X),))).verdict == verdict
    assert not report or report.differentiated == ("x", "self.variables['params']['w']")
    assert (bound.variables["batch_stats"]["mean"] == X).all()


@twins
def test_flax_nnx(factor, verdict):
    nnx = pytest.importorskip("flax.nnx")

    class Model(nnx.Module):
        def __init__(self):
            self.w = self.tied = nnx.Param(jnp.asarray(W))
            self.mean = nnx.BatchStat(jnp.asarray(X))

        def __call__(self, x):
            self.mean[...] = self.mean[...] + 1
            return square_with(factor)(self.w[...]) * (x - square_with(0)(self.mean[...])) + self.tied[...]

    model = Model()
    assert (report := examine(model, (jnp.asarray(X),))).verdict == verdict
    assert not report or len(report.differentiated) == 2
    assert "a model's state is not trained" in notes(report)
    assert (model.mean[...] == X).all()
