"""What chunking gains over a loop: k tangents or cotangents through a spec's rule, at once against one at a time.

    python benchmarks/chunking.py [--engine NAME]... [--widths K ...] [--size N] [--repeats N]

Times are warm medians of eager calls in float32. In forward mode every call also evaluates the primal, so the loop
does that k times; in reverse mode both sides reuse one pullback.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from tabulate import tabulate

import ruletest
from ruletest import array, spec
from ruletest.domains import fixed
from ruletest.formulas import XP, Args, Array

ENGINES = ("numpy", "jax", "torch")
WIDTHS = (1, 2, 4, 8, 16, 32, 64)
AGREEMENT = 1e-4  # float32 sums of thousands of terms, taken in another order
Work = Callable[[], Any]


@spec(a=fixed(array("m n")), v=array("n"))
def matvec(xp: XP, a: Array, v: Array) -> Array:
    return a @ v


@matvec.jvp(chunked=True)
def _(x: Args, dx: Args) -> Array:
    return dx.v @ x.a.mT


@matvec.vjp(chunked=True)
def _(x: Args, dy: Array) -> dict[str, Array]:
    return {"v": dy @ x.a}


@spec(v=array("n"))
def tanh(xp: XP, v: Array) -> Array:
    return xp.tanh(v)


@tanh.jvp(chunked=True)
def _(y: Array, dx: Args) -> Array:
    return (1 - y * y) * dx.v


@tanh.vjp(chunked=True)
def _(y: Array, dy: Array) -> dict[str, Array]:
    return {"v": (1 - y * y) * dy}


def contenders(engine: ruletest.Engine, f: Callable[[Array], Array], v: Array, lanes: Array) -> dict[str, list[Work]]:
    """For each mode, the loop and the chunk."""
    singles = [lanes[i, ...] for i in range(len(lanes))]
    _, pullback = engine.vjp(f, (v,))
    _, chunked_pullback = engine.vjp_many(f, (v,))
    return {
        "forward": [
            lambda: [engine.jvp(f, (v,), (tangent,))[1] for tangent in singles],
            lambda: [engine.jvp_many(f, (v,), (lanes,))[1]],
        ],
        "reverse": [lambda: [pullback(cotangent)[0] for cotangent in singles], lambda: list(chunked_pullback(lanes))],
    }


def measure(loop: Work, chunk: Work, repeats: int) -> list[float]:
    """Median seconds of each. They alternate, so that a change in the machine's load meets both."""
    expected, (got,) = np.array([result.tolist() for result in loop()]), chunk()  # this also warms up
    np.testing.assert_allclose(got.tolist(), expected, atol=AGREEMENT * np.abs(expected).max())
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for work, taken in zip((loop, chunk), times, strict=True):
            start = time.process_time()
            for result in work():
                getattr(result, "block_until_ready", lambda: None)()  # JAX returns before it has computed
            taken.append(time.process_time() - start)
    return [statistics.median(taken) for taken in times]


def run(name: str, widths: Sequence[int], size: int, repeats: int) -> list[list[Any]]:
    engine, rng = ruletest.engine(name), np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return engine.xp.asarray(rng.standard_normal(shape, dtype=np.float32))

    a, v, product = draw(size, size), draw(size), matvec.rule(name)
    rows = []
    for rule, f in {"matvec": lambda v: product(a, v), "tanh": tanh.rule(name)}.items():
        for width in widths:
            for mode, (loop, chunk) in contenders(engine, f, v, draw(width, size)).items():
                looped, chunked = measure(loop, chunk, repeats)
                rows.append([name, rule, mode, width, 1e3 * looped, 1e3 * chunked, looped / chunked])
    return sorted(rows, key=lambda row: row[:4])


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", action="append", choices=ENGINES, help="default: every installed one")
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--size", type=int, default=1024, help="the vector's length; the matrix is square")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args(argv)
    if min(options.size, options.repeats, *options.widths) < 1:
        parser.error("widths, size and repeats must be positive")
    names = options.engine or [name for name in ENGINES if find_spec(name)]
    rows = [row for name in names for row in run(name, options.widths, options.size, options.repeats)]
    headers = ["engine", "rule", "mode", "width", "loop (ms)", "chunk (ms)", "gain"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main(sys.argv[1:])
