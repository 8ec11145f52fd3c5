"""Declarations and replay commands, in real processes."""

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("torch")

RULES = """
    import torch

    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    class Wrong(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: grad.flip(0))

    def negated(x):
        return -x

    def test_it():
        Reversal.apply(Wrong.apply(torch.rand(3, requires_grad=True))).sum().backward()
"""
AUDITS = {
    "pytest": "pytest tests --ruletest-audit mine --ruletest-audit-order 1 --ruletest-out ruletest-report",
    "script": "ruletest audit --package mine --order 1 train.py --steps 1",
}


@pytest.fixture
def library(project):
    project.write("mine/__init__.py", RULES)
    project.write("conftest.py", "")
    project.write("tests/test_mine.py", "from mine import test_it")
    project.write("train.py", "import mine\nmine.test_it()")
    return project


@pytest.mark.parametrize("command", AUDITS.values(), ids=AUDITS)
def test_every_format_leads_with_the_fault_and_its_replay_shows_it_again(library, command):
    output = library.run(command, 1)
    for text in (
        output,
        *((library.root / "ruletest-report" / name).read_text() for name in ("report.md", "report.html")),
    ):
        assert text.index("FAIL  mine.Wrong") < text.index("FAIL  mine.Reversal") < text.index("[tool.ruletest.rules.")
    [replay] = {result["replay"] for result in library.report()["results"] if result["status"] == "fail"}
    assert "order 1" in replay
    library.write("pyproject.toml", '[tool.ruletest.rules."mine.Reversal"]\nsurrogate = "mine:negated"')
    assert "1 passed, 1 failed" in library.run(replay, 1)


@pytest.mark.parametrize(("command", "code"), [(AUDITS["pytest"], 4), (AUDITS["script"], 2)], ids=AUDITS)
def test_a_function_that_cannot_be_imported_costs_no_other_rule_its_row(library, command, code):
    library.write("pyproject.toml", '[tool.ruletest.rules."mine.Reversal"]\nsurrogate = "mine:missing"')
    output = library.run(command, code)
    assert "'mine:missing', which cannot be imported" in output
    assert "Traceback" not in output
    assert library.statuses()["mine.Wrong"] == {"fail"}
