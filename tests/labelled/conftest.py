"""The stored verdict and count of calls of each labelled rule, which `RULETEST_RECORD=1 pytest -n 0` writes anew."""

import json
import os
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("recorded.json")
# Another processor rounds otherwise, which can lengthen a search.
GROWTH = 1.5


@pytest.fixture(scope="session")
def recorded():
    entries = json.loads(RECORD.read_text("utf-8"))
    yield entries
    if os.environ.get("RULETEST_RECORD"):
        lines = (f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items()))
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


@pytest.fixture
def as_recorded(recorded):
    """Asserts that a report has the stored verdict, and took not many more calls than are stored."""

    def check(name, report):
        if os.environ.get("RULETEST_RECORD"):
            recorded[name] = {"verdict": report.verdict, "calls": report.evaluations}
        assert report.verdict == recorded[name]["verdict"], str(report)
        assert report.evaluations <= GROWTH * recorded[name]["calls"]

    return check
