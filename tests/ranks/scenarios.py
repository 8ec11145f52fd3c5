"""Programs for two ranks. Run as `scenarios.py RANK STORE NAME...`, it prints a line of JSON for each report."""

import datetime
import gc
import json
import os
import sys
import time
import warnings
import weakref
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import ruletest
from ruletest._function import runtime
from ruletest.backends.torch._ranks import team


def examine(fn, *args, **options):
    return ruletest.examine(fn, args, level="quick", **options)


def network(hidden=7):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, hidden), nn.Tanh(), nn.Linear(hidden, 2))


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def batch():
    return normal(dist.get_rank(), 4, 3)


def loss(model, x):
    return model(x).square().mean()


def summed(tensor):
    dist.all_reduce(tensor := tensor.clone(memory_format=torch.contiguous_format))
    return tensor


class Enter(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: summed(g))


class Leave(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: summed(x))
    backward = staticmethod(lambda ctx, g: g)


def split_mlp(enter, **options):
    def block(x, columns, rows):
        return Leave.apply(torch.tanh(enter(x) @ columns) @ rows)

    rank = dist.get_rank()
    arrays = normal(0, 5, 4), normal(1, 4, 6).chunk(2, 1)[rank], normal(2, 6, 2).chunk(2, 0)[rank]
    return examine(block, *(x.clone().requires_grad_() for x in arrays), **options)


def by_hand():
    return split_mlp(Enter.apply)


def by_hand_with_reference():
    return split_mlp(Enter.apply, reference=lambda x, a, b: torch.tanh(x @ a) @ b, placements={"columns": Shard(1)})


def by_hand_with_another_reference():
    return split_mlp(Enter.apply, reference=lambda x, a, b: torch.sin(x @ a) @ b, placements={"columns": Shard(1)})


def reduced_twice():
    return split_mlp(lambda x: Enter.apply(Enter.apply(x)))


def not_reduced():
    return split_mlp(lambda x: x)


def reduced_later():
    return split_mlp(lambda x: x, placements={"x": Partial()})


def equal_shards():
    """Both halves of the bias are zero, so only the option can tell that they are halves."""
    x, bias = normal(0, 4).requires_grad_(), torch.zeros(4, requires_grad=True)

    def block(x, bias):
        return Leave.apply(torch.exp(Enter.apply(x) * (1 + dist.get_rank()) + bias))

    return examine(block, x, bias, placements={"bias": Shard(0)})


def data_parallel():
    """The check leaves the weights and their gradients alone, and training goes on."""
    model = DistributedDataParallel(network(), gradient_as_bucket_view=True)
    loss(model, batch()).backward()
    before = [(x.detach().clone(), x.grad.clone()) for x in model.parameters()]
    report = examine(loss, model, batch())
    assert all(x.equal(a) and x.grad.equal(b) for x, (a, b) in zip(model.parameters(), before, strict=True))
    model.zero_grad()
    loss(model, batch()).backward()
    assert all(x.grad.allclose(b) for x, (_, b) in zip(model.parameters(), before, strict=True))
    return report


def data_parallel_with_reference():
    return examine(DistributedDataParallel(network()), batch().requires_grad_(), reference=network())


def data_parallel_sum():
    def add(state, bucket):
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])

    model = DistributedDataParallel(network())
    model.register_comm_hook(None, add)
    return examine(loss, model, batch())


def data_parallel_without_sync():
    model = DistributedDataParallel(network())
    with model.no_sync():
        return examine(loss, model, batch())


def averaged_by_hooks():
    model = network()
    for parameter in model.parameters():
        parameter.register_hook(lambda gradient: summed(gradient) / 2)
    return examine(loss, model, batch(), placements={"out": Partial("avg")})


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def fully_sharded():
    return examine(loss, sharded(network()), batch())


def fully_sharded_with_reference():
    return examine(loss, sharded(network()), batch(), reference=loss)


def fully_sharded_without_sync():
    model = sharded(network())
    model[0].set_requires_gradient_sync(False)
    return examine(loss, model, batch())


def tensor_parallel():
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return examine(loss, parallelize_module(network(6), init_device_mesh("cpu", (2,)), plan), normal(0, 4, 3))


def to_local(placements):
    mesh = init_device_mesh("cpu", (2,))

    def route(tokens, weight):
        scores = tokens.to_local() @ weight.to_local(grad_placements=placements)
        return DTensor.from_local(scores.sigmoid(), mesh, [Shard(0)])

    pairs = (normal(0, 6, 4), Shard(0)), (normal(1, 4, 3), Replicate())
    return examine(route, *(distribute_tensor(x, mesh, [place]).requires_grad_() for x, place in pairs))


def to_local_partial():
    return to_local([Partial()])


def to_local_unsaid():
    return to_local(None)


def wrong_on_one_rank():
    """It is too large for the host, so no rank may fetch more than a few statistics."""
    from ruletest.backends.torch._ranks.backend import RanksBackend

    def block(x):
        return Leave.apply((x.sin() + 0.01 * dist.get_rank() * x.detach()).sum())

    fetch, RanksBackend.to_host = RanksBackend.to_host, None
    try:
        return examine(block, normal(dist.get_rank(), 200, 100).requires_grad_())
    finally:
        RanksBackend.to_host = fetch


def one_rank_alone():
    """A function that sends nothing may be checked on one rank, while the others go on."""
    return examine(torch.sin, batch().requires_grad_()) if dist.get_rank() else None


def leaves_no_group():
    """A group that lived on would keep its threads, which can abort the process as it exits."""
    groups, new_group = [], dist.new_group

    def remembered(**options):
        group = new_group(**options)
        groups.append(weakref.ref(group))
        return group

    gc.disable()
    with mock.patch.object(dist, "new_group", remembered):
        report = examine(lambda x: Leave.apply(x.sin()), batch().requires_grad_())
    assert [group() for group in groups] == [None]
    gc.enable()
    return report


def on_second_rank(act, after=0, **options):
    calls = []

    def block(x):
        calls.append(None)
        if dist.get_rank() and len(calls) > after:
            act()
        return Leave.apply(x.sin())

    return examine(block, batch().requires_grad_(), **options)


def refuse():
    raise ValueError("no batch")


def raises_at_once():
    return on_second_rank(refuse)


def raises_later():
    return on_second_rank(refuse, after=4)


def skips_a_collective():
    return examine(lambda x: Leave.apply(x) * (1 if dist.get_rank() else summed(x.detach())), batch().requires_grad_())


def hangs():
    runtime.GRACE = team.GRACE = 0.5
    return on_second_rank(lambda: time.sleep(600), after=4, budget=1)


def dies():
    return on_second_rank(lambda: os._exit(0), after=4)


def audited():
    del sys.argv[1:]  # The report quotes the command, which differs from rank to rank.
    with ruletest.audit(level="quick") as found:
        Enter.apply(batch().requires_grad_()).sum().backward()
    return found.reports["__main__.Enter"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rank, store, *names = sys.argv[1:]
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=120), world_size=2, rank=int(rank))
    for name in names:
        if (report := globals()[name]()) is not None:
            print(json.dumps([name, report.verdict, str(report)]), flush=True)
