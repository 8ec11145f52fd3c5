"""The options that `ruletest audit` and the pytest plugin share, beside those of a run."""

from __future__ import annotations

from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any

from .._results import HIGHEST_ORDER


def _accuracy(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"An accuracy is a relative error between 0 and 1, such as 1e-4, not {text!r}.")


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
