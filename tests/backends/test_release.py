import pytest

torch = pytest.importorskip("torch")

from ruletest.backends.torch._nodes import released  # noqa: E402


@pytest.mark.parametrize("tracked", [None, "input", "closure", "cotangent"])
def test_a_graph_is_kept_only_if_it_leads_to_the_callers_tensors(tracked):
    x, scale, w = (torch.full((2,), 2.0, requires_grad=tracked == name) for name in ("input", "closure", "cotangent"))
    marked = x if x.requires_grad else x.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(scale * marked**2, marked, w, create_graph=True)
    result, absent = released([gradient, None], [x], [marked])
    assert result.tolist() == [16.0, 16.0]
    assert result.requires_grad == (tracked is not None)
    assert absent is None
