"""The VJP matches finite differences."""

from __future__ import annotations

from collections.abc import Iterator

from .._problem import Problem
from .._results import Result
from ._first_order import against_oracle


def run(problem: Problem) -> Iterator[Result]:
    yield against_oracle(problem, "reverse")
