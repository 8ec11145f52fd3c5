"""PyTorch rules that are wrong through overwritten memory, shared state, strides or containers."""

import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ._labels import wrong
from ._torch import leaf, leaves


@wrong
def logsumexp_shifts_its_input():
    """The forward subtracts the row maximum from the caller's tensor without mark_dirty."""

    class LogSumExp(Function):
        @staticmethod
        def forward(ctx, x):
            top = x.amax(-1, keepdim=True)
            x -= top
            total = x.exp().sum(-1, keepdim=True)
            ctx.save_for_backward(x.exp() / total)
            return (top + total.log()).squeeze(-1)

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (p,) = ctx.saved_tensors
            return g[..., None] * p

    return LogSumExp.apply, leaves(22, (3, 5))


@wrong
def elu_overwrites_cotangent():
    """The backward scales grad_output in place, which corrupts any other user of it."""

    class Elu(Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.where(x > 0, x, x.expm1())
            ctx.save_for_backward(y)
            return y

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            return g.contiguous().mul_(y.clamp(max=0) + 1)

    return Elu.apply, leaves(23, (4, 5))


@wrong
def inplace_sine_reads_its_output():
    """The saved input has been overwritten, so the slope is cos(sin x)."""

    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.mark_dirty(x)
            return x.sin_()

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * x.cos()

    return lambda x: Sine.apply(x.clone()), (leaf([-2.1, -0.6, 0.3, 1.2, 2.8]),)


@wrong
def softplus_reuses_gradient_buffer():
    """Every backward returns the same buffer, so a later one overwrites an earlier result."""
    buffers = {}

    class Softplus(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp().log1p()

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            out = buffers.setdefault((x.shape, x.dtype), x.new_empty(x.shape))
            return torch.mul(g, x.sigmoid(), out=out)

    return Softplus.apply, leaves(25, (3, 4))


@wrong
def gaussian_shared_workspace():
    """All calls share one workspace, which the forward fills and the backward uses up."""
    workspace = {}

    class Gaussian(Function):
        @staticmethod
        def forward(ctx, x):
            y = (-x * x).exp()
            workspace["slope"] = -2 * x * y
            return y

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return workspace["slope"].mul_(g).clone()

    return Gaussian.apply, leaves(26, (9,))


@wrong
def softsign_writes_through_reshape():
    """For a transposed input, reshape copies the gradient buffer and the write is lost."""

    class Softsign(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x / (1 + x.abs())

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            dx = torch.zeros_like(x)
            dx.reshape(-1).copy_(g.reshape(-1) / (1 + x.reshape(-1).abs()) ** 2)
            return dx

    return Softsign.apply, leaves(27, (4, 6))


@wrong
def arctan_copies_cotangent_strides():
    """The result takes the strides of grad_output, so its entries overlap when that is expanded."""

    class Arctan(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(np.arctan(x.detach().numpy()))

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().numpy()
            dx = g.new_empty_strided(g.shape, g.stride())
            np.divide(g.detach().numpy(), 1 + x * x, out=dx.numpy())
            return dx

    return Arctan.apply, leaves(28, (3, 5))


@wrong
def dict_gradients_in_sorted_order():
    """The fields go in by insertion order and their gradients come back in sorted order."""

    class Film(Function):
        @staticmethod
        def forward(ctx, keys, x, *fields):
            p = dict(zip(keys, fields, strict=True))
            ctx.save_for_backward(x, p["scale"])
            return x * p["scale"] + p["shift"]

        @staticmethod
        def backward(ctx, g):
            x, scale = ctx.saved_tensors
            grads = {"scale": (g * x).sum(0), "shift": g.sum(0)}
            return None, g * scale, *(grads[key] for key in sorted(grads))

    def fn(x, p):
        return {"features": Film.apply(tuple(p), x, *p.values())}

    x, shift, scale = leaves(29, (3, 4), (4,), (4,))
    return fn, (x, {"shift": shift, "scale": scale})


Pair = namedtuple("Pair", "left right")


@wrong
def gram_shortcut_counts_twice():
    """When both fields are one tensor, the whole gradient is returned for each of them."""

    class Gram(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            ctx.symmetric = a is b
            return a @ b.T

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            if ctx.symmetric:
                total = (g + g.T) @ a
                return total, total
            return g @ b, g.T @ a

    (x,) = leaves(30, (4, 3))
    return lambda p: Gram.apply(*p), (Pair(x, x),)


@dataclass(eq=False)
class Stage:
    gain: torch.Tensor
    next: "Stage | None" = None


@wrong
def ring_revisit_overwrites_gradient():
    """Three hops round a ring of two stages: the revisit overwrites the first visit's gradient."""

    class PathProduct(Function):
        @staticmethod
        def forward(ctx, visits, *gains):
            ctx.save_for_backward(*gains)
            ctx.visits = visits
            return math.prod(gains[i] for i in visits)

        @staticmethod
        def backward(ctx, g):
            gains = ctx.saved_tensors
            grads = [None] * len(gains)
            for hop, i in enumerate(ctx.visits):
                grads[i] = g * math.prod(gains[j] for k, j in enumerate(ctx.visits) if k != hop)
            return None, *grads

    def fn(stage):
        path = [stage, stage.next, stage.next.next]
        stages = list(dict.fromkeys(path))
        return PathProduct.apply([stages.index(s) for s in path], *(s.gain for s in stages))

    first, second = map(Stage, leaves(31, (4,), (4,)))
    first.next, second.next = second, first
    return fn, (first,)
