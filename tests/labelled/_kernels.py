"""Right kernels that run on a CPU and round as GPU kernels do, and faults to plant in them.

A builder takes a dtype and returns `(fn, reference, args)`.
"""

import torch
import torch.nn.functional as F

KERNELS = {}


def kernel(*dtypes):
    def register(build):
        KERNELS[build.__name__] = build, dtypes
        return build

    return register


def normal(dtype, *shape, scale=1.0):
    return (scale * torch.randn(shape)).to(dtype).requires_grad_()


def fused(dtype, body):
    """As a GPU kernel behaves: opaque, first order, one dtype, float32 inside, and results rounded once."""

    def run(args):
        wide = [a.detach().float().requires_grad_() if a.is_floating_point() else a for a in args]
        with torch.enable_grad():
            return wide, body(*wide)

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            if any(a.is_floating_point() and a.dtype != dtype for a in args):
                raise TypeError(f"this kernel takes only {dtype}")
            ctx.save_for_backward(*args)
            return run(args)[1].detach().to(dtype, copy=True)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, cotangent):
            wide, y = run(ctx.saved_tensors)
            found = iter(torch.autograd.grad(y, [a for a in wide if a.requires_grad], cotangent.float()))
            return tuple(next(found).to(dtype) if a.requires_grad else None for a in wide)

    return Kernel.apply


def operand(x, dtype):
    """Rounded for a tensor core, which also rounds its gradient. float32 stands for TF32, which keeps ten bits."""

    def narrow(t):
        if dtype != torch.float32:
            return t.to(dtype).float()
        return ((t.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    class Round(torch.autograd.Function):
        forward = staticmethod(lambda ctx, t: narrow(t))
        backward = staticmethod(lambda ctx, g: narrow(g))

    return Round.apply(x)


@kernel("bfloat16", "float16", "float32")
def rms_norm(d):
    def plain(x, w):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w

    return fused(d, plain), plain, (normal(d, 37, 200), normal(d, 200))


@kernel("bfloat16", "float16")
def swiglu(d):
    def plain(a, b):
        return F.silu(a) * b

    return fused(d, plain), plain, (normal(d, 37, 200), normal(d, 37, 200))


@kernel("bfloat16", "float16", "float32")
def attention(d):
    def plain(q, k, v, narrow=lambda t: t):
        scores = (narrow(q) @ narrow(k).mT / 8).masked_fill(torch.ones(100, 100, dtype=torch.bool).triu(1), -torch.inf)
        return narrow(scores.softmax(-1)) @ narrow(v)

    return fused(d, lambda *a: plain(*a, lambda t: operand(t, d))), plain, tuple(normal(d, 2, 100, 64) for _ in "qkv")


@kernel("bfloat16")
def linear_cross_entropy(d):
    def body(x, w, target):
        return F.cross_entropy(operand(x @ w.T, d), target)

    args = normal(d, 64, 128), normal(d, 1000, 128, scale=0.1), torch.randint(1000, (64,))
    return fused(d, body), lambda x, w, target: F.cross_entropy(x @ w.T, target), args


@kernel("float32")
def tf32_layer(d):
    return (
        fused(d, lambda x, w: (operand(x, d) @ operand(w, d)).tanh()),
        lambda x, w: (x @ w).tanh(),
        (normal(d, 48, 64), normal(d, 64, 32, scale=0.1)),
    )


@kernel("bfloat16")
def builtin_attention(d):
    def plain(q, k, v):
        return (q @ k.mT / 8).softmax(-1) @ v

    return F.scaled_dot_product_attention, plain, tuple(normal(d, 2, 2, 100, 64) for _ in "qkv")


def _on_rows(change):
    def apply(gradient):
        rows = gradient.reshape(-1, gradient.shape[-1]).clone()
        change(rows)
        return rows.view(gradient.shape)

    return apply


def _typical_row(rows):
    return rows.float().norm(dim=1).argsort()[len(rows) * 3 // 4]


# Each changes the gradient of the first argument.
FAULTS = {
    "1% too large": lambda gradient: gradient * 1.01,
    "one row 10% off": _on_rows(lambda rows: rows[_typical_row(rows)].mul_(1.1)),
    "last 3 columns halved": _on_rows(lambda rows: rows[:, -3:].mul_(0.5)),
}


def planted(fn, fault):
    class Plant(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return fault(gradient)

    return lambda x, *rest: fn(Plant.apply(x), *rest)
