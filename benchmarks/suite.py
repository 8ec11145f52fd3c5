"""How long the whole shipped suite takes at the standard level, and what a second worker gains.

    python benchmarks/suite.py [--backend NAME]... [-k EXPR]

Each line is the wall time of one `ruletest run`, from an empty compile cache unless it says "warm".
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from tabulate import tabulate

# For each backend: the workers, and whether the last run's compile cache is kept.
RUNS = {"numpy": ((1, False), (2, False)), "torch": ((1, False), (2, False)), "jax": ((2, False), (2, True))}


def seconds(backend: str, workers: int, selection: str, folder: str) -> float:
    command = [sys.executable, "-m", "ruletest", "run", "--suite", "--backend", backend, "--out", folder]
    command += ["-n", str(workers)] * (workers > 1) + ["-k", selection] * bool(selection)
    start = time.perf_counter()
    subprocess.run(command, env={**os.environ, "RULETEST_CACHE_DIR": folder}, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", action="append", choices=RUNS, help="default: all three")
    parser.add_argument("-k", default="", help="only these specs, as for `ruletest run`")
    options = parser.parse_args(argv)
    rows = []
    for backend in options.backend or RUNS:
        with tempfile.TemporaryDirectory() as folder:
            times = [seconds(backend, workers, options.k, folder) for workers, _ in RUNS[backend]]
        for (workers, warm), taken in zip(RUNS[backend], times, strict=True):
            rows.append([backend + " (warm)" * warm, workers, taken, times[0] / taken])
    print(tabulate(rows, ["backend", "workers", "seconds", "gain"], tablefmt="github", floatfmt=("", "", ".0f", ".2f")))


if __name__ == "__main__":
    main()
