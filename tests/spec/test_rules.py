"""A spec's formulas as a differentiable function, held against closed forms."""

import numpy as np
import pytest

import ruletest
from ruletest import Unsupported, UsageError, array, spec
from ruletest._backend import registry
from ruletest.domains import fixed

X, V = np.array([1.0, 2.0, -3.0]), np.array([0.5, -1.0, 2.0])


class Bench:
    def __init__(self, name):
        self.name, self.engine, self.backend = name, ruletest.engine(name), registry.load(name)

    def put(self, host):
        return self.backend.from_host(np.asarray(host), str(np.asarray(host).dtype))

    def same(self, array, expected):
        np.testing.assert_allclose(self.backend.to_host(array), expected, rtol=1e-14, strict=True)


@pytest.fixture(params=["numpy", "torch", "jax"])
def on(request):
    bench = Bench(request.param)
    with bench.backend.session(wide=True):
        yield bench


def doubling():
    return spec(name="double", x=array("n"))(lambda x: 2 * x)


def test_the_engine_uses_the_formulas_and_not_the_primal(on):
    f = doubling()
    f.jvp(lambda dx: 5 * dx.x)
    f.vjp(lambda dy: 7 * dy)
    value, tangent = on.engine.jvp(f.rule(on.name), (on.put(X),), (on.put(V),))
    on.same(value, 2 * X)
    on.same(tangent, 5 * V)
    on.same(on.engine.vjp(f.rule(on.engine), (on.put(X),))[1](on.put(V))[0], 7 * V)


def test_a_spec_called_from_a_formula_brings_its_rule(on):
    inner, outer = doubling(), doubling()
    inner.derivative(lambda: 10)
    outer.derivative(lambda xp, x: inner(xp, x))
    total = on.engine.xp.sum
    second = on.engine.grad(lambda x: total(on.engine.grad(lambda z: total(outer.rule(on.name)(z)))(x)))
    on.same(second(on.put(X)), np.full(3, 10.0))


def test_partials_conjugate_and_unbroadcast(on):
    f = spec(name="f", a=array(complex=True), b=array())(lambda xp, a, b: b * a * xp.conj(a) + 1j * a)
    f.partials(a=lambda xp, a, b: (b * xp.conj(a) + 1j, b * a), b=lambda xp, a: a * xp.conj(a))
    a, b, w = X + 1j * V, np.array(3.0), V - 1j * X
    da, db = on.engine.vjp(f.rule(on.name), (on.put(a), on.put(b)))[1](on.put(w))
    on.same(da, 2 * b * a * w.real - 1j * w)
    on.same(db, np.sum(abs(a) ** 2 * w.real))


def test_an_infinite_slope_in_an_argument_that_does_not_move_is_left_out():
    f = spec(name="f", a=array(), b=array())(lambda xp, a, b: a + xp.sqrt(b))
    f.partials(a=lambda: 1, b=lambda xp, b: 0.5 / xp.sqrt(b))
    assert np.array_equal(ruletest.engine("numpy").jvp(f.rule("numpy"), (X, np.zeros(3)), (V, None))[1], V)


def test_the_product_rule_follows_from_multilinear(on):
    f = spec(name="f", a=array("n"), b=array("n"))(lambda a, b: a * b)
    f.multilinear(lambda x, dy: {"a": dy * x.b, "b": dy * x.a})
    on.same(on.engine.jvp(f.rule(on.name), (on.put(X), on.put(V)), (on.put(X), on.put(X)))[1], X * V + X * X)


@pytest.mark.parametrize("form", ["loop", "both", "stacked", "sequence"])
def test_each_form_of_chunk_reaches_its_formula(on, form):
    f, seen = doubling(), []

    def twice(seed):
        seen.append(tuple(seed.shape))
        return 2 * seed

    def lanes(seeds):
        seen.append(len(seeds))
        return [2 * seed for seed in seeds]

    if form == "sequence":
        f.chunked_jvp(sequence=True)(lambda dx: lanes([lane.x for lane in dx]))
        f.chunked_vjp(sequence=True)(lambda dy: lanes(dy))
    elif form == "stacked":
        f.chunked_jvp(lambda dx: twice(dx.x))
        f.chunked_vjp(lambda dy: twice(dy))
    else:
        f.jvp(chunked=form == "both")(lambda dx: twice(dx.x))
        f.vjp(chunked=form == "both")(lambda dy: twice(dy))
    rule, stack = f.rule(on.name), np.stack([V, X])
    on.same(on.engine.jvp_many(rule, (on.put(X),), (on.put(stack),))[1], 2 * stack)
    on.same(on.engine.vjp_many(rule, (on.put(X),))[1](on.put(stack))[0], 2 * stack)
    assert seen.count({"loop": (3,), "sequence": 2}.get(form, (2, 3))) >= 2
    assert form != "loop" or set(seen) == {(3,)}
    on.same(on.engine.jvp(rule, (on.put(X),), (on.put(V),))[1], 2 * V)


def test_a_rule_may_refuse_chunks_or_a_mode(on):
    f = doubling()
    f.vjp(lambda dy: 2 * dy)
    f.no_chunks("it needs all the memory")
    with pytest.raises(Unsupported, match="all the memory"):
        on.engine.vjp_many(f.rule(on.name), (on.put(X),))[1](on.put(np.stack([V, X])))
    with pytest.raises(Unsupported):
        on.engine.jvp(f.rule(on.name), (on.put(X),), (on.put(V),))


def test_absent_cotangents_arrive_as_zeros_and_absent_fields_are_zeros(on):
    f = spec(name="f", p={"u": array("n"), "v": array("n"), "tag": "a"})(lambda p: (p["u"], 3 * p["u"]))
    f.vjp(lambda dy: {"p": {"u": dy[0] + 3 * dy[1]}})
    p = {"u": on.put(X), "v": on.put(V), "tag": "a"}
    (gradient,) = on.engine.vjp(lambda p: f.rule(on.name)(p)[1], (p,))[1](on.put(V))
    on.same(gradient["u"], 3 * V)
    on.same(gradient["v"], np.zeros(3))


def test_cotangents_add_across_arguments_and_a_mirrored_one_counts_once(on):
    add = spec(name="add", a=array("n"), b=array("n"))(lambda a, b: a + b)
    add.vjp(lambda dy: {"a": dy, "b": dy})
    on.same(on.engine.vjp(lambda x: add.rule(on.name)(x, x), (on.put(X),))[1](on.put(V))[0], 2 * V)
    same = spec(name="same", p=[array("n"), array("n")])(lambda p: p)
    same.vjp(lambda dy: dy)
    on.same(on.engine.vjp(lambda x: sum(same.rule(on.name)([x, x])), (on.put(X),))[1](on.put(V))[0], 2 * V)


def test_results_stay_apart_when_the_arguments_share_an_array(on):
    swap = spec(name="swap", a=array("n"), b=array("n"))(lambda a, b: (b, a))
    swap.vjp(lambda dy: {"a": dy[1], "b": dy[0]})
    on.same(on.engine.vjp(lambda x: swap.rule(on.name)(x, x)[0], (on.put(X),))[1](on.put(V))[0], V)


def test_a_rule_takes_keywords_defaults_and_python_numbers(on):
    f = spec(name="f", a=array(), b=fixed(array()))(lambda xp, a, b, shift=1.0: a * xp.abs(b) + shift)
    f.derivative(lambda xp, b: xp.abs(b))
    on.same(f.rule(on.name)(on.put(X.astype("float32")), b=-2), (2 * X + 1).astype("float32"))
    with pytest.raises(UsageError, match=f"argument a of f is a list, not a {on.name} array"):
        f.rule(on.name)([1.0], 2)


def test_a_wrapped_copy_leaves_the_spec_alone():
    f = doubling()
    f.derivative(lambda: 2)
    negated = f._wrapped(lambda rule: ruletest.FlatRule("f", rule.primal, jvp=lambda *a: [-rule.jvp(*a)[0]]))
    slopes = [ruletest.engine("numpy").jvp(each.rule("numpy"), (X,), (V,))[1] / V for each in (negated, f)]
    assert np.array_equal(slopes, [[-2] * 3, [2] * 3])
