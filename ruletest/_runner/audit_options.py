"""The options that `ruletest audit` and the pytest plugin share, beside those of a run."""

from __future__ import annotations

from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any

from .._results.result import HIGHEST_ORDER


def _accuracy(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"An accuracy is a relative error between 0 and 1, such as 1e-4, not {text!r}.")


def _mebibytes(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ArgumentTypeError(f"The bound on memory is a positive number of mebibytes, such as 1024, not {text!r}.")


MEBIBYTES: dict[str, Any] = {
    "type": _mebibytes,
    "metavar": "N",
    "help": "the memory for the audit's copies of calls; a call over an eighth of it is cut down (default: 256)",
}
ACCURACY: dict[str, Any] = {
    "type": _accuracy,
    "default": 0.0,
    "metavar": "ERROR",
    "help": "declare the audited rules approximate, as a solver's adjoint is, by at most this relative error",
}
ORDER: dict[str, Any] = {
    "type": int,
    "choices": range(1, HIGHEST_ORDER + 1),
    "metavar": "N",
    "help": "the highest derivative of the audited rules to check (default: the level's)",
}
