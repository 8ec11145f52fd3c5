"""Random smooth functions at scales from 1e-9 to 1e9, whose Jacobians are known in closed form."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ruletest
from ruletest._backend import registry
from ruletest._checks import Target
from ruletest._function import Case, Runtime
from ruletest._truth import FiniteDifferences

LAYERS = [
    (np.sin, np.cos),
    (np.tanh, lambda u: np.cosh(u) ** -2),
    (np.arctan, lambda u: 1 / (1 + u * u)),
    (np.arcsinh, lambda u: 1 / np.hypot(1, u)),
    (lambda u: np.exp(-u * u), lambda u: -2 * u * np.exp(-u * u)),
    (lambda u: np.logaddexp(0, u), lambda u: 1 / (1 + np.exp(-u))),
    (lambda u: u + u**3 / 8, lambda u: 1 + 3 * u * u / 8),
]
scales = st.floats(-9, 9).map(lambda exponent: 10.0**exponent)


@st.composite
def compositions(draw):
    """A function, its Jacobian at a point, and the point."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    inner, outer, offset = draw(scales), draw(scales), draw(st.sampled_from([0, 0, 1e3, 1e8]))
    sizes = draw(st.lists(st.sampled_from([1, 2, 5, 40]), min_size=2, max_size=4))
    weights = [rng.standard_normal((m, n)) / n**0.5 for n, m in pairwise(sizes)]
    layers = [(w, *LAYERS[rng.integers(len(LAYERS))]) for w in weights]

    def fn(x):
        u = x / inner
        for w, layer, _ in layers:
            u = layer(w @ u)
        return outer * (u + offset)

    x = inner * rng.standard_normal(sizes[0])
    u, jacobian = x / inner, np.eye(x.size) * outer / inner
    for w, layer, slope in layers:
        u, jacobian = layer(w @ u), slope(w @ u)[:, None] * w @ jacobian
    return fn, jacobian, x, rng


seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@pytest.mark.medium
@seeded
@given(compositions())
def test_the_true_derivative_lies_within_the_error_estimate(composition):
    fn, jacobian, x, _ = composition
    case = Case(registry.load("numpy"), fn, (x,))
    differences = FiniteDifferences(Target.open(case, Runtime(case.backend)).own).differences
    with np.errstate(all="ignore"):
        slope, direction = differences.whole, differences.f.relative
    rounding = 1e-15 * np.abs(jacobian) @ np.abs(direction)
    assert slope.smooth.all()
    assert (np.abs(slope.value - jacobian @ direction) <= slope.error + rounding).all()


@pytest.mark.slow
@seeded
@given(compositions(), st.sampled_from(["forward", "reverse"]), st.sampled_from(["factor", "entry", "everywhere"]))
def test_a_right_rule_passes_and_ten_times_its_resolution_fails(composition, mode, kind):
    fn, jacobian, x, rng = composition

    def examine(spoil):
        if mode == "forward":
            return ruletest.examine(fn, (x,), jvp=lambda x, v: spoil(jacobian @ v), level="quick")
        return ruletest.examine(fn, (x,), vjp=lambda x, w: spoil(w @ jacobian), level="quick")

    right = examine(lambda derivative: derivative)
    assert right.verdict == "pass", right
    size = jacobian.shape[mode == "reverse"]
    pattern = np.eye(size)[rng.integers(size)] if kind == "entry" else rng.choice([-1.0, 1.0], size)
    wrong = examine(lambda d: d + 10 * right.resolution * (d if kind == "factor" else np.abs(d).max() * pattern))
    assert wrong.verdict == "fail", (right, wrong)
