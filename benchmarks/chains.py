"""Time and memory of value-graph operations on a chain of 10,000 nodes and on one of 100,000.

Linear cost shows as a ratio near 10. Run with `python benchmarks/chains.py`; add `--examine` to include a whole check.
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

import ruletest
from ruletest import tangents


@dataclass(eq=False)
class Link:
    value: Any
    next: Link | None = None


def chain(length: int) -> Link:
    head = Link(np.array([1.0]))
    for position in range(1, length):
        head = Link(np.array([1 + position / length]), head)
    return head


def values(head: Link | None) -> list[Any]:
    found = []
    while head is not None:
        found.append(head.value)
        head = head.next
    return found


def examine(head: Link) -> None:
    def sum_of_squares(head: Link) -> Any:
        return np.sum(np.concatenate(values(head)) ** 2)

    ruletest.check(sum_of_squares, (head,), grad=lambda head: tangents.scale(head, 2), level="quick")


OPERATIONS: dict[str, Callable[[Link], object]] = {
    "copy": tangents.copy,
    "compare": lambda x: tangents.compare(x, x),
    "zero": tangents.zero,
    "random": tangents.random,
    "scale": lambda x: tangents.scale(x, 2),
    "inner": lambda x: tangents.inner(x, x),
    "perturb": lambda x: tangents.perturb(x, x, 0.5),
    "accumulate": lambda x: tangents.accumulate(x, x),
    "set_to_zero": tangents.set_to_zero,
    "show": tangents.show,
}


def measure(operation: Callable[[Link], object], length: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes, from separate runs: tracing slows a run several times."""
    head = chain(length)
    start = time.process_time()
    operation(head)
    seconds = time.process_time() - start
    head = chain(length)
    tracemalloc.start()
    operation(head)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=100_000, help="of the longer chain")
    parser.add_argument("--examine", action="store_true", help="also run ruletest.check at the quick level")
    options = parser.parse_args(argv)
    short, long = options.length // 10, options.length
    rows = []
    for name, operation in (OPERATIONS | ({"check": examine} if options.examine else {})).items():
        operation(chain(2))  # imports and caches
        (brief, small), (lengthy, large) = measure(operation, short), measure(operation, long)
        rows.append([name, brief, lengthy, lengthy / max(brief, 1e-9), small, large, large / small])
    headers = ["operation", f"s, {short:,}", f"s, {long:,}", "ratio", f"MB, {short:,}", f"MB, {long:,}", "ratio"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", ".2f", ".2f", ".1f", ".1f", ".1f", ".1f")))


if __name__ == "__main__":
    main()
