"""PyTorch rules that are right, in narrow dtypes, at extreme scales and beside the edge of the domain."""

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F
from torch.autograd import Function, forward_ad
from torch.autograd.function import once_differentiable

from ._labels import right
from ._torch import leaf, leaves, normal


@right
def affine_layer_norm():
    """The backward recomputes the statistics, so it can be differentiated again."""

    def standardise(x):
        rstd = (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
        return (x - x.mean(-1, keepdim=True)) * rstd, rstd

    class LayerNorm(Function):
        @staticmethod
        def forward(ctx, x, w, b):
            ctx.save_for_backward(x, w)
            return standardise(x)[0] * w + b

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            (z, rstd), dz = standardise(x), g * w
            dx = rstd * (dz - dz.mean(-1, keepdim=True) - z * (dz * z).mean(-1, keepdim=True))
            return dx, (g * z).sum(0), g.sum(0)

    return LayerNorm.apply, leaves(101, (4, 6), (6,), (6,))


@right
def softmax_in_every_mode():
    """Backward, jvp and a hand-written vmap rule."""

    class Softmax(Function):
        @staticmethod
        def forward(x):
            e = (x - x.amax(-1, keepdim=True)).exp()
            return e / e.sum(-1, keepdim=True)

        @staticmethod
        def setup_context(ctx, inputs, p):
            ctx.save_for_backward(p)
            ctx.save_for_forward(p)

        @staticmethod
        def backward(ctx, g):
            (p,) = ctx.saved_tensors
            return p * (g - (g * p).sum(-1, keepdim=True))

        @staticmethod
        def jvp(ctx, t):
            # Forward mode is off inside jvp; left off, a jvp of this jvp would be zero.
            with forward_ad._set_fwd_grad_enabled(True):
                return Softmax.backward(ctx, t)  # the Jacobian is symmetric

        @staticmethod
        def vmap(info, in_dims, x):
            return Softmax.apply(x.movedim(in_dims[0], 0)), 0

    return Softmax.apply, leaves(102, (3, 5))


@right
def float32_rms_norm():
    """Everything is float32."""

    class RMSNorm(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            r = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            z, dz = x * r, g * w
            return r * (dz - z * (dz * z).mean(-1, keepdim=True)), (g * z).sum(0)

    return RMSNorm.apply, leaves(103, (4, 32), (32,), dtype=torch.float32)


@right
def bfloat16_swiglu():
    """Every intermediate is rounded to bfloat16."""

    class SwiGLU(Function):
        @staticmethod
        def forward(ctx, gate, up):
            ctx.save_for_backward(gate, up)
            return gate * gate.sigmoid() * up

        @staticmethod
        def backward(ctx, g):
            gate, up = ctx.saved_tensors
            s = gate.sigmoid()
            return g * up * s * (1 + gate * (1 - s)), g * gate * s

    return SwiGLU.apply, leaves(104, (4, 12), (4, 12), dtype=torch.bfloat16)


@right
def float16_cross_entropy():
    """float16 at both ends, float32 in between."""

    class CrossEntropy(Function):
        @staticmethod
        def forward(ctx, logits, target):
            ctx.save_for_backward(logits, target)
            x = logits.float()
            return (x.logsumexp(-1) - x.gather(1, target[:, None])[:, 0]).to(logits.dtype)

        @staticmethod
        def backward(ctx, g):
            logits, target = ctx.saved_tensors
            miss = logits.float().softmax(-1) - F.one_hot(target, logits.shape[1])
            return (g[:, None] * miss).to(logits.dtype), None

    return CrossEntropy.apply, (*leaves(105, (4, 11), dtype=torch.float16), torch.tensor([3, 10, 0, 3]))


@right
def float32_only_bessel():
    """The SciPy kernel refuses anything but float32."""

    class BesselI0(Function):
        @staticmethod
        def forward(ctx, x):
            if x.dtype != torch.float32:
                raise TypeError("expected float32")
            ctx.save_for_backward(x)
            return torch.from_numpy(scipy.special.i0(x.detach().numpy()))

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return g * torch.from_numpy(scipy.special.i1(ctx.saved_tensors[0].detach().numpy()))

    return BesselI0.apply, leaves(106, (3, 7), dtype=torch.float32)


@right
def dense_layer_float32_inside():
    """Arguments and result are float64, but the arithmetic is float32."""

    class Dense(Function):
        @staticmethod
        def forward(ctx, x, w):
            y = (x.float() @ w.float()).tanh().to(x.dtype)
            ctx.save_for_backward(x, w, y)
            return y

        @staticmethod
        def backward(ctx, g):
            x, w, y = (t.float() for t in ctx.saved_tensors)
            d = g.float() * (1 - y * y)
            return (d @ w.T).to(g.dtype), (x.T @ d).to(g.dtype)

    return Dense.apply, leaves(107, (3, 4), (4, 5))


@right
def direction_of_tiny_vectors():
    """Inputs of size 1e-9 give gradients of size 1e9."""

    class Direction(Function):
        @staticmethod
        def forward(ctx, x):
            y = x / x.norm(dim=-1, keepdim=True)
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, g):
            x, y = ctx.saved_tensors
            return (g - y * (g * y).sum(-1, keepdim=True)) / x.norm(dim=-1, keepdim=True)

    return Direction.apply, (leaf(1e-9 * normal(108, 4, 3)),)


@right
def hypot_of_huge_legs():
    """Inputs of size 1e9, where neighbouring doubles are 1e-7 apart."""

    class Hypot(Function):
        @staticmethod
        def forward(ctx, a, b):
            h = torch.from_numpy(np.hypot(a.detach().numpy(), b.detach().numpy()))
            ctx.save_for_backward(a, b, h)
            return h

        @staticmethod
        def backward(ctx, g):
            a, b, h = ctx.saved_tensors
            return g * a / h, g * b / h

    return Hypot.apply, (leaf(1e9 * normal(109, 6)), leaf(1e9 * normal(110, 6)))


@right
def softplus_on_a_huge_baseline():
    """An offset of 1e10 leaves six digits for the part that varies."""

    class Softplus(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 1e10 + x.exp().log1p()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].sigmoid()

    return Softplus.apply, leaves(111, (7,))


@right
def high_frequency_sine():
    """The period is 6e-6 while the inputs are of order 1."""

    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return (1e6 * x).sin()

        @staticmethod
        def backward(ctx, g):
            return 1e6 * g * (1e6 * ctx.saved_tensors[0]).cos()

    return Sine.apply, leaves(112, (8,))


@right
def entropy_terms_near_zero():
    """Probabilities down to 1e-12 sit beside ordinary ones, and log is undefined below 0."""

    class Entropy(Function):
        @staticmethod
        def forward(ctx, p):
            ctx.save_for_backward(p)
            return -torch.xlogy(p, p)

        @staticmethod
        def backward(ctx, g):
            return -g * (1 + ctx.saved_tensors[0].log())

    return Entropy.apply, (leaf([0.7, 1e-12, 0.2, 3e-8, 0.1]),)


@right
def acos_near_both_ends():
    """Cosines within 1e-9 of 1 and of -1."""

    class Acos(Function):
        @staticmethod
        def forward(ctx, c):
            ctx.save_for_backward(c)
            return c.acos()

        @staticmethod
        def backward(ctx, g):
            (c,) = ctx.saved_tensors
            return -g * ((1 - c) * (1 + c)).rsqrt()

    return Acos.apply, (leaf([1 - 1e-9, 0.3, -1 + 5e-10, -0.8]),)
