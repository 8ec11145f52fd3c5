"""`examine` over PyTorch's own operator samples: how many get a verdict, and which fail.

    python benchmarks/operators.py [--samples N] [--dtype NAME]... [--level L] [--shard I/N] [-k NAME]... [--verbose]

Each operator runs through its `gradcheck_wrapper` and `output_process_fn_grad`, as in PyTorch's gradient tests.
The exit status is 1 if ruletest crashes, if under 97% get a verdict, or if a failure is not among `TORCH_FAULTS`.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from tabulate import tabulate

import ruletest

VERDICTS_WANTED = 0.97
# These write to an argument by their documentation, but not by their schema: (position or keyword, ...).
WRITES = {
    "nn.functional.batch_norm": (1, 2),
    "native_batch_norm": (3, 4),
    "_native_batch_norm_legit": (3, 4),
    "_batch_norm_with_update": (3, 4),
    "nn.functional.instance_norm": ("running_mean", "running_var"),
    "nn.functional.embedding": (0,),
    "nn.functional.embedding_bag": (0,),
}
# These are defined on their argument's storage, so its layout is meant to matter.
ON_STORAGE = ("as_strided", "as_strided_copy", "as_strided_scatter")
LEFT_OUT = ("as_strided.partial_views",)  # its samples read memory outside the argument, which no copy has
# Operator: the checks that it fails. tests/findings/ shows each fault without ruletest.
FORWARD = {"forward", "adjoint", "higher-order"}
TORCH_FAULTS = {
    "as_strided_scatter": {"reverse", "adjoint", "graph"},
    "cholesky_inverse": FORWARD,
    "logcumsumexp": {*FORWARD, "linearity"},
    "masked.logaddexp": {"higher-order"},
    "matrix_exp": {"linearity"},
    "native_group_norm": {"reverse", "linearity", "layout", "graph"},
    "nn.functional.linear_cross_entropy": {"chunks", "higher-order"},
    **{f"nn.functional.max_unpool{rank}d": {"reverse", "adjoint"} for rank in (1, 2, 3)},
    "normal": {"forward", "reverse", "precision"},
    "scatter_reduce": FORWARD,
    "select_scatter": {"chunks"},
    "triangular_solve": {"higher-order"},
}


def calls(op: Any, dtype: torch.dtype, count: int) -> Iterator[tuple[Callable[..., Any], Any]]:
    """The first samples that have a differentiable output with an entry, each with its function."""
    torch.manual_seed(0)
    for sample in itertools.islice(
        filter(lambda s: _differentiable(op, s), op.sample_inputs("cpu", dtype, True)), count
    ):
        yield _function(op, sample), sample


def _function(op: Any, sample: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return sample.output_process_fn_grad(op.gradcheck_wrapper(op.op, *args, **kwargs))

    call.__name__ = op.name
    return call


def _differentiable(op: Any, sample: Any) -> bool:
    def tracked(value: Any) -> bool:
        return any(x.requires_grad and x.numel() for x in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(x))

    arguments = sample.input, *sample.args
    return tracked((arguments, sample.kwargs)) and tracked(_function(op, sample)(*arguments, **sample.kwargs))


def examine(op: Any, fn: Callable[..., Any], sample: Any, level: str) -> ruletest.Report:
    args = sample.input, *sample.args
    written = [w for w in WRITES.get(op.name, ()) if (w in sample.kwargs if isinstance(w, str) else w < len(args))]
    skip = ["layout", "chunks"] if op.name in ON_STORAGE else []
    return ruletest.examine(fn, args, sample.kwargs, level=level, mutates=written, skip=skip)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--dtype", action="append", choices=["float64", "float32", "complex128"])
    parser.add_argument("--level", default="standard")
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("-k", action="append", help="only this operator")
    parser.add_argument("--verbose", action="store_true", help="explain each sample that does not pass")
    options = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

    shard, shards = map(int, options.shard.split("/"))
    ops = [op for op in op_db if op.supports_autograd and op.full_name not in LEFT_OUT]
    ops = [op for op in ops if not options.k or op.name in options.k][shard - 1 :: shards]
    rows, sound = [], True
    for name in options.dtype or ["float64", "float32"]:
        dtype, tally, evaluations, tested = getattr(torch, name), Counter[str](), [], set()
        for op in (op for op in ops if dtype in op.supported_backward_dtypes("cpu")):
            for index, (fn, sample) in enumerate(calls(op, dtype, options.samples)):
                tested.add(op.full_name)
                try:
                    report = examine(op, fn, sample, options.level)
                except Exception as error:
                    tally["crash"] += 1
                    print(f"crash  {op.full_name}  {name}  {index}  {error!r}", flush=True)
                    continue
                failed = {result.check for result in report.failures}
                tally[report.verdict] += 1
                tally["unexplained"] += bool(failed - TORCH_FAULTS.get(op.name, set()))
                evaluations.append(report.evaluations)
                if report.verdict != "pass":
                    print(f"{report.verdict}  {op.full_name}  {name}  {index}  {' '.join(sorted(failed))}", flush=True)
                    if options.verbose:
                        print(*(f"    {line}" for line in str(report).splitlines()), sep="\n")
        total = len(evaluations) + tally["crash"]
        share = (tally["pass"] + tally["fail"]) / max(total, 1)
        counts = [tally[key] for key in ("pass", "fail", "unexplained", "inconclusive", "crash")]
        rows.append([name, len(tested), total, *counts, f"{share:.1%}", statistics.median(evaluations or [0])])
        sound &= share >= VERDICTS_WANTED and not tally["crash"] and not tally["unexplained"]
    headers = "dtype operators samples pass fail unexplained inconclusive crash verdicts evaluations"
    print(tabulate(rows, headers.split(), tablefmt="github"))
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
