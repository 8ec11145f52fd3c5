"""What a check across two ranks costs in their training steps, beside the same check in one process.

torchrun --nproc-per-node 2 benchmarks/ranks.py

Times are wall time, since the ranks wait for each other, so this wants two idle cores.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from tabulate import tabulate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import Module, Sequential
from torch.nn.parallel import DistributedDataParallel

import ruletest

LAYERS, WIDTH, TOKENS = 4, 256, 512


def layer() -> Sequential:
    return Sequential(torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH))


def network() -> Sequential:
    torch.manual_seed(0)
    return Sequential(*(layer() for _ in range(LAYERS)))


def fully_sharded() -> Module:
    model, mesh = network(), init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model


def tensor_parallel() -> Module:
    model, mesh = network(), init_device_mesh("cpu", (dist.get_world_size(),))
    for part in model:
        parallelize_module(part, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return model


def loss(model: Module, x: torch.Tensor) -> torch.Tensor:
    return (model(x) - x).square().mean()


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def steps(model: Module, seed: int) -> float:
    x = torch.randn(TOKENS, WIDTH, generator=torch.Generator().manual_seed(seed))
    step = seconds(lambda: loss(model, x).backward(), 7)
    return seconds(lambda: ruletest.check(loss, (model, x), level="quick"), 3) / step


def main() -> None:
    torch.set_num_threads(1)
    alone = steps(network(), 0)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    costs = {
        "one process": alone,
        "DistributedDataParallel": steps(DistributedDataParallel(network()), rank),
        "fully_shard": steps(fully_sharded(), rank),
        "tensor parallelism": steps(tensor_parallel(), 0),
    }
    if rank == 0:
        rows = [[name, f"{cost:.0f}", f"{cost / alone:.1f}"] for name, cost in costs.items()]
        print(tabulate(rows, ["Model", "Training steps", "Over one process"], "github", disable_numparse=True))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
