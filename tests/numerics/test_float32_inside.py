"""Float64 functions that compute in float32 inside, at points where the rounding does not show."""

import numpy as np
import pytest

import ruletest


def attention(query, key, value, factor=1.0):
    """With the softmax in float32, as mixed-precision code has it, and a gradient `factor` times the true one."""
    scores = query @ key.T
    scores = factor * scores + (1 - factor) * scores.detach()
    return scores.float().softmax(-1).double() @ value


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["equal keys", "saturated", "ordinary"])
@pytest.mark.slow
def test_a_softmax_in_float32_inside(kind, seed):
    torch = pytest.importorskip("torch")
    query, key, value = np.random.default_rng(seed).standard_normal((3, 3, 4))
    if kind == "equal keys":
        key = np.ones_like(key)
    elif kind == "saturated":
        query, key = np.abs(query) + 1, np.abs(key) * 0.1 + np.array([[2.0], [0.0], [-1.0]])
    args = tuple(torch.tensor(x, requires_grad=True) for x in (query, key, value))
    assert ruletest.examine(attention, args, level="quick", seed=seed).verdict != "fail"
    if kind != "saturated":
        assert ruletest.examine(attention, args, {"factor": 1.01}, level="quick", seed=seed).verdict == "fail"


def cancelling(kind, seed):
    query, key, value = np.random.default_rng(seed).standard_normal((3, 3, 4))
    if kind == "equal values":
        value = np.ones_like(value)
    elif kind == "all equal":
        query = key = value = np.full_like(value, 0.5)
    elif kind == "wide":
        key = 20 * key
    return query, key, value


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["equal values", "all equal", "wide"])
@pytest.mark.slow
def test_a_derivative_that_is_only_the_rounding_of_its_terms_does_not_fail(kind, seed):
    torch = pytest.importorskip("torch")
    args = tuple(torch.tensor(x, requires_grad=True) for x in cancelling(kind, seed))
    report = ruletest.examine(attention, args, seed=seed)
    assert report.verdict != "fail", report
    assert "skipped" not in {result.status for result in report.results if result.check == "higher-order"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "error, verdicts", [(0.5, {"fail"}), (4e-3, {"fail"}), (2e-3, {"fail", "inconclusive"}), (2e-4, {"inconclusive"})]
)
def test_a_rule_that_is_wrong_only_at_the_point_never_passes(error, verdicts, seed):
    """The terms are 1/3, so 2e-3 is at the waiver's edge, which the cotangent's weight moves from 0.4% to 0.8%."""

    def softmax(x):
        weights = np.exp(x.astype(np.float32))
        return (weights / weights.sum()).astype(np.float64)

    def vjp(x, seed):
        return softmax(x) * (seed - seed @ softmax(x)) + error * seed * (np.ptp(x) < 0.1)

    assert ruletest.examine(softmax, (np.array([0.3, 1.0, -0.6]),), vjp=vjp, level="quick").verdict == "pass"
    assert ruletest.examine(softmax, (np.full(3, 0.7),), vjp=vjp, level="quick", seed=seed).verdict in verdicts


@pytest.mark.parametrize("leak, verdict", [(0.0, "pass"), (1e-3, "fail")])
def test_a_tangent_that_is_the_rounding_of_a_zero(leak, verdict):
    """The softmax of one score is 1, and its tangent is the difference of a number and its rounded copy."""

    def jvp(score, value, dscore, dvalue):
        return dvalue + value * (0.37 * dscore - (0.37 * dscore).astype(np.float32) + leak * dscore)

    args = tuple(np.random.default_rng(0).standard_normal((2, 5)))
    report = ruletest.examine(lambda score, value: value + 0 * score, args, jvp=jvp, level="quick")
    assert report.verdict == verdict, report
    assert "swapped" not in str(report)
