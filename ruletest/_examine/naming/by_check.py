"""Convicts cuts and hooks by running the check that failed again. This serves where no gap in float64 shows."""

from __future__ import annotations

from functools import partial

from ..._backend.guard import attempt
from ..._backend.suspects import Kind, Treatment
from ..._checks import load
from ..._driver.statuses import run_check
from ..._driver.waivers import with_waivers
from ..._function import MODES
from ..._results.result import Result, Status
from .conviction import Conviction
from .lineup import Aside

OF_CUTS = ("primal", *MODES, "adjoint", "higher-order")  # The others compare two routes, which have the same cuts.


def by_check(conviction: Conviction, failure: Result) -> None:
    lineup, check, outcomes = conviction.lineup, load(failure.check), dict[frozenset[object], bool]()

    def closes(aside: Aside) -> bool:
        if (key := frozenset(aside.items())) not in outcomes:
            results, _ = with_waivers(check, lineup.following(aside), partial(run_check, check))
            statuses = {result.status for result in results if result.mode == failure.mode}
            outcomes[key] = Status.PASS in statuses and not any(status.failed for status in statuses)
        return outcomes[key]

    attempt(lineup.watch)
    # A reference has the true derivative, which holding a value would not bring any nearer.
    plain = lineup.plain(Treatment.MEND if lineup.target.case.reference else Treatment.HOLD)
    aside = {suspect: how for suspect, how in plain.items() if suspect.kind is not Kind.CUT or check.name in OF_CUTS}
    if aside and closes(aside) and not closes({}):
        conviction.by_setting_aside(aside, closes)
