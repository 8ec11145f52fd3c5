"""A rule that takes its process down, or never ends, costs only its own cells."""

import os
import signal
import time
from functools import partial

import pytest

PRELUDE = "import ctypes, os, pathlib, resource, signal, sys, time\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
DEATHS = {
    "segfaults": ("ctypes.string_at(0)", "Segmentation fault"),
    "is_killed": ("os.kill(os.getpid(), signal.SIGKILL)", "killed"),
    "exits": ("sys.exit(0)", "SystemExit"),
}
HANG_IN_C = "ctypes.PyDLL(None).sleep(600)"  # holds the interpreter's lock


def reasons(project, spec):
    return {r["reason"] for r in project.report()["results"] if (r["spec"], r["status"]) == (spec, "error")}


@pytest.mark.parametrize("command", ["ruletest run", "ruletest run -n 2", "pytest -n 1 --ruletest-out ruletest-report"])
def test_a_dying_rule_costs_only_its_own_cells(project, command):
    dying = [project.rule(name, body=body) for name, (body, _) in DEATHS.items()]
    project.specs("specs/a.py", PRELUDE, project.rule("before"), *dying, project.rule("after"))
    output = project.run(f"{command} -k 'not native'", 1)
    assert project.statuses() == {"before": {"pass"}, "after": {"pass"}} | {name: {"error"} for name in DEATHS}
    assert not project.report()["partial"]
    assert "ERROR  segfaults  numpy" in output
    if command.startswith("ruletest"):
        for name, (_, cause) in DEATHS.items():
            assert all(cause in reason for reason in reasons(project, name))
        assert any(f"{project.root}/specs/a.py:" in reason for reason in reasons(project, "segfaults"))


@pytest.mark.parametrize(("workers", "hang"), [("", HANG_IN_C), ("-n 0", "time.sleep(600)")])
def test_a_hang_meets_the_time_limit(project, workers, hang):
    project.specs("specs/a.py", PRELUDE, project.rule("hangs", body=hang), project.rule("after"))
    project.run(f"ruletest run --timeout 5 {workers}", 1)
    assert project.statuses() == {"hangs": {"error"}, "after": {"pass"}}
    assert all("time limit of 5 seconds" in reason for reason in reasons(project, "hangs"))


def test_a_crash_can_be_a_known_failure(project):
    project.specs("specs/a.py", PRELUDE, project.rule("dies", body="os._exit(3)"))
    project.known({"spec": "dies", "check": ["primal", "forward", "reverse"]})
    project.run("ruletest run", 0)
    assert project.statuses() == {"dies": {"known"}}
    assert "1 xfailed" in project.run("pytest -n 1 --junitxml junit.xml", 0)


def test_a_crash_while_loading_ends_the_run_and_names_the_line(project):
    project.specs("specs/a.py", PRELUDE, "ctypes.string_at(0)\n")
    output = project.run("ruletest run", 2)
    assert "could not be loaded" in output and "a.py:4" in output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_a_partial_report(project, stop):
    waits = project.rule("waits", body="pathlib.Path('started').touch(); time.sleep(600)")
    project.specs("specs/a.py", PRELUDE, project.rule("before"), waits, project.rule("after"))
    # As in a terminal. A job in the background inherits a SIGINT that is ignored.
    listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with project.start("ruletest run", start_new_session=True, preexec_fn=listening) as process:
        while process.poll() is None and not (project.root / "started").exists():
            time.sleep(0.05)
        time.sleep(0.5)  # for the controller to read what the worker has sent
        os.killpg(process.pid, stop)
        output, _ = process.communicate()
    assert process.returncode == 130, output
    assert "Traceback" not in output
    assert project.report()["partial"]
    assert project.statuses() == {"before": {"pass"}}
