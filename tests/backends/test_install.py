"""What `install` promises on both torch and JAX, seen through the backend protocol."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ruletest import FlatRule, SpecError
from ruletest._backend.registry import load

X = np.array([0.3, -0.7, 1.1])
V = np.array([1.5, 0.5, -2.0])
Z = X + 1j * V
LANES = np.stack([V, X])


@pytest.fixture(params=["torch", "jax"])
def backend(request):
    pytest.importorskip(request.param)
    backend = load(request.param)
    with backend.session(wide=True):
        yield backend


def put(backend, *hosts):
    return [None if host is None else backend.from_host(host, host.dtype.name) for host in hosts]


def get(backend, arrays):
    return [None if array is None else backend.to_host(array) for array in arrays]


def push(backend, rule, xs, tangents, chunked=False):
    return get(
        backend, backend.jvp(backend.install(rule), put(backend, *xs), put(backend, *tangents), chunked=chunked)[1]
    )


def pull(backend, rule, xs, cotangents, chunked=False):
    _, pullback = backend.vjp(backend.install(rule), put(backend, *xs))
    return get(backend, pullback(put(backend, *cotangents), chunked=chunked))


def identity(formula, chunked=None):
    return FlatRule("identity", list, formula, formula, chunked, chunked)


def test_several_outputs_integers_and_absent_seeds(backend):
    seen = []

    def jvp(xs, ys, dxs):
        seen.append([dx is not None for dx in dxs])
        return [dxs[0][xs[1]], None, None]

    def vjp(xs, ys, dys):
        seen.append([dy is not None for dy in dys])
        return [None, None, 2 * dys[2]]

    rule = FlatRule("mixed", lambda xs: [xs[0][xs[1]], xs[1] + 1, 2 * xs[2]], jvp, vjp)
    xs = [X, np.array([2, 0, 1]), V]
    taken, _, doubled = push(backend, rule, xs, [V, None, None])
    assert_allclose(taken, V[[2, 0, 1]])
    assert doubled is None or not doubled.any()
    untouched, _, reached = pull(backend, rule, xs, [None, None, X])
    assert_allclose(reached, 2 * X)
    assert untouched is None or not untouched.any()
    assert [pattern[1] for pattern in seen] == [False] * len(seen)


def test_real_to_complex(backend):
    c = 2 + 3j
    rule = FlatRule(
        "scale", lambda xs: [c * xs[0]], lambda xs, ys, dxs: [c * dxs[0]], lambda xs, ys, dys: [c.conjugate() * dys[0]]
    )
    assert_allclose(push(backend, rule, [X], [V])[0], c * V)
    (cotangent,) = pull(backend, rule, [X], [Z])
    assert cotangent.dtype == np.float64
    assert_allclose(cotangent, (c.conjugate() * Z).real)
    assert_allclose(pull(backend, rule, [Z], [Z])[0], c.conjugate() * Z)
    assert_allclose(pull(backend, rule, [Z], [1j * LANES], chunked=True)[0], c.conjugate() * 1j * LANES)


def test_complex_to_real(backend):
    rule = FlatRule(
        "imag", lambda xs: [xs[0].imag], lambda xs, ys, dxs: [dxs[0].imag], lambda xs, ys, dys: [1j * dys[0]]
    )
    assert_allclose(push(backend, rule, [Z], [Z])[0], V)
    assert_allclose(pull(backend, rule, [Z], [X])[0], 1j * X)
    assert_allclose(pull(backend, replace(rule, vjp=lambda xs, ys, dys: list(dys)), [Z], [X])[0], X + 0j)
    with pytest.raises(SpecError, match="for output 0 is complex, but belongs to a real array"):
        push(backend, replace(rule, jvp=lambda xs, ys, dxs: list(dxs)), [Z], [Z])


@pytest.mark.parametrize("run", [push, pull])
class TestEachMode:
    def test_identity(self, backend, run):
        rule = identity(lambda xs, ys, seeds: list(seeds))
        assert_allclose(run(backend, rule, [X], [V])[0], V)
        assert_allclose(run(backend, rule, [X], [LANES], chunked=True)[0], LANES)

    def test_a_chunk_is_one_call(self, backend, run):
        shapes = []

        def chunked(xs, ys, seeds):
            shapes.append((tuple(xs[0].shape), tuple(seeds[0].shape)))
            return list(seeds)

        assert_allclose(run(backend, identity(None, chunked), [X], [LANES], chunked=True)[0], LANES)
        assert shapes.count(((3,), (2, 3))) == 1
        assert_allclose(run(backend, identity(None, chunked), [X], [V])[0], V)
        assert shapes[-1] == ((3,), (1, 3))

    def test_a_nonlinear_formula_is_not_mended(self, backend, run):
        assert_allclose(run(backend, identity(lambda xs, ys, seeds: [seeds[0] ** 2 + 1]), [X], [V])[0], V**2 + 1)

    def test_swapped_lanes_are_not_mended(self, backend, run):
        rule = identity(lambda xs, ys, seeds: list(seeds), lambda xs, ys, seeds: [backend.xp.flip(seeds[0], axis=0)])
        assert_allclose(run(backend, rule, [X], [LANES], chunked=True)[0], LANES[::-1])

    def test_a_missing_chunk_axis_is_refused(self, backend, run):
        rule = identity(lambda xs, ys, seeds: list(seeds), lambda xs, ys, seeds: [seeds[0][0]])
        with pytest.raises(SpecError, match=r"chunked .* for \w+ 0 has shape \(3,\), not \(2, 3\)"):
            run(backend, rule, [X], [LANES], chunked=True)

    def test_a_wrong_count_is_refused(self, backend, run):
        with pytest.raises(SpecError, match="returned 2 arrays for 1"):
            run(backend, identity(lambda xs, ys, seeds: [*seeds, None]), [X], [V])

    @pytest.mark.parametrize("seed", [V, LANES], ids=["plain", "chunked"])
    def test_an_exception_in_a_formula_arrives_whole(self, backend, run, seed):
        def formula(xs, ys, seeds):
            raise SpecError("a problem", "a remedy", "spec.py", 7)

        with pytest.raises(SpecError) as caught:
            run(backend, identity(formula), [X], [seed], chunked=seed.ndim == 2)
        assert str(caught.value) == "spec.py:7: a problem\n  a remedy"
