"""The checks, one module each with a function `run(problem)`, and what runs them on a case."""

from ._running import Examination, examine_case, run_checks

__all__ = ["Examination", "examine_case", "run_checks"]
