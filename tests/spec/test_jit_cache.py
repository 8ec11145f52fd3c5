"""On JAX the oracle evaluates a compiled copy of a spec, which must change no verdict."""

import pytest

from ruletest import Level, array, spec
from ruletest._backend.registry import load
from ruletest._spec.running import run_item
from ruletest.domains import mask

pytestmark = pytest.mark.slow

pytest.importorskip("jax")


def failed_points(made, monkeypatch):
    backend, compiled = type(load("jax")), []
    compile = backend.compile
    # With the usual threshold, whether anything is compiled would depend on the examples that the seed gives.
    monkeypatch.setattr("ruletest._function.jit_cache.EAGER_CALLS", 4)
    monkeypatch.setattr(backend, "compile", lambda self, f: compiled.append(f) or compile(self, f))
    results = run_item(
        made, "jax", "rule", level=Level.STANDARD, seed=0, light=True, checks=["forward"], is_known=lambda _: True
    )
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

    results = run_item(product, "jax", "native", level=Level.DEEP, seed=0, light=True, checks=["forward"])
    assert {str(result.status) for result in results} == {"pass", "skipped"}


def higher_order_failures(derivative, order=3):
    @spec(x=array("n"), native=False)
    def sine(xp, x):
        return xp.sin(x)

    sine.derivative(derivative)
    sine.options(order=order)
    checks = ["higher-order"]
    results = run_item(
        sine, "jax", "rule", level=Level.DEEP, seed=0, light=True, checks=checks, is_known=lambda _: True
    )
    assert len({result.mode for result in results if result.status == "pass"}) == {2: 4, 3: 6}[order]
    return {result.point for result in results if result.status.failed}


def bent_at(xp, x, where):
    """The cosine, with a slope that is 1 too large where chosen."""
    import jax

    return xp.cos(x) + xp.where(where, x - jax.lax.stop_gradient(x), 0.0)


def test_a_compiled_second_derivative_that_is_wrong_at_one_point_fails_there():
    assert higher_order_failures(lambda xp, x: bent_at(xp, x, x == 0.5)) == {"half"}


def test_a_second_derivative_that_is_wrong_only_compiled_is_no_failure():
    import jax

    def derivative(xp, x):
        compiling = isinstance(jax.numpy.zeros(()) + 1, jax.core.Tracer)
        return bent_at(xp, x, (x == 0.5) & compiling)

    assert not higher_order_failures(derivative)


def test_higher_derivatives_of_a_rule_that_does_not_compile_run_eagerly():
    def derivative(xp, x):
        return bent_at(xp, x, (x == 0.5) & bool(xp.all(x < 1e9)))

    assert higher_order_failures(derivative, order=2) == {"half"}
