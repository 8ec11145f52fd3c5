"""`precision` and `higher-order`: a broken rule fails each, and its mended twin passes."""

import numpy as np
import pytest

from ruletest import Level, array, spec
from ruletest._spec.running import run_item

MODES = pytest.mark.parametrize(("mode", "kind"), [("forward", "jvp"), ("reverse", "vjp")])
LARGE = np.linspace(-3, 100, 9).reshape(3, 3)  # exp overflows at 89 in float32


def only(*engines):
    return pytest.mark.parametrize("on", engines, indirect=True)


@pytest.mark.slow
@MODES
def test_precision_with_an_overflow(on, mode, kind):
    xp = on.xp

    def softplus(logistic):
        return on.rule(lambda x: xp.logaddexp(x, 0 * x), **{kind: lambda x, seed: logistic(x) * seed})

    naive, x = softplus(lambda x: xp.exp(x) / (1 + xp.exp(x))), on.array(LARGE, "float32")
    on.passes(softplus(lambda x: 1 / (1 + xp.exp(-x))), "precision", x)
    on.passes(naive, mode, on.array(LARGE))
    assert "in float32 nan" in on.fails(naive, mode, x)
    reason = on.fails(naive, "precision", x, mode=mode)
    assert "[2, 2], for a random" in reason and "in float32 nan" in reason and "Look for an overflow" in reason


def test_precision_with_a_cancellation_in_the_value(on):
    x = on.array(np.linspace(1e-9, 2e-9, 9).reshape(3, 3), "float32")
    on.passes(on.xp.expm1, "precision", x)
    assert "out[" in on.fails(lambda x: on.xp.exp(x) - 1, "precision", x)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float16", 0.1), ("bfloat16", 0.5)])
def test_precision_with_a_branch_that_only_the_narrow_dtype_takes(on, dtype, error):
    if (on.name, dtype) == ("numpy", "bfloat16"):
        pytest.skip("NumPy has no bfloat16")

    def rule(factor):
        return on.rule(on.xp.sin, vjp=lambda x, g: (1 if x.dtype == on.xp.float64 else factor) * on.xp.cos(x) * g)

    on.passes(rule(1), "precision", on.array(dtype=dtype))
    assert f"in {dtype}" in on.fails(rule(1 + error), "precision", on.array(dtype=dtype))


def test_precision_never_narrows_what_the_caller_passed(on):
    assert "the arguments are float64" in on.skips(on.xp.sin, "precision")


@only("numpy", "torch")
@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.01, "fail")])
def test_precision_in_the_dtypes_that_a_spec_lists(on, factor, status):
    @spec(a=array("n"), dtypes=("float32",))
    def square(xp, a):
        return a * a

    square.derivative(lambda xp, a: (factor if a.dtype == xp.float32 else 1.0) * 2 * a)
    options = {"level": Level.STANDARD, "seed": 0, "is_known": lambda _: True, "checks": ["precision"]}
    results = run_item(square, on.name, "rule", **options)
    assert {str(result.status) for result in results if result.dtype == "float32"} == {status}


def sine(on, through):
    """The first derivative is right whatever `through` does to the graph."""

    def formula(x, seed):
        x, seed = through(x, seed)
        return on.xp.cos(x) * seed

    return on.rule(on.xp.sin, jvp=formula, vjp=formula)


@pytest.mark.parametrize("cut", ["x", "cotangent(out)"])
@pytest.mark.slow
def test_higher_order_with_a_cut_graph(on, cut):
    stop = on.xp.stop_gradient
    rule = sine(on, lambda x, g: (stop(x), g) if cut == "x" else (x, stop(g)))
    on.passes(rule, "reverse")
    reason = on.fails(rule, "higher-order")
    assert f"/ d {cut}[" in reason and "second derivative is silently wrong" in reason
    assert "once_differentiable" in reason and "order=1" in reason
    assert "order=1" in on.skips(rule, "higher-order", order=1)


@pytest.mark.slow
def test_higher_order_to_one_part_in_a_million(on):
    on.passes(sine(on, lambda x, g: (x, g)), "higher-order")
    on.fails(sine(on, lambda x, g: (x + 1e-6 * (x - on.xp.stop_gradient(x)), g)), "higher-order")


@pytest.mark.slow
def test_higher_order_differentiates_the_jvp_at_the_deep_level(on):
    xp = on.xp
    rule = on.rule(xp.sin, jvp=lambda x, t: xp.cos(xp.stop_gradient(x)) * t, vjp=lambda x, g: xp.cos(x) * g)
    on.passes(rule, "higher-order")
    assert "d tangent(out)[" in on.fails(rule, "higher-order", mode="reverse-over-forward", level="deep", order=2)


def test_higher_order_is_skipped_where_the_rule_refuses(on):
    rule = on.rule(on.xp.sin, vjp=lambda x, g: on.xp.on_host(np.cos)(x) * g)
    on.passes(rule, "reverse")
    assert on.skips(rule, "higher-order")


def test_higher_order_does_not_repeat_a_first_order_failure(on):
    results = on.examine(on.rule(on.xp.sin, vjp=lambda x, g: x * g), ["reverse", "higher-order"])
    assert [str(result.status) for result in results] == ["fail", "skipped"]
    assert "first derivative in reverse mode is wrong" in results[1].reason
