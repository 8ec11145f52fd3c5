"""Faults in the scans and scatters of torch 2.13, each against a closed form and without ruletest."""

import pytest

from ._proofs import proves
from ._torch import assert_right, assert_wrong, forward, release, reverse, tensor, torch

pytestmark = release


def after(first, t):
    return torch.stack([tensor(first), t])


@proves("cumulative_logsumexp")
def test_logcumsumexp_in_forward_mode_before_a_far_larger_entry():
    def first(t):  # t
        return torch.logcumsumexp(after(100, t).flip(0), 0)[0]

    assert_right(reverse(first), 0, true=1)
    assert_wrong(forward(first), 0, true=1)


@proves("cumulative_logsumexp")
def test_logcumsumexp_third_derivative():
    assert_wrong(reverse(reverse(reverse(lambda t: torch.logcumsumexp(after(0, t), 0)[1]))), 0, true=0)  # softplus


@proves("cumulative_prod")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_cumprod_over_forward_mode_at_zero(outer):
    assert_wrong(outer(forward(lambda t: torch.cumprod(t.expand(2), 0)[1])), 0, true=2)  # t^2


@proves("scatter_prod")
def test_scatter_product_in_forward_mode_with_a_repeated_index():
    def product(t):  # 6 t
        return tensor([2]).scatter_reduce(0, torch.tensor([0, 0]), after(3, t), "prod")[0]

    assert_right(reverse(product), 5, true=6)
    assert_wrong(forward(product), 5, true=6)


@proves("scatter_max", "scatter_min", "index_max")
@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("method", ["scatter_reduce", "index_reduce"])
@pytest.mark.parametrize("reduction", ["amax", "amin"])
def test_an_excluded_entry_counts_as_a_tie(method, reduction):
    def extreme(t):  # t
        return getattr(tensor([1]), method)(0, torch.tensor([0]), t[None], reduction, include_self=False)[0]

    assert_wrong(reverse(extreme), 1, true=1)


@proves("corrcoef")
def test_corrcoef_curvature_where_the_rows_are_proportional():
    def curvature(scale):  # a constant over scale^2
        def correlation(t):
            row = tensor([0.3, -1.1, 0.8, 2.3])
            return torch.corrcoef(torch.stack([row, scale * row + t * tensor([0, 1, 0, 0])]))[0, 1]

        return reverse(reverse(correlation))(tensor(0)).item()

    found = [curvature(1 + k / 100) for k in range(100)]  # which of them rounds up depends on the machine
    assert min(found) < -0.01
    assert 0 in found


@proves("vector_norm")
def test_curvature_of_a_norm_of_order_two_and_a_half_in_an_entry_of_zero():
    assert_wrong(reverse(reverse(lambda t: torch.linalg.vector_norm(after(1, t), 2.5))), 0, true=0)  # 1 + |t|^2.5 / 2.5
