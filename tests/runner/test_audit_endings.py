"""An audit in real processes, when the script, a rule or a worker ends badly."""

import signal
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It forks and sends signals.")]

pytest.importorskip("torch")

ON_TORCH = """
    import ctypes, torch

    class Bad(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: 3 * grad)

    class Crashes(Bad):
        @staticmethod
        def forward(ctx, x):
            return 3 * x if x.dtype == torch.float32 else ctypes.string_at(0)

    class Right(Bad):
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    def call(*rules):
        for rule in rules or (Bad, Crashes, Right):
            rule.apply(torch.rand(3, requires_grad=True)).sum().backward()
"""
ON_JAX = """
    import ctypes, jax

    def made(forward, slope):
        rule = jax.custom_jvp(forward)
        rule.defjvps(lambda tangent, y, x: slope * tangent)
        return rule

    calls = iter(range(2))
    Bad, Right = made(lambda x: 2 * x, 3), made(lambda x: 2 * x, 2)
    Crashes = made(lambda x: 2 * x if next(calls, None) is not None else ctypes.string_at(0), 2)

    def call():
        for rule in Bad, Crashes, Right:
            jax.grad(rule)(1.0)
"""


@pytest.mark.parametrize("source", [ON_TORCH, ON_JAX], ids=["torch", "jax"])
def test_a_crash_costs_neither_the_results_of_the_tests_nor_those_of_other_rules(project, source):
    pytest.importorskip("jax" if source is ON_JAX else "torch")
    project.write("mine.py", source)
    project.write("test_it.py", "import mine\ndef test_it(): mine.call()\ndef test_other(): assert 1 == 2")
    output = project.run("pytest --ruletest-audit mine --ruletest-out out --junitxml tests.xml", 1)
    assert "1 failed, 1 passed in" in output
    assert "Segmentation fault, at mine.py:" in output
    assert (project.root / "tests.xml").exists()
    assert project.statuses("out") == {"mine.Bad": {"fail"}, "mine.Right": {"pass"}}


def test_the_checks_compute_in_threads_after_the_program_has(project):
    project.write("mine.py", ON_TORCH)
    project.write("train.py", "from mine import *\nRight.apply(torch.rand(2**17, requires_grad=True).exp())")
    project.run("ruletest audit --timeout 10 train.py", 0, env={"OMP_NUM_THREADS": "2"})


def test_a_dead_worker_fails_the_run_and_no_rule_is_said_to_be_never_called(project):
    project.write("mine.py", ON_TORCH)
    hook = "import os\ndef pytest_runtest_logfinish():\n    if 'PYTEST_XDIST_WORKER' in os.environ: os._exit(0)"
    project.write("conftest.py", hook)
    project.write("test_it.py", "import mine\ndef test_it(): mine.call(mine.Bad)")
    output = project.run("pytest -n 1 --ruletest-audit mine", 1)
    assert "A worker died, and its calls are lost" in output
    assert "Never called" not in output


def test_an_audit_that_checked_nothing_fails_the_tests(project):
    project.write("mine.py", ON_TORCH)
    project.write("test_it.py", "def test_it(): ...")
    assert "checked no rule" in project.run("pytest --ruletest-audit mine", 1)


ENDINGS = {
    "a thread": ("pool = ThreadPoolExecutor()\npool.submit(lambda: (time.sleep(1), call(Bad)))", 1),
    "os._exit": ("call(Bad)\ntry: os._exit(0)\nfinally: print('not reached')", 1),
    "a fork": ("call(Bad)\nif not (child := os.fork()): sys.exit(0)\nassert os.waitpid(child, 0)[1] == 0", 1),
    "SIGTERM": ("call(Bad)\ntry: signal.raise_signal(signal.SIGTERM)\nfinally: print('not reached')", -signal.SIGTERM),
    "its own output": ("call(Bad)\nsys.stdout = io.StringIO()", 1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_is_seen_to_its_end(project, ending):
    body, code = ENDINGS[ending]
    project.write("mine.py", ON_TORCH)
    imports = (
        "import io, os, signal, sys, time\nfrom concurrent.futures import ThreadPoolExecutor\nfrom mine import *\n"
    )
    project.write("train.py", imports + body)
    output = project.run("ruletest audit train.py", code)
    assert output.count("Audit: 1 rule defined") == 1
    assert "not reached" not in output and "Traceback" not in output
    assert project.statuses() == {"mine.Bad": {"fail"}}


# The script leads a process group, and its second rule signals all of that while it is checked, as torchrun would.
TERMINATING = """
    import os, signal, time
    from mine import *

    class Signals(Right):
        @staticmethod
        def forward(ctx, x):
            while x.dtype == torch.float64 and pauses:
                os.killpg(0, signal.SIGTERM)
                time.sleep(pauses.pop(0))
            return 2 * x

    Signals.__module__ = "mine"  # Rules are checked in the order of their names.
    os.setpgid(0, 0)
    call(Bad, Signals)
"""


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: exit(3)"], ids=["plain", "the script's handler"])
def test_sigterm_during_the_checks_waits_for_them(project, handler):
    project.write("mine.py", ON_TORCH)
    project.write("train.py", f"{TERMINATING}    pauses = [0.2]\n    signal.signal(signal.SIGTERM, {handler})")
    project.run("ruletest audit train.py", -signal.SIGTERM)
    assert project.statuses() == {"mine.Bad": {"fail"}, "mine.Signals": {"pass"}}


@pytest.mark.parametrize(
    ("setup", "environment"),
    [
        ("pauses = [1, 30]", {}),
        ("pauses = [30]", {"WORLD_SIZE": "2"}),
    ],
    ids=["a second SIGTERM", "the end of torchrun's patience"],
)
def test_checks_that_are_cut_short_leave_a_partial_report(project, setup, environment):
    project.write("mine.py", ON_TORCH)
    project.write("train.py", f"{TERMINATING}    {setup}")
    output = project.run("ruletest audit train.py", -signal.SIGTERM, env=environment)
    assert "The run ended with SIGTERM." in output
    assert "Traceback" not in output
    assert project.statuses() == {"mine.Bad": {"fail"}}


def test_an_unverified_rule_fails_the_run_until_that_itself_is_accepted(project):
    script = """
        import torch

        class Unfinished(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                x.data.clamp_(max=1.5)
                return x * x

        Unfinished.apply(torch.tensor([1.0, 2.0], requires_grad=True) * 1)
    """
    project.write("train.py", script)
    for accepted in ("mutation", "reverse"):
        project.run("ruletest audit --level standard --mebibytes 1 train.py", 1)
        assert accepted in project.run("ruletest accept ruletest-report --reason later", 0)
    assert "1 known to fail" in project.run("ruletest audit --level standard train.py", 0)
