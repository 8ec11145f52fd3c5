"""Derivatives of a function of one number, on torch."""

import pytest

from ._proofs import differs

torch = pytest.importorskip("torch")
release = pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="findings about torch 2.13")


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def forward(f):
    return lambda t: torch.func.jvp(f, (t,), (torch.ones_like(t),))[1]


def reverse(f):
    return torch.func.grad(f)


def backward(f):
    """Reverse mode that keeps no graph, for which some operators have another formula."""
    return lambda t: torch.autograd.grad(f(t.requires_grad_()), t)[0]


def assert_wrong(f, at, true, rel=1e-3):
    assert differs("torch", f(tensor(at)).item(), true, rel)


def assert_right(f, at, true):
    assert f(tensor(at)).item() == pytest.approx(float(true))
