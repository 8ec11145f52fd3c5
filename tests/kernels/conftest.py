"""A stand-in for a GPU kernel, into which a test can plant a fault."""

import pytest
import torch


@pytest.fixture
def normal():
    generator = torch.Generator().manual_seed(0)

    def normal(*shape, dtype=torch.bfloat16, scale=1.0):
        return (scale * torch.randn(shape, generator=generator)).to(dtype).requires_grad_()

    return normal


@pytest.fixture
def fused():
    """It refuses other dtypes, computes in float32, and rounds once. `fault` edits the float32 gradients in place."""

    def fused(body, dtype=torch.bfloat16, fault=lambda *gradients: None):
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *args):
                assert all(x.dtype == dtype for x in args)
                ctx.save_for_backward(*args)
                return body(*(x.float() for x in args)).to(dtype)

            @staticmethod
            @torch.autograd.function.once_differentiable
            def backward(ctx, cotangent):
                wide = [x.detach().float().requires_grad_() for x in ctx.saved_tensors]
                with torch.enable_grad():
                    gradients = [g.clone() for g in torch.autograd.grad(body(*wide), wide, cotangent.float())]
                fault(*gradients)
                return tuple(g.to(dtype) for g in gradients)

        return Fused.apply

    return fused
