"""What `level="quick"` costs on a transformer of 97 parameter tensors, in calls and in training steps.

python benchmarks/leaves.py
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
from tabulate import tabulate

import ruletest

LAYERS, BATCH, LENGTH, REPEATS = 8, 4, 32, 3


def cpu_seconds(work: Callable[[], object]) -> float:
    """The median of a few warm runs."""
    times = []
    for _ in range(REPEATS + 1):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times[1:])


def measure(activation: str, width: int) -> list[object]:
    torch.manual_seed(0)
    options = {"dropout": 0.0, "batch_first": True, "activation": activation}
    layers = (torch.nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(LAYERS))
    model = torch.nn.Sequential(torch.nn.Linear(width, width, bias=False), *layers)
    x, optimiser = torch.randn(BATCH, LENGTH, width), torch.optim.SGD(model.parameters(), lr=0.0)

    def step() -> None:
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()

    report = ruletest.check(model, (x,), level="quick")
    steps = cpu_seconds(lambda: ruletest.check(model, (x,), level="quick")) / cpu_seconds(step)
    return [activation, width, len(report.differentiated), report.evaluations, round(steps), f"{report.resolution:.0e}"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = [measure(activation, width) for activation in ("gelu", "relu") for width in (32, 128)]
    print(tabulate(rows, ["Activation", "Width", "Tensors", "Calls", "Training steps", "Resolution"], "github"))
