"""Declaring in-place specs, deriving them, and the subjects that they yield."""

import numpy as np
import pytest

import ruletest
from ruletest import Level, SpecError, Status, array, inplace, spec
from ruletest._backend.registry import load
from ruletest._function.effort import LIGHT_COMPILING
from ruletest._spec.running import run_item
from ruletest._spec.schedule import Schedule
from ruletest.domains import choice, fixed, indices
from ruletest.inplace import output, scratch, updated
from ruletest.specs import inplace_arrays, inplace_factorisations
from ruletest.specs.factorisations import qr

SHIPPED = {
    name: value
    for module in (inplace_arrays, inplace_factorisations)
    for name, value in vars(module).items()
    if isinstance(value, inplace.InPlaceSpec)
}
MEMORY_CHECKS = ("mutation", "restore", "accumulate")


def passed(results):
    assert not [result for result in results if result.status not in (Status.PASS, Status.SKIPPED)]
    return {result.check for result in results if result.status is Status.PASS}


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_rule_keeps_the_contract(examine, name):
    """The suite's own run has every example and engine."""
    assert passed(examine(SHIPPED[name], load("numpy"), *MEMORY_CHECKS)) == set(MEMORY_CHECKS)


@pytest.mark.parametrize("name", ["axpy", "qr_into"])
@pytest.mark.parametrize("backend", ["torch", "jax"], indirect=True)
def test_an_engines_own_ad_runs_the_programs_unless_each_is_a_compilation(backend, examine, name):
    results = examine(SHIPPED[name], backend, "primal", "reverse", *MEMORY_CHECKS, subject="native")
    programs = {"restore", "accumulate"} if backend.name == "torch" else set()
    assert passed(results) == {"primal", "mutation", "reverse", *programs}


@pytest.mark.parametrize(("slope", "status"), [(2, Status.PASS), (3, Status.FAIL)])
@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_a_function_with_mark_dirty_is_a_native_subject(backend, examine, slope, status):
    import torch

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, gradient):
            return slope * gradient

    @inplace.spec(x=updated(array()), returns="x", native={"torch": Double.apply})
    def double(x):
        x[...] *= 2
        return x

    assert [result.status for result in examine(double, backend, "reverse", subject="native")] == [status]


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_writes_that_torch_cannot_follow_are_no_failure(backend, examine):
    @inplace.spec(x=updated(array()))
    def sine(xp, x):
        x[...] = xp.sin(x[...])

    (result,) = examine(sine, backend, "reverse", subject="native")
    assert result.status is Status.SKIPPED
    assert "cannot follow the primal's own writes" in result.reason


def test_a_pure_spec_skips_the_memory_checks_with_a_reason(examine):
    results = examine(qr, load("numpy"), "restore", "accumulate")
    assert [(result.status, bool(result.reason)) for result in results] == [(Status.SKIPPED, True)] * 2


def test_a_check_that_could_not_fail_is_skipped(examine):
    @inplace.spec(x=scratch(array("n")))
    def leaves_it_alone(x):
        return 2 * x[...]

    leaves_it_alone.vjp(lambda memory, dy: memory.x.accumulate(2 * dy))
    assert passed(examine(leaves_it_alone, load("numpy"), "reverse", "restore", "accumulate")) == {"reverse"}


def test_special_points_are_spent_on_what_is_read():
    trials = Schedule(SHIPPED["matmul_into"]._definition, Level.STANDARD, LIGHT_COMPILING, 0).trials()
    names = {trial.example.name for trial in trials}
    assert "special zero in a" in names
    assert "special zero in out" not in names


@pytest.mark.medium
def test_derive_keeps_options_constraints_and_what_is_fixed():
    @spec(x=array("m"), index=indices("n", into="m"), w=fixed(array("n")), power=choice(1, 3), sizes="m > n")
    def picked_log(xp, x, index, w, *, power=1):
        return w * xp.log(xp.take(x, index)) ** power

    picked_log.transform(lambda x: {"x": np.abs(x) + 1.5})

    @picked_log.vjp
    def _(xp, x, dy):
        picked = xp.take(x.x, x.index)
        slope = x.w * x.power * xp.log(picked) ** (x.power - 1) / picked
        return {"x": xp.scatter_add(xp.zeros_like(x.x), x.index, dy * slope)}

    derived = inplace.derive(picked_log, into="out")
    assert derived.name == "picked_log_into"
    assert passed(run_item(derived, "numpy", "rule", level=Level.STANDARD, seed=0)) >= {"reverse", *MEMORY_CHECKS}
    out = np.zeros(1)
    assert derived.rule("numpy")(np.array([np.e**2]), np.array([0]), np.ones(1), out, power=3) == pytest.approx(8)
    assert out == 0


def declare(primal=lambda x, y: None, **options):
    return inplace.spec(**{"name": "f", "x": array("n"), "y": updated(array("n")), **options})(primal)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: declare(y=array("n")), "writes to none of its arguments"),
        (lambda: declare(returns="z"), "returns= names 'z'"),
        (lambda: declare(y=scratch(array("n")), returns="y"), "declared undefined"),
        (lambda: declare(pure=qr), "pure= takes 'a', which is not an argument of f"),
        (lambda: declare(pure=lambda x: x), "does not begin with `xp`"),
        (lambda: declare(pure=inplace_arrays.axpy), "which is in-place"),
        (lambda: declare(lambda x, y, clear: None, clear=True), "hidden by memory.clear"),
        (lambda: declare().vjp(lambda cotangent: None), "asks for 'cotangent'"),
        (lambda: declare().linear(lambda dy: None), "work through `memory`"),
        (lambda: declare().save(lambda x: x), "saves in its primal"),
        (lambda: inplace.spec(lambda x: x), "by the arguments' names"),
        (lambda: inplace.derive(np.sin, into="out"), "needs a pure spec"),
        (lambda: inplace.derive(qr, into=("q", "q")), "a name of its own"),
        (lambda: inplace.derive(qr, into=("q", "r"), scratch="b"), "scratch= names 'b'"),
    ],
)
def test_a_mistake_in_a_declaration(make, message):
    with pytest.raises(SpecError, match=message) as caught:
        make()
    assert caught.value.line and caught.value.remedy


def with_pullback(formula, primal=lambda memory, x, y: memory.save(), **options):
    made = declare(primal, **options)
    made.vjp(formula)
    return made


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_pullback(lambda memory: memory.x.restore()), "needs a saved copy of x"),
        (lambda: with_pullback(lambda memory: memory.y.before, lambda x, y: None), "needs a saved copy of y"),
        (lambda: with_pullback(lambda memory: memory.z), "no memory.z"),
        (lambda: with_pullback(lambda memory: memory.y.tangent), "belongs in the jvp"),
        (lambda: with_pullback(lambda memory: None, lambda memory, x, y: memory.clear()), "the primal of f uses"),
        (lambda: with_pullback(lambda memory, dy: memory.x.accumulate(dy)), "is of type NoneType"),
        (lambda: with_pullback(lambda memory: memory.x.accumulate(memory.y.cotangent[:1])), r"has shape \(1,\)"),
        (lambda: with_pullback(lambda memory: {"x": memory.y.cotangent}), "works through memory"),
        (lambda: with_pullback(lambda memory: None, returns="y"), "returned 0 results"),
        (lambda: with_pullback(lambda memory: None, lambda x, y: "done"), "returned a str"),
        (lambda: with_pullback(lambda memory: None, y=output([array("n")])), "y of f is a list"),
        (lambda: with_pullback(lambda memory: None, pure=lambda xp, x: (x, x + 1)), "returns 2 arrays"),
        (lambda: inplace.derive(qr, into="q"), "has 2 results, but into= names 1"),
    ],
)
def test_a_mistake_that_shows_when_the_rule_runs(make, message):
    with pytest.raises(SpecError, match=message) as caught:
        run_item(make(), "numpy", "rule", level=Level.STANDARD, seed=0)
    assert caught.value.line and caught.value.remedy


def test_a_rule_can_opt_out_of_chunks():
    made = with_pullback(lambda memory: memory.restore())
    made.no_chunks("its kernel takes one cotangent")
    pullback = ruletest.engine("numpy").vjp_many(made.rule("numpy"), (np.ones(2), np.ones(2)))[1]
    with pytest.raises(ruletest.Unsupported, match="its kernel takes one cotangent"):
        pullback(np.eye(2))
