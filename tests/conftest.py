"""The tests run as the command line's workers do: one thread, and JAX compiling quickly and caching."""

import os

from ruletest._runner import process

process.tune(os.environ)
