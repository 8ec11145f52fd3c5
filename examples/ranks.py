"""A tensor-parallel MLP, written by hand, checked on two CPU processes.

    torchrun --nproc-per-node 2 examples/ranks.py

The right block passes. One that reduces the gradient of its input twice fails, and both ranks get the same report.
"""

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard

import ruletest


def summed(tensor):
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class Enter(torch.autograd.Function):
    """From a value that all ranks share to work that they split."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return summed(gradient)


class Leave(torch.autograd.Function):
    """From the ranks' partial sums to a value that they share."""

    @staticmethod
    def forward(ctx, x):
        return summed(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def block(x, up, down):
    return Leave.apply(torch.tanh(Enter.apply(x) @ up) @ down)


def reduced_twice(x, up, down):
    return block(Enter.apply(x), up, down)


def plain(x, up, down):
    return torch.tanh(x @ up) @ down


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    x, up, down = torch.randn(8, 4), torch.randn(4, 12) / 2, torch.randn(12, 4) / 2
    args = [each.clone().requires_grad_() for each in (x, up.chunk(ranks, 1)[rank], down.chunk(ranks, 0)[rank])]

    # The reference gets whole arrays, so ruletest must know along which axes the pieces join.
    options = {"reference": plain, "placements": {"up": Shard(1), "down": Shard(0)}, "level": "quick"}
    ruletest.check(block, args, **options)
    report = ruletest.examine(reduced_twice, args, **options)
    if rank == 0:
        print(report)
    dist.destroy_process_group()
