"""What an item tells the ledger. It rides on pytest's reports as text, so it reaches any xdist controller."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

import pytest

from .._results import Result

ATTRIBUTE = "ruletest_parcel"


@dataclass
class Parcel:
    results: list[Result] = field(default_factory=list)
    if_lost: list[Result] = field(default_factory=list)  # sent ahead: the item's cells, should its worker die
    notices: list[str] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)  # in a spec, found while running it
    versions: dict[str, str] = field(default_factory=dict)

    def attach(self, report: pytest.TestReport) -> None:
        from .._record import result_to_dict

        setattr(report, ATTRIBUTE, json.dumps(vars(self), default=result_to_dict))

    @staticmethod
    def on(report: pytest.TestReport) -> Parcel | None:
        if not hasattr(report, ATTRIBUTE):
            return None
        from .._record import result_from_dict

        data = json.loads(getattr(report, ATTRIBUTE))
        for key in ("results", "if_lost"):
            data[key] = [result_from_dict(result) for result in data[key]]
        return Parcel(**data)


OUTBOX = pytest.StashKey[Parcel]()  # on an item: what goes out with its next report


def outbox(item: pytest.Item) -> Parcel:
    return item.stash.setdefault(OUTBOX, Parcel())
