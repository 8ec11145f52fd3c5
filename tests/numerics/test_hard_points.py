"""Points at which plain finite differences go wrong. At each a right rule passes, and one that is 5% off fails."""

import numpy as np
import pytest
from scipy import special

import ruletest

X = np.array([0.7, -1.3, 2.1, 0.4])
RNG = np.random.default_rng(0)


def single(x):
    return np.asarray(x, np.float32)


def guarded_sinc(x):
    return np.where(np.abs(x) < 1e-8, 1.0, np.sin(x) / np.where(x == 0, 1.0, x))


def least_magnitude_slope(x):
    least = np.abs(x) == np.abs(x).min()
    return np.where(x < 0, -1, 1) * least / least.sum()


CASES = {
    "tiny entries": (np.log, lambda x: 1 / x, 1e-30 * np.abs(X)),
    "huge entries": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 1e30 * np.abs(X)),
    "a wide range": (np.log, lambda x: 1 / x, np.array([1e-12, 0.7, 1e9])),
    "the edge of the domain": (np.arcsin, lambda x: (1 - x * x) ** -0.5, np.array([0.3, 1 - 1e-9])),
    "an infinite slope": (np.sqrt, lambda x: 0.5 / np.sqrt(x), np.array([0.0, 2.0])),
    "a large offset": (lambda x: 1e9 + np.sin(x), np.cos, X),
    "fast oscillation": (lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x), X),
    "a ripple": (lambda x: x + 1e-7 * np.sin(1e7 * x), lambda x: 1 + np.cos(1e7 * x), X),
    "float32 inside": (lambda x: np.tanh(single(x)).astype(float), lambda x: np.cosh(x) ** -2, X),
    "saturation": (np.tanh, lambda x: 1 - np.tanh(x) ** 2, np.array([0.3, 17.0, 400.0])),
    "a guard": (guarded_sinc, lambda x: -special.spherical_jn(1, x), np.array([0.0, 0.9])),
    "kinks": (np.abs, np.sign, np.array([0.0, -1.3, 0.0, 2.0])),
    "a jump": (lambda x: np.floor(x) + x, np.ones_like, np.array([1.0, 0.4])),
    "a tie": (np.max, lambda x: (x == x.max()) / np.sum(x == x.max()), np.array([2.0, 2.0, 1.0])),
    "a hidden kink": (np.median, lambda x: 1.0 * (np.arange(3) == np.argsort(x)[1]), np.ones(3)),
    "kinks in a tie": (lambda x: np.abs(x).min(), least_magnitude_slope, np.zeros(4)),
    "a cone": (np.linalg.norm, lambda x: x / max(np.linalg.norm(x), 1e-300), np.zeros(3)),
    "masked outputs": (lambda x: np.where(X > 0, x * x, -np.inf), lambda x: 2 * x * (X > 0), X),
    "a long sum": (lambda x: np.sum(np.sin(x)), np.cos, RNG.standard_normal(50_000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_right_rule_passes_and_a_wrong_one_fails(case):
    fn, slope, x = CASES[case]
    for seed in range(3):
        ruletest.check(fn, (x,), grad=slope, level="quick", seed=seed)
        assert ruletest.examine(fn, (x,), grad=lambda x: 1.05 * slope(x), level="quick", seed=seed).verdict == "fail"


@pytest.mark.parametrize("seed", range(6))
def test_rounding_that_both_sides_of_a_stationary_point_share_is_no_evidence(seed):
    a = np.array([-0.4958469773876961, 1.659343071063653])

    def lengths(b):
        return np.sqrt((a @ a + 1e-12) * (b @ b + 1e-12))

    def gradient(b):
        return (a @ b * b / (b @ b + 1e-12) - a) / lengths(b)

    report = ruletest.examine(lambda b: 1 - a @ b / lengths(b), (a.copy(),), grad=gradient, level="quick", seed=seed)
    assert report.verdict != "fail"


@pytest.mark.parametrize(
    ("decimals", "slope", "verdict"), [(0, 0, "pass"), (0, 1, "fail"), (4, 0, "pass"), (7, 0, "fail"), (7, 1, "pass")]
)
def test_coarse_stairs_are_meant_and_fine_ones_are_rounding(decimals, slope, verdict):
    for seed in range(12):
        x = np.random.default_rng(seed).standard_normal(4)
        options = {"grad": lambda x: np.full_like(x, slope), "level": "quick", "seed": seed}
        assert ruletest.examine(lambda x: np.round(x, decimals), (x,), **options).verdict == verdict


@pytest.mark.parametrize("count", [3e5, 3e6, 1e9, 1e13])
def test_stairs_through_the_whole_numbers_are_meant_however_fine(count):
    for seed in range(6):
        x = np.random.default_rng(seed).standard_normal(4)
        for slope, verdict in ((0, "pass"), (count / 2, "fail")):
            options = {"grad": lambda x, slope=slope: np.full_like(x, slope), "level": "quick", "seed": seed}
            assert ruletest.examine(lambda x: np.floor(count * x), (x,), **options).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-7, 1e-9, 1e-12])
@pytest.mark.parametrize(
    ("f", "slope"),
    [(np.log, lambda t: 1 / t), (np.tanh, lambda t: np.cosh(t) ** -2), (np.arctan, lambda t: 1 / (1 + t * t))],
)
def test_stairs_of_a_function_that_flattens_far_within_the_longest_steps(f, slope, size):
    def cancelled(x):
        return (1 + 1e-9 * f(x / size)) - 1

    for seed in range(4):
        x = size * np.random.default_rng(seed).uniform(0.3, 0.7, 1)
        for factor, verdict in ((1, "pass"), (2, "fail")):
            options = {"grad": lambda x, c=factor: c * 1e-9 * slope(x / size) / size, "level": "quick", "seed": seed}
            assert ruletest.examine(cancelled, (x,), **options).verdict == verdict


@pytest.mark.medium
@pytest.mark.parametrize("sizes", [[1e-4], [1e-4, 1.3, 40, 11, -1e-4]])
def test_stairs_that_are_wide_beside_a_tiny_entry_are_meant(sizes):
    for seed in range(12):
        x = sizes * np.random.default_rng(seed).uniform(1, 2, len(sizes))
        for slope, verdict in ((0, "pass"), (1e7, "fail")):
            options = {"grad": lambda x, slope=slope: np.full_like(x, slope), "level": "quick", "seed": seed}
            found = ruletest.examine(lambda x: 0.7 * np.floor(0.9 / x), (x,), **options).verdict
            assert found == verdict or (found == "inconclusive" and len(sizes) > 1)


def test_a_part_of_a_complex_result_may_be_lost_beside_the_other():
    def exp_of_log(z):  # the angle is wrapped, and so rounded as pi is
        w = np.log(1e17 + z)
        return np.exp(w.real + 1j * ((w.imag + np.pi) - np.pi))

    assert ruletest.examine(exp_of_log, (X + 0.5j,), jvp=lambda z, dz: dz, level="quick").verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_a_slope_that_rounding_hides_is_not_verified(mode):
    report = ruletest.examine(lambda x: 1e20 + np.sin(x), (X,), **{mode: lambda x, seed: 5 * seed}, level="quick")
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_a_rule_that_is_noisy_beside_the_point_is_not_excused_as_an_oscillation(mode):
    def rule(x, seed):
        rounding = 100 * ((1 + x) - 1 - x) / np.where(x == 0, 1.0, x)  # This is zero in exact arithmetic.
        return seed * np.where(x == 0, 1.0, rounding - np.sin(x))

    reports = (ruletest.examine(np.cos, (np.zeros(3),), **{mode: rule}, seed=seed) for seed in range(4))
    assert {report.verdict for report in reports} == {"fail"}


@pytest.mark.medium
def test_one_wrong_entry_is_named_in_evaluations_that_barely_grow_with_size():
    counts = []
    for size in (2**8, 2**16):
        x, wrong = RNG.random(size), size // 3
        report = ruletest.examine(np.sin, (x,), grad=lambda x, i=wrong: np.cos(x) * (np.arange(x.size) != i))
        assert f"d out[{wrong}] / d x[{wrong}]" in str(report)
        counts.append(report.evaluations)
    assert counts[1] <= counts[0] + 4 * 8


KINK_BESIDE = {
    "in the same entry": (lambda x: np.array([x[0], 50 * abs(x[0]) + x[1]]), lambda x: [50 * np.sign(x[0]), 1, 0]),
    "in other entries": (lambda x: np.array([x[0], 50 * x[1:].max()]), lambda x: 50 * np.eye(3)[1 + x[1:].argmax()]),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", KINK_BESIDE)
def test_a_kink_in_one_output_does_not_excuse_the_gradient_of_another(case, seed):
    fn, kinked_row = KINK_BESIDE[case]

    def verdict(at_zero):
        def vjp(x, dy):
            return dy @ np.array([[1 if x[0] else at_zero, 0, 0], kinked_row(x)])

        return ruletest.examine(fn, (np.zeros(3),), vjp=vjp, level="quick", seed=seed).verdict

    assert (verdict(1), verdict(0.5)) == ("pass", "fail")
