"""`pytest --ruletest-audit` and `ruletest audit`, in real processes."""

from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("torch")

RULES = """
    import torch

    class Right(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    class Wrong(Right):
        backward = staticmethod(lambda ctx, grad: 3 * grad)

    class Idle(Right): ...

    def call(rule):
        rule.apply(torch.rand(3, requires_grad=True)).sum().backward()
"""
TEST = "from mine import rules\n\ndef test_it():\n    rules.call(rules.{})\n"
STATUSES = {"mine.rules.Right": {"pass"}, "mine.rules.Wrong": {"fail"}, "mine.rules.Idle": {"skipped"}}
COUNTS = "Audit: 3 rules defined, 2 called, 1 passed, 1 failed."


@pytest.fixture
def library(project):
    project.write("mine/__init__.py", "")
    project.write("mine/rules.py", RULES)
    project.write("conftest.py", "")
    for name in ("Right", "Wrong"):
        project.write(f"test_{name.lower()}.py", TEST.format(name))
    return project


def test_workers_that_saw_different_rules_give_one_table_in_every_format(library):
    output = library.run("pytest --ruletest-audit mine --ruletest-out out -n 2 --dist loadfile", 1)
    assert "2 passed in" in output
    assert COUNTS in output
    assert "Called in test_wrong.py::test_it." in output
    assert library.statuses("out") == STATUSES
    assert {item["spec"]: item["file"] for item in library.report("out")["items"]} == dict.fromkeys(
        STATUSES, "mine/rules.py"
    )
    assert sum(result["spec"] == "mine.rules.Idle" for result in library.report("out")["results"]) == 1
    for text in (output, *((library.root / "out" / f).read_text("utf-8") for f in ("report.md", "report.html"))):
        assert all(name in text for name in STATUSES)
    cases = ElementTree.parse(library.root / "out/junit.xml").iter("testcase")
    marks = {(name, mark.tag) for case in cases for mark in case for name in STATUSES if name in str(case.attrib)}
    assert {("mine.rules.Wrong", "failure"), ("mine.rules.Idle", "skipped")} <= marks
    assert ("mine.rules.Right", "failure") not in marks


def test_an_accepted_failure_no_longer_fails_the_run(library):
    library.run("pytest --ruletest-audit mine --ruletest-out out", 1)
    library.run("ruletest accept out --reason later", 0)
    output = library.run("pytest --ruletest-audit mine --ruletest-audit-order 2 --ruletest-out out", 0)
    assert "1 known to fail" in output
    assert "mine.rules.Right" in library.statuses("out", check="higher-order")


def test_a_script_runs_as_it_does_alone(library):
    script = """
        import sys, torch
        from mine import rules

        if __name__ == "__main__":
            torch.manual_seed(0)
            for name in sys.argv[2:]:
                rules.call(getattr(rules, name))
            print(sys.argv, torch.rand(1).item())
    """
    library.write("train.py", script)
    plain = library.run("python train.py --level Right Wrong", 0)
    output = library.run("ruletest audit --package mine train.py --level Right Wrong", 1)
    assert output.startswith(plain)
    assert COUNTS in output
    assert library.statuses() == STATUSES


def test_a_script_that_raises_has_its_rules_checked_and_does_not_pass(library):
    library.write("train.py", "from mine import rules\nrules.call(rules.Right)\nraise KeyError('late')")
    assert "KeyError: 'late'" in library.run("ruletest audit train.py", 2)
    assert library.statuses() == {"mine.rules.Right": {"pass"}}


def test_a_run_that_checked_nothing_or_names_no_package_is_bad_usage(project):
    project.write("train.py", "print('ran')")
    project.write("test_plain.py", "def test_it(): ...")
    project.run("ruletest audit train.py", 2)
    assert "ran" not in project.run("ruletest audit --package mien train.py", 2).split()
    assert "no package 'mien'" in project.run("pytest --ruletest-audit mien", 4)
