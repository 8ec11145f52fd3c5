"""The files in released/ come from release 0.1.0. Never edit them: every later release must open them."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from ruletest import Level
from ruletest._results.record import read, to_json
from ruletest._runner import known, output, settings

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def root(tmp_path):
    """A copy of the project, in which no tool takes the stored settings for its own."""
    root = shutil.copytree(RELEASED, tmp_path / "project")
    (root / "settings.toml").rename(root / "pyproject.toml")
    (root / "rules").mkdir()
    return root


def test_a_report_opens_with_every_key_that_it_has():
    stored = json.loads((RELEASED / "reports/report.json").read_text("utf-8"))
    assert to_json(read(RELEASED / "reports")) == stored
    assert {"pass", "fail", "known", "error", "skipped"} <= {result["status"] for result in stored["results"]}


def test_a_report_folder_can_be_written_again(root):
    record = read(root / "reports")
    output.write(record, root / "reports")
    assert read(root / "reports") == record


def test_settings_open_with_every_key(root):
    found = settings.find(root)
    assert (found.paths, found.known, found.out) == ((root / "rules",), (root / "known.toml",), root / "reports")
    assert (found.backends, found.level, found.seed, found.timeout) == (("numpy",), Level.QUICK, 7, 60)
    assert found.in_tests is False


def test_known_failures_open_with_every_key():
    stored = tomllib.loads((RELEASED / "known.toml").read_text("utf-8"))["known"]
    plain, full = known.read(RELEASED / "known.toml")
    assert [plain.reason, full.reason] == [table["reason"] for table in stored]
    assert (plain.spec, plain.backend, plain.subject, plain.checks) == ("halved", "numpy", "rule", ("reverse",))
    assert (full.checks, full.modes, full.dtypes) == (("forward", "reverse"), ("reverse",), ("float64", "float32"))
    assert (full.points, str(full.versions), full.level) == (("zero", ""), ">=2", Level.DEEP)
