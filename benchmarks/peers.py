"""ruletest against gradcheck and check_grads, side by side in one run.

    python benchmarks/peers.py [torch] [jax] [entry] [scaling] [imports] [--repeats N]

Times are CPU time. Those of torch are warm medians, the two sides taking turns. JAX and import times are medians of
cold processes, without a compile cache or XLA flags; for JAX the clock starts after `import jax` and covers importing
the checker.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

FUNCTIONS = ("layer norm", "softmax", "matmul")
Row = tuple[str, str, str, str]  # These are the work, the two times and their ratio.


def shapes(function: str, elements: int) -> list[tuple[int, ...]]:
    """The first argument has that many elements."""
    columns = min(1000, round(elements**0.5))
    first = elements // columns, columns
    return {"layer norm": [first, (columns,), (columns,)], "softmax": [first], "matmul": [first, (columns, columns)]}[
        function
    ]


def torch_case(function: str, elements: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    import torch

    torch.manual_seed(0)
    functions: dict[str, Callable[..., Any]] = {
        "layer norm": lambda x, w, b: torch.nn.functional.layer_norm(x, w.shape, w, b),
        "softmax": lambda x: x.softmax(-1),
        "matmul": lambda a, b: a @ b,
    }
    arguments = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes(function, elements))
    return functions[function], tuple(arguments)


def cpu_clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Callable[[], object]) -> float:
    start = cpu_clock()
    work()
    return cpu_clock() - start


def in_turns(ours: Callable[[], float], theirs: Callable[[], float], repeats: int) -> tuple[float, float]:
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    return statistics.median(a for a, _ in pairs), statistics.median(b for _, b in pairs)


def row(work: str, ours: float, theirs: float) -> Row:
    return work, f"{ours * 1e3:,.1f} ms", f"{theirs * 1e3:,.1f} ms", f"{ours / theirs:.3g}"


def torch_rows(repeats: int) -> Iterator[Row]:
    import torch

    import ruletest

    fast = partial(torch.autograd.gradcheck, fast_mode=True, check_forward_ad=True)
    plans = (
        ("quick", 10**6, fast, 1),
        ("quick", 16, fast, 20),
        ("standard", 4096, torch.autograd.gradcheck, 0),
    )
    for level, elements, peer, effort in plans:
        for function in FUNCTIONS:
            fn, args = torch_case(function, elements)
            ours, theirs = partial(ruletest.check, fn, args, level=level), partial(peer, fn, args)
            calls = ours().evaluations
            if effort:
                theirs()
                times = in_turns(partial(seconds, ours), partial(seconds, theirs), repeats * effort)
            else:  # The peer takes seconds, and a cold cache is nothing to that.
                times = statistics.median(seconds(ours) for _ in range(3 * repeats)), seconds(theirs)
            yield row(f"torch {function}, {level}, {elements:,} elements ({calls} calls)", *times)


def child(*arguments: object) -> list[float]:
    """The numbers that a fresh process prints."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("JAX_", "XLA_"))}
    command = [sys.executable, __file__, "--child", *map(str, arguments)]
    return list(map(float, subprocess.run(command, env=environment, check=True, capture_output=True).stdout.split()))


def jax_child(function: str, elements: str, checker: str) -> None:
    import jax
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    functions: dict[str, Callable[..., Any]] = {
        "layer norm": lambda x, w, b: jax.nn.standardize(x) * w + b,
        "softmax": jax.nn.softmax,
        "matmul": lambda a, b: a @ b,
    }
    rng = np.random.default_rng(0)
    args = tuple(jax.device_put(rng.standard_normal(shape)) for shape in shapes(function, int(elements)))

    def work() -> None:
        if checker.isdigit():
            from jax.test_util import check_grads

            # Its default tolerance rejects these right rules at a million elements. Looser ones take the same time.
            check_grads(functions[function], args, order=int(checker), atol=1e9, rtol=1e9)
        else:
            import ruletest

            ruletest.check(functions[function], args, level=checker)

    print(seconds(work))


def jax_rows(repeats: int) -> Iterator[Row]:
    for level, order, elements in (("quick", 1, 10**6), ("quick", 1, 16), ("standard", 2, 4096)):
        for function in FUNCTIONS:
            sides = (partial(lambda *a: child(*a)[0], "jax", function, elements, checker) for checker in (level, order))
            yield row(f"JAX {function}, {level}, {elements:,} elements, cold", *in_turns(*sides, repeats))


def entry_rows(repeats: int) -> Iterator[Row]:
    import torch

    import ruletest

    size, wrong = 10**6, 654_321

    def faulty(x: torch.Tensor) -> torch.Tensor:
        y = x.sin()
        return torch.where(torch.arange(size) == wrong, y.detach(), y)

    x = torch.rand(size, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    report = ruletest.examine(faulty, (x,), only="reverse")
    assert f"d out[{wrong}] / d x[{wrong}]" in str(report), report
    yield "a wrong entry among 1,000,000, named", f"{report.evaluations} calls", "a full Jacobian", ""


def scaling_child(function: str, elements: str) -> None:
    import ruletest

    ruletest.check(*torch_case(function, 16), level="quick")
    fn, args = torch_case(function, int(elements))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = [seconds(partial(ruletest.check, fn, args, level="quick")) for _ in range(3)]
    peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    print(statistics.median(times), peak / sum(x.nbytes for x in (*args, fn(*args))))


def scaling_rows(repeats: int) -> Iterator[Row]:
    for function in FUNCTIONS[:2]:
        (large, memory), (small, _) = (child("scaling", function, elements) for elements in (10**7, 10**6))
        yield row(f"torch {function}, quick, 10^7 against 10^6 elements", large, small)
        yield f"torch {function}, quick, 10^7: peak memory over arguments and result", "", "", f"{memory:.3g}"


def import_rows(repeats: int) -> Iterator[Row]:
    def timed(*command: str) -> Callable[[], float]:
        return partial(seconds, partial(subprocess.run, command, check=True, capture_output=True))

    script = str(Path(sys.executable).with_name("ruletest"))
    for work, command in (
        ("import ruletest", (sys.executable, "-c", "import ruletest")),
        ("ruletest --help", (script, "--help")),
    ):
        yield row(work, *in_turns(timed(*command), timed(sys.executable, "-c", "import pytest"), 3 * repeats))


PARTS = {"torch": torch_rows, "jax": jax_rows, "entry": entry_rows, "scaling": scaling_rows, "imports": import_rows}
CHILDREN: dict[str, Callable[..., None]] = {"jax": jax_child, "scaling": scaling_child}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        CHILDREN[options.child[0]](*options.child[1:])
        return 0
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    rows = [line for part in options.parts or PARTS for line in PARTS[part](options.repeats)]
    print(tabulate(rows, ("Work", "ruletest", "Peer", "Ratio"), tablefmt="github", disable_numparse=True))
    return 0


if __name__ == "__main__":
    sys.exit(main())
