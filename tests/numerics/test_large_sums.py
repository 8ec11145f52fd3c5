"""Among many sums a few cancel by chance. They must not cost a right rule the slow path, nor hide a wrong one."""

import pytest

import ruletest

torch = pytest.importorskip("torch")


def arrays(*shapes):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True) for shape in shapes)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.matmul, [(200, 200), (200, 200)]),
        (lambda x, w, b: torch.nn.functional.layer_norm(x, w.shape, w, b), [(200, 200), (200,), (200,)]),
    ],
    ids=["matmul", "layer norm"],
)
def test_a_right_rule_takes_few_calls(function, shapes):
    assert ruletest.check(function, arrays(*shapes), level="quick").evaluations <= 32


@pytest.mark.medium
def test_a_small_error_in_the_tangent_of_the_smallest_sum_is_caught():
    a, b = arrays((200, 200), (200, 200))
    smallest = (a @ b).abs() == (a @ b).abs().min()

    def faulty(a, b):
        y = a @ b
        return y + 1e-5 * smallest * (y - y.detach())

    with pytest.raises(AssertionError, match="forward"):
        ruletest.check(faulty, (a, b), level="quick", only="forward")
