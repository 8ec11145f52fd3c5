"""Examines a call that several processes make together, and says a failure in the words of that field."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._backend.guard import DeviceLost
from .._driver import Examination, examine_case, result_of
from .._function import Case
from .._results.result import Result, Status
from .._support.errors import Untestable, UsageError

CHECKS = ("primal", "reverse", "linearity")  # The others call a function in ways that collectives do not allow.
NOT_RUN = "it does not run across ranks"
ONE_PROCESS = ("explore", "stop_gradients", "grad", "vjp", "jvp")  # These options do not work across ranks.
NOT_ALONE = (
    "It communicates with other ranks, so its gradient means nothing alone and it was not checked. "
    "Call ruletest.check on the model around it, on every rank."
)
SAME_FACTOR = 0.05  # In 16 bits, one entry shows a wrong factor only to about this share.


def across_ranks(case: Case, checks: Sequence[str], keywords: Mapping[str, Any]) -> Examination | None:
    """None if the call involves no other rank. `keywords` are the options of `examine`."""
    if not isinstance(placements := keywords["placements"] or {}, Mapping):
        raise UsageError(f"placements= must be a dict from paths to placements, not a {type(placements).__name__}.")
    try:
        with case.backend.across_ranks(case, placements) as shared:
            if shared is None:
                return None
            if refused := [name for name in ONE_PROCESS if keywords.get(name)]:
                raise UsageError(f"{refused[0]}= works in one process only, and this call involves other ranks.")
            if missing := sorted(case.options.asked.difference(CHECKS)):
                raise UsageError(f"The check {missing[0]!r} does not run across ranks. These do: {', '.join(CHECKS)}.")
            examination = examine_case(shared, [name for name in checks if name in CHECKS])
    except Untestable as error:
        return Examination([result_of(case, "primal", Status.INCONCLUSIVE, str(error))])
    except DeviceLost as lost:
        return Examination([result_of(case, "primal", Status.ERROR, str(lost), raised=DeviceLost.__name__)])
    results = [_with_factor(result, shared.backend.ranks) for result in examination.results]
    results += [result_of(case, name, Status.SKIPPED, NOT_RUN) for name in checks if name not in CHECKS]
    return Examination(results, examination.unverified)


def _with_factor(result: Result, ranks: int) -> Result:
    """A gradient that is off by a count of ranks has had one reduction too many or too few."""
    evidence = result.evidence
    if result.check != "reverse" or not (evidence and evidence.leaf and evidence.got and evidence.expected):
        return result
    factor, path = evidence.got / evidence.expected, evidence.leaf.removeprefix("d/d")
    for count in (count for count in range(ranks, 1, -1) if not ranks % count):
        which = "which is the count of ranks" + ("" if count == ranks else " in a group")
        if math.isclose(factor, count, rel_tol=SAME_FACTOR):
            words = f"too large, {which}: look for a reduction done twice, or a sum in the place of a mean"
        elif math.isclose(factor, 1 / count, rel_tol=SAME_FACTOR):
            words = f"too small, {which}: look for a missing reduction, or a mean in the place of a sum"
        else:
            continue
        return replace(result, reason=f"The gradient of {path} is {count} times {words}.\n{result.reason}")
    return result
