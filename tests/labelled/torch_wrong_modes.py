"""PyTorch rules that are wrong in forward mode, in a batch, at second order or for some cotangents."""

import torch
import torch.nn.functional as F
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ._labels import wrong
from ._torch import leaf, leaves, normal


@wrong
def inverse_jvp_commutes_factors():
    """The jvp has -Y Y dA for -Y dA Y; the backward is right."""

    class Inverse(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(a):
            return torch.linalg.inv(a)

        @staticmethod
        def setup_context(ctx, inputs, y):
            ctx.save_for_backward(y)
            ctx.save_for_forward(y)

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            return -y.mT @ g @ y.mT

        @staticmethod
        def jvp(ctx, da):
            (y,) = ctx.saved_tensors
            return -y @ y @ da

    return Inverse.apply, (leaf(normal(17, 3, 3) + 3 * torch.eye(3)),)


@wrong
def cumsum_vmap_unshifted_dim():
    """The vmap rule puts the batch in front but does not shift dim, so it sums along the batch."""

    class Cumsum(Function):
        @staticmethod
        def forward(x, dim):
            return x.cumsum(dim)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.dim = inputs[1]

        @staticmethod
        def backward(ctx, g):
            return g.flip(ctx.dim).cumsum(ctx.dim).flip(ctx.dim), None

        @staticmethod
        def vmap(info, in_dims, x, dim):
            return Cumsum.apply(x.movedim(in_dims[0], 0), dim), 0

    return lambda x: Cumsum.apply(x, 0), leaves(18, (5, 2))


@wrong
def centring_batched_cotangents():
    """Under vmap the backward kernel subtracts the mean of all cotangents together."""

    class CentreBackward(Function):
        @staticmethod
        def forward(g):
            return g - g.mean()

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, h):
            return CentreBackward.apply(h)

        @staticmethod
        def vmap(info, in_dims, g):
            return CentreBackward.apply(g), in_dims[0]

    class Centre(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x - x.mean()

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, g):
            return CentreBackward.apply(g)

    return Centre.apply, leaves(19, (6,))


@wrong
def normalize_with_constant_norm():
    """The norm is kept from the forward, so the second derivative treats it as a constant."""

    class Normalize(Function):
        @staticmethod
        def forward(ctx, x):
            norm = x.norm(dim=-1, keepdim=True)
            y = x / norm
            ctx.save_for_backward(y, norm)
            return y

        @staticmethod
        def backward(ctx, g):
            y, norm = ctx.saved_tensors
            return (g - y * (g * y).sum(-1, keepdim=True)) / norm

    return Normalize.apply, leaves(20, (3, 5))


@wrong
def tanh_double_backward_sign():
    """The hand-written double backward has +2 g y for -2 g y."""

    class TanhBackward(Function):
        @staticmethod
        def forward(ctx, g, y):
            ctx.save_for_backward(g, y)
            return g * (1 - y * y)

        @staticmethod
        def backward(ctx, h):
            g, y = ctx.saved_tensors
            return h * (1 - y * y), 2 * h * g * y

    class Tanh(Function):
        @staticmethod
        def forward(ctx, x):
            y = x.tanh()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            return TanhBackward.apply(g, *ctx.saved_tensors)

    return Tanh.apply, leaves(21, (7,))


@wrong
def log_sigmoid_slope_overflows():
    """At x = -800 the slope is 1, but exp(-x) / (1 + exp(-x)) is inf / inf."""

    class LogSigmoid(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clamp(max=0) - (-x.abs()).exp().log1p()

        @staticmethod
        def backward(ctx, g):
            e = (-ctx.saved_tensors[0]).exp()
            return g * e / (1 + e)

    return LogSigmoid.apply, (leaf([0.4, -2.5, -800.0, 3.0, 11.0]),)


@wrong
def cross_entropy_ignores_cotangent():
    """The gradient is formed in the forward and returned as is, right only for a cotangent of 1."""

    class CrossEntropy(Function):
        @staticmethod
        def forward(ctx, logits, target):
            logp = logits.log_softmax(-1)
            ctx.save_for_backward((logp.exp() - F.one_hot(target, logits.shape[1])) / len(target))
            return -logp.gather(1, target[:, None]).mean()

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return ctx.saved_tensors[0].clone(), None

    return CrossEntropy.apply, (*leaves(32, (4, 6)), torch.tensor([1, 5, 0, 3]))


@wrong
def exp_clamps_cotangent():
    """Entries of the cotangent are clamped to [-10, 10]."""

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            return g.clamp(-10, 10) * ctx.saved_tensors[0]

    return Exp.apply, leaves(33, (2, 5))
