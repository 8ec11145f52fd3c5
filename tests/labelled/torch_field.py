"""PyTorch rules with the faults, and the causes of false alarms, that rule authors meet in practice."""

import torch
import torch.nn.functional as F

from ._labels import right, wrong


def _randn(*shape, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator, dtype=torch.float64).to(dtype)


def _leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@wrong
def softmax_backward_overwrites_cotangent():
    """Backward writes its result into the cotangent, which a residual branch also reads."""

    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            p = x.softmax(-1)
            ctx.save_for_backward(p)
            return p

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            (p,) = ctx.saved_tensors
            buffer = g.contiguous()
            buffer.data.copy_(p * (buffer - (p * buffer).sum(-1, keepdim=True)))
            return buffer

    return Softmax.apply, (_randn(3, 4).requires_grad_(),)


@wrong
def gate_backward_overwrites_saved_input():
    """Backward reuses a saved input as its output buffer; the input's producer then reads garbage."""

    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a.sigmoid() * b

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            s = a.sigmoid()
            da = g * b * s * (1 - s)
            b.data.copy_(g * s)
            return da, b.data

    return Gate.apply, (_randn(5).requires_grad_(), _randn(5, seed=1).requires_grad_())


@wrong
def gradient_scrambled_for_channels_last():
    """The gradient buffer inherits the input's strides but is filled in row-major order."""

    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return F.avg_pool2d(x, 2)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            spread = g.repeat_interleave(2, -1).repeat_interleave(2, -2) / 4
            out = torch.empty_like(x)
            out.as_strided((out.numel(),), (1,)).copy_(spread.reshape(-1))
            return out

    return Pool.apply, (_randn(1, 2, 4, 4).requires_grad_(),)


@wrong
def normalise_squeezes_singleton_axis():
    """A bare squeeze drops a length-1 axis; the oversized gradient is silently summed to shape."""

    class Normalise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x / x.sum(-1, keepdim=True)

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            total = x.sum(-1, keepdim=True)
            mean = (g * x / total).sum(-1).squeeze()
            return (g - mean.unsqueeze(-1)) / total

    return Normalise.apply, ((_randn(2, 1, 3).abs() + 0.2).requires_grad_(),)


@wrong
def rotation_exponential_nan_at_zero():
    """v sin(|v|/2) / |v| is entire, but the unselected branch's sqrt(0) makes the gradient NaN."""

    def fn(v):
        angle = v.square().sum(-1, keepdim=True).sqrt()
        return v * torch.where(angle > 0, (angle / 2).sin() / angle, 0.5)

    return fn, (_leaf([[0.3, -0.2, 0.5], [0.0, 0.0, 0.0]]),)


@wrong
def last_window_uses_full_divisor():
    """The last, short window is averaged over 3 entries but its gradient is divided by 4."""

    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.length = len(x)
            return F.avg_pool1d(x[None], 4, ceil_mode=True)[0].clone()

        @staticmethod
        def backward(ctx, g):
            return g.repeat_interleave(4)[: ctx.length] / 4

    return Pool.apply, (_randn(203).requires_grad_(),)


@wrong
def jvp_returns_slope_without_tangent():
    """Backward is right; jvp returns the slope itself, which is right only for a tangent of ones."""

    class Softplus(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.exp().log1p()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].sigmoid()

        @staticmethod
        def jvp(ctx, t):
            return ctx.saved_tensors[0].sigmoid()

    return Softplus.apply, (_randn(4).requires_grad_(),)


@right
def float32_only_linear_sampler():
    """A piecewise-linear sampler that refuses float64, with knots 0.02 from a sample position."""

    class Sample(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table, at):
            if table.dtype != torch.float32 or at.dtype != torch.float32:
                raise TypeError("float32 only")
            ctx.save_for_backward(table, at)
            cell = at.floor().long().clamp(0, len(table) - 2)
            return torch.lerp(table[cell], table[cell + 1], at - cell)

        @staticmethod
        def backward(ctx, g):
            table, at = ctx.saved_tensors
            cell = at.floor().long().clamp(0, len(table) - 2)
            part = at - cell
            d_table = torch.zeros_like(table).index_add(0, cell, g * (1 - part)).index_add(0, cell + 1, g * part)
            return d_table, g * (table[cell + 1] - table[cell])

    at = torch.tensor([0.4, 1.98, 2.5, 4.02], dtype=torch.float32, requires_grad=True)
    return Sample.apply, (_randn(6, dtype=torch.float32).requires_grad_(), at)


@right
def dropout_draws_from_global_generator():
    """Each call draws a new mask; the rule is exact for the mask of its own call."""

    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.keep = (torch.rand(x.shape) > 0.25).to(x.dtype) / 0.75
            return x * ctx.keep

        @staticmethod
        def backward(ctx, g):
            return g * ctx.keep

    return Dropout.apply, (_randn(4, 6).requires_grad_(),)


@right
def relu_exactly_on_kink():
    """At exact zeros the rule returns 0, a valid subgradient, while a central difference gives 1/2."""
    return torch.relu, (_leaf([-1.5, 0.0, 0.8, 0.0]),)


@right
def cholesky_on_symmetric_input():
    """Forward reads one triangle and the gradient is symmetric: exact along symmetric directions only."""
    m = _randn(3, 3)
    a = m @ m.T + torch.eye(3, dtype=torch.float64)
    return torch.linalg.cholesky, (((a + a.T) / 2).requires_grad_(),)


@right
def backward_sums_in_varying_order():
    """Backward accumulates in a different order on each call, so results differ in the last bits."""
    shuffler = torch.Generator().manual_seed(3)
    weights = 1 + torch.arange(60, dtype=torch.float64) / 7

    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table, index):
            ctx.save_for_backward(index)
            ctx.length = len(table)
            return table[index]

        @staticmethod
        def backward(ctx, g):
            (index,) = ctx.saved_tensors
            order = torch.randperm(len(index), generator=shuffler)
            return g.new_zeros(ctx.length).index_add(0, index[order], g[order]), None

    def fn(table, index):
        return (Gather.apply(table, index) * weights.to(table.dtype)).cumsum(0)

    return fn, (_randn(3).requires_grad_(), torch.arange(60) % 3)


@right
def expanded_input_shares_memory():
    """The input has stride 0, so perturbing one entry in place would move a whole column."""
    return torch.sin, (_randn(4).expand(3, 4).requires_grad_(),)
