"""`ruletest run` and the subcommands around it."""

import os
import pty
import re
import shutil
import socket
import sys
from contextlib import ExitStack, suppress

import pytest

import ruletest
from ruletest._cli import main

pytestmark = pytest.mark.slow


def untimed(report):
    return report | {"items": [item | {"seconds": 0} for item in report["items"]]}


def test_a_run_prints_the_table_and_the_failure_and_writes_every_report(sample):
    statuses = sample.statuses("reference")
    assert "fail" in statuses.pop("halved")
    assert statuses == {"alpha": {"pass"}, "beta": {"pass"}, "gamma": {"pass"}}
    assert re.search(r"^halved +numpy / rule +FAIL", sample.output, re.MULTILINE)
    assert "FAIL  halved  numpy  " in sample.output
    assert "ruletest run specs/first.py -k halved --backend numpy --level quick --seed 7" in sample.output
    assert "Traceback" not in sample.output and "\x1b" not in sample.output
    assert max(map(len, sample.output.splitlines())) <= 120
    assert sorted(os.listdir(sample.root / "reference")) == ["junit.xml", "report.html", "report.json", "report.md"]
    environment = sample.report("reference")["environment"]
    assert (environment["seed"], environment["level"]) == (7, "quick")
    assert {"numpy", "python", "ruletest"} == set(environment["versions"])


@pytest.mark.parametrize(
    "command",
    [
        "ruletest run 'specs/règles à part' specs/first.py -n 2 --seed 7 --out again",
        "pytest specs --ruletest-seed 7 --ruletest-out again",
    ],
)
def test_results_are_the_same_whatever_the_runner_order_or_workers(sample, command):
    sample.run(command, 1)
    assert untimed(sample.report("again")) == untimed(sample.report("reference"))


def test_merged_shards_equal_one_run_and_a_missing_shard_is_no_success(sample):
    sample.run("ruletest run --seed 7 -n 0 --shard 1/2 --out one", 0)
    sample.run("ruletest run --seed 7 -n 0 --shard 2/2 --out two", 1)
    sample.run("ruletest merge one two/report.json --out both", 1)
    assert sample.report("both")["results"] == sample.report("reference")["results"]
    assert "partial" in sample.run("ruletest merge one --out half", 2)


def test_shards_that_saw_different_specs_do_not_merge_into_a_whole(project):
    project.specs("specs/b.py", project.rule("beta"), project.rule("gamma"))
    project.run("ruletest run --shard 1/2 --out one", 0)
    project.specs("specs/a.py", project.rule("alpha", slope="x.a"))
    project.run("ruletest run --shard 2/2 --out two", 0)
    assert "different selections" in project.run("ruletest merge one two", 2)


def test_a_shard_whose_last_worker_crashed_still_completes_the_merge(project):
    project.specs("specs/a.py", "import os\n", project.rule("alpha"), project.rule("dies", body="os._exit(1)"))
    project.run("ruletest run -n 0 --shard 1/2 --out one", 0)
    project.run("ruletest run --shard 2/2 --out two", 1)
    project.run("ruletest merge one two", 1)
    assert not project.report()["partial"]


@pytest.mark.parametrize(
    "command", ["pytest --dist load --ruletest-seed 7 --ruletest-out far", "ruletest run --seed 7 --out far"]
)
def test_a_run_split_over_two_socket_workers(sample, command):
    server = """
        import socket, sys
        from execnet.gateway_base import get_execmodel
        from execnet.script import socketserver
        socketserver.execmodel = get_execmodel("main_thread_only")
        socketserver.startserver(socket.socket(fileno=int(sys.argv[1])), loop=False)
        open(sys.argv[2], "w").write(str("ruletest._checks.reverse" in sys.modules))
    """
    sample.write("_server.py", server)
    with ExitStack() as stack:
        servers, remotes = [], []
        for number in range(2):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            start = f"python _server.py {listener.fileno()} worked-{number}"
            servers.append(stack.enter_context(sample.start(start, pass_fds=[listener.fileno()])))
            stack.callback(servers[-1].kill)
            remotes.append(f"--tx 'socket=127.0.0.1:{listener.getsockname()[1]}//chdir={sample.root}'")
        sample.run(f"{command} {' '.join(remotes)}", 1)
        for process in servers:
            process.communicate(timeout=60)
    assert [(sample.root / f"worked-{number}").read_text() for number in range(2)] == ["True", "True"]
    assert untimed(sample.report("far")) == untimed(sample.report("reference"))


def test_a_worker_that_cannot_be_reached_is_named_without_a_traceback(sample):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        output = sample.run(f"ruletest run --out none --tx socket=127.0.0.1:{deaf.getsockname()[1]}", 2)
    assert "cannot be reached" in output and "Traceback" not in output


def test_the_replay_command_shows_the_same_failure_when_pasted(project):
    project.specs("my specs/l'été.py", project.rule("not_halved"), project.rule("halved", slope="x.a"))
    output = project.run("python -m ruletest run 'my specs' --seed 3 -n 0", 1)
    failures = [result for result in project.report()["results"] if result["status"] == "fail"]
    assert failures[0]["replay"] in output
    project.run(failures[0]["replay"], 1)
    assert [result for result in project.report()["results"] if result["status"] == "fail"] == failures
    assert set(project.statuses()) == {"halved"}


def test_the_projects_pytest_set_up_does_not_reach_a_run(project):
    settings = (project.root / "pyproject.toml").read_text()
    pytest_settings = '[tool.pytest.ini_options]\naddopts = "--no-such-option"\npythonpath = ["src"]\n'
    project.write("pyproject.toml", "\ufeff" + (settings + pytest_settings).replace("\n", "\r\n"))
    for folder in (".", "specs"):
        project.write(f"{folder}/conftest.py", "raise RuntimeError('not for ruletest')")
    project.write("src/mylib.py", "TWO = 2")
    project.specs("specs/a.py", "import mylib\n", project.rule("alpha", slope="mylib.TWO * x.a"), project.rule("beta"))
    before = set(os.listdir(project.root))
    hostile = {"PYTEST_ADDOPTS": "--collect-only", "PYTEST_PLUGINS": "no_such_plugin"}
    project.run("ruletest run -k 'rule and not beta' --out ../out", 0, cwd="src", env=hostile)
    assert project.statuses("out") == {"alpha": {"pass"}}
    assert {result["subject"] for result in project.report("out")["results"]} == {"rule"}
    assert set(os.listdir(project.root)) - before == {"out"}


def test_specs_that_do_not_load_get_one_message_each_and_nothing_runs(project):
    project.specs("specs/a.py", project.rule("alpha"))
    project.specs("specs/b.py", project.rule("alpha"))
    project.specs("specs/c.py", "def broken(:\n")
    project.specs("specs/d.py", "import sys; sys.exit(0)\n")
    output = project.run("ruletest run -n 2", 2)
    assert re.search(r"b\.py:\d+: There is already a spec named 'alpha', at .*a\.py:\d+", output)
    assert output.count("c.py:2:") == 1 and "d.py" in output
    assert "Traceback" not in output
    assert project.report()["results"] == [] and project.report()["partial"]


def test_a_mistake_found_while_running_is_one_message(project):
    project.specs("specs/a.py", project.rule("alpha", slope="xp.ones((2, 9, 1))"), project.rule("beta"))
    output = project.run("ruletest run -n 0", 2)
    assert re.search(r"error: .*a\.py:\d+: .*shape", output) and "Traceback" not in output
    assert project.statuses() == {"alpha": {"error"}, "beta": {"pass"}}


@pytest.mark.parametrize(
    ("option", "message"),
    [("-k alhpa", "Nothing was checked: no item matches -k 'alhpa'. Did you mean 'alpha'?"), ("-k 'a and'", "'-k'")],
)
def test_a_selection_that_selects_nothing_is_an_error(sample, option, message):
    shutil.copytree(sample.root / "reference", sample.root / "nothing", dirs_exist_ok=True)
    output = sample.run(f"ruletest run {option} --out nothing", 2)
    assert sample.report("nothing") == sample.report("reference")
    assert message in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rn", "Did you mean 'run'?"),
        ("run --bakend numpy", "Did you mean '--backend'?"),
        ("run --backend numpi", "Did you mean 'numpy'?"),
        ("run spec", "Did you mean 'specs'?"),
        ("run pyproject.toml", "not a spec file"),
        ("run --out pyproject.toml", "Cannot write reports to"),
        ("run --out pyproject.toml/below", "Cannot write reports to"),
        ("run --level quik", "Did you mean 'quick'?"),
        ("run --shard 0/2", "I from 1 to N"),
        ("run --seed -1", "whole number"),
        ("run --timeout nan", "number of seconds"),
        ("run -n many", "number of workers"),
        ("report pyproject.toml", "pyproject.toml"),
        ("diff missing.json missing.json", "missing.json"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(project, monkeypatch, capsys, words, message):
    project.write("specs/a.py", "raise RuntimeError('must not be loaded')")
    monkeypatch.chdir(project.root)
    with pytest.raises(SystemExit) as exit:
        sys.exit(main(words.split()))
    assert exit.value.code == 2
    assert message in capsys.readouterr().err


def test_list_shows_each_spec_with_its_subjects_and_place(sample):
    output = sample.run("ruletest list -k 'not gamma'", 0)
    assert re.search(r"^beta +rule.* specs/règles à part/second\.py:\d+$", output, re.MULTILINE)
    assert "gamma" not in output and "Specs: 3." in output


def test_report_and_diff_work_from_saved_json(sample, monkeypatch, capsys):
    monkeypatch.chdir(sample.root)
    assert main(["report", "reference", "--out", "copy"]) == 0
    assert capsys.readouterr().out in sample.output
    for name in os.listdir("reference"):
        assert (sample.root / "copy" / name).read_bytes() == (sample.root / "reference" / name).read_bytes()

    saved = (sample.root / "reference/report.json").read_text("utf-8")
    sample.write("mended.json", saved.replace('"fail"', '"pass"'))
    assert main(["diff", "reference", "mended.json"]) == 0
    assert main(["diff", "mended.json", "reference"]) == 1
    assert "halved" in capsys.readouterr().out


def test_a_terminal_sees_progress(sample):
    reader, writer = pty.openpty()
    with sample.start("ruletest run -k alpha --out shown", stderr=writer, env={"TERM": "xterm"}) as process:
        os.close(writer)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(reader, 4096):
                shown += chunk
        process.communicate()
    os.close(reader)
    assert re.search(rb"0/\d .* alpha\[numpy-rule\]", shown)


def test_help_and_version_load_nothing_heavy(project):
    output = project.run("python -X importtime -m ruletest --version", 0)
    assert f"ruletest {ruletest.__version__}" in output
    assert not re.search(r"\| +(numpy|pytest|hypothesis|tabulate|jinja2)$", output, re.MULTILINE)
