"""An unverified derivative and a warning mean the same under pytest, on the command line and in a saved report."""

import re

import pytest

from ruletest._cli import main

pytestmark = pytest.mark.slow

# The domain is a slip: every value is NaN there, so no example can show that the rule is nonsense.
UNVERIFIED = """
@spec(x=array("n", within="(0, 1)"))
def acosh(xp, x):
    return xp.log(x + xp.sqrt(x * x - 1))

acosh.derivative(lambda x: 123 * x)
"""
SENTENCE = "No mode and no example verified the first derivative in x."
FLUSHES = "dy = xp.where(xp.abs(dy) < 1e-12, 0 * dy, dy)"
WARNING = "loses an extreme one"


def test_an_unverified_spec_fails_its_item_and_says_why(project):
    project.specs("specs/a.py", UNVERIFIED)
    output = project.run("pytest -k 'not native'", 1)
    assert "1 failed" in output
    assert re.search(rf"{SENTENCE}\n  Cause: \w.*\n(.*\n)*  Replay: ruletest run", output)


def test_an_unverified_spec_fails_the_run_and_whatever_is_made_of_its_report(project, monkeypatch, capsys):
    project.specs("specs/a.py", project.rule("right"))
    project.run("ruletest run -n 0 --out before", 0)
    project.specs("specs/b.py", UNVERIFIED)
    assert SENTENCE in project.run("ruletest run -k acosh", 1)
    monkeypatch.chdir(project.root)
    for command in ("report", "merge before ruletest-report --out both", "report both"):
        assert main(command.split()) == command.startswith("merge")
        assert SENTENCE in capsys.readouterr().out
    assert (project.root / "both/report.md").read_text("utf-8").startswith("# ruletest: unverified\n")
    assert main(["diff", "before", "both"]) == 1
    assert main(["diff", "ruletest-report", "both"]) == 0


def test_a_test_that_allows_an_unverified_report_still_passes(project):
    test = """
        import numpy as np, ruletest

        def test_undefined():
            assert ruletest.examine(np.log, (-np.ones(2),), grad=lambda x: 1 / x).verdict == "inconclusive"
    """
    project.write("test_a.py", test)
    output = project.run("pytest --ruletest-out out", 0)
    assert "counts an unverified derivative in test_a.py::test_undefined" in output
    assert (project.root / "out/report.md").read_text("utf-8").startswith("# ruletest: unverified\n")


@pytest.mark.parametrize(("command", "prefix"), [("ruletest run", "--"), ("pytest", "--ruletest-")])
def test_a_warning_is_shown_and_fails_only_a_strict_run(project, command, prefix):
    project.specs("specs/a.py", project.rule("flushes", body=FLUSHES))
    command += f" -k 'not native' {prefix}level standard {prefix}out out"
    output = project.run(command, 0)
    assert "WARNING  flushes  numpy  linearity" in output and WARNING in output
    assert "Differentiated in a, in " in output
    project.run(f"{command} {prefix}strict", 1)
    report = project.report("out")
    assert report["environment"]["strict"] is True
    (replay,) = {result["replay"] for result in report["results"] if result["status"] == "fail"}
    assert WARNING in project.run(replay, 1)


def test_strict_is_a_setting_too_and_leaves_check_calls_alone(project):
    project.write("pyproject.toml", '[tool.ruletest]\nbackends = ["numpy"]\nstrict = true\n')
    project.specs("specs/a.py", project.rule("flushes", body=FLUSHES))
    test = """
        import numpy as np, ruletest

        def test_fragile():
            vjp = lambda x, dy: np.cos(x) * np.where(abs(dy) < 1e-12, 0, dy)
            assert ruletest.check(np.sin, (np.ones(2),), vjp=vjp).warnings
    """
    project.write("test_a.py", test)
    output = project.run("pytest -k 'not native'", 1)
    assert "1 failed, 1 passed" in output and "WARNING  sin  numpy" in output


@pytest.mark.parametrize("stop", ["pytest.fail('Out of patience.')", "raise TimeoutError('Out of patience.')"])
def test_a_callers_alarm_reaches_the_caller_and_no_entry_excuses_it(project, stop):
    conftest = f"""
        import signal, pytest

        def ring(*_):
            {stop}

        @pytest.fixture(autouse=True)
        def alarm():
            signal.signal(signal.SIGALRM, ring)
            signal.setitimer(signal.ITIMER_REAL, 1)
    """
    project.write("conftest.py", conftest)
    project.specs("specs/a.py", "import time\n", project.rule("hangs", body="time.sleep(600)"))
    project.known({"spec": "hangs", "check": ["primal", "forward", "reverse"], "raises": "crash"})
    assert "Out of patience." in project.run("pytest -k 'not native' --ruletest-out out", 1)
    assert project.statuses("out") == {"hangs": {"error"}}
