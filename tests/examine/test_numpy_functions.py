"""A NumPy function with `grad=`, `vjp=` or `jvp=`."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special

import ruletest

A = np.array([[1.0, 2.0, -0.5, 0.25], [0.5, -1.0, 3.0, 2.0]])


def rolled(x):
    return np.sin(np.roll(x, 1)) * 2


FORMS = {
    "gradient of a scalar": lambda k: (optimize.rosen, {"grad": lambda x: k * optimize.rosen_der(x)}),
    "gradient of a Python float": lambda k: (lambda x: float(x @ x), {"grad": lambda x: k * 2 * x}),
    "gradient as a list": lambda k: (lambda x: x @ x, {"grad": lambda x: [k * 2 * float(t) for t in x]}),
    "elementwise derivative": lambda k: (special.erf, {"grad": lambda x: k * 2 * np.exp(-x * x) / np.sqrt(np.pi)}),
    "Jacobian": lambda k: (lambda x: A @ np.sin(x), {"grad": lambda x: k * A * np.cos(x)}),
    "vjp": lambda k: (rolled, {"vjp": lambda x, g: k * 2 * np.cos(x) * np.roll(g, -1)}),
    "vjp in a tuple": lambda k: (rolled, {"vjp": lambda x, g: (k * 2 * np.cos(x) * np.roll(g, -1),)}),
    "vjp as a closure": lambda k: (rolled, {"vjp": lambda x: lambda g: k * 2 * np.cos(x) * np.roll(g, -1)}),
    "jvp": lambda k: (rolled, {"jvp": lambda x, t: k * 2 * np.roll(np.cos(x) * t, 1)}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.001, "fail")])
def test_each_form_of_rule(x, form, factor, verdict):
    fn, rule = FORMS[form](factor)
    report = ruletest.examine(fn, (x,), **rule)
    assert report.verdict == verdict, report


def test_both_modes_are_held_against_each_other(x, outcomes):
    report = ruletest.check(np.exp, (x,), jvp=lambda x, t: np.exp(x) * t, vjp=lambda x, g: np.exp(x) * g)
    assert [outcomes(report, name) for name in ("forward", "reverse", "adjoint")] == [{"pass"}] * 3


def test_a_mode_without_a_rule_is_skipped_with_the_reason(x, outcomes, reasons):
    report = ruletest.check(np.exp, (x,), grad=np.exp)
    assert outcomes(report, "forward") == {"skipped"}
    assert "no JVP" in reasons(report, "forward")


@pytest.mark.parametrize("pack", [lambda a, b: (a, b), lambda a, b: [a, b], lambda a, b: {"b": b, "a": a}])
def test_several_arguments(x, pack):
    ruletest.check(lambda a, b: a @ b, (A, x), vjp=lambda a, b, g: pack(np.outer(g, b), a.T @ g))


def test_several_results(x):
    ruletest.check(lambda x: (np.sin(x), x.sum()), (x,), vjp=lambda x, g: np.cos(x) * g[0] + g[1])


def test_integer_arguments_are_not_differentiated(x):
    def scatter(x, index, g):
        return np.bincount(index, g, len(x))

    ruletest.check(lambda x, index: x[index], (x, np.array([0, 3, 3])), vjp=scatter)


def test_keyword_arguments_reach_the_function_and_its_rule(x):
    def power(x, *, n=2, scale=1.0):
        return scale * x**n

    options = {"n": 3, "scale": 0.5}
    ruletest.check(power, (x,), options, grad=lambda x, n=2, scale=1.0: scale * n * x ** (n - 1))
    assert ruletest.examine(power, (x,), options, grad=lambda x, **_: 2 * x).verdict == "fail"


@pytest.mark.parametrize(("slope", "verdict"), [(np.cos, "pass"), (np.sin, "fail")])
def test_a_python_float(slope, verdict):
    assert ruletest.examine(np.sin, (0.7,), grad=slope).verdict == verdict


def test_a_python_float_beside_an_array_may_be_an_option(x):
    ruletest.check(lambda x, scale: scale * x * x, (x, 0.5), grad=lambda x, scale: 2 * scale * x)


def test_a_wrong_gradient_for_a_python_float_beside_an_array_fails(x):
    report = ruletest.examine(lambda x, s: s * s * x, (x, 0.7), vjp=lambda x, s, g: (s * s * g, s * (g @ x)))
    assert report.verdict == "fail", report


@pytest.mark.parametrize(("conj", "verdict"), [(np.conj, "pass"), (np.positive, "fail")])
def test_complex_cotangents_follow_the_adjoint_convention(x, conj, verdict):
    z = x + 1j * x[::-1]
    assert ruletest.examine(np.sin, (z,), vjp=lambda z, g: conj(np.cos(z)) * g).verdict == verdict


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.001, "fail")])
def test_narrow_dtypes_are_judged_in_float64(x, dtype, factor, verdict):
    report = ruletest.examine(np.sin, (x.astype(dtype),), jvp=lambda x, t: factor * np.cos(x) * t)
    assert report.verdict == verdict, report


@dataclass
class Affine:
    weight: np.ndarray
    bias: np.ndarray
    label: str = "layer"


Pair = namedtuple("Pair", "weight bias")


@pytest.mark.parametrize("record", [Affine, Pair])
def test_a_record_and_the_path_to_its_wrong_field(x, record):
    def layer(p):
        return p.weight @ x + p.bias

    args = (record(A, np.array([0.5, 1.5])),)
    ruletest.check(layer, args, vjp=lambda p, g: record(np.outer(g, x), g))
    report = ruletest.examine(layer, args, vjp=lambda p, g: record(np.outer(g, x), -g))
    assert "d p.bias[" in report.failures[0].reason


def test_a_dict_that_contains_itself(x):
    p = {"w": x}
    p["self"] = p
    ruletest.check(lambda p: np.sin(p["self"]["w"]), (p,), vjp=lambda p, g: {"w": np.cos(p["w"]) * g})


def test_a_function_without_a_rule_never_passes(x):
    """NumPy has no derivatives, so a pass could only be about ruletest's own."""
    for fn in (np.sin, lambda x: np.asarray(x) ** 2):
        report = ruletest.examine(fn, (x,))
        assert report.verdict == "inconclusive", report
        assert "pass grad=, vjp= or jvp=" in str(report)
