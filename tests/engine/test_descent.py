"""Spec rules are functions to train with."""

from collections import Counter

import numpy as np

from ruletest import array, spec

STEPS = 60


def network(name, calls):
    """A two-layer network's loss, made of rules that count their vjp calls."""

    @spec(x=array("n i"), w=array("i o"), b=array("o"))
    def dense(xp, x, w, b):
        return x @ w + b

    @dense.vjp
    def _(xp, x, dy):
        calls["dense"] += 1
        return {"x": dy @ x.w.mT, "w": x.x.mT @ dy, "b": xp.sum(dy, axis=0)}

    @spec(x=array("n i"))
    def tanh(xp, x):
        return xp.tanh(x)

    @tanh.vjp
    def _(y, dy):
        calls["tanh"] += 1
        return {"x": (1 - y * y) * dy}

    @spec(a=array("n o"), b=array("n o"))
    def squared_error(xp, a, b):
        return xp.mean((a - b) ** 2)

    @squared_error.vjp
    def _(x, dy):
        calls["squared_error"] += 1
        slope = 2 * (x.a - x.b) * dy / (x.a.shape[0] * x.a.shape[1])
        return {"a": slope, "b": -slope}

    layer, activation, error = (each.rule(name) for each in (dense, tanh, squared_error))
    return lambda layers, x, y: error(layer(activation(layer(x, **layers[0])), **layers[1]), y)


def test_gradient_descent_fits_a_network(engine):
    rng, calls, put = np.random.default_rng(0), Counter(), engine.xp.asarray
    inputs = rng.uniform(-1, 1, (32, 2))
    targets = np.tanh(inputs @ [[2.0], [-1.5]]) + 0.5
    layers = [{"w": put(rng.normal(0, 0.7, shape)), "b": put(np.zeros(shape[1]))} for shape in [(2, 4), (4, 1)]]
    loss, data = network(engine.name, calls), (put(inputs), put(targets))
    for _ in range(STEPS):
        slopes = engine.grad(loss)(layers, *data)
        layers = [{key: old[key] - 0.25 * slope[key] for key in old} for old, slope in zip(layers, slopes, strict=True)]
    best_line = np.linalg.lstsq(np.column_stack([inputs, np.ones(32)]), targets)[1][0] / 32
    assert float(loss(layers, *data)) < best_line / 2
    assert calls == {"dense": 2 * STEPS, "tanh": STEPS, "squared_error": STEPS}
