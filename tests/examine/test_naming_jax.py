"""A JAX model with a wrong gradient is traced to the cut or the rule that makes it so, and cuts can be declared."""

import inspect
import re

import numpy as np
import pytest

import ruletest

jax = pytest.importorskip("jax")
jnp, stop_gradient = jax.numpy, jax.lax.stop_gradient
X = np.linspace(-0.9, 0.8, 6, dtype=np.float32).reshape(2, 3)


def line_of(function, offset=1):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def examine(fn, *args, **options):
    return ruletest.examine(fn, args, **{"level": "quick", "only": "reverse", **options})


def causes(report):
    assert report.verdict == "fail"
    return re.findall(r"^Blame: .*", report.failures[0].reason, re.MULTILINE)


def leaky(y):
    return y * stop_gradient(jnp.cos(y))


def harmless(y):
    return jax.nn.softmax(y - stop_gradient(y.max()))


@jax.custom_vjp
def steep(y):
    return y


steep.defvjp(lambda y: (y, None), lambda _, cotangent: (1.02 * cotangent,))


def layer(y, w):
    return leaky(harmless(y * w) + y)


AROUND = {
    "jit": lambda y, ws: jax.jit(layer)(y, ws[0]),
    "remat": lambda y, ws: jax.checkpoint(layer)(y, ws[0]),
    "vmap": lambda y, ws: jax.vmap(layer)(y, ws),
    "cond": lambda y, ws: jax.lax.cond(y[0, 0] < 0, layer, jnp.multiply, y, ws[0]),
    "scan": jax.jit(lambda y, ws: jax.lax.scan(jax.checkpoint(lambda y, w: (layer(y, w), None)), y, ws)[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("around", AROUND)
def test_a_cut_is_named_and_can_be_declared_under_each_transformation(around):
    args = jnp.asarray(X), jnp.asarray(X + 2)
    report = examine(AROUND[around], *args)
    assert causes(report) == [f"Blame: `stop_gradient` cuts the graph at {line_of(leaky)}."]
    assert 'stop_gradients=["leaky"]' in str(report)
    report = examine(AROUND[around], *args, stop_gradients=["leaky"])
    assert report.verdict == "pass" and line_of(leaky) in str(report) and line_of(harmless) not in str(report)


@pytest.mark.medium
def test_a_declared_cut_passes_every_check_and_hides_no_rule():
    assert ruletest.check(lambda y: leaky(y).sum(0), (jnp.asarray(X),), stop_gradients=True)
    [cause] = causes(examine(lambda y: leaky(steep(y)), jnp.asarray(X), stop_gradients=True))
    assert cause.startswith(f"Blame: the rule {__name__}.steep")


def test_a_compiled_function_is_declared_only_where_it_is_named():
    shared = jax.jit(leaky)

    def teacher(y):
        return shared(y)

    def both(y):
        return teacher(y) + shared(2 * y)

    assert examine(lambda y: teacher(y) + y, jnp.asarray(X), stop_gradients="teacher")
    assert causes(examine(both, jnp.asarray(X), stop_gradients="teacher"))


@pytest.mark.medium
def test_a_function_that_cannot_be_traced():
    def scaled(y):
        return y * float(stop_gradient(y[0, 0]))

    assert line_of(scaled) in causes(examine(scaled, jnp.asarray(X)))[0]
    assert examine(scaled, jnp.asarray(X), stop_gradients=True)


@pytest.mark.slow
def test_two_causes_in_a_linen_model():
    linen = pytest.importorskip("flax.linen")

    class Block(linen.Module):
        fault: object

        @linen.compact
        def __call__(self, x):
            return x + self.fault(linen.Dropout(0.2, deterministic=False)(linen.Dense(3)(x)))

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.remat(Block)(leaky, name="last")(Block(harmless)(Block(steep, name="first")(x)))

    key = jax.random.key(0)
    cut, rule = causes(examine(lambda p: Model().apply(p, X, rngs={"dropout": key}).sum(), Model().init(key, X)))
    assert f"{line_of(leaky)}, in last" in cut
    assert "steep" in rule and "in first (Block)" in rule


@pytest.mark.medium
def test_a_submodule_of_an_equinox_model():
    eqx = pytest.importorskip("equinox")

    class Block(eqx.Module):
        linear: eqx.nn.Linear
        fault: object = eqx.field(static=True)

        def __call__(self, x):
            return x + self.fault(self.linear(x))

    class Model(eqx.Module):
        blocks: list

        def __call__(self, x):
            for block in self.blocks:
                x = eqx.filter_checkpoint(block)(x)
            return x

    model = Model([Block(eqx.nn.Linear(3, 3, key=jax.random.key(0)), fault) for fault in (harmless, leaky, jnp.sin)])
    loss = eqx.filter_jit(lambda model: jax.vmap(model)(X).sum())
    report = examine(loss, model)
    assert causes(report) == [f"Blame: `stop_gradient` cuts the graph at {line_of(leaky)}, in model.blocks[1] (Block)."]
    assert "It harms 4 of 6 parameters" in str(report)
    assert examine(loss, model, stop_gradients=["blocks.1"])


@pytest.mark.medium
def test_stacked_equinox_layers_under_scan():
    eqx = pytest.importorskip("equinox")

    class Block(eqx.Module):
        weight: jax.Array

        def __call__(self, x):
            return leaky(steep(x * self.weight))

    class Model(eqx.Module):
        layers: Block

        def __call__(self, x):
            return jax.lax.scan(lambda x, block: (block(x), None), x, self.layers)[0]

    found = causes(examine(lambda model: model(X[0]), Model(Block(jnp.asarray(X + 2)))))
    assert len(found) == 2 and all(cause.endswith("in model.layers (Block).") for cause in found)


@pytest.mark.medium
def test_a_submodule_of_an_nnx_model():
    nnx = pytest.importorskip("flax.nnx")

    class Head(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(3, 3, rngs=rngs)

        def __call__(head, x):
            return leaky(head.linear(x))

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.body, self.head = nnx.Linear(3, 3, rngs=rngs), Head(rngs)

        def __call__(self, x):
            return self.head(self.body(x))

    [cause] = causes(examine(lambda model: model(X).sum(), Model(nnx.Rngs(0))))
    assert f"{line_of(leaky)}, in model.head" in cause
