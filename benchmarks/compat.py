"""`ruletest.compat.gradcheck` against torch's, both with `fast_mode=True`, on a dozen functions of kornia.

    pip install --no-deps kornia kornia-rs
    python benchmarks/compat.py [WORD ...] [--repeats N]

The inputs are as small as those of kornia's own tests. Times are CPU time, as warm medians with the sides taking turns.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tabulate import tabulate

from ruletest import compat

Work = tuple[Callable[..., Any], tuple[torch.Tensor, ...]]


def dozen() -> dict[str, Work]:
    from kornia import color, enhance, filters, geometry, losses, morphology

    def random(*shape: int) -> torch.Tensor:
        return torch.rand(shape, dtype=torch.float64, requires_grad=True)

    torch.manual_seed(0)
    image, kernel = partial(random, 2, 3, 8, 8), torch.ones(3, 3, dtype=torch.float64)
    homography = (torch.eye(3) + random(2, 3, 3) / 50).detach().requires_grad_()
    return {
        "rgb_to_hsv": (color.rgb_to_hsv, (image(),)),
        "rgb_to_lab": (color.rgb_to_lab, (image(),)),
        "adjust_gamma": (partial(enhance.adjust_gamma, gamma=0.7), (image(),)),
        "gaussian_blur2d": (partial(filters.gaussian_blur2d, kernel_size=3, sigma=(1.5, 1.5)), (image(),)),
        "sobel": (filters.sobel, (image(),)),
        "median_blur": (partial(filters.median_blur, kernel_size=3), (image(),)),
        "dilation": (partial(morphology.dilation, kernel=kernel), (image(),)),
        "ssim_loss": (partial(losses.ssim_loss, window_size=3), (image(), image())),
        "resize": (partial(geometry.resize, size=(5, 11)), (image(),)),
        "warp_perspective": (partial(geometry.warp_perspective, dsize=(8, 8)), (image(), homography)),
        "quaternion_to_rotation_matrix": (geometry.quaternion_to_rotation_matrix, (random(2, 4),)),
        "get_perspective_transform": (geometry.get_perspective_transform, (random(1, 4, 2), random(1, 4, 2))),
    }


def cpu_seconds(checker: Callable[..., bool], work: Work) -> float:
    start = time.process_time()
    checker(*work, fast_mode=True)
    return time.process_time() - start


def calls(checker: Callable[..., bool], work: Work) -> int:
    fn, seen = work[0], []
    checker(lambda *xs: seen.append(None) or fn(*xs), work[1], fast_mode=True)
    return len(seen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the functions whose names hold one of these")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    sides, rows = (compat.gradcheck, torch.autograd.gradcheck), []
    for name, work in dozen().items():
        if any(word in name for word in options.words or [""]):
            counts = [calls(checker, work) for checker in sides]
            pairs = [[cpu_seconds(checker, work) for checker in sides] for _ in range(options.repeats)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            rows.append((name, ours * 1e3, theirs * 1e3, ours / theirs, *counts))
    headings = "Function", "ruletest, ms", "fast_mode, ms", "Ratio", "Calls", "fast_mode's calls"
    print(tabulate(rows, headings, tablefmt="github", floatfmt=".1f"))
    ratios = [row[3] for row in rows]
    print(f"\nMedian ratio {statistics.median(ratios):.2f}, worst {max(ratios):.1f}.")


if __name__ == "__main__":
    main()
