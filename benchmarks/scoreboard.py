"""ruletest and `gradcheck` on the rules in tests/labelled/, which are model-labelled right or wrong.

python benchmarks/scoreboard.py [--seed N]

`gradcheck` is called as a careful user would call it: in float64 where the rule runs there, on copies of the inputs,
with a fixed random seed, and with forward mode, batched gradients and `gradgradcheck` wherever the rule offers them.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import torch
from tabulate import tabulate
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

import ruletest

Function = Callable[..., Any]
MOST_INPUTS = 4096  # With more than these a full Jacobian takes minutes, so `gradcheck` gets its fast mode.


def runs(work: Callable[[], object]) -> bool:
    try:
        work()
    except Exception:
        return False
    return True


def flattened(fn: Function, args: Sequence[Any]) -> tuple[Function, list[torch.Tensor]]:
    """A function from the tensors that require grad to a tuple of tensors, and those inputs."""
    leaves, structure = tree_flatten(args)
    places = [place for place, leaf in enumerate(leaves) if getattr(leaf, "requires_grad", False)]

    def flat(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        torch.manual_seed(0)
        copies = {place: x.clone() for place, x in zip(places, inputs, strict=True)}
        result = fn(*structure.unflatten([copies.get(place, leaf) for place, leaf in enumerate(leaves)]))
        return tuple(y for y in tree_leaves(result) if isinstance(y, torch.Tensor))

    return flat, [leaves[place] for place in places]


def widened(x: torch.Tensor) -> torch.Tensor:
    dtype = torch.promote_types(x.dtype, torch.float64) if x.is_floating_point() or x.is_complex() else x.dtype
    return x.detach().to(dtype).requires_grad_(x.requires_grad)


def gradients(f: Function, xs: Sequence[torch.Tensor], lanes: int = 0, again: bool = False) -> None:
    ys = [y for y in f(*xs) if y.requires_grad]
    ones = [torch.ones((lanes, *y.shape) if lanes else y.shape, dtype=y.dtype, requires_grad=again) for y in ys]
    pullback = partial(torch.autograd.grad, ys, xs, retain_graph=True, create_graph=again, materialize_grads=True)
    found = torch.vmap(pullback)(ones) if lanes else pullback(ones)
    if lanes:
        pullback(ones, is_grads_batched=True, materialize_grads=False, allow_unused=True)
    if again:
        sum(gradient.abs().sum() for gradient in found).backward()


def tangents(f: Function, xs: Sequence[torch.Tensor]) -> None:
    with forward_ad.dual_level():
        f(*(forward_ad.make_dual(x.detach(), torch.ones_like(x)) for x in xs))


def gradcheck_rejects(fn: Function, args: Sequence[Any]) -> bool:
    f, xs = flattened(fn, tree_map_only(torch.Tensor, widened, args))
    if not runs(partial(gradients, f, xs)):
        f, xs = flattened(fn, args)
    fast = sum(x.numel() for x in xs) > MOST_INPUTS
    offered = {"check_forward_ad": partial(tangents, f, xs), "check_batched_grad": partial(gradients, f, xs, lanes=2)}
    if not runs(partial(gradcheck, f, xs, fast_mode=fast, **{name: runs(use) for name, use in offered.items()})):
        return True
    return runs(partial(gradients, f, xs, again=True)) and not runs(partial(gradgradcheck, f, xs, fast_mode=fast))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    labelled = import_module("labelled._labels").labelled

    def ruletest_rejects(fn: Function, args: Sequence[Any]) -> bool:
        return ruletest.examine(fn, args, seed=seed).verdict == "fail"

    rows = []
    for engine, checker, rejects in (
        ("torch", "ruletest", ruletest_rejects),
        ("jax", "ruletest", ruletest_rejects),
        ("torch", "gradcheck", gradcheck_rejects),
    ):
        verdicts = [[rejects(*case.values[0]()) for case in labelled(engine, label)] for label in ("wrong", "right")]
        rows.append([engine, checker, *(f"{sum(some)} of {len(some)}" for some in verdicts)])
    print(tabulate(rows, ["Rules", "Checker", "Wrong ones caught", "Right ones rejected"], "github"))


if __name__ == "__main__":
    main()
