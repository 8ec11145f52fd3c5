import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import ruletest
from ruletest import Engine, FlatRule, Unsupported, UsageError
from ruletest._backend.registry import load

X = np.array([0.3, -0.7, 1.1])
V = np.array([1.5, 0.5, -2.0])
LANES = np.stack([V, X, V * X, V - X, V + X])


@dataclass
class Layer:
    w: Any
    b: Any
    steps: Any = None
    name: str = "layer"
    parent: Any = None


def assert_close(got, expected):
    host = ruletest._backend.registry.owner(got).to_host(got)
    np.testing.assert_allclose(host, expected, rtol=1e-12, strict=True)


def affine(layer, x):
    return {"y": layer.w * x + layer.b, "steps": layer.steps, "name": layer.name}


def square(x):
    return x * x


@pytest.fixture
def put(engine):
    return lambda host: engine.xp.asarray(np.array(host))


@pytest.fixture
def layer(put):
    layer = Layer(put(V), put(X), put([1, 2]))
    layer.parent = layer
    return layer


def test_jvp_over_a_cyclic_record_with_absent_fields(engine, put, layer):
    out, tangent = engine.jvp(affine, (layer, put(X)), ({"w": put(X)}, put(V)))
    assert_close(out["y"], V * X + X)
    assert_close(out["steps"], np.array([1, 2]))
    assert_close(tangent["y"], X * X + V * V)
    assert (out["name"], tangent["steps"]) == ("layer", None)


def test_vjp_mirrors_the_arguments(engine, put, layer):
    _, pullback = engine.vjp(affine, (layer, put(X)))
    for scale in (1, 2):
        dlayer, dx = pullback({"y": put(scale * V)})
        assert_close(dlayer.w, scale * V * X)
        assert_close(dlayer.b, scale * V)
        assert_close(dx, scale * V * V)
    assert dlayer.parent is dlayer
    assert dlayer.steps is None


def test_absent_means_zero(engine, put):
    assert_close(engine.jvp(square, (put(X),), (None,))[1], 0 * X)
    assert_close(engine.vjp(square, (put(X),))[1](None)[0], 0 * X)
    assert_close(engine.vjp(lambda a, b: square(a), (put(X), put(V)))[1](put(V))[1], 0 * X)
    assert_close(engine.vjp_many(lambda a, b: square(a), (put(X), put(V)))[1](put(LANES))[1], 0 * LANES)


def test_one_array_as_two_arguments_has_two_tangents(engine, put):
    x = put(X)
    assert_close(engine.jvp(lambda a, b: a * a * b, (x, x), (put(V), None))[1], 2 * X * X * V)
    da, db = engine.vjp(lambda a, b: a * a * b, (x, x))[1](put(V))
    assert_close(da, 2 * X * X * V)
    assert_close(db, X * X * V)


def test_cotangents_are_adjoints(engine, put):
    z = X + 1j * V
    assert_close(engine.grad(lambda z: engine.xp.sum(engine.xp.abs(z) ** 2))(put(z)), 2 * z)
    assert_close(engine.vjp(square, (put(z),))[1](put(V))[0], 2 * z.conj() * V)


def test_grad_chooses_arguments_and_passes_keywords(engine, put):
    def f(a, b, *, scale):
        return scale * engine.xp.sum(a * a * b)

    assert_close(engine.grad(f)(put(X), put(V), scale=3), 6 * X * V)
    db, da = engine.grad(f, wrt=(1, 0))(put(X), put(V), scale=1)
    assert_close(da, 2 * X * V)
    assert_close(db, X * X)


def test_a_python_number_seeds_a_scalar(engine, put):
    assert_close(engine.vjp(engine.xp.sum, (put(X),))[1](2.0)[0], np.full(3, 2.0))


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_calls_nest(engine, put, inner, outer):
    def derivative(f, mode):
        if mode == "forward":
            return lambda x: engine.jvp(f, (x,), (put(V),))[1]
        return lambda x: engine.vjp(f, (x,))[1](put(V))[0]

    assert_close(derivative(derivative(lambda x: x * x * x, inner), outer)(put(X)), 6 * X * V * V)


@pytest.mark.parametrize(("width", "chunks"), [(None, [5]), (2, [2, 2, 1]), (9, [5])])
def test_many_go_in_chunks_with_a_ragged_last(engine, put, width, chunks):
    seen = []

    def plain(xs, ys, seeds):
        return [2 * xs[0] * seeds[0]]

    def chunked(xs, ys, seeds):
        seen.append(seeds[0].shape[0])
        return plain(xs, ys, seeds)

    installed = load(engine.name).install(FlatRule("square", lambda xs: [square(*xs)], plain, plain, chunked, chunked))
    f, x = lambda x: installed([x])[0], put(X)
    out, tangents = engine.jvp_many(f, (x,), (put(LANES),), width=width)
    assert_close(out, X * X)
    assert_close(tangents, 2 * X * LANES)
    assert_close(engine.vjp_many(f, (x,), width=width)[1](put(LANES))[0], 2 * X * LANES)
    assert seen == chunks * 2


def test_many_as_a_sequence(engine, put, layer):
    args = (layer, put(X))
    _, tangents = engine.jvp_many(affine, args, [({"w": put(V)}, None), (None, put(X)), (None, None)], width=2)
    for tangent, expected in zip(tangents, [V * X, V * X, 0 * X], strict=True):
        assert_close(tangent["y"], expected)
    results = engine.vjp_many(affine, args)[1].each([{"y": put(V)}, None])
    for (dlayer, dx), w in zip(results, [V, 0 * V], strict=True):
        assert_close(dlayer.b, w)
        assert_close(dx, V * w)


def test_no_lanes(engine, put):
    out, tangents = engine.jvp_many(square, (put(X),), [])
    assert_close(out, X * X)
    assert tangents == []
    _, pullback = engine.vjp_many(square, (put(X),))
    assert pullback.each([]) == []
    assert_close(pullback(put(LANES[:0]))[0], LANES[:0])


def test_an_engine_without_a_mode():
    backend = copy.copy(load("numpy"))
    backend.modes = frozenset({"reverse"})
    engine = Engine(backend)
    assert [engine.offers(mode) for mode in ("forward", "reverse", "chunks")] == [False, True, False]
    assert_close(engine.vjp_many(square, (X,))[1](LANES)[0], 2 * X * LANES)
    with pytest.raises(Unsupported, match="no forward mode"):
        engine.jvp(square, (X,), (V,))


MISTAKES = {
    r"args must be a tuple": lambda e: e.jvp(square, X, V),
    r"tuple of 1 tangents, one for each argument, but got 2": lambda e: e.jvp(square, (X,), (V, V)),
    r"tangent of args\[0\]\.w has shape \(2,\), not \(3,\)": lambda e: e.jvp(
        affine, (Layer(V, X), X), ({"w": V[:2]}, None)
    ),
    r"args\[0\].*bias": lambda e: e.jvp(affine, (Layer(V, X), X), ({"bias": V}, None)),
    r"args\[1\] is not a floating array": lambda e: e.jvp(np.multiply, (X, np.arange(3)), (V, V)),
    r"is complex, but belongs to a real array": lambda e: e.jvp(square, (X,), (1j * V,)),
    r"args\[0\]\[[01]\]": lambda e: e.jvp(sum, ([X, X],), ([V, 2 * V],)),
    r"cotangent of out has shape \(5, 3\), not \(3,\)": lambda e: e.vjp(square, (X,))[1](LANES),
    r"stacked tangent .* has shape \(3,\), not \(3, 3\)": lambda e: e.jvp_many(square, (X,), (V,)),
    r"one leading length, but have \[2, 5\]": lambda e: e.jvp_many(np.add, (X, V), (LANES, LANES[:2])),
    r"needs at least one array": lambda e: e.jvp_many(square, (X,), (None,)),
    r"width must be a positive integer": lambda e: e.vjp_many(square, (X,), width=0),
    r"grad needs a real scalar": lambda e: e.grad(square)(X),
    r"wrt=1": lambda e: e.grad(square, wrt=1)(X),
    r"no floating array": lambda e: e.grad(square)(3.0),
    r"Did you mean 'chunks'": lambda e: e.offers("chunk"),
    r"Did you mean 'torch'": lambda e: ruletest.engine("torc"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(UsageError, match=message):
        MISTAKES[message](ruletest.engine("numpy"))


def test_another_engines_array_is_named():
    torch = pytest.importorskip("torch")
    engine = ruletest.engine("torch")
    with pytest.raises(UsageError, match=r"args\[0\] is of type ndarray, not a torch array"):
        engine.vjp(square, (X,))
    with pytest.raises(UsageError, match=r"tangent of args\[0\] is of type ndarray, not a torch array"):
        engine.jvp(square, (torch.ones(3),), (V,))


def test_a_backend_without_an_entry_point_is_refused():
    class Unregistered(type(load("numpy"))):
        def vjp(self, f, xs, *, nested=False):
            return f([type("Box", (), {})() for _ in xs]), None

    with pytest.raises(UsageError, match="entry point"):
        Engine(Unregistered()).vjp(lambda x: x, (X,))


def test_torch_results_have_a_graph_only_if_something_requires_grad():
    torch = pytest.importorskip("torch")
    engine, x = ruletest.engine("torch"), torch.ones(3)
    out, pullback = engine.vjp(square, (x,))
    assert not any(result.requires_grad for result in (out, *pullback(x), *engine.jvp(square, (x,), (x,))))
    scale = torch.ones(3, requires_grad=True)
    engine.grad(lambda x: (scale * x * x).sum())(x).sum().backward()
    assert scale.grad.tolist() == [2.0, 2.0, 2.0]
