"""`ruletest accept`."""

import json
from dataclasses import replace

import pytest

from ruletest import Result, Status
from ruletest._cli import main
from ruletest._results.record import Record, to_json
from ruletest._runner import known

FAILURE = Result("f", "numpy", "rule", "reverse", Status.FAIL, "reverse", "float64", reason="Wrong.")
OLD = """format = 1 # This comment stays.

[[known]]
spec = "g"
backend = "numpy"
subject = "rule"
check = "reverse"
reason = 'Old.'"""


@pytest.fixture
def accept(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("pyproject.toml", "")

    def accept(*results, options=("--reason", "Later.")):
        environment = {"level": "standard", "versions": {"numpy": "2.1.0"}}
        project.write("report.json", json.dumps(to_json(Record(environment, results))))
        return main(["accept", "report.json", *options])

    return accept


@pytest.mark.medium
def test_a_failing_project_turns_green_and_a_new_fault_still_fails(project):
    rules = project.rule("halved", slope="x.a"), project.rule("raising", body="raise KeyError")
    project.specs("specs/a.py", *rules)
    project.run("ruletest run -n 0 --backend numpy", 1)
    assert "halved  numpy  rule: reverse" in project.run("ruletest accept ruletest-report --reason Later", 0)
    project.run("ruletest run -n 0 --backend numpy --seed 1", 0)
    assert not project.report().get("notices")
    project.specs("specs/a.py", project.rule("halved", body="raise KeyError"))
    project.run("ruletest run -n 0 --backend numpy --level quick", 1)


@pytest.mark.parametrize(
    "before", [b"", b"# None yet.", OLD.encode(), b"\xef\xbb\xbf" + OLD.replace("\n", "\r\n").encode() + b"\r\n"]
)
def test_the_file_keeps_its_bytes_and_a_second_call_adds_nothing(project, accept, before):
    file, reason = project.write("known-failures.toml", before), 'A "b" \\ c\n\x7f\N{SNOWMAN}\U0001f600'
    assert accept(FAILURE, options=("--reason", reason)) == 0
    after = file.read_bytes()
    assert after.startswith(before) and (b"\r\n" not in before or after.count(b"\n") == after.count(b"\r\n"))
    assert known.read(file)[-1].matches(FAILURE) and known.read(file)[-1].reason == reason
    assert accept(FAILURE) == 0 and file.read_bytes() == after


def test_entries_cover_the_failures_and_not_their_neighbours(project, accept):
    at_zero = replace(FAILURE, spec="g", point="zero")
    narrow = replace(FAILURE, check="precision", dtype="float16")
    crash = replace(FAILURE, spec="h", status=Status.ERROR, mode="")
    failures = FAILURE, at_zero, narrow, crash, replace(FAILURE, check="higher-order", mode="forward-over-reverse")
    accept(*failures, replace(FAILURE, check="forward", status=Status.PASS))
    entries = known.read(project.root / "known-failures.toml")
    others = [
        replace(FAILURE, check="forward"),
        replace(FAILURE, raised="KeyError"),
        replace(FAILURE, check="higher-order", mode="reverse-over-reverse"),
        replace(at_zero, point=""),
        replace(narrow, dtype="float32"),
        replace(crash, status=Status.FAIL),
    ]
    assert {known.mark_known(result, entries).status for result in failures} == {Status.KNOWN}
    assert [known.mark_known(result, entries) for result in others] == others


def test_the_configured_file_is_used_and_an_entry_for_another_release_does_not_count(project, accept):
    project.write("pyproject.toml", '[tool.ruletest]\nknown-failures = ["ci/known.toml"]\n')
    file = project.known({"spec": "f", "versions": "<2"}, name="ci/known.toml")
    assert accept(FAILURE) == 0
    assert len(known.read(file)) == 2 and not (project.root / "known-failures.toml").exists()


def test_what_no_entry_can_cover_is_named(project, accept, capsys):
    unverified = replace(FAILURE, status=Status.INCONCLUSIVE, unverified=("x",))
    assert accept(unverified, replace(FAILURE, example="tests/test_a.py::test_f")) == 1
    printed = capsys.readouterr().out
    assert "in x is unverified" in printed and "tests/test_a.py::test_f decides" in printed
    assert not (project.root / "known-failures.toml").exists()


@pytest.mark.parametrize(
    ("before", "options", "cause"),
    [
        (OLD, ("--reason", " "), "reason is empty"),
        ("format = 2", ("--reason", "Later."), "Upgrade ruletest"),
        ("format = 1\nknown = []", ("--reason", "Later."), "Nothing was added"),
        (OLD, ("--reason", "Later.", "--file", "absent/known.toml"), "Cannot write absent"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(project, accept, capsys, before, options, cause):
    file = project.write("known-failures.toml", before)
    assert accept(FAILURE, options=options) == 2
    assert cause in capsys.readouterr().err and file.read_text() == before
