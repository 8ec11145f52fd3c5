"""The numbers in a failure are entries of the derivative, and no random direction scales them."""

import math

import pytest

import ruletest

torch = pytest.importorskip("torch")


class Cube(torch.autograd.Function):
    """The second derivative lacks the half of 6 x that passes through the detached factor."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return 3 * x * x.detach() * dy


def failures(fn, values, **options):
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    report = ruletest.examine(fn, (x,), only=["higher-order"], **options)
    return [result.evidence for result in report.results if result.status == "fail"]


def test_a_second_derivative_is_shown_as_itself():
    values = [0.5, 2.0, -1.5, 3.0, 0.7]
    evidence = failures(Cube.apply, values)[0]
    index = next(i for i in range(len(values)) if evidence.where.endswith(f"for cotangent(out)[{i}] = 1"))
    assert (evidence.got, evidence.expected) == pytest.approx((3 * values[index], 6 * values[index]))


@pytest.mark.medium
@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="a fault of torch 2.13")
def test_a_nan_is_shown_beside_the_true_entry_and_not_beside_a_zero():
    expected = [evidence.expected for evidence in failures(torch.sinc, [1.3, 0.4, 0.0, -0.7])]
    assert expected and expected == pytest.approx([-(math.pi**2) / 3] * len(expected), rel=1e-4)


@pytest.mark.slow
def test_a_third_derivative_is_shown_as_itself():
    def quartic(x):
        """This is x**4 to second order, and its third derivative is 0 where it should be 24 x."""
        at = x.detach()
        return at**4 + 4 * at**3 * (x - at) + 6 * at**2 * (x - at) ** 2

    evidence = failures(quartic, [0.5, 2.0], order=3)[0]
    assert evidence.got == 0 and evidence.where.count("= 1") == 2
    assert evidence.expected in (pytest.approx(12), pytest.approx(48))
