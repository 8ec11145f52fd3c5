"""Faults in the neural-network functions of torch 2.13, each against a closed form or mpmath and without ruletest."""

import math

import mpmath
import pytest

from ._proofs import proves
from ._torch import assert_right, assert_wrong, forward, release, reverse, tensor, torch

F = torch.nn.functional
pytestmark = release


def row(t):
    return torch.stack([t, tensor(-0.4), tensor(1.1)])


def standardised(t):
    mean = (t - 0.4 + 1.1) / 3
    return (t - mean) / mpmath.sqrt(sum((x - mean) ** 2 for x in (t, -0.4, 1.1)) / 3 + 1e-5)


NORMS = {
    "layer_norm": lambda t: F.layer_norm(row(t), (3,))[0],
    "batch_norm": lambda t: F.batch_norm(row(t)[:, None], None, None, training=True)[0, 0],
    "instance_norm": lambda t: F.instance_norm(row(t)[None, None])[0, 0, 0],
}


@proves("layer_norm", "batch_norm", "instance_norm")
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("outer", [forward, reverse])
def test_second_derivative_of_a_norm_over_forward_mode(name, outer):
    true = mpmath.diff(standardised, 0.6, 2)
    assert_right(reverse(reverse(NORMS[name])), 0.6, true)
    assert_wrong(outer(forward(NORMS[name])), 0.6, true)


@proves("layer_norm", "batch_norm", "instance_norm")
@pytest.mark.parametrize("name", NORMS)
def test_third_derivative_of_a_norm(name):
    assert_wrong(reverse(reverse(reverse(NORMS[name]))), 0.6, mpmath.diff(standardised, 0.6, 3))


@proves("batch_norm_inference")
def test_batch_norm_gradient_with_a_strided_weight():
    def normalised(t):
        weight = tensor([2.0, 7.0, 3.0, 7.0])[::2]
        return F.batch_norm(t * tensor([[1.0, 1.0]] * 2), tensor([0.0, 0.0]), tensor([1.0, 1.0]), weight, eps=1e-12)

    def second_channel(t):
        return (normalised(t) * tensor([[0.0, 1.0], [0.0, 0.0]])).sum()

    assert_right(second_channel, 1.0, 3)
    assert_wrong(reverse(second_channel), 1.0, 3)


@proves("weight_norm")
def test_weight_norm_second_derivative():
    def first(t):
        return torch._weight_norm(row(t)[None], tensor([[1.0]]), 0)[0, 0]

    def true(order):
        return mpmath.diff(lambda t: t / mpmath.sqrt(t * t + 0.4**2 + 1.1**2), 0.6, order)

    assert_right(reverse(first), 0.6, true(1))
    assert_wrong(reverse(reverse(first)), 0.6, true(2))


@proves("renorm")
def test_renorm_second_derivative_at_a_zero_row():
    """A row shorter than the limit is left as it is."""
    assert_wrong(reverse(reverse(lambda t: torch.renorm(t.reshape(1, 1), 2, 0, 1.0).sum() ** 2)), 0.0, 2)


@proves("ctc_loss")
def test_ctc_loss_gradient():
    """With one time step and one label, the loss is minus that label's log-probability."""

    def loss(t):
        return F.ctc_loss(torch.stack([tensor(math.log(0.5)), t])[None], torch.tensor([1]), (1,), (1,))

    assert_right(loss, math.log(0.5), math.log(2))
    assert_wrong(lambda t: torch.autograd.functional.jacobian(loss, t), math.log(0.5), -1)


@proves("binary_cross_entropy")
def test_binary_cross_entropy_slope_at_a_certain_prediction():
    assert_wrong(reverse(lambda p: F.binary_cross_entropy(p, tensor(0.0))), 0.0, 1)


@proves("binary_cross_entropy", "log_loss")
def test_binary_cross_entropy_curvature_near_an_end():
    assert_wrong(reverse(reverse(lambda p: F.binary_cross_entropy(p, tensor(1.0)))), 1e-9, 1e18)


@proves("soft_margin_loss")
def test_soft_margin_loss_overflows():
    assert_wrong(lambda x: F.soft_margin_loss(x, tensor(1.0)), -1000.0, 1000)


@proves("gaussian_nll_loss")
def test_gaussian_nll_loss_slope_in_a_clamped_variance():
    def loss(variance):
        return F.gaussian_nll_loss(tensor([0.0]), tensor([0.0]), variance[None], eps=0.5)

    assert loss(tensor(0.1)) == loss(tensor(0.2))
    assert_wrong(reverse(loss), 0.1, 0)


@proves("cdist")
def test_cdist_pullback_under_vmap():
    """The distances from a to 0 and to 3 are a and 3 - a."""
    distances = torch.func.jacrev(lambda a: torch.cdist(a.reshape(1, 1), tensor([[0.0], [3.0]]))[0])
    assert_wrong(lambda a: distances(a)[1], 1.0, -1)


def short_cosine(t):
    """2 t, for |t| < 0.5."""
    return F.cosine_similarity(t[None], tensor([1.0]), 0, 0.5)


@proves("cosine_similarity")
def test_cosine_similarity_gradient_of_a_short_vector():
    assert_right(short_cosine, 0.1, 0.2)
    assert_wrong(reverse(short_cosine), 0.1, 2)


@proves("cosine_similarity")
def test_cosine_similarity_second_derivative_at_zero():
    assert_wrong(reverse(forward(short_cosine)), 0.0, 0)


@proves("soft_shrink", "hard_shrink")
@pytest.mark.parametrize("shrink", [F.softshrink, F.hardshrink])
@pytest.mark.parametrize("mode", [forward, reverse])
def test_shrinkage_by_nothing_is_the_identity(shrink, mode):
    assert_wrong(mode(lambda x: shrink(x, 0.0)), 0.0, 1)


@proves("mish")
def test_mish_second_derivative_far_out():
    assert_wrong(reverse(reverse(F.mish)), 1000.0, 0)


@proves("gelu_tanh")
def test_gelu_tanh_third_derivative_far_out():
    assert_wrong(reverse(reverse(reverse(lambda x: F.gelu(x, approximate="tanh")))), 40.0, 0)
