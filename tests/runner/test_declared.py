"""Declarations and replay commands, in real processes."""

import re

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


MODELS = """
    import torch
    from mine import Reversal

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.new(x))
        backward = staticmethod(lambda ctx, grad: -grad)

    class Rough(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.from_numpy(2 * x.numpy(force=True)))
        backward = staticmethod(lambda ctx, grad: grad * (2 + 1e-3 * torch.arange(3)))

    class Adversarial(torch.nn.Linear):
        def forward(self, x):
            return Reversal.apply(super().forward(x)).tanh() + 3 * Scaled.apply(self.bias)

    class Solver(torch.nn.Linear):
        def forward(self, x):
            return Rough.apply(super().forward(x)) + self.bias.sin()

    class Cut(torch.nn.Linear):
        def forward(self, x):
            return Reversal.apply(super().forward(x) + self.bias.detach())

    torch.manual_seed(0)
    for model in (Adversarial, Solver, Cut):
        model(3, 3)(torch.rand(2, 3)).sum().backward()
"""


def test_a_model_follows_its_rules_and_a_declaration_hides_no_other_fault_in_it(library):
    library.write("train.py", MODELS)
    output = library.run("ruletest audit train.py", 1)
    assert "\nWrong in every training step: __main__.Cut.\n" in output
    assert "FAIL  __main__.Adversarial" not in output
    [cut] = re.findall(r'\[tool.ruletest.rules."__main__.Cut"\]\n.*\n', output)
    rules = """
        [tool.ruletest.rules]
        "mine.Reversal".surrogate = "mine:negated"
        "*.Scaled".surrogate = "mine:negated"
        "*.Rough".accuracy = 1e-2
    """
    library.write("pyproject.toml", rules)
    assert "Waivers: declared: __main__.Rough." in " ".join(library.run("ruletest audit train.py", 1).split())
    assert [name for name, statuses in library.statuses().items() if statuses != {"pass"}] == ["__main__.Cut"]
    library.write("pyproject.toml", f"{rules}\n{cut}")
    library.run("ruletest audit train.py", 0)


def test_an_accepted_surrogate_stays_green_with_its_sign_flipped(library):
    library.run(AUDITS["script"], 1)
    library.run("ruletest accept ruletest-report --reason Meant.", 0)
    library.write("mine/__init__.py", RULES.replace("-grad", "3 * grad"))
    assert "2 known to fail" in library.run(AUDITS["script"], 0)
