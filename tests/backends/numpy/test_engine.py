"""Installed rules on the shipped engine, and the rest of the NumPy backend."""

import random

import numpy as np
import pytest

from ruletest import FlatRule, Unsupported
from ruletest._backend.registry import load

backend = load("numpy")
xp = backend.xp
X = np.array([0.5, -1.0, 2.0])


def opaque_sin(xs):
    assert type(xs[0]) is np.ndarray
    return [np.sin(xs[0])]


def times_cos(xs, ys, tangents):
    return [tangents[0] * xp.cos(xs[0])]


sin = backend.install(FlatRule("sin", opaque_sin, times_cos, times_cos))


def forward(f):
    return lambda xs: backend.jvp(f, xs, [np.ones(xs[0].shape)])[1]


def reverse(f):
    return lambda xs: backend.vjp(f, xs, nested=True)[1]([np.ones(xs[0].shape)])


@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("inner", [forward, reverse])
def test_every_nesting_differentiates_the_formulas(outer, inner):
    np.testing.assert_allclose(outer(inner(sin))([X])[0], -np.sin(X))
    np.testing.assert_allclose(inner(outer(inner(sin)))([X])[0], -np.cos(X))


@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("inner", [forward, reverse])
def test_levels_are_not_confused(outer, inner):
    def f(xs):  # x * d/dy (x + y) is x
        return [xs[0] * inner(lambda ys: [xs[0] + ys[0]])(xs)[0]]

    np.testing.assert_array_equal(outer(f)([X])[0], 1)


@pytest.mark.parametrize("mode", [forward, reverse])
def test_the_formula_is_used_even_when_wrong(mode):
    def seven(xs, ys, tangents):
        return [7 * tangents[0]]

    np.testing.assert_array_equal(mode(backend.install(FlatRule("sin", opaque_sin, seven, seven)))([X])[0], 7)


@pytest.mark.parametrize(("mode", "missing"), [(forward, "JVP of sin"), (reverse, "VJP of sin")])
def test_a_missing_formula_is_unsupported(mode, missing):
    with pytest.raises(Unsupported, match=missing):
        mode(backend.install(FlatRule("sin", opaque_sin)))([X])


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        (("jvp", "vjp"), [(3,)] * 5),
        (("jvp", "vjp", "chunked_jvp", "chunked_vjp"), [(4, 3), (3,)]),
        (("chunked_jvp", "chunked_vjp"), [(4, 3), (1, 3)]),
    ],
)
def test_a_chunk_is_one_call_where_there_is_a_formula_for_it(given, shapes):
    seen = []

    def formula(xs, ys, tangents):
        seen.append(tangents[0].shape)
        return times_cos(xs, ys, tangents)

    f = backend.install(FlatRule("sin", opaque_sin, **dict.fromkeys(given, formula)))
    chunk = np.arange(12.0).reshape(4, 3)
    np.testing.assert_array_equal(backend.jvp(f, [X], [chunk], chunked=True)[1][0], chunk * np.cos(X))
    np.testing.assert_array_equal(forward(f)([X])[0], np.cos(X))
    np.testing.assert_array_equal(backend.vjp(f, [X])[1]([chunk], chunked=True)[0], chunk * np.cos(X))
    np.testing.assert_array_equal(reverse(f)([X])[0], np.cos(X))
    assert seen == shapes * 2


def test_formulas_get_the_very_arrays():
    x, w, seen = np.arange(6.0)[::2], np.broadcast_to(1.0, 3), []
    f = backend.install(FlatRule("f", opaque_sin, vjp=lambda xs, ys, ws: seen.extend([*xs, *ys, *ws]) or list(ws)))
    (y,), pullback = backend.vjp(f, [x])
    assert pullback([w])[0] is w
    assert [id(array) for array in seen] == [id(x), id(y), id(w)]


def test_integers_and_absent_cotangents():
    def vjp(xs, ys, cotangents):
        assert cotangents[1:] == [None, None]
        return [cotangents[0] * xs[1], None]

    f = backend.install(FlatRule("f", lambda xs: [xs[0] * xs[1], -xs[0], xs[1] + 1], vjp=vjp))
    pullback = backend.vjp(f, [X, np.array([1, 2, 3])])[1]
    gradient, nothing = pullback([np.ones(3), None, None])
    assert (gradient.tolist(), nothing) == ([1, 2, 3], None)
    assert pullback([None] * 3) == [None, None]


def test_a_misshapen_cotangent_is_not_broadcast():
    f = backend.install(FlatRule("f", opaque_sin, vjp=lambda xs, ys, ws: [ws[0][:1]]))
    for program in (lambda xs: f([2 * xs[0]]), lambda xs: [f(xs)[0] + xs[0]]):
        with pytest.raises(ValueError, match=r"\(1,\)"):
            reverse(program)([X])


@pytest.mark.parametrize("mode", [forward, reverse])
def test_a_long_program_does_not_recurse(mode):
    def f(xs):
        total = xs[0]
        for _ in range(5000):
            total = total + xs[0]
        return [total]

    np.testing.assert_array_equal(mode(f)([X])[0], 5001)


def test_a_closure_over_a_tracer_is_refused():
    def f(xs):
        return backend.install(FlatRule("scale", lambda ys: [ys[0] * xs[0]], times_cos))(xs)

    with pytest.raises(Unsupported, match="not among its arguments"):
        forward(f)([X])


@pytest.mark.parametrize("use", [lambda kept, xs: [kept[0] * xs[0]], lambda kept, xs: kept[:1]])
def test_an_escaped_tracer_is_refused(use):
    kept = []
    forward(lambda xs: kept.extend(xs) or xs)([X])
    with pytest.raises(Unsupported, match="has ended"):
        forward(lambda xs: use(kept, xs))([X])


@pytest.mark.parametrize("view", [lambda a: a, np.transpose, lambda a: a[::-1, ::2], lambda a: a[:0, ::2]])
def test_from_host_copies_and_keeps_the_layout(view):
    host = view(np.arange(12.0).reshape(3, 4))
    array = backend.from_host(host, "float32")
    np.testing.assert_array_equal(array, host.astype("float32"), strict=True)
    assert not np.shares_memory(array, host)
    assert not host.size or [2 * step for step in array.strides] == list(host.strides)


@pytest.mark.parametrize("draw", [np.random.standard_normal, random.random])
def test_checkpoint_replays_random_numbers(draw):
    rewind = backend.checkpoint()
    assert not rewind()
    first = draw()
    assert rewind()
    assert draw() == first


def test_session_silences_and_restores_floating_point_errors():
    with np.errstate(all="raise"):
        with backend.session(wide=True):
            assert np.isnan(np.log(-1.0))
        assert np.geterr()["invalid"] == "raise"
