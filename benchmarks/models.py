"""What a check of a whole model costs, in training steps, and of a NumPy formula, in calls of it and its gradient.

python benchmarks/models.py [torch] [naming] [jax] [numpy]

`naming` gives the part of a failing check that goes into naming its cause.
Times are CPU time. Those of JAX are cold, on both sides, since a test compiles what it runs.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product
from typing import Any
from unittest import mock

import numpy as np
from tabulate import tabulate

import ruletest
from ruletest._examine import calls

LAYERS, BATCH, LENGTH = 8, 4, 32
Row = list[object]


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def row(work: str, step: float, fn: Callable[..., Any], *args: Any, repeats: int = 1, **options: Any) -> Row:
    reports = []
    took = cpu_seconds(lambda: reports.append(ruletest.examine(fn, args, **options)), repeats)
    return [work, options["level"], reports[0].verdict, reports[0].evaluations, f"{took:.3g} s", f"{took / step:.3g}"]


def transformer_rows(activation: str, width: int) -> Iterator[Row]:
    import torch

    torch.manual_seed(0)
    options = {"dropout": 0.1, "batch_first": True, "activation": activation}
    layers = (torch.nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(LAYERS))
    model, x = torch.nn.Sequential(*layers), torch.randn(BATCH, LENGTH, width)

    def loss(model: torch.nn.Module) -> torch.Tensor:
        return (model(x) - x).square().mean()

    step, name = cpu_seconds(lambda: loss(model).backward(), 5), f"torch transformer, {activation}, width {width}"
    yield row(name, step, loss, model, level="quick", repeats=3)
    yield row(name, step, loss, model, level="standard")
    model[LAYERS // 2].linear1.register_forward_hook(lambda layer, args, y: y + (y.detach() - y) / 32)
    yield row(f"{name}, with a fault", step, loss, model, level="quick")


def torch_rows() -> Iterator[Row]:
    import torch

    torch.set_num_threads(1)
    ruletest.check(torch.nn.Linear(2, 2), (torch.ones(2),))  # The first check imports parts of torch.
    for activation, width in (("gelu", 32), ("gelu", 128), ("relu", 128)):
        yield from transformer_rows(activation, width)


def naming_row(work: str, step: float, fn: Callable[..., Any], *args: Any) -> Row:
    search, spent = calls.with_causes, []

    def timed(found: Any, deadline: float) -> Any:
        runtime, start = found.target.own.runtime, time.process_time()
        before, found = runtime.calls, search(found, deadline)
        spent.extend([runtime.calls - before, time.process_time() - start])
        return found

    with mock.patch.object(calls, "with_causes", timed):
        report = ruletest.examine(fn, args, level="quick")
    verdict = "named" if report.failures and report.failures[0].reason.startswith("Blame:") else "unnamed"
    return [work, "quick", verdict, spent[0], f"{spent[1]:.3g} s", f"{spent[1] / step:.3g}"]


def naming_rows() -> Iterator[Row]:
    """One fault in a transformer of width 256 and 4 layers, among ever more suspects that differ only in their path."""
    import torch

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, error: float) -> torch.Tensor:
            ctx.error = error
            return x.clone()

        @staticmethod
        def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
            return (1 + ctx.error) * gradient, None

    def hooked(x: torch.Tensor, error: float) -> torch.Tensor:
        x.register_hook(lambda gradient: (1 + error) * gradient)
        return x

    class Suspect(torch.nn.Module):
        def __init__(self, act: Callable[..., torch.Tensor]) -> None:
            super().__init__()
            self.act, self.error = act, 0.0

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.act(x, self.error)

    def loss(model: torch.nn.Module) -> torch.Tensor:
        return (model(x) - x).square().mean()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    ruletest.check(torch.nn.Linear(2, 2), (torch.ones(2),), stop_gradients=True)  # This imports parts of torch.
    x = torch.randn(BATCH, LENGTH, 256)
    acts = {"cuts": lambda x, error: x.lerp(x.detach(), error), "hooks": hooked, "rules": Scale.apply}
    for (name, act), count in product(acts.items(), (4, 32, 256)):
        layers = [torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True) for _ in range(4)]
        suspects = [torch.nn.Sequential(*(Suspect(act) for _ in range(count // 4))) for _ in layers]
        suspects[2][0].error = 0.02
        model = torch.nn.Sequential(*chain(*zip(layers, suspects, strict=True)))
        step = cpu_seconds(lambda model=model: loss(model).backward(), 5)
        yield naming_row(f"naming one of {count} {name}", step, loss, model)


def jax_rows() -> Iterator[Row]:
    import equinox
    import jax
    from flax import linen

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            x = x + linen.SelfAttention(2)(linen.LayerNorm()(x))
            return linen.Dense(4)(linen.gelu(linen.Dense(64)(x)))

    key = jax.random.key(0)
    x, mlp = jax.random.normal(key, (BATCH, 8, 32)), equinox.nn.MLP(32, 4, 64, 4, jax.nn.gelu, key=key)
    cases = {
        "Equinox MLP": (lambda mlp: (jax.vmap(mlp)(x[0]) ** 2).mean(), mlp),
        "Flax attention block": (lambda p: (Block().apply(p, x) ** 2).mean(), Block().init(key, x)),
    }
    for name, (loss, model) in cases.items():
        step = cpu_seconds(partial(equinox.filter_jit(equinox.filter_grad(loss)), model))
        yield row(name, step, loss, model, level="quick")


def numpy_rows() -> Iterator[Row]:
    def gradient(x: np.ndarray) -> np.ndarray:
        return 1 - np.tanh(x) ** 2

    for size in (3, 10**3, 10**5, 10**7):
        x = np.random.default_rng(0).standard_normal(size)
        step, repeats = cpu_seconds(lambda x=x: (np.tanh(x), gradient(x)), 5), 1 if size > 10**5 else 9
        yield row(f"NumPy tanh, {size:,} entries", step, np.tanh, x, grad=gradient, level="quick", repeats=repeats)


PARTS = {"torch": torch_rows, "naming": naming_rows, "jax": jax_rows, "numpy": numpy_rows}

if __name__ == "__main__":
    rows = [line for part in sys.argv[1:] or PARTS for line in PARTS[part]()]
    print(tabulate(rows, ["Work", "Level", "Verdict", "Calls", "Time", "Steps"], "github", disable_numparse=True))
