"""What watching costs: the CPU time of a training loop inside `ruletest.audit()`, over that of the same loop outside.

python benchmarks/audit.py [torch | jax]

Each loop runs for about three seconds. Its first step, which compiles, is left out of both times. The checks, which run
after the loop, are left out too.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from tabulate import tabulate

import ruletest

SECONDS, PAIRS, LAYERS = 3.0, 3, 4
Step = Callable[[], object]


def torch_steps() -> Iterator[tuple[str, Step]]:
    import torch

    torch.set_num_threads(1)

    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x.sigmoid()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            s = x.sigmoid()
            return grad * s * (1 + x * (1 - s))

    def training(width):
        layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(LAYERS))
        x, optimiser = torch.randn(width, width), torch.optim.SGD(layers.parameters(), lr=1e-3)

        def step():
            optimiser.zero_grad()
            y = x
            for layer in layers:
                y = Swish.apply(layer(y))
            y.square().mean().backward()
            optimiser.step()

        return step

    for width in (8, 256):
        yield f"torch, {LAYERS} layers of width {width}", training(width)
    x = torch.randn(8, requires_grad=True)
    yield "torch, the rule alone on 8 numbers", lambda: Swish.apply(x).sum().backward()


def jax_steps() -> Iterator[tuple[str, Step]]:
    import jax
    import jax.numpy as jnp

    @jax.custom_vjp
    def swish(x):
        return x * jax.nn.sigmoid(x)

    def backward(x, grad):
        s = jax.nn.sigmoid(x)
        return (grad * s * (1 + x * (1 - s)),)

    swish.defvjp(lambda x: (swish(x), x), backward)

    def loss(weights, x):
        return jnp.mean(jax.lax.scan(lambda y, w: (swish(y @ w), None), x, weights)[0] ** 2)

    gradient = jax.jit(jax.grad(loss))
    for width, layers in ((256, LAYERS), (64, LAYERS), (8, 1000)):
        weights = jax.random.normal(jax.random.key(0), (layers, width, width)) / width**0.5
        step = jax.tree_util.Partial(gradient, weights, weights[0])
        yield f"JAX, jit and scan, {layers} layers of width {width}", lambda step=step: step().block_until_ready()
    x = jnp.linspace(-1, 1, 8)
    yield "JAX, the rule alone on 8 numbers, eager", lambda: jax.grad(lambda x: swish(x).sum())(x)


def step_seconds(step: Step, steps: int, context: AbstractContextManager[object]) -> list[float]:
    times = []
    with context:
        for _ in range(steps + 1):
            start = time.process_time()
            step()
            times.append(time.process_time() - start)
    return times[1:]


def settled(runs: list[list[float]]) -> float:
    """The median step in the last quarter of a run, from the run that the machine's other work disturbed least."""
    return min(statistics.median(times[-len(times) // 4 :]) for times in runs)


def measure(name: str, step: Step) -> list[object]:
    steps = round(SECONDS / statistics.median(step_seconds(step, 50, nullcontext())))
    plain, watched = [], []
    for _ in range(PAIRS):
        watched.append(step_seconds(step, steps, ruletest.audit(level="quick", budget=0.01)))
        plain.append(step_seconds(step, steps, nullcontext()))
    whole = min(map(sum, watched)) / min(map(sum, plain))
    return [name, f"{settled(plain) * 1e3:.2g}", f"{settled(watched) / settled(plain):.2f}", f"{whole:.2f}"]


if __name__ == "__main__":
    engines = {"torch": torch_steps, "jax": jax_steps}
    rows = [measure(*case) for engine in sys.argv[1:] or engines for case in engines[engine]()]
    headings = ["Program", "Step, ms", "Ratio at the end", "Ratio of the whole loop"]
    print(tabulate(rows, headings, "github", disable_numparse=True))
