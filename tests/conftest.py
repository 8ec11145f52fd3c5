"""The tests run as the command line's workers do: one thread, and JAX compiling quickly and caching."""

import gc
import os

from ruletest._runner import process

process.tune(os.environ)
gc.set_threshold(*process.GC_THRESHOLDS)
# Hundreds of child processes would each compile ruletest and pytest's plugins again, which is a third of their time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
