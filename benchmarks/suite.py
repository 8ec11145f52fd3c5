"""How long the shipped suite takes at the standard level, and what a second worker gains.

    python benchmarks/suite.py [--backend NAME]... [-k EXPR | --sample]

Each line is one `ruletest run`, from an empty compile cache unless it says "warm". The CPU time is user and system
time, with the workers'. The programs are the distinct ones that JAX has compiled, counted in that cache.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

# For each backend: the workers, and whether the last run's compile cache is kept.
RUNS = {"numpy": ((1, False), (2, False)), "torch": ((1, False), (2, False)), "jax": ((2, False), (2, True))}
# Twenty specs from as many families, for a figure that takes minutes.
SAMPLE = """
    gelu_tanh log_softmax conv1d cumulative_prod eigvalsh addcmul logaddexp2 irfftn tree_fold index_fill
    axpy huber_loss meshgrid corrcoef hard_swish kron cholesky_solve top_k erfinv xlog1py
"""


def measure(backend: str, workers: int, selection: str, folder: str) -> tuple[float, float, int]:
    """The wall time, the CPU time and the count of programs."""
    command = [sys.executable, "-m", "ruletest", "run", "--suite", "--backend", backend, "--out", folder]
    command += ["-n", str(workers)] + ["-k", selection] * bool(selection)
    start = os.times()
    subprocess.run(command, env={**os.environ, "RULETEST_CACHE_DIR": folder}, check=True, stdout=subprocess.DEVNULL)
    end = os.times()
    cpu = end.children_user + end.children_system - start.children_user - start.children_system
    return end.elapsed - start.elapsed, cpu, len(list(Path(folder).glob("jax/*-cache")))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", action="append", choices=RUNS, help="default: all three")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("-k", default="", help="only these specs, as for `ruletest run`")
    which.add_argument("--sample", action="store_true", help="twenty specs, in one cold run with one worker")
    options = parser.parse_args(argv)
    selection = " or ".join(SAMPLE.split()) if options.sample else options.k
    rows = []
    for backend in options.backend or RUNS:
        runs = ((1, False),) if options.sample else RUNS[backend]
        with tempfile.TemporaryDirectory() as folder:
            found = [measure(backend, workers, selection, folder) for workers, _ in runs]
        for (workers, warm), (wall, cpu, programs) in zip(runs, found, strict=True):
            rows.append([backend + " (warm)" * warm, workers, wall, found[0][0] / wall, cpu, programs])
    headers = ["backend", "workers", "seconds", "gain", "CPU seconds", "programs"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", "", ".0f", ".2f", ".0f", "")))


if __name__ == "__main__":
    main()
