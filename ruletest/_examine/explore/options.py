"""The other values that flags, numbers and words among the arguments are given."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from typing import Any

from ..._function import Case
from .arguments import Arguments, Change, Option
from .trials import Trials

# A factor of 1 hides every power of itself, and a term of 0 hides all that it multiplies. These hide neither.
FACTORS, INSTEAD_OF_ZERO = (0.7, 2.5), 0.1
AXES = (0, 1, 2, -1, -2)
NAMES_AN_AXIS = re.compile(r"\b(dims?|ax[ie]s)\b")
REDUCTIONS = ("mean", "sum", "none")
MOST_OPTIONS = 16  # Each other value costs a check, so only this many options are varied.
MOST_MEMBERS = 8  # An enum may have hundreds of members, of which this many are tried.


def with_defaults(case: Case) -> Case:
    """The same call with the options that it leaves at their defaults spelt out, so that they can be varied."""
    try:
        parameters = list(inspect.signature(getattr(case.fn, "forward", case.fn)).parameters.values())
    except (TypeError, ValueError):  # A built-in has no signature.
        return case
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    given = {*positional[: len(case.args)], *case.names, *case.kwargs}
    defaults = {
        p.name: p.default
        for p in parameters
        if p.name not in given and p.kind is not p.POSITIONAL_ONLY and isinstance(p.default, int | float | str | Enum)
    }
    return replace(case, kwargs={**case.kwargs, **defaults}) if defaults else case


def other_options(trials: Trials) -> Iterator[Change]:
    arguments = trials.arguments
    for option, value in list(arguments.options.items())[:MOST_OPTIONS]:
        others = _others(value, type(value) is int and _is_axis(trials, option))
        yield from (_setting(arguments, option, other) for other in dict.fromkeys(others) if other != value)


def _setting(arguments: Arguments, option: Option, value: Any) -> Change:
    words = f"{arguments.path(option)} = {value!r} instead of {arguments.options[option]!r}"
    return Change(words, options={option: value})


def _is_axis(trials: Trials, option: Option) -> bool:
    """Either its name says so, or the function gives the same result when it is counted from the other end."""
    arguments, axis = trials.arguments, trials.arguments.options[option]
    assert isinstance(axis, int)
    if NAMES_AN_AXIS.search(arguments.path(option)):
        return True
    ranks = {host.ndim for host in arguments.hosts.values() if host.ndim > 1 and -host.ndim <= axis < host.ndim}
    twins = [axis + rank if axis < 0 else axis - rank for rank in sorted(ranks) if arguments.on_host]
    return any(trials.agree([], [_setting(arguments, option, twin)]) for twin in twins)


def _others(value: Any, is_axis: bool) -> list[Any]:
    if isinstance(value, Enum):
        return list(type(value))[:MOST_MEMBERS]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [float(f"{factor * value:.3g}") for factor in FACTORS] if value else [INSTEAD_OF_ZERO]
    if isinstance(value, int):
        # An integer may be the count that some indices stay below, so it only grows.
        return list(AXES) if is_axis else [value + 1, max(2 * value, value + 1)]
    return list(REDUCTIONS) if value in REDUCTIONS else []
