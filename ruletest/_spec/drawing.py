"""Hypothesis, held to one job: the same draws for the same seed, and no trace left behind."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, configuration
from hypothesis.errors import HypothesisException
from hypothesis.internal.conjecture import providers
from hypothesis.strategies import SearchStrategy


class Enough(BaseException):
    """Ends a search. Hypothesis would take an `Exception` for a failure."""


class _Found(Exception):
    pass


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _isolated() -> Iterator[None]:
    """Hypothesis has no settings for these.

    It draws constants from the source of whichever modules are loaded, which would make an example depend on the
    selection of specs, and it caches them and its Unicode tables under the working directory.
    """
    with ExitStack() as stack:
        if hasattr(providers, "_get_local_constants") and hasattr(providers, "CONSTANTS_CACHE"):
            internals: Any = providers
            stack.enter_context(_replaced(providers, "_get_local_constants", internals.Constants))
            stack.enter_context(_replaced(providers, "CONSTANTS_CACHE", {}))
        if hasattr(configuration, "__hypothesis_home_directory"):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ruletest-")))
            stack.enter_context(_replaced(configuration, "__hypothesis_home_directory", home))
        yield


def _run(strategy: SearchStrategy[Any], body: Callable[[Any], None], seed: int, count: int, *phases: Phase) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=phases,
        database=None,
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run(value: Any) -> None:
        body(value)

    with _isolated():
        run()


def sample(strategy: SearchStrategy[Any], count: int, seed: int) -> list[Any]:
    """`count` values. Hypothesis starts with the simplest, which hides faults, so those come last."""
    values: list[Any] = []
    _run(strategy, values.append, seed, count, Phase.generate)
    return [values[-1 - index % len(values)] for index in range(count)]


def search(strategy: SearchStrategy[Any], fails: Callable[[Any], bool], count: int, seed: int) -> None:
    """Look for a value that fails, then for ever smaller ones. `fails` keeps the best, and may raise `Enough`."""

    def body(value: Any) -> None:
        if fails(value):
            raise _Found

    with suppress(_Found, Enough, HypothesisException):
        _run(strategy, body, seed, count, Phase.generate, Phase.shrink)
