"""What a verdict means: the table of exceptions, the waivers, warnings and the budget."""

import io
import itertools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ruletest

X = np.array([0.3, -1.2, 2.1, 0.7])


def rows(report, check):
    return [result for result in report.results if result.check == check]


def raising_from(call, error):
    """A right VJP of sin, which raises from that call on."""
    calls = itertools.count(1)

    def vjp(x, w):
        if next(calls) >= call:
            raise error
        return np.cos(x) * w

    return vjp


def test_an_exception_in_plain_use_is_a_failure():
    [result] = rows(ruletest.examine(np.sin, (X,), vjp=raising_from(1, KeyError("k"))), "reverse")
    assert (result.status, result.raised) == ("fail", "KeyError")


@pytest.mark.parametrize("call", [1, 3, 12])
@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_exhausted_memory_is_an_error_wherever_it_happens(error, call):
    report = ruletest.examine(np.sin, (X,), vjp=raising_from(call, error))
    assert report.verdict == "fail" and {result.status for result in report.failures} == {"error"}


@pytest.mark.parametrize("call", [1, 3, 12])
@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt])
def test_the_caller_s_alarm_goes_to_the_caller(error, call):
    with pytest.raises(error):
        ruletest.examine(np.sin, (X,), vjp=raising_from(call, error()))


@pytest.mark.parametrize(("picky", "verdict"), [("cotangent", "fail"), ("argument", "pass")])
def test_a_rule_may_refuse_a_strided_argument_but_not_a_strided_cotangent(picky, verdict):
    def vjp(x, w):
        assert (w if picky == "cotangent" else x).flags.c_contiguous
        return np.cos(x) * w

    assert ruletest.examine(np.sin, (X,), vjp=vjp, order=1).verdict == verdict


@pytest.mark.parametrize(
    ("shares", "verdict"), [((0.5, 0.5), "pass"), ((1, 0), "pass"), ((1, 1), "fail"), ((0, 0), "fail")]
)
@pytest.mark.parametrize("value", [0.0, 1.5])
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_the_slopes_at_a_tie_add_up(shares, verdict, value, mode):
    def slopes(a, b):
        return np.where(a == b, shares[0], a < b), np.where(a == b, shares[1], b < a)

    rules = {
        "jvp": lambda a, b, u, v: slopes(a, b)[0] * u + slopes(a, b)[1] * v,
        "vjp": lambda a, b, w: tuple(slope * w for slope in slopes(a, b)),
    }
    args = np.array([value, 0.3, 2.0]), np.array([value, 0.9, -1.0])
    report = ruletest.examine(np.minimum, args, level="quick", **{mode: rules[mode]})
    assert report.verdict == verdict, report
    assert verdict == "fail" or any(waiver.startswith("kink") for r in report.results for waiver in r.waivers)


@pytest.mark.parametrize(("at_zero", "verdict"), [(1.0, "pass"), (0.0, "fail")])
def test_a_kink_in_one_entry_covers_no_other(at_zero, verdict):
    def gradient(x):
        return np.array([np.sign(x[0]), np.cos(x[1]) if x[1] else at_zero])

    assert (
        ruletest.examine(lambda x: abs(x[0]) + np.sin(x[1]), (np.zeros(2),), grad=gradient, order=1).verdict == verdict
    )


def test_nan_at_a_kink_is_a_warning_and_with_strict_a_failure():
    options = {"grad": lambda x: x / np.abs(x), "level": "quick"}
    report = ruletest.check(np.abs, (np.array([0.0, 1.0]),), **options)
    assert "NaN" in report.warnings[0] and f"Warning: {report.warnings[0]}" in str(report)
    assert ruletest.examine(np.abs, (np.array([0.0, 1.0]),), strict=True, **options).verdict == "fail"
    assert ruletest.check(np.abs, (X,), strict=True, **options).warnings == ()


@pytest.mark.parametrize(
    ("fn", "waived"),
    [(lambda a: np.tril(a) + np.tril(a, -1).T, True), (lambda a: a * 1.0, False)],
    ids=["ignores a triangle", "reads everything"],
)
def test_only_a_function_of_symmetric_matrices_is_judged_along_symmetric_directions(fn, waived):
    report = ruletest.examine(fn, (np.array([[2.0, 0.5], [0.5, 3.0]]),), vjp=lambda a, w: (w + w.T) / 2)
    assert report.verdict == ("pass" if waived else "fail"), report
    assert any("symmetric" in result.waivers for result in report.results) == waived


@pytest.mark.parametrize("fn", [lambda a: np.tril(a) + np.tril(a, -1).T, lambda a: (a + a.T) / 2])
def test_a_gradient_that_is_not_symmetric_earns_no_waiver(fn):
    """It is right along symmetric directions, but a step along it leaves the symmetric matrices."""
    assert ruletest.examine(fn, (np.array([[2.0, 0.5], [0.5, 3.0]]),), vjp=lambda a, w: w.T).verdict == "fail"


@pytest.mark.parametrize(
    ("error", "verdict", "warned"), [(0, "pass", False), (3e-6, "pass", True), (1e-4, "fail", False)]
)
def test_an_error_that_float32_cannot_show_is_a_warning(error, verdict, warned):
    report = ruletest.examine(np.sin, (X.astype(np.float32),), grad=lambda x: (1 + error) * np.cos(x))
    assert (report.verdict, bool(report.warnings)) == (verdict, warned), report


def test_a_small_complex_entry_with_the_wrong_sign_is_no_mere_warning_in_complex64():
    x = np.array([2e11, 8e-6], np.complex64)
    assert ruletest.examine(np.prod, (x,), jvp=lambda x, v: x[0] * v[1] - x[1] * v[0]).verdict == "fail"


def test_a_small_entry_with_the_wrong_sign_is_no_mere_warning_in_float32():
    x = np.array([2e11, 8e-6], np.float32)
    assert ruletest.examine(np.prod, (x,), grad=lambda x: x[::-1] * np.float32([-1, 1])).verdict == "fail"


SPOILS = {
    "a factor": lambda slope, error, rng: slope * (1 + error),
    "an offset": lambda slope, error, rng: slope + error,
    "one entry": lambda slope, error, rng: slope + error * (np.arange(slope.size) == rng.integers(slope.size)),
    "scatter": lambda slope, error, rng: slope + error * rng.standard_normal(slope.size),
}
FUNCTIONS = {
    "plain": (np.sin, np.float64),
    "float32": (np.sin, np.float32),
    "float16": (np.sin, np.float16),
    "float32 inside": (lambda x: np.sin(x.astype(np.float32)).astype(x.dtype), np.float64),
    "a large offset": (lambda x: 1e10 + np.sin(x), np.float64),
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.slow
def test_a_worse_fault_never_gets_a_milder_status(function, spoil):
    (fn, dtype), severities = FUNCTIONS[function], []
    x = np.random.default_rng(1).standard_normal(20).astype(dtype)
    for error in (0, *10.0 ** np.arange(-8, 4)):

        def slope(x, error=error):
            return SPOILS[spoil](np.cos(x), error, np.random.default_rng(2)).astype(x.dtype)

        report = ruletest.examine(fn, (x,), grad=slope, level="quick")
        severities.append({"pass": bool(report.warnings), "inconclusive": 2, "fail": 3}[report.verdict])
    assert severities == sorted(severities) and (severities[0], severities[-1]) == (0, 3)


@pytest.mark.parametrize("count", [3200, 4000, 12000])
def test_a_sum_that_stalls_in_float16_fails_however_far_off_it_is(count):
    x = np.random.default_rng(0).uniform(0.5, 1, count).astype(np.float16)
    report = ruletest.examine(lambda x: np.asarray(np.cumsum(x)[-1]), (x,), grad=np.ones_like, only="precision")
    assert report.verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("levels", [10, 1e2, 1e3, 1e4, 1e5])
@pytest.mark.parametrize("slope", [0, 1])
def test_the_verdict_on_a_quantiser_does_not_depend_on_the_seed(slope, levels):
    options = {"grad": lambda x: np.full_like(x, slope * levels), "level": "quick"}
    x = np.random.default_rng(0).standard_normal(5)
    verdicts = {
        ruletest.examine(lambda x: np.round(levels * x), (x,), seed=seed, **options).verdict for seed in range(10)
    }
    assert verdicts == {"fail" if slope else "pass"}


def test_a_factor_is_not_named_for_one_number():
    report = ruletest.examine(np.sin, (np.array(0.3),), grad=lambda x: np.cos(x) + 0.123, level="quick")
    assert report.verdict == "fail" and "times" not in str(report)


@pytest.fixture
def slow(monkeypatch):
    """A sine that takes a second of a made-up clock at each call."""
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def sine(x):
        now[0] += 1
        return np.sin(x)

    return sine


def test_the_budget_goes_to_the_first_derivative_and_names_what_it_cut_off(slow):
    report = ruletest.examine(slow, (X,), grad=np.cos, budget=30)
    assert report.verdict == "pass" and report.evaluations <= 32
    assert "budget" in rows(report, "higher-order")[0].reason
    assert "higher-order" in str(report).partition("Undecided:")[2]
    assert ruletest.examine(slow, (X,), grad=lambda x: 2 * np.cos(x), budget=3).verdict == "inconclusive"


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_check_shows_progress_on_a_terminal(slow, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    ruletest.check(slow, (X,), grad=np.cos, level="quick")
    assert ("ruletest sine: reverse" in stream.getvalue()) == terminal


def test_a_pass_says_what_it_covered():
    report = ruletest.check(np.multiply, (X.astype(np.float32), X), vjp=lambda a, b, w: (b * w, a * w), level="quick")
    assert len(report.differentiated) == 2
    assert str(report).endswith(f"Differentiated in {', '.join(report.differentiated)}, in float64 on cpu.")


def test_checks_from_several_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda seed: ruletest.examine(np.sin, (X,), grad=np.cos, seed=seed), range(12)))
    assert warnings.filters == before


def test_a_check_while_jax_traces():
    jax = pytest.importorskip("jax")
    x, verdicts = jax.numpy.asarray(X), []
    jax.jit(lambda y: verdicts.append(ruletest.examine(jax.numpy.sin, (x,), level="quick").verdict))(x)
    assert verdicts == ["pass"]


def test_a_jax_function_without_reverse_mode():
    jax = pytest.importorskip("jax")
    sine = jax.custom_batching.custom_vmap(jax.numpy.sin)
    sine.def_vmap(lambda size, batched, x: (jax.numpy.sin(x), True))
    assert rows(ruletest.check(sine, (jax.numpy.asarray(X),), level="quick"), "reverse")[0].status == "skipped"


@pytest.mark.parametrize(("force", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_backward_must_take_a_lazily_conjugated_cotangent(force, verdict):
    torch = pytest.importorskip("torch")

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, z: 2 * z)
        backward = staticmethod(lambda ctx, g: torch.tensor(2 * g.detach().numpy(force=force)))

    report = ruletest.examine(Double.apply, (torch.tensor(X + 1j, requires_grad=True),), order=1)
    assert report.verdict == verdict, report


@pytest.mark.parametrize("seed", range(6))
def test_tied_maxima_must_share_the_cotangent_on_every_seed(seed):
    x = np.array([[1.0, 3.0, 3.0, 2.0], [0.5, 0.5, 0.5, -1.0], [4.0, 1.0, 2.0, 3.0]])

    def verdict(shared):
        def vjp(x, w):
            top = x == x.max(-1, keepdims=True)
            return w[:, None] * top / (top.sum(-1, keepdims=True) if shared else 1)

        return ruletest.examine(lambda x: x.max(-1), (x,), vjp=vjp, level="quick", seed=seed).verdict

    assert (verdict(True), verdict(False)) == ("pass", "fail")


def test_the_budget_ends_a_call_that_never_returns(monkeypatch):
    monkeypatch.setattr("ruletest._function.runtime.GRACE", 0.1)
    given = np.array([0.3, 0.7])

    def solve(x):
        while not np.array_equal(x, given):
            pass
        return 2 * x

    report = ruletest.examine(solve, (given,), vjp=lambda x, w: 2 * w, budget=0.2)
    assert report.verdict == "inconclusive"
    assert "budget" in str(report)
