"""The time and the memory of a kernel's check, against those of the test that it replaces, in one run.

    python benchmarks/kernels.py [time] [memory] [--repeats N] [--only WORD]

The peer for time is the rule in FlashAttention's tests: the kernel's worst error, in its value and gradients, is at
most twice that of plain code in the same dtype. Times are warm medians, the sides taking turns. The peer for memory is
the forward and backward of the reference in float64. Each peak is the growth of a fresh process's resident memory.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from tabulate import tabulate

import ruletest

Function = Callable[..., torch.Tensor]
ROWS = COLUMNS = 2048
LEVELS = ("quick", "standard")


def rms_norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w


# Each has a plain function, and the ranks of its arguments.
PLAIN: dict[str, tuple[Function, tuple[int, ...]]] = {
    "rms_norm": (rms_norm, (2, 1)),
    "swiglu": (lambda a, b: F.silu(a) * b, (2, 2)),
    "softmax": (lambda x: x.softmax(-1), (2,)),
}


def fused(plain: Function) -> Function:
    """An opaque first-order function that computes in float32 and rounds once, as a GPU kernel does."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(*args)
            return plain(*(x.float() for x in args)).bfloat16()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, ...]:
            wide = [x.float().requires_grad_() for x in ctx.saved_tensors]
            with torch.enable_grad():
                return tuple(g.bfloat16() for g in torch.autograd.grad(plain(*wide), wide, cotangent.float()))

    return Fused.apply


def case(name: str, rows: int = ROWS) -> tuple[Function, Function, tuple[torch.Tensor, ...]]:
    torch.manual_seed(0)
    plain, ranks = PLAIN[name]
    args = (torch.randn((rows, COLUMNS)[-rank:], dtype=torch.bfloat16, requires_grad=True) for rank in ranks)
    return fused(plain), plain, tuple(args)


def both_passes(fn: Function, args: Sequence[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    xs = [x.detach().to(dtype, copy=True).requires_grad_() for x in args]
    y = fn(*xs)
    cotangent = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(dtype)
    return [each.detach().double() for each in (y, *torch.autograd.grad(y, xs, cotangent))]


def twice(kernel: Function, plain: Function, args: Sequence[torch.Tensor]) -> bool:
    runs = (kernel, torch.bfloat16), (plain, torch.bfloat16), (plain, torch.float64)
    results = zip(*(both_passes(fn, args, dtype) for fn, dtype in runs), strict=True)
    return all([(got - true).abs().max() <= 2 * (usual - true).abs().max() for got, usual, true in results])  # noqa: C419


def work(side: str, name: str, rows: int = ROWS) -> Callable[[], object]:
    kernel, plain, args = case(name, rows)
    if side in LEVELS:
        return partial(ruletest.check, kernel, args, reference=plain, level=side)
    return partial(twice, kernel, plain, args) if side == "twice" else partial(both_passes, plain, args, torch.float64)


def times(name: str, repeats: int) -> Iterator[tuple[str, ...]]:
    seconds: dict[str, list[float]] = {side: [] for side in ("twice", *LEVELS)}
    for turn in range(repeats + 1):
        for side, found in seconds.items():
            call, start = work(side, name, ROWS if turn else 8), time.process_time()
            call()
            found += [time.process_time() - start] * bool(turn)
    peer, *ours = map(statistics.median, seconds.values())
    for level, own in zip(LEVELS, ours, strict=True):
        yield name, f"CPU time, {level}", f"{own:.2f} s", f"{peer:.2f} s", f"{own / peer:.2f}"


def resident(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def growth(side: str, name: str) -> float:
    """The megabytes by which one call raises the peak, after a small call has done the imports."""
    work(side, name, rows=8)()
    call = work(side, name)
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def memory(name: str) -> Iterator[tuple[str, ...]]:
    def peak(side: str) -> float:
        # With a fixed threshold, glibc gives each freed array back to the system.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(2**20)}
        return float(subprocess.check_output([sys.executable, __file__, "--child", side, name], env=environment))

    peer = peak("reference")
    for level in LEVELS:
        yield name, f"peak memory, {level}", f"{(own := peak(level)):.0f} MB", f"{peer:.0f} MB", f"{own / peer:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["time", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(growth(*options.child))
        return
    measures = {"time": partial(times, repeats=options.repeats), "memory": memory}
    rows = [row for part in options.parts for name in PLAIN if options.only in name for row in measures[part](name)]
    print(tabulate(rows, ("kernel", "measure", "ruletest", "peer", "ratio"), "github", disable_numparse=True))


if __name__ == "__main__":
    main()
