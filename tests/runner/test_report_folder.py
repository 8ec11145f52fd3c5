"""The report folder holds the reports of one whole run, or none, and nothing of the user's is replaced."""

import os
import resource
from functools import partial
from types import SimpleNamespace

import pytest

from ruletest import UsageError
from ruletest._cli import main
from ruletest._results.record import Record
from ruletest._runner import output

REPORTS = ["junit.xml", "report.html", "report.json", "report.md"]
GREEN = Record({"seed": 1}, ())


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


@pytest.mark.parametrize("writes_that_succeed", range(4))
def test_a_write_that_fails_leaves_the_earlier_reports_whole(tmp_path, monkeypatch, writes_that_succeed):
    output.write(GREEN, tmp_path)
    before, room = contents(tmp_path), iter(range(writes_that_succeed))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UsageError, match="No space left"):
        output.write(Record({"seed": 2}, ()), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.medium
def test_a_run_that_cannot_write_shows_its_results_and_leaves_no_earlier_report(project):
    output.write(GREEN, project.root / "ruletest-report")
    project.specs("specs/a.py", project.rule("halved", slope="x.a"))
    small_files = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (16384, 16384))
    shown = project.run("python -B -m ruletest run -n 0", 2, preexec_fn=small_files)
    assert "FAIL  halved" in shown and "Cannot write reports to" in shown
    assert visible(project.root / "ruletest-report") == []


@pytest.mark.slow
@pytest.mark.parametrize("command", ["ruletest run -n 0", "pytest"])
def test_a_run_that_dies_leaves_no_earlier_report_and_the_next_run_tidies_up(project, command):
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + 'out = "out"\n')
    output.write(GREEN, project.root / "out")
    project.specs("specs/a.py", "import os\n", project.rule("dies", body="os._exit(9)"))
    project.run(command, 9)
    assert visible(project.root / "out") == []
    project.specs("specs/a.py", project.rule("alpha"))
    project.run(command, 0)
    assert sorted(os.listdir(project.root / "out")) == REPORTS


@pytest.mark.medium
def test_unrelated_tests_leave_the_reports_alone_but_a_spec_that_does_not_load_replaces_them(project):
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + 'out = "out"\n')
    output.write(GREEN, project.root / "out")
    before = contents(project.root / "out")
    project.write("test_other.py", "def test_other(): pass")
    project.run("pytest", 0)
    assert contents(project.root / "out") == before
    project.specs("specs/a.py", "def broken(:\n")
    project.run("pytest", 2)
    assert project.report("out")["partial"]


def test_a_merge_that_lacks_a_report_leaves_no_earlier_merge_and_keeps_its_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("one", "all"):
        output.write(GREEN, tmp_path / folder)
    assert main(["merge", "one", "died", "--out", "all"]) == 2
    assert visible(tmp_path / "all") == []
    assert main(["merge", "one", "died", "--out", "one"]) == 2
    assert visible(tmp_path / "one") == REPORTS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.md", "# Thesis, chapter 3\n"),
        ("report.json", '{"schema": 1, "rows": []}'),
        ("report.html", "<!doctype html><title>Notes on ruletest: a diary</title>"),
        ("junit.xml", '<?xml version="1.0"?><testsuites name="pytest tests"/>'),
    ],
)
@pytest.mark.parametrize("words", ["run", "merge saved", "report saved"])
def test_a_file_of_the_users_is_not_replaced(project, monkeypatch, capsys, words, name, text):
    project.write("specs/a.py", "raise RuntimeError('must not be loaded')")
    output.write(GREEN, project.root / "saved")
    project.write(f"out/{name}", text)
    monkeypatch.chdir(project.root)
    assert main([*words.split(), "--out", "out"]) == 2
    assert f"{name} there was not written by ruletest" in capsys.readouterr().err
    assert contents(project.root / "out") == {name: text.encode()}


def test_pytest_does_not_replace_a_file_of_the_users(project):
    mine = project.write("report.md", "# Thesis, chapter 3\n")
    assert "was not written by ruletest" in project.run("pytest --ruletest-out .", pytest.ExitCode.USAGE_ERROR)
    assert mine.read_text() == "# Thesis, chapter 3\n"


def test_a_third_partys_report_is_replaced_only_if_ruletest_wrote_it(tmp_path, monkeypatch):
    formats = output.renderers() | {"seed.txt": SimpleNamespace(render=lambda record: str(record.environment["seed"]))}
    monkeypatch.setattr(output, "renderers", lambda: formats)
    output.write(GREEN, tmp_path)
    output.set_aside(tmp_path)
    output.put_back(tmp_path)
    output.write(Record({"seed": 2}, ()), tmp_path)
    assert (tmp_path / "seed.txt").read_text() == "2"
    (tmp_path / "seed.txt").write_text("My notes")
    with pytest.raises(UsageError, match=r"seed\.txt there was not written by ruletest"):
        output.write(GREEN, tmp_path)
