"""A rule that takes its process down, or never ends, costs only its own cells."""

import os
import select
import signal
import sys
import time
from functools import partial

import pytest

pytestmark = pytest.mark.slow

PRELUDE = "import ctypes, os, pathlib, resource, signal, sys, time\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
DEATHS = {
    "segfaults": ("ctypes.string_at(0)", "Segmentation fault"),
    "is_killed": ("os.kill(os.getpid(), signal.SIGKILL)", "killed"),
}
HANG_IN_C = "ctypes.PyDLL(None).sleep(600)"  # holds the interpreter's lock


def reasons(project, spec):
    return {r["reason"] for r in project.report()["results"] if (r["spec"], r["status"]) == (spec, "error")}


@pytest.mark.parametrize("command", ["ruletest run", "ruletest run -n 2", "pytest -n 1 --ruletest-out ruletest-report"])
def test_a_dying_rule_costs_only_its_own_cells(project, command):
    dying = [project.rule(name, body=body) for name, (body, _) in DEATHS.items()]
    exits = project.rule("exits", body="sys.exit(0)")
    project.specs("specs/a.py", PRELUDE, project.rule("before"), *dying, exits, project.rule("after"))
    output = project.run(f"{command} -k 'not native'", 1)
    survivors = {"before": {"pass"}, "exits": {"fail"}, "after": {"pass"}}
    assert project.statuses() == survivors | {name: {"error"} for name in DEATHS}
    assert {r.get("raised") for r in project.report()["results"] if r["status"] == "fail"} == {"SystemExit"}
    assert not project.report()["partial"]
    assert "ERROR  segfaults  numpy" in output
    if command.startswith("ruletest"):
        for name, (_, cause) in DEATHS.items():
            assert all(cause in reason for reason in reasons(project, name))
        assert any(" at specs/a.py:" in reason for reason in reasons(project, "segfaults"))


@pytest.mark.parametrize(("workers", "hang"), [("", HANG_IN_C), ("-n 0", "time.sleep(600)")])
def test_a_hang_meets_the_time_limit(project, workers, hang):
    project.specs("specs/a.py", PRELUDE, project.rule("hangs", body=hang), project.rule("after"))
    project.run(f"ruletest run --timeout 5 {workers}", 1)
    assert project.statuses() == {"hangs": {"error"}, "after": {"pass"}}
    assert all("time limit of 5 seconds" in reason for reason in reasons(project, "hangs"))


def test_a_crash_can_be_a_known_failure(project):
    project.specs("specs/a.py", PRELUDE, project.rule("dies", body="os._exit(3)"))
    project.known({"spec": "dies", "check": ["primal", "forward", "reverse"]})
    project.run("ruletest run", 1)
    project.known({"spec": "dies", "check": ["primal", "forward", "reverse"], "raises": "crash"})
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


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux ends a process with its parent.")
def test_a_killed_run_takes_its_worker_with_it(project):
    # The worker's end of the pipe closes only when it dies.
    os.mkfifo(project.root / "pipe")
    body = f"pipe = open('pipe', 'w'); print(os.getpid(), file=pipe, flush=True); {HANG_IN_C}"
    project.specs("specs/a.py", PRELUDE, project.rule("hangs", body=body))
    with (
        project.start("ruletest run", env={"TMPDIR": str(project.root)}) as process,
        open(project.root / "pipe") as pipe,
    ):
        worker = int(pipe.readline())
        process.kill()
        ended, _, _ = select.select([pipe], [], [], 120)
        if not ended:
            os.kill(worker, signal.SIGKILL)
    assert ended


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_hang_while_loading_names_the_limit_that_applied(project, workers):
    # A limit of two minutes would make the test slow, and a worker imports this module too.
    project.write("site/sitecustomize.py", "from ruletest._runner import command\ncommand.LOADING_TIME = 7.5\n")
    project.specs("specs/a.py", PRELUDE, "time.sleep(600)\n")
    output = project.run(f"ruletest run --timeout 1 -n {workers}", 2, env={"PYTHONPATH": str(project.root / "site")})
    assert "time limit of 7.5 seconds" in output and "Traceback" not in output


def made_in_a_loop(names):
    return f"""
for name in {names}:
    made = spec(a=array("n"), name=name)(lambda a: a * a)
    made.derivative((lambda a: os._exit(1)) if name == "c" else (lambda a: 2 * a))
"""


def test_specs_that_each_worker_defines_in_another_order_all_run(project):
    shuffled = made_in_a_loop("random.Random(os.getpid()).sample('abcdef', 6)")
    project.specs("specs/a.py", PRELUDE, "import random\n", shuffled)
    project.run("ruletest run -n 2", 1)
    assert project.statuses() == {name: {"pass"} for name in "abdef"} | {"c": {"error"}}


def test_a_worker_that_finds_other_specs_stops_the_run(project):
    project.specs("specs/a.py", PRELUDE, made_in_a_loop("['c', 'd', f'e{os.getpid()}']"))
    output = project.run("ruletest run", 2)
    assert "gave two workers different items" in output and project.report()["partial"]


def test_a_worker_that_dies_before_the_checks_begin_makes_the_report_partial(project):
    project.specs("specs/a.py", project.rule("alpha"), project.rule("beta"))
    dies = "import os\ndef pytest_runtest_setup(item):\n    if 'beta' in item.name: os._exit(1)\n"
    project.write("conftest.py", dies)
    project.run("pytest -n 1 --ruletest-out out", 1)
    assert project.report("out")["partial"] and "beta[numpy-rule]" in project.report("out")["notices"][-1]
