"""PyTorch rules whose first derivative has a wrong formula."""

import math

import scipy.special
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ._labels import wrong
from ._torch import leaf, leaves, normal


@wrong
def solve_matrix_sign():
    """The gradient of the matrix lacks its minus sign."""

    class Solve(Function):
        @staticmethod
        def forward(ctx, a, b):
            x = torch.linalg.solve(a, b)
            ctx.save_for_backward(a, x)
            return x

        @staticmethod
        def backward(ctx, g):
            a, x = ctx.saved_tensors
            db = torch.linalg.solve(a.T, g)
            return db @ x.T, db

    return Solve.apply, (leaf(normal(1, 4, 4) + 4 * torch.eye(4)), leaf(normal(2, 4, 2)))


@wrong
def squared_distances_factor():
    """The factor 2 from the square is missing."""

    class Distances(Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return x.square().sum(1, keepdim=True) + y.square().sum(1) - 2 * x @ y.T

        @staticmethod
        def backward(ctx, g):
            x, y = ctx.saved_tensors
            return g.sum(1)[:, None] * x - g @ y, g.sum(0)[:, None] * y - g.T @ x

    return Distances.apply, leaves(2, (4, 3), (5, 3))


@wrong
def linear_weight_transposed():
    """The gradient of a square weight comes out transposed."""

    class Linear(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w.T

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return g @ w, x.T @ g

    return Linear.apply, leaves(3, (3, 5), (5, 5))


@wrong
def layer_norm_without_variance_term():
    """The dependence of the variance on the input is dropped."""

    class LayerNorm(Function):
        @staticmethod
        def forward(ctx, x):
            rstd = (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
            ctx.save_for_backward(rstd)
            return (x - x.mean(-1, keepdim=True)) * rstd

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (rstd,) = ctx.saved_tensors
            return (g - g.mean(-1, keepdim=True)) * rstd

    return LayerNorm.apply, leaves(4, (3, 8))


@wrong
def bias_summed_over_features():
    """The bias gradient is summed over features, not the batch; both have length 4."""

    class BiasTanh(Function):
        @staticmethod
        def forward(ctx, x, b):
            y = (x + b).tanh()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            dx = g * (1 - y * y)
            return dx, dx.sum(-1)

    return BiasTanh.apply, leaves(5, (4, 4), (4,))


@wrong
def swiglu_gradients_swapped():
    """The two gradients are returned in the wrong order."""

    class SwiGLU(Function):
        @staticmethod
        def forward(ctx, gate, up):
            ctx.save_for_backward(gate, up)
            return gate * gate.sigmoid() * up

        @staticmethod
        def backward(ctx, g):
            gate, up = ctx.saved_tensors
            s = gate.sigmoid()
            return g * gate * s, g * up * s * (1 + gate * (1 - s))

    return SwiGLU.apply, leaves(6, (3, 6), (3, 6))


@wrong
def embedding_repeated_token():
    """Indexed += keeps one contribution of a token that occurs twice."""

    class Embedding(Function):
        @staticmethod
        def forward(ctx, table, ids):
            ctx.save_for_backward(ids)
            ctx.shape = table.shape
            return table[ids]

        @staticmethod
        def backward(ctx, g):
            (ids,) = ctx.saved_tensors
            dtable = g.new_zeros(ctx.shape)
            dtable[ids] += g
            return dtable, None

    return Embedding.apply, (*leaves(7, (7, 3)), torch.tensor([5, 2, 0, 2, 6]))


@wrong
def gelu_truncated_constant():
    """The backward rounds sqrt(2 / pi) to 0.7979."""

    class Gelu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            t = (0.7979 * (x + 0.044715 * x**3)).tanh()
            return 0.5 * g * (1 + t + x * (1 - t * t) * 0.7979 * (1 + 0.134145 * x * x))

    return Gelu.apply, leaves(8, (4, 6))


@wrong
def rms_norm_eps_outside_root():
    """The forward adds eps under the square root, the backward after it."""

    class RMSNorm(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * (x.square().mean(-1, keepdim=True) + 1e-4).rsqrt()

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            r = 1 / (x.square().mean(-1, keepdim=True).sqrt() + 1e-4)
            return r * (g - x * r * r * (g * x).mean(-1, keepdim=True))

    return RMSNorm.apply, leaves(9, (3, 16))


@wrong
def blocked_silu_skips_last_entry():
    """The block loop ends one short, so the last of 32769 entries gets no gradient."""

    class Silu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x.sigmoid()

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            dx = torch.zeros_like(g)
            for start in range(0, len(x) - 1, 4096):
                block = slice(start, start + 4096)
                s = x[block].sigmoid()
                dx[block] = g[block] * s * (1 + x[block] * (1 - s))
            return dx

    return Silu.apply, leaves(10, (32769,))


@wrong
def coulomb_wrong_power():
    """The field falls as 1 / r instead of 1 / r^2; all gradients are near 1e-8."""

    class Potential(Function):
        @staticmethod
        def forward(ctx, r):
            ctx.save_for_backward(r)
            return 1.44e-9 * r.square().sum(-1).rsqrt()

        @staticmethod
        def backward(ctx, g):
            (r,) = ctx.saved_tensors
            return -1.44e-9 * g[:, None] * r / r.square().sum(-1, keepdim=True)

    return Potential.apply, (leaf(0.25 * normal(11, 5, 3)),)


@wrong
def stiff_spring_modulus_gradient():
    """The modulus gradient (order 1) is linearised, beside a right strain gradient of order 1e9."""

    class Spring(Function):
        @staticmethod
        def forward(ctx, strain, modulus):
            ctx.save_for_backward(strain, modulus)
            return modulus * strain.sinh()

        @staticmethod
        def backward(ctx, g):
            strain, modulus = ctx.saved_tensors
            return g * modulus * strain.cosh(), g * strain

    return Spring.apply, (leaf(normal(12, 6)), leaf(1e9 * (2 + normal(13, 6).tanh())))


@wrong
def float32_only_erf_slope():
    """The kernel takes only float32; its slope has sqrt(4 / 3) for 2 / sqrt(pi), 2% too large."""

    class Erf(Function):
        @staticmethod
        def forward(ctx, x):
            if x.dtype != torch.float32:
                raise TypeError("expected float32")
            ctx.save_for_backward(x)
            return torch.from_numpy(scipy.special.erf(x.detach().numpy()))

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * math.sqrt(4 / 3) * (-x * x).exp()

    return Erf.apply, leaves(14, (4, 8), dtype=torch.float32)


@wrong
def bfloat16_softmax_temperature():
    """The backward does not divide by the temperature 0.7."""

    class Softmax(Function):
        @staticmethod
        def forward(ctx, x):
            p = (x.float() / 0.7).softmax(-1).to(x.dtype)
            ctx.save_for_backward(p)
            return p

        @staticmethod
        def backward(ctx, g):
            (p,) = ctx.saved_tensors
            return p * (g - (g * p).sum(-1, keepdim=True))

    return Softmax.apply, leaves(15, (4, 10), dtype=torch.bfloat16)


@wrong
def complex_matvec_plain_transpose():
    """The vector's gradient uses the transpose where the conjugate transpose is needed."""

    class MatVec(Function):
        @staticmethod
        def forward(ctx, a, z):
            ctx.save_for_backward(a, z)
            return a @ z

        @staticmethod
        def backward(ctx, g):
            a, z = ctx.saved_tensors
            return torch.outer(g, z.conj()), a.T @ g

    return MatVec.apply, leaves(16, (3, 4), (4,), dtype=torch.complex128)
