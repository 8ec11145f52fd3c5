"""Each entry and each output is judged on its own scale, and many leaves cost no more calls than one."""

import numpy as np
import pytest

import ruletest

MODES = pytest.mark.parametrize("mode", ["jvp", "vjp"])


def verdict(fn, jacobian, x, mode, **options):
    rule = {"jvp": lambda x, v: jacobian(x) @ v, "vjp": lambda x, w: w @ jacobian(x)}[mode]
    return ruletest.examine(fn, (x,), level="quick", **{mode: rule}, **options).verdict


@MODES
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1)])
def test_a_smooth_function_of_entries_that_differ_in_size_has_no_kink(signs, mode):
    def jacobian(x):
        return np.array([signs]) * [-2 * x[1] / x[0] ** 3, x[0] ** -2]

    found = verdict(lambda x: x[1:] / x[0] ** 2, jacobian, np.array([0.04, 3.0]), mode)
    assert found == ("pass" if signs == (1, 1) else "fail")


@MODES
@pytest.mark.parametrize("size", [3, 90])
@pytest.mark.parametrize("wrong", [None, 0, 1, 2])
def test_a_small_output_beside_a_large_one(wrong, size, mode):
    rng = np.random.default_rng(size)
    units, weights = np.resize([1e9, 1.0, 1e-9], size), rng.standard_normal((size, size)) / size**0.5
    factors = np.where(np.arange(size) == wrong, 1.01, 1.0)

    def jacobian(x):
        return (factors * units * np.cos(weights @ x))[:, None] * weights

    found = verdict(lambda x: units * np.sin(weights @ x), jacobian, rng.uniform(0.5, 2, size), mode)
    assert found == ("pass" if wrong is None else "fail")


@pytest.mark.slow
@MODES
@pytest.mark.parametrize("factor", [1.0, -1.0, 0.0])
@pytest.mark.parametrize(
    ("fn", "slope", "x"),
    [
        (np.exp, np.exp, np.linspace(-20, 20, 20_000)),
        (np.square, lambda x: 2 * x, np.geomspace(1e-9, 1, 20_000)),
        (lambda x: np.sin(1 + x), lambda x: np.cos(1 + x), np.geomspace(1e-18, 1, 20_000)),
    ],
    ids=["small slopes", "small entries", "entries that are lost beside 1"],
)
def test_a_block_that_is_small_beside_the_rest(fn, slope, x, factor, mode):
    factors = np.where(np.arange(x.size) < 500, factor, 1.0)
    report = ruletest.examine(fn, (x,), level="quick", **{mode: lambda x, v: factors * slope(x) * v})
    assert report.verdict == ("pass" if factor == 1 else "fail"), report
    assert " 1 is wrong" not in str(report)


@MODES
def test_what_rounding_takes_from_a_term_has_no_slope(mode):
    x = np.array([3e-8, 3.8e6])
    assert verdict(lambda x: x[:1] - ((x[0] + x[1]) - x[1]) + 1e-8, lambda x: np.zeros((1, 2)), x, mode) != "fail"


@MODES
def test_a_value_that_is_whole_only_for_being_huge_has_its_slope(mode):
    x = np.array([0.1, 97103356.3])
    assert verdict(np.square, lambda x: np.diag([2 * x[0], 0]), x, mode) == "fail"


def test_no_step_leaves_the_domain_where_short_ones_decide():
    seen = []

    def entropy(p):
        seen.append(p.copy())
        return -(p * np.log(p) + (1 - p) * np.log1p(-p)).sum()

    ruletest.check(entropy, (np.array([1e-5, 0.1, 0.6, 0.95]),), grad=lambda p: np.log1p(-p) - np.log(p), order=1)
    assert np.min(seen) > 0 and np.max(seen) < 1


def transformer(layers, activation, factor):
    """One small vector in the middle has a gradient that is `factor` times the true one."""
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            options = {"dropout": 0.0, "batch_first": True, "activation": activation}
            self.layers = torch.nn.ModuleList(
                torch.nn.TransformerEncoderLayer(16, 2, 32, **options) for _ in range(layers)
            )
            self.shift = torch.nn.Parameter(torch.ones(16))

        def forward(self, x):
            for depth, layer in enumerate(self.layers):
                x = layer(x) + 1e-3 * (depth == 0) * (factor * self.shift + (1 - factor) * self.shift.detach())
            return x

    torch.manual_seed(0)
    return Model(), (torch.randn(2, 8, 16),)


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_many_leaves_cost_no_more_calls_than_few(activation):
    report = ruletest.check(*transformer(8, activation, 1.0), level="quick")
    assert len(report.differentiated) == 97
    assert report.evaluations <= 24


@pytest.mark.medium
def test_a_wrong_small_leaf_among_many_is_named():
    report = ruletest.examine(*transformer(2, "relu", 1.01), level="quick")
    assert report.verdict == "fail" and "/ d self.shift[" in str(report)


@MODES
def test_a_slope_where_there_is_none_fails_beside_a_huge_input(mode):
    x = np.array([2e11, 0.5])
    assert verdict(lambda x: np.sin(x[1:]), lambda x: np.array([[1e-9, np.cos(x[1])]]), x, mode) == "fail"


@MODES
@pytest.mark.parametrize(("factor", "expected"), [(1.0, "pass"), (1.01, "fail")])
def test_a_term_that_short_steps_lose_beside_a_large_input(factor, expected, mode):
    def jacobian(x):
        sine, shared = np.sin(x.sum()), -(x[1] ** 2) * np.cos(x.sum()) / np.sin(x.sum()) ** 2
        return np.array([[shared, factor * (shared + 2 * x[1] / sine)]])

    x = np.array([68310.37533085445, 5.614606479710446e-07])
    assert verdict(lambda x: x[1:] ** 2 / np.sin(x.sum()), jacobian, x, mode) == expected


@MODES
def test_a_slope_of_a_few_thousand_roundings_is_held_to_a_hundredth(mode):
    def jacobian(x):
        return np.array([[1.0], [1.01 * np.exp(-x[0])]])

    assert verdict(lambda x: np.array([x[0], 1 - np.exp(-x[0])]), jacobian, np.array([24.5]), mode) == "fail"


@MODES
def test_a_ripple_below_the_rounding_of_the_value_is_not_held_against_the_rule(mode):
    def jacobian(x):
        return np.diag(1 + 2 * np.cos(x * x) / x - 2 * np.sin(x * x) / x**3)

    assert verdict(lambda x: x + np.sin(x * x) / (x * x), jacobian, np.array([255110.0498978125]), mode) == "pass"


@MODES
def test_a_term_that_is_wholly_below_the_rounding_of_the_value(mode):
    def jacobian(x):
        return np.array([[-3 * x[0] ** 2, np.cos(x[1])]])

    assert verdict(lambda x: np.sin(x[1:]) - x[0] ** 3, jacobian, np.array([1781995.01, 7830869.12]), mode) == "pass"


@pytest.mark.parametrize(("error", "expected"), [(1e-11, "pass"), (1e-5, "fail")])
def test_one_part_of_a_complex_slope_has_the_scale_of_the_whole(error, expected):
    """The real part of the slope is 1e-9, and an approximate primal leaves a hundredth of that in it."""
    report = ruletest.examine(
        lambda x: (1e-9 + error + 1j) * x, (np.array([2.0, 3.0]),), jvp=lambda x, v: (1e-9 + 1j) * v
    )
    assert report.verdict == expected, report
