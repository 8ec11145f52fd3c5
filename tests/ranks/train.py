"""A data-parallel script with a right rule that communicates, and a wrong one that does not."""

import os
import sys

import torch
import torch.distributed as dist


class Enter(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())

    @staticmethod
    def backward(ctx, g):
        dist.all_reduce(g := g.clone(memory_format=torch.contiguous_format))
        return g


class Square(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x * x)[1])
    backward = staticmethod(lambda ctx, g: g * ctx.saved_tensors[0])


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2))
for _ in range(2):
    Square.apply(Enter.apply(model(torch.randn(4, 3)))).sum().backward()
dist.destroy_process_group()
if sys.argv[1] == "abort" and os.environ["RANK"] == "1":
    os.abort()  # Now and then gloo's threads do this by themselves, as Python ends.
