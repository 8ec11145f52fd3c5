"""What the grown examples add to the CPU time of the shipped suite, at the standard level.

python benchmarks/growth.py [--backend NAME] [--every N]
"""

from __future__ import annotations

import argparse
import os
import time
from collections import Counter
from collections.abc import Iterator
from unittest.mock import patch

from ruletest._runner import process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--every", type=int, default=10, help="take every so many of the items (default: 10)")
    options = parser.parse_args()
    process.tune(os.environ)

    from ruletest._cli import main as command
    from ruletest._spec.running import Item, Trial

    seconds: Counter[bool] = Counter()
    trials = Item.trials

    def timed(item: Item) -> Iterator[Trial]:
        """A trial's time runs from the end of the one before, and so includes its drawing."""
        start = time.process_time()
        for trial in trials(item):
            yield trial
            seconds[bool(trial.grown)] += time.process_time() - start
            start = time.process_time()

    with patch.object(Item, "trials", timed):
        command(["run", "--suite", "-n", "0", "--backend", options.backend, "--shard", f"1/{options.every}"])
    print(f"Growth adds {seconds[True] / seconds[False]:.0%} to {seconds[False]:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
