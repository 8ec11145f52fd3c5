"""From a spec to its results: subjects, special points, merging and shrinking."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from ruletest import Level, Spec, Status, array, spec
from ruletest._spec.running import points, subjects
from ruletest.domains import choice, fixed, positive_definite, symmetric


def failures(results):
    return [result for result in results if result.status.failed]


def passed(results):
    return {result.check for result in results if result.status is Status.PASS}


def square(slope=lambda x: 2 * x, **options):
    made = spec(name="square", x=array(), **options)(lambda x: x * x)
    made.derivative(slope)
    return made


def wrong_at_zero(xp, x):
    return xp.where(x == 0, 1.0, 2 * x)


@pytest.mark.slow
def test_the_specs_of_the_manual_pass(run):
    page = (Path(__file__).parents[2] / "docs" / "specs.md").read_text(encoding="utf-8")
    namespace = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, namespace)
    specs = [value for value in namespace.values() if isinstance(value, Spec)]
    assert len(specs) > 5
    for made in specs:
        item = ("numpy", "rule") if "rule" in subjects(made, "numpy") else ("torch", "native")
        results = run(made, *item, level=Level.STANDARD)
        assert not failures(results), made.name
        assert "reverse" in passed(results), made.name


def test_subjects():
    assert [subjects(square(), name) for name in ("numpy", "jax")] == [("rule",), ("rule", "native")]
    bound = square(native={"numpy": "numpy:square", "jax": None})
    assert [subjects(bound, name) for name in ("numpy", "jax")] == [("rule", "native"), ("rule",)]
    assert subjects(square(native=False), "torch") == ("rule",)
    assert subjects(spec(name="bare", x=array())(lambda x: x), "numpy") == ("native",)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_one_part_in_a_million_is_one_fault_shrunk_to_one_entry(run, backend):
    assert not failures(run(square(), backend))
    found = failures(run(square(lambda x: 2.000002 * x), backend))
    assert [(result.check, result.point, result.input) for result in found] == [
        ("forward", "", "x = [1.0]"),
        ("reverse", "", "x = [1.0]"),
    ]
    assert found[0].count == 3  # It fails at each random example, and is then spared the special points.


def test_shrinking_keeps_what_the_fault_needs(run):
    @spec(a=array("m n"), mode=choice("right", "wrong"))
    def copy(a, mode):
        return 1 * a

    copy.vjp(lambda xp, x, dy: xp.flip(dy, axis=1) if x.mode == "wrong" else dy)
    assert [result.input for result in failures(run(copy))] == ["a = [[1.0, 1.0]], mode = 'wrong'"]


def test_a_strategy_is_shrunk_by_hypothesis(run):
    made = spec(name="f", x=array(""), n=st.integers(0, 40))(lambda x, n: 2 * x)
    made.vjp(lambda x, dy: dy * (3 if x.n >= 3 else 2))
    assert [result.input for result in failures(run(made))] == ["x = 1.0, n = 3"]


def test_a_known_failure_is_not_shrunk(run):
    found = failures(run(square(lambda x: 3 * x), is_known=lambda result: True))
    assert found[0].input.count(",") == 11


@pytest.mark.medium
def test_results_depend_on_the_seed_alone(run):
    once, again, other = (run(square(lambda x: 3 * x), seed=seed, is_known=bool) for seed in (1, 1, 2))
    assert once == again != other


def test_a_fault_at_a_special_point_is_named_after_it(run):
    found = failures(run(square(wrong_at_zero), checks=["reverse"]))
    assert [(result.point, result.example, result.input) for result in found] == [("zero", "special zero", "x = [0.0]")]
    assert "zero" in points(square(), "numpy", "rule", Level.QUICK, light=False)


@pytest.mark.medium
def test_declining_skips_the_rule_but_not_the_binding(run):
    faulty = square(wrong_at_zero)
    made = square(wrong_at_zero, native={"numpy": lambda xp, x: faulty(xp, x)})
    made.decline(when=lambda x: x == 0, reason="it divides by x")
    results = run(made)
    assert not failures(results)
    assert {(r.status, r.point) for r in results if "it divides by x" in r.reason} == {(Status.SKIPPED, "zero")}
    assert {result.point for result in failures(run(made, subject="native"))} == {"zero"}
    made.kink("zero", reason="say so", checks=["forward"])
    assert {result.check for result in failures(run(made, subject="native"))} == {"reverse"}


def test_a_point_where_the_function_is_not_finite_or_raises_is_skipped(run):
    inverse = spec(name="inverse", a=array("n n"))(lambda xp, a: xp.linalg.inv(a))
    inverse.jvp(lambda y, dx: -y @ dx.a @ y)
    reciprocal = spec(name="reciprocal", x=array())(lambda x: 1 / x)
    reciprocal.derivative(lambda y: -y * y)
    for made, reason in ((inverse, "not defined"), (reciprocal, "not finite")):
        results = run(made)
        assert {result.status for result in results} == {Status.PASS, Status.SKIPPED}
        assert any(reason in result.reason for result in results)


def test_a_primal_that_raises_everywhere_is_a_failure_and_not_a_mistake_in_dimensions(run):
    made = spec(name="f", x=array("m n"))(lambda x: {}["missing"])
    made.derivative(lambda: 1)
    assert {result.status for result in failures(run(made))} == {Status.FAIL}


def test_a_binding_must_have_the_value_of_the_primal(run):
    assert not failures(run(square(native={"torch": "torch:square"}), "torch", "native"))
    assert failures(run(square(native={"torch": "torch:exp"}), "torch", "native"))[0].check == "primal"


def test_a_binding_may_return_its_own_kind_of_tuple(run):
    @spec(a=positive_definite(separated=True), native={"torch": lambda torch, a: torch.linalg.eigh(a)})
    def eigh(xp, a):
        return tuple(xp.linalg.eigh(a))

    eigh.gauge(lambda y: (y[0], y[1] * y[1]))
    results = run(eigh, "torch", "native")
    assert not failures(results)
    assert passed(results) == {"primal", "forward", "reverse"}


def test_a_gauge_hides_a_sign_and_nothing_else(run):
    def signed(slope):
        made = spec(name="f", x=array("n", "(0, inf)"), native={"numpy": lambda xp, x: -x * x})(lambda x: x * x)
        made.derivative(lambda x: slope * x)
        made.gauge(lambda xp, y: xp.abs(y))
        return made

    assert not failures(run(signed(2), subject="native"))
    assert failures(run(signed(-2)))


def test_a_rule_need_only_be_right_in_the_tangent_space(run):
    def corner(domain):
        made = spec(name="f", a=domain)(lambda xp, a: xp.sum(xp.tril(a, k=-1)))
        made.vjp(lambda xp, x, dy: dy * xp.triu(xp.ones_like(x.a), k=1))
        return made

    assert not failures(run(corner(symmetric())))
    assert failures(run(corner(array("n n"))))


def test_chunks_are_skipped_where_a_loop_would_meet_itself(run):
    made = spec(name="f", x=array("n"))(lambda x: 2 * x)
    made.jvp(chunked=True)(lambda dx: 2 * dx.x)
    made.vjp(lambda dy: 2 * dy)
    results = run(made, level=Level.STANDARD, checks=["chunks"])
    assert {r.status for r in results if r.mode == "forward"} == {Status.PASS}
    assert {r.status for r in results if r.mode == "reverse"} == {Status.SKIPPED}


@dataclass
class Model:
    w: np.ndarray
    scale: np.ndarray


@pytest.mark.parametrize(
    ("extra", "path"),
    [({"p": {"bias": 1}}, "p.bias"), ({"p": {"scale": 1}}, "p.scale"), ({"t": 1}, "t, which"), ({}, None)],
)
def test_a_cotangent_for_a_field_that_has_none_fails_with_its_path(run, extra, path):
    made = spec(name="f", p=Model(array("n"), fixed(array("n"))), t=fixed(array("n")))(lambda p, t: p.w * p.scale + t)

    @made.vjp
    def _(x, dy):
        fields = {"w": dy * x.p.scale, **dict.fromkeys(extra.get("p", ()), dy)}
        return {"p": fields, "t": dy if "t" in extra else None}

    found = failures(run(made))
    assert [(result.check, result.status, path in result.reason) for result in found] == (
        [("primal", Status.FAIL, True), ("reverse", Status.FAIL, True)] if path else []
    )


@pytest.mark.parametrize("copies", [True, False])
def test_a_structure_statement_sees_a_copy_that_is_none(run, copies):
    made = spec(name="copy", value=[array("n"), array("n")])(lambda value: list(value) if copies else value)
    made.linear(lambda dy: dy)
    made.structure(lambda x, y: "the copy is its argument" if y is x.value else None)
    found = failures(run(made, level=Level.STANDARD, checks=["primal", "graph"]))
    assert bool(found) != copies
    assert all("the copy is its argument" in result.reason for result in found)
