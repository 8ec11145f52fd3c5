"""PyTorch rules that are right, at kinks, in solvers, in place and on containers."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ._labels import right
from ._torch import leaf, leaves, normal


@right
def relu_exactly_at_zero():
    """At 0 the rule takes the subgradient 0."""

    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x > 0)
            return x.clamp(min=0)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    return Relu.apply, (leaf([1.3, 0.0, -0.4, 0.0, 2.2, -1.7]),)


@right
def row_max_with_close_runner_up():
    """The maximum is unique, but leads by only 1e-8."""

    class RowMax(Function):
        @staticmethod
        def forward(ctx, x):
            top, where = x.max(-1)
            ctx.save_for_backward(F.one_hot(where, x.shape[-1]))
            return top

        @staticmethod
        def backward(ctx, g):
            return g[..., None] * ctx.saved_tensors[0]

    return RowMax.apply, (leaf([[0.9, -0.2, 0.9 + 1e-8, 0.1], [1.5, 1.5 - 1e-8, -2.0, 0.4], [0.1, 0.2, 0.3, 2.0]]),)


def with_spectrum(spectrum, left_seed, right_seed):
    u, v = (torch.linalg.qr(normal(s, len(spectrum), len(spectrum))).Q for s in (left_seed, right_seed))
    return u * torch.tensor(spectrum, dtype=torch.float64) @ v.T


@right
def ill_conditioned_solve():
    """The condition number is 1e8, and a singular matrix lies 1e-8 away."""

    class Solve(Function):
        @staticmethod
        def forward(ctx, a, b):
            x = torch.from_numpy(np.linalg.solve(a.detach().numpy(), b.detach().numpy()))
            ctx.save_for_backward(a, x)
            return x

        @staticmethod
        def backward(ctx, g):
            a, x = ctx.saved_tensors
            db = torch.linalg.solve(a.T, g)
            return -torch.outer(db, x), db

    return Solve.apply, (leaf(with_spectrum([1, 1e-2, 1e-4, 1e-6, 1e-8], 113, 114)), leaf(normal(115, 5)))


@right
def projector_with_close_eigenvalues():
    """The projector on the top eigenvector, whose eigenvalue leads by 1e-6."""

    class Projector(Function):
        @staticmethod
        def forward(ctx, a):
            w, v = torch.linalg.eigh((a + a.T) / 2)
            ctx.save_for_backward(w, v)
            return torch.outer(v[:, -1], v[:, -1])

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            w, v = ctx.saved_tensors
            top, rest = v[:, -1], v[:, :-1]
            da = torch.outer(rest @ (rest.T @ (g + g.T) @ top / (w[-1] - w[:-1])), top)
            return (da + da.T) / 2

    return Projector.apply, (leaf(with_spectrum([-1, 0.5, 2, 2 + 1e-6], 116, 116)),)


@right
def implicit_tanh_equilibrium():
    """The iteration stops at a step of 1e-9; the gradient is that of the exact fixed point."""

    class Equilibrium(Function):
        @staticmethod
        def forward(ctx, w, x):
            z = torch.zeros_like(x)
            for _ in range(1000):
                z, previous = (w @ z + x).tanh(), z
                if (z - previous).abs().max() < 1e-9:
                    break
            ctx.save_for_backward(w, z)
            return z

        @staticmethod
        def backward(ctx, g):
            w, z = ctx.saved_tensors
            slope = 1 - z * z
            dx = slope * torch.linalg.solve(torch.eye(len(z)) - w.T * slope, g)
            return torch.outer(dx, z), dx

    return Equilibrium.apply, (leaf(with_spectrum([0.85] * 5, 117, 118)), leaf(0.3 * normal(119, 5)))


@right
def long_weighted_cumsum():
    """Two arguments of 250000 entries, each entry feeding all later outputs."""

    class WeightedCumsum(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return (x * w).cumsum(0)

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            tail = g.flip(0).cumsum(0).flip(0)
            return tail * w, tail * x

    return WeightedCumsum.apply, leaves(120, (250_000,), (250_000,))


@right
def received_power():
    """|H z|^2 is real-valued and not holomorphic in either argument."""

    class Power(Function):
        @staticmethod
        def forward(ctx, h, z):
            ctx.save_for_backward(h, z)
            y = h @ z
            return y.real.square() + y.imag.square()

        @staticmethod
        def backward(ctx, g):
            h, z = ctx.saved_tensors
            dy = 2 * g * (h @ z)
            return torch.outer(dy, z.conj()), h.mH @ dy

    return Power.apply, leaves(121, (3, 4), (4,), dtype=torch.complex128)


@right
def inplace_exp_of_a_product():
    """An intermediate is overwritten, declared with mark_dirty, and the slope taken from the output."""

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            ctx.save_for_backward(x.exp_())
            return x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    return lambda x, rate: Exp.apply(x * rate), leaves(122, (3, 4), (4,))


@right
def inplace_bias_tanh_on_argument():
    """The first argument, which is not a leaf, is itself overwritten and declared with mark_dirty."""

    class BiasTanh(Function):
        @staticmethod
        def forward(ctx, x, b):
            ctx.mark_dirty(x)
            ctx.save_for_backward(x.add_(b).tanh_())
            return x

        @staticmethod
        def backward(ctx, g):
            d = g * (1 - ctx.saved_tensors[0].square())
            return d, d.sum(0)

    x, b = leaves(123, (3, 5), (5,))
    return BiasTanh.apply, (x.clone(), b)


@right
def scatter_mean_over_dicts():
    """Dicts in and out, with an index tensor, an integer and a string among the leaves."""

    class Scatter(Function):
        @staticmethod
        def forward(ctx, x, segment, count, reduce):
            sizes = segment.bincount(minlength=count) if reduce == "mean" else segment.new_ones(count)
            ctx.save_for_backward(segment, sizes)
            return x.new_zeros(count, x.shape[1]).index_add(0, segment, x) / sizes[:, None]

        @staticmethod
        def backward(ctx, g):
            segment, sizes = ctx.saved_tensors
            return (g / sizes[:, None])[segment], None, None, None

    def fn(graph, options):
        pooled = Scatter.apply(graph["features"], graph["segment"], options["count"], options["reduce"])
        return {"pooled": pooled, "reduce": options["reduce"]}

    graph = {"features": leaf(normal(124, 6, 2)), "segment": torch.tensor([0, 2, 2, 1, 0, 2])}
    return fn, (graph, {"count": 3, "reduce": "mean"})


Operands = namedtuple("Operands", "left right")


@right
def aliased_fields_and_unused_output():
    """Both fields are one tensor, and the dropped second output's cotangent arrives as None."""

    class ProductAndDifference(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(a, b)
            return a @ b, a - b

        @staticmethod
        def backward(ctx, g_product, g_difference):
            a, b = ctx.saved_tensors
            da, db = torch.zeros_like(a), torch.zeros_like(b)
            if g_product is not None:
                da, db = da + g_product @ b.T, db + a.T @ g_product
            if g_difference is not None:
                da, db = da + g_difference, db - g_difference
            return da, db

    (x,) = leaves(125, (3, 3))
    return lambda p: ProductAndDifference.apply(*p)[0], (Operands(x, x),)


@dataclass(eq=False)
class Joint:
    name: str
    angle: torch.Tensor
    parent: "Joint | None" = None


@right
def dataclass_root_is_its_own_parent():
    """A chain of dataclasses that ends in a cycle; the root's tensor is reached twice."""

    class Bend(Function):
        @staticmethod
        def forward(ctx, a, b, c):
            ctx.save_for_backward(a, b, c)
            return (a - b).sin() * c

        @staticmethod
        def backward(ctx, g):
            a, b, c = ctx.saved_tensors
            da = g * (a - b).cos() * c
            return da, -da, g * (a - b).sin()

    root, knee = map(Joint, ("root", "knee"), leaves(126, (3,), (3,)))
    root.parent = knee.parent = root
    return lambda j: Bend.apply(j.angle, j.parent.angle, j.parent.parent.angle), (knee,)


@right
def dropout_with_saved_mask():
    """Each call draws a new mask from the global generator, and its backward uses that mask."""

    class Dropout(Function):
        @staticmethod
        def forward(ctx, x):
            keep = torch.rand(x.shape) >= 0.3
            ctx.save_for_backward(keep)
            return x * keep / 0.7

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0] / 0.7

    return Dropout.apply, leaves(127, (5, 8))
