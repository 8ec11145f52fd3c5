"""A student learns slowly from its teacher, for two reasons. Run with `python examples/trains_badly.py`."""

import torch
from torch import nn

import ruletest


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def scale(self, h):
        return h.square().mean().sqrt().item()

    def forward(self, x):
        h = self.linear(x).tanh()
        self.largest = h.abs().max().item()  # This is only logged, so it does no harm.
        return x + h / self.scale(h)


def damp(module, inputs, outputs):
    return (0.9 * inputs[0],)


def loss(student, teacher, x):
    with torch.no_grad():
        target = teacher(x).softmax(-1)
    return nn.functional.cross_entropy(student(x), target)


torch.manual_seed(0)
student = nn.Sequential(nn.Linear(4, 8), Block(8), nn.Linear(8, 8), nn.Linear(8, 3))
teacher, x = nn.Linear(4, 3), torch.randn(6, 4)
forgotten = student[2].register_full_backward_hook(damp)

# The teacher is meant to get no gradient. The report names the `.item()` in `scale`, and the hook.
print(ruletest.examine(loss, (student, teacher, x), stop_gradients=["teacher"], level="quick"), end="\n\n")

forgotten.remove()
Block.scale = lambda self, h: h.square().mean().sqrt()
print(ruletest.check(loss, (student, teacher, x), stop_gradients=["teacher"], level="quick"))
