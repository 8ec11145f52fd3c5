"""A rule author checks rules that already exist, one call each. Run with `python examples/rule_author.py`."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ruletest


class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.log1p(torch.exp(x))

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * torch.sigmoid(x)


@jax.custom_vjp
def norm(x):
    return jnp.sqrt(jnp.sum(x * x))


norm.defvjp(lambda x: (norm(x), x), lambda x, w: (w * x / norm(x),))

x = np.array([0.3, -1.2, 2.0])
ruletest.check(Softplus.apply, (torch.tensor(x, requires_grad=True),), reference=torch.nn.functional.softplus)
ruletest.check(norm, (jnp.asarray(x),))
ruletest.check(np.tanh, (x,), grad=lambda x: 1 - np.tanh(x) ** 2)

# `examine` returns the report where `check` would raise. This gradient has lost its square.
print(ruletest.examine(np.tanh, (x,), grad=lambda x: 1 - np.tanh(x)))
