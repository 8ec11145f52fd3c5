"""A fused SwiGLU in Triton, and its test. Run it with pytest; without a GPU, Triton's interpreter runs the kernels."""

import os

import pytest
import torch

import ruletest

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

BLOCK = 1024


@triton.jit
def forward_kernel(a_ptr, b_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(a_ptr + at, at < n).to(tl.float32)
    b = tl.load(b_ptr + at, at < n).to(tl.float32)
    tl.store(y_ptr + at, a * tl.sigmoid(a) * b, at < n)


@triton.jit
def backward_kernel(a_ptr, b_ptr, dy_ptr, da_ptr, db_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(a_ptr + at, at < n).to(tl.float32)
    b = tl.load(b_ptr + at, at < n).to(tl.float32)
    dy = tl.load(dy_ptr + at, at < n).to(tl.float32)
    s = tl.sigmoid(a)
    tl.store(da_ptr + at, dy * b * s * (1 + a * (1 - s)), at < n)
    tl.store(db_ptr + at, dy * a * s, at < n)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        a, b = a.contiguous(), b.contiguous()
        ctx.save_for_backward(a, b)
        y = torch.empty_like(a)
        forward_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, y, a.numel(), BLOCK)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        da, db = torch.empty_like(a), torch.empty_like(b)
        backward_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, dy.contiguous(), da, db, a.numel(), BLOCK)
        return da, db


def plain(a, b):
    return torch.nn.functional.silu(a) * b


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_swiglu(dtype):
    torch.manual_seed(0)
    # 37 rows of 200 leave the last block partly empty.
    a, b = (torch.randn(37, 200, dtype=dtype, device=DEVICE, requires_grad=True) for _ in "ab")
    ruletest.check(SwiGLU.apply, (a, b), reference=plain)
