"""On JAX the oracle evaluates a compiled copy of a spec, which must change no verdict."""

import pytest

from ruletest import Level, array, spec
from ruletest._registry import load
from ruletest._spec.running import run_item
from ruletest.domains import mask

pytest.importorskip("jax")


def failed_points(made, monkeypatch):
    backend, compiled = type(load("jax")), []
    compile = backend.compile
    monkeypatch.setattr(backend, "compile", lambda self, f: compiled.append(f) or compile(self, f))
    results = run_item(made, "jax", "rule", level=Level.STANDARD, seed=0, checks=["forward"], is_known=lambda _: True)
    assert compiled
    assert {str(result.status) for result in results} <= {"pass", "fail"}
    return {result.point for result in results if result.status == "fail"}


def test_examples_with_other_constants_get_their_own_copy(monkeypatch):
    @spec(x=array("n"), keep=mask("n"))
    def kept(xp, x, keep):
        return xp.where(keep, xp.sin(x), 2 * x)

    kept.derivative(lambda xp, x, keep: xp.where(x == -1, 5.0, xp.where(keep, xp.cos(x), 2.0)))
    assert failed_points(kept, monkeypatch) - {"integers"} == {"minus-one"}


def test_a_function_that_does_not_compile_stays_eager(monkeypatch):
    @spec(x=array("n"))
    def branching(xp, x):
        return xp.sin(x) if float(x[0]) < 1e9 else x

    branching.derivative(lambda xp, x: xp.cos(x))
    assert not failed_points(branching, monkeypatch)


def test_an_argument_without_a_derivative_is_a_constant_of_the_copy():
    def scaled(jax, a, x):
        opaque = jax.custom_jvp(lambda a: a)

        @opaque.defjvp
        def refuse(primals, tangents):
            raise NotImplementedError

        return opaque(a) * jax.numpy.abs(x) * x + opaque(a) * x

    @spec(a=array("n"), x=array("n"), native={"jax": scaled})
    def product(xp, a, x):  # zero at x = 0 whatever a is, so that the value does not give a stale copy away
        return a * xp.abs(x) * x + a * x

    results = run_item(product, "jax", "native", level=Level.DEEP, seed=0, checks=["forward"])
    assert {str(result.status) for result in results} == {"pass", "skipped"}
