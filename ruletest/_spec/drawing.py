"""Draws and shrinks the values of Hypothesis strategies, as a function of the seed alone.

Hypothesis's own generator also draws constants from the source of whichever modules are loaded, which would make an
example depend on the selection of specs. So the values come from its fuzzing interface, which decodes them from given
bytes, and the bytes come from the seed.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import HypothesisException, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from .._search import Enough

BYTES_PER_VALUE = 8192  # Hypothesis itself gives up on a value that needs more.
ATTEMPTS = 1000  # A filter may reject most buffers. Hypothesis allows about as many before it gives up.


class _Found(Exception):
    """Tells Hypothesis that a value fails."""


def sample(strategy: SearchStrategy[Any], count: int, seed: int) -> list[Any]:
    """`count` values. The last is the least that the strategy allows, which tests an edge but hides most faults."""
    values: list[Any] = []
    with _temporary_storage():
        decode = _as_test(strategy, values.append, seed).hypothesis.fuzz_one_input
        for buffer in islice(_buffers(seed), count + ATTEMPTS):
            decode(buffer)
            if len(values) == count:
                break
    if not values:
        raise Unsatisfiable(f"The strategy gave no value in {ATTEMPTS} attempts.")
    return [values[-1 - index % len(values)] for index in range(count)]


def search(strategy: SearchStrategy[Any], fails: Callable[[Any], bool], count: int, seed: int) -> None:
    """Look for a value that fails, then for ever smaller ones. `fails` keeps the best, and may raise `Enough`."""

    def body(value: Any) -> None:
        if fails(value):
            raise _Found

    with _temporary_storage(), suppress(_Found, Enough, HypothesisException):
        test = _as_test(strategy, body, seed)
        try:
            for buffer in islice(_buffers(seed), count):
                test.hypothesis.fuzz_one_input(buffer)
        except _Found:
            test()  # The failing value is now in the test's database, from which Hypothesis replays and shrinks it.


def _buffers(seed: int) -> Iterator[bytes]:
    """Zeros, which decode to the lower end of every range, and then random bytes without end."""
    yield bytes(BYTES_PER_VALUE)
    rng = np.random.default_rng(seed)
    while True:
        yield rng.bytes(BYTES_PER_VALUE)


def _as_test(strategy: SearchStrategy[Any], body: Callable[[Any], None], seed: int) -> Any:
    """A Hypothesis test that generates nothing by itself, whatever profile the user has loaded."""

    # `seed` switches the database off, so the settings must be applied after it.
    @hypothesis.settings(
        phases=(Phase.reuse, Phase.shrink),
        database=InMemoryExampleDatabase(),
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.seed(seed)
    @hypothesis.given(strategy)
    def test(value: Any) -> None:
        body(value)

    return test


@contextmanager
def _temporary_storage() -> Iterator[None]:
    """Keep Hypothesis's caches, such as its Unicode tables, out of the working directory."""
    home = storage_directory(intent_to_write=False).path
    with tempfile.TemporaryDirectory(prefix="ruletest-") as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(home)
