"""Each option of `examine`."""

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")


def ran(report):
    return {result.check for result in report.results}


def wrong_in_b(a, b, g):
    return b * g, 2 * a * g


@pytest.fixture
def t(x):
    return torch.tensor(x, requires_grad=True)


def test_the_levels(t):
    assert ran(ruletest.check(torch.sin, (t,), level="quick")) == {"primal", "forward", "reverse"}
    assert ran(ruletest.check(torch.sin, (t,))) >= {"layout", "repeat", "precision", "higher-order", "compiled"}
    deep = ruletest.check(torch.sin, (t,), level=ruletest.Level.DEEP, only="higher-order")
    pairs = {f"{outer}-over-{inner}" for outer in ("forward", "reverse") for inner in ("forward", "reverse")}
    assert {r.mode for r in deep.results if r.status == "pass"} >= {*pairs, "reverse-over-reverse-over-reverse"}


def test_the_seed_chooses_the_directions(x):
    def cotangents(seed):
        seen = []
        ruletest.check(
            np.sin, (x,), vjp=lambda x, g: seen.append(g.tolist()) or np.cos(x) * g, seed=seed, level="quick"
        )
        return seen

    assert cotangents(3) == cotangents(3) != cotangents(4)
    assert cotangents(-1) != cotangents(2**70 + 1)


def test_the_same_seed_gives_the_same_report(x):
    first, second = (ruletest.examine(np.sin, (x,), grad=np.sin, seed=5) for _ in range(2))
    assert str(first) == str(second)


@pytest.mark.parametrize(
    ("wrt", "verdict"), [(None, "fail"), (0, "pass"), ("a", "pass"), (["a"], "pass"), (-1, "fail"), ((0, "b"), "fail")]
)
def test_wrt_by_position_or_name(x, wrt, verdict):
    assert ruletest.examine(lambda a, b: a * b, (x, x + 1), vjp=wrong_in_b, wrt=wrt).verdict == verdict


def test_wrt_by_path_and_without_requires_grad(x):
    def half_cut(p):
        return p["live"].sin() * p["cut"].detach()

    p = {"live": torch.tensor(x), "cut": torch.tensor(x + 1)}
    ruletest.check(half_cut, (p,), wrt="p['live']")
    assert ruletest.examine(half_cut, (p,), wrt="p").verdict == "fail"
    assert not p["live"].requires_grad


def test_a_reference_with_the_same_value_and_derivative(t):
    ruletest.check(torch.nn.functional.silu, (t.float(),), reference=lambda x: x * x.sigmoid())


def test_a_reference_with_another_value(t):
    def approximate(x):
        return torch.nn.functional.gelu(x, approximate="tanh")

    report = ruletest.examine(approximate, (t,), reference=torch.nn.functional.gelu)
    assert {failure.check for failure in report.failures} == {"primal"}
    assert "function" in report.failures[0].reason and "reference" in report.failures[0].reason


def straight_through(x, slope=1.0):
    return slope * x + (x.round() - slope * x).detach()


def test_a_straight_through_estimator_fails_unless_its_checks_are_left_out(t):
    assert ruletest.examine(straight_through, (t,)).verdict == "fail"
    report = ruletest.check(straight_through, (t,), skip=["forward", "reverse", "higher-order"])
    assert "linearity" in ran(report) and "reverse" not in ran(report)


def test_skipping_the_first_derivative_is_enough_for_a_surrogate_gradient(t):
    def surrogate(x):
        return x.sigmoid() + ((x > 0).to(x.dtype) - x.sigmoid()).detach()

    ruletest.check(surrogate, (t,), skip=["forward", "reverse"])


def test_a_reference_with_another_derivative(t):
    ruletest.check(straight_through, (t,), reference=straight_through, only="primal")
    report = ruletest.examine(lambda x: straight_through(x, 2.0), (t,), reference=straight_through, only="primal")
    assert report.verdict == "fail"
    assert "rule" in report.failures[0].reason and "reference" in report.failures[0].reason


def test_a_numpy_reference_needs_no_derivative(x):
    ruletest.check(np.expm1, (x,), grad=np.exp, reference=lambda x: np.exp(np.asarray(x)) - 1)


def test_a_reference_that_raises_is_no_pass(x):
    report = ruletest.examine(np.sin, (x,), grad=np.cos, reference=lambda x: 1 / 0)
    assert report.verdict == "fail"
    assert "The reference raises ZeroDivisionError" in str(report)


def test_only_runs_just_those_checks_at_any_level(t):
    assert ran(ruletest.check(torch.sin, (t,), only=["reverse", "higher_order"], level="quick")) == {
        "reverse",
        "higher-order",
    }


def test_choosing_only_checks_that_cannot_run_is_no_pass(x):
    for name in ("forward", "compiled", "restore"):
        assert ruletest.examine(np.sin, (x,), grad=np.sin, only=name).verdict == "inconclusive"


@pytest.mark.parametrize("name", ["forward", "adjoint", "chunks", "higher-order", "compiled"])
def test_require_turns_a_skip_into_a_failure(x, name):
    def slope(x):
        return np.cos(np.asarray(x))

    ruletest.check(np.sin, (x,), grad=slope)
    report = ruletest.examine(np.sin, (x,), grad=slope, require=name)
    assert {failure.check for failure in report.failures} == {name}, report


def test_require_is_met_by_a_rule_that_offers_the_mode(t):
    ruletest.check(torch.sin, (t,), require=["forward", "higher-order"], level="quick")


class Cube(torch.autograd.Function):
    """Right to second order: its third derivative is lost."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        still = x.detach()
        return (3 * still**2 + 6 * still * (x - still)) * g


@pytest.mark.parametrize(("order", "verdict"), [(1, "pass"), (None, "pass"), (2, "pass"), (3, "fail")])
def test_order(t, order, verdict):
    assert ruletest.examine(Cube.apply, (t,), order=order, only=["reverse", "higher-order"]).verdict == verdict


def test_order_reaches_beyond_the_quick_level(t):
    assert "third derivative" in str(ruletest.examine(Cube.apply, (t,), order=3, level="quick"))


@pytest.mark.parametrize(("mutates", "verdict"), [((), "fail"), ("work", "pass"), (1, "pass"), (["x"], "fail")])
def test_mutates(x, mutates, verdict):
    def through_workspace(x, work):
        return 2 * np.sin(x, out=work)

    args = (x, np.zeros(4))
    report = ruletest.examine(through_workspace, args, grad=lambda x, work: 2 * np.cos(x), wrt="x", mutates=mutates)
    assert report.verdict == verdict, report
    assert not args[1].any()


def test_backend_names_the_engine(x):
    pytest.importorskip("jax")
    assert ruletest.check(lambda x: x * x, (x,), backend="jax", level="quick").backend == "jax"


@pytest.mark.parametrize(("slope", "verdict"), [(torch.cos, "pass"), (torch.sin, "fail")])
def test_a_rule_can_be_given_for_an_engine_s_function(t, slope, verdict):
    assert ruletest.examine(torch.sin, (t,), vjp=lambda x, g: slope(x) * g).verdict == verdict
