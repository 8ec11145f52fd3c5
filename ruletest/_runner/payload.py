"""What an item sends to the result collector. It is attached to pytest's reports as JSON, which xdist can carry."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

import pytest

from .._results.result import Result

ATTRIBUTE = "ruletest_payload"


@dataclass
class WorkerPayload:
    results: list[Result] = field(default_factory=list)
    # These are sent before the item runs, and become its results if the worker dies.
    on_crash: list[Result] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)  # Some mistakes in a spec show only when it runs.
    versions: dict[str, str] = field(default_factory=dict)
    times: list[tuple[str, str, str, float]] = field(default_factory=list)  # An audit times its rules itself.

    def attach(self, report: pytest.TestReport) -> None:
        setattr(report, ATTRIBUTE, self.encoded())

    @staticmethod
    def on(report: pytest.TestReport) -> WorkerPayload | None:
        return WorkerPayload.decoded(getattr(report, ATTRIBUTE)) if hasattr(report, ATTRIBUTE) else None

    def encoded(self) -> str:
        from .._results.record import result_to_dict

        return json.dumps(vars(self), default=result_to_dict)

    @staticmethod
    def decoded(text: str) -> WorkerPayload:
        from .._results.record import result_from_dict

        data = json.loads(text)
        for key in ("results", "on_crash"):
            data[key] = [result_from_dict(result) for result in data[key]]
        return WorkerPayload(**data)


PAYLOAD = pytest.StashKey[WorkerPayload]()  # An item keeps here what its next report will carry.


def payload_of(item: pytest.Item) -> WorkerPayload:
    return item.stash.setdefault(PAYLOAD, WorkerPayload())
