"""Ties between arguments, triangles that are not read, and points a few roundings beside a special one."""

from importlib import import_module

import numpy as np
import pytest

from ruletest import Level, array, spec
from ruletest._spec.running import Item
from ruletest.domains import positive_definite, triangular

ROUNDING = np.finfo(float).eps


def at(drawn, point):
    return [example.values for example in drawn if example.point == point]


def statuses(made, point, backend="numpy", subject="rule"):
    item = Item(made, backend, subject, Level.DEEP, seed=0)
    with item.backend.session(wide=True):
        trials = [trial for trial in item.trials() if trial.example.point == point]
        return {str(result.status) for trial in trials for result in item.results(trial) if result.check == "reverse"}


def test_arguments_of_different_shapes_share_a_row_and_their_extremes(examples):
    drawn = at(examples(a=array("m d"), b=array("n d")), "shared")
    assert any(np.array_equal(v["a"][0], v["b"][0]) and not np.isin(v["a"][1:], v["b"]).any() for v in drawn)
    assert any((v["a"] == v["b"].max()).all() for v in drawn) and any((v["b"] == v["a"].min()).all() for v in drawn)


def test_ties_and_near_points_stay_in_the_domains(examples):
    drawn = examples(a=array("n", "[0, 1]"), b=array("n", "(0, inf)"))
    assert not at(drawn, "opposite") and at(examples(a=array("n"), b=array("n")), "opposite")
    assert all(((v.values["a"] >= 0) & (v.values["a"] <= 1) & (v.values["b"] > 0)).all() for v in drawn)
    assert all(((v["a"] > 0) & (v["a"] <= 4 * ROUNDING)).all() for v in at(drawn, "near-zero"))
    (near,) = at(drawn, "near-equal")
    assert (near["a"] != near["b"]).all() and np.allclose(near["a"], near["b"], rtol=4 * ROUNDING, atol=0)


def test_a_near_identity_is_still_symmetric(examples):
    (near,) = at(examples(a=positive_definite()), "near-identity")
    assert np.array_equal(near["a"], near["a"].T) and 0 < abs(near["a"] - np.eye(3)).max() <= 4 * ROUNDING


@pytest.mark.parametrize(("reach", "status"), [(0, "fail"), (1e-5, "pass")])
def test_a_formula_that_cancels_beside_its_special_case(reach, status):
    @spec(x=array("n"))
    def exprel(xp, x):
        return xp.where(x == 0, 1.0, xp.expm1(x) / x)

    exprel.derivative(lambda xp, x, y: xp.where(abs(x) <= reach, 0.5 + x / 3, (xp.exp(x) - y) / x))
    assert statuses(exprel, "zero") == {"pass"} and statuses(exprel, "near-zero") == {status}


@pytest.mark.medium
@pytest.mark.parametrize(("module", "name"), [("least_squares", "pinv"), ("resampling", "map_coordinates")])
def test_rounding_or_a_kink_beside_a_point_is_no_fault(module, name):
    assert statuses(getattr(import_module(f"ruletest.specs.{module}"), name), "near-identity") == {"pass"}


def test_what_is_declined_at_a_point_is_declined_beside_it():
    made = spec(x=array("n"), name="exprel")(lambda xp, x: xp.where(x == 0, 1.0, xp.expm1(x) / x))
    made.derivative(lambda xp, x, y: (xp.exp(x) - y) / x)
    made.decline(when=lambda x: x == 0, reason="the formula divides by x")
    assert statuses(made, "near-zero") == {"skipped"}


@pytest.mark.parametrize(("kind", "status"), [("right", "pass"), ("wrong", "fail"), ("reads it all", "skipped")])
def test_the_slope_in_a_triangle_that_is_not_read_is_zero(kind, status):
    torch = pytest.importorskip("torch")

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return (a if kind == "reads it all" else a.tril()) ** 2

        @staticmethod
        def backward(ctx, g):
            return 2 * g * (ctx.saved_tensors[0].tril() if kind == "right" else ctx.saved_tensors[0])

    made = spec(a=triangular(), name="square", native={"torch": Square.apply})(lambda a: a * a)
    assert statuses(made, "ignored", "torch", "native") == {status}
