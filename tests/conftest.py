"""The tests run as the command line's workers do: one thread, and JAX compiling quickly and caching."""

import gc
import os
from importlib.util import find_spec

import pytest

from ruletest._runner import process

process.tune(os.environ)
gc.set_threshold(*process.GC_THRESHOLDS)
# Hundreds of child processes would each compile ruletest and pytest's plugins again, which is a third of their time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def quick_compiler(monkeypatch):
    """On torch, `compiled` traces as usual but generates no code, which would take seconds for each function."""
    if find_spec("torch"):
        monkeypatch.setattr("ruletest.backends.torch._compile.COMPILER", "aot_eager")
