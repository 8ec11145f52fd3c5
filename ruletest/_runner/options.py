"""The options that `ruletest run` and the pytest plugin share: `--level` there is `--ruletest-level` here."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from typing import Any, NamedTuple

from .._results.result import Level
from .._support.errors import suggest

# These limits, in seconds for one item, are meant to catch hangs only. At `deep`, JAX's attention takes over an hour.
DEFAULT_TIMEOUT, DEEP_TIMEOUT = 900.0, 10800.0
LONGEST_TIMEOUT = 1e6  # Every platform's timers can hold these eleven days.


class Shard(NamedTuple):
    number: int  # Shards are counted from 1.
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ArgumentTypeError(f"{text!r} is no shard. Write I/N with I from 1 to N, as in 2/3.")
    return Shard(int(match[1]), int(match[2]))


def level(text: str) -> Level:
    if text not in tuple(Level):
        raise ArgumentTypeError(f"There is no level {text!r}. {suggest(text, map(str, Level))}")
    return Level(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"A seed is a whole number from 0, not {text!r}.")
    return int(text)


def device(text: str) -> str:
    if not re.fullmatch(r"[a-z]+(:[0-9]+)?", text):
        raise ArgumentTypeError(f"{text!r} is no name of a device. Write it as in cpu, cuda or cuda:1.")
    return text


def seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return min(float(text), LONGEST_TIMEOUT)
    except ValueError:
        pass
    raise ArgumentTypeError(f"A time limit is a number of seconds, or 0 for none, not {text!r}.")


# These are the keywords for `add_argument`. Every default is None, which leaves the choice to pyproject.toml.
OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {
        "action": "append",
        "metavar": "NAME",
        "help": "check on this backend; repeatable (default: all installed)",
    },
    "device": {
        "type": device,
        "metavar": "DEVICE",
        "help": "run the specs on this device, such as cuda or cuda:1 (default: the engine's own default)",
    },
    "level": {"type": level, "metavar": "LEVEL", "help": "quick, standard or deep (default: standard)"},
    "seed": {"type": seed, "metavar": "N", "help": "the seed of the examples (default: 0)"},
    "out": {"metavar": "DIR", "help": "write the reports to this folder"},
    "shard": {"type": shard, "metavar": "I/N", "help": "check only the I-th of N parts, counting from 1"},
    "timeout": {
        "type": seconds,
        "metavar": "SECONDS",
        "help": "the time limit for one spec, backend and subject; 0 for none"
        f" (default: {DEFAULT_TIMEOUT:g}, or {DEEP_TIMEOUT:g} at the deep level)",
    },
    "strict": {"action": "store_true", "default": None, "help": "make every warning about a spec's rule a failure"},
    "no-known": {"action": "store_true", "default": None, "help": "ignore the known-failures files"},
}
