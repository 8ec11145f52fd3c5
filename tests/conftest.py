"""The tests run as the command line's workers do: one thread, and JAX compiling quickly and caching."""

import gc
import math
import os
import random
from collections import defaultdict
from importlib.util import find_spec

import pytest

from ruletest._runner import process

process.tune(os.environ)
gc.set_threshold(*process.GC_THRESHOLDS)
# Hundreds of child processes would each compile ruletest and pytest's plugins again, which is a third of their time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


SAMPLED_SHARE = 1 / 4


def pytest_addoption(parser):
    parser.addoption("--sample", metavar="SEED", help="run each slow test on a share of its cases, picked by the seed")


def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("sample")) is None:
        return
    cases, chosen = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
        else:
            chosen.add(item)
    for test, its_cases in cases.items():
        chosen.update(random.Random(seed + test).sample(its_cases, math.ceil(SAMPLED_SHARE * len(its_cases))))
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.fixture
def quick_compiler(monkeypatch):
    """On torch, `compiled` traces as usual but generates no code, which would take seconds for each function."""
    if find_spec("torch"):
        monkeypatch.setattr("ruletest.backends.torch._compile.COMPILER", "aot_eager")
