"""Lesser faults and limits that benchmarks/operators.py meets in torch, each without ruletest."""

import math

import pytest

torch = pytest.importorskip("torch")
F, reverse = torch.nn.functional, torch.func.grad
pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith(("2.13.", "2.14.")), reason="tried on torch 2.13 and 2.14"
)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def backward(f):
    """Reverse mode that keeps no graph, for which some operators have another formula."""
    return lambda t: torch.autograd.grad(f(t.requires_grad_()), t)[0]


def assert_wrong(f, at, true):
    assert f(tensor(at)).item() != pytest.approx(true, rel=1e-3, abs=0 if true else 1e-3)


def assert_right(f, at, true):
    assert f(tensor(at)).item() == pytest.approx(true)


def group_statistics(t):
    """The mean t / 2 and the reciprocal deviation 2 / t of [t, 0]."""
    _, mean, scale = torch.native_group_norm(t * tensor([[[1, 0]]]), None, None, 1, 1, 2, 1, 0.0)
    return mean[0, 0], scale[0, 0]


@pytest.mark.skipif(torch.__version__ >= "2.14.1", reason="It is mended in torch 2.14.1.")
def test_native_group_norm_gradient_of_its_statistics():
    assert_wrong(backward(lambda t: t + group_statistics(t)[0]), 2, true=1.5)


def test_native_group_norm_tangent_of_its_scale_for_a_zero_tangent():
    x = 1e9 + tensor([[[0.3, 1.1, 2.6], [0.7, 1.9, 2.2], [0.1, 0.2, 1.7]]])
    tangent = torch.func.jvp(lambda x: torch.native_group_norm(x, None, None, 1, 3, 3, 3, 0.0)[2], (x,), (0 * x,))[1]
    assert tangent.abs().max() > 1e-3


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_unpool_gradient_with_a_repeated_index(rank):
    """Only one of two equal entries is written, so the sum is t."""
    shape, unpool = (1,) * (rank + 1) + (2,), getattr(F, f"max_unpool{rank}d")

    def total(t):
        return unpool(t.expand(shape), torch.zeros(shape, dtype=torch.long), 1).sum()

    assert_right(total, 3, true=3)
    assert_wrong(backward(total), 3, true=1)


def test_normal_has_a_gradient_of_zero_in_its_mean():
    def sample(t):
        return torch.normal(t, tensor(0))  # t

    assert_right(sample, 3, true=3)
    assert_wrong(backward(sample), 3, true=1)


def chunked_loss(t):
    """log(1 + exp(t))"""
    options = torch.nn.LinearCrossEntropyOptions(allow_retain_graph=True, batch_chunk_size=2)
    return F.linear_cross_entropy(t.reshape(1, 1), tensor([[0], [1]]), torch.tensor([0]), options=options)


def test_chunked_linear_cross_entropy_second_derivative():
    def slope(t):
        return t + torch.autograd.grad(chunked_loss(t), t, create_graph=True)[0]

    assert_right(chunked_loss, 0, true=math.log(2))
    assert_wrong(backward(slope), 0, true=1.25)


def test_chunked_linear_cross_entropy_gradient_under_vmap():
    assert_wrong(backward(lambda t: t + torch.vmap(chunked_loss)(t[None]).sum()), 0, true=1.5)


def test_logaddexp_curvature_beside_a_masked_entry():
    assert_wrong(reverse(reverse(lambda t: torch.logaddexp(t - math.inf, t))), 0, true=0)  # t


def test_logcumsumexp_rounds_the_logarithm_of_its_cotangent_beside_a_large_entry():
    x, cotangent = torch.tensor([1e4], requires_grad=True), torch.tensor([0.67])
    (gradient,) = torch.autograd.grad(torch.logcumsumexp(x, 0), x, cotangent)  # of the identity
    assert gradient.item() != pytest.approx(0.67, rel=1e-5)


def test_matrix_exp_of_a_large_cotangent():
    size, corner = 1e24, tensor([[1, 0], [0, 0]])
    gradient = reverse(lambda t: size * torch.linalg.matrix_exp((1 + t) * corner)[0, 0])
    assert_wrong(lambda t: gradient(t) / size, 0, true=math.e)
