"""An audit's report: its order, its entries, and the declarations that it prints."""

import re
import tomllib

import pytest

import ruletest
from ruletest._support.places import by_package

torch = pytest.importorskip("torch")

ALWAYS, INTENDED = "Wrong in every training step", "Looks intended: "


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").touch()
    return tmp_path / "pyproject.toml"


def rule(name, forward, backward):
    def both(ctx, x, *others):
        ctx.save_for_backward(x, *others)
        return forward(x, *others)

    def pullback(ctx, dy):
        return backward(*ctx.saved_tensors, dy)

    # Each rule's backward gets a place in the source of its own.
    pullback.__code__ = pullback.__code__.replace(co_firstlineno=backward.__code__.co_firstlineno)
    members = {"forward": staticmethod(both), "backward": staticmethod(pullback), "__module__": "mine"}
    return type(name, (torch.autograd.Function,), members)


def point(*shape):
    return torch.randn(shape or (2, 4), generator=torch.Generator().manual_seed(0))


def audited(*calls, level="quick"):
    with ruletest.audit(level=level) as found:
        for function, *args in calls:
            function.apply(*(x.clone().requires_grad_() for x in args or [point()])).sum().backward()
    return found


def headings(found):
    return re.findall(r"^== (.*) ==$", str(found), re.MULTILINE)


def printed_tables(found):
    return "\n".join(re.findall(r"^\[tool.*\n(?:\w+ = .*\n)+", str(found), re.MULTILINE))


def padded(gradient):
    return torch.nn.functional.pad(gradient[..., :-1], (0, 1))


UNIT = torch.nn.functional.normalize(point(), dim=-1)
SPIKE = rule("Spike", lambda x: (x > 0).to(x.dtype), lambda x, dy: dy / (1 + x * x))
WRONG = rule("Wrong", torch.sin, lambda x, dy: dy * x.sin())
SPHERE = rule("Sphere", lambda x: (x * x + x).sum(-1), lambda x, dy: dy[:, None].expand_as(x))
EXP = rule("Exp", lambda x: x / x.norm(dim=-1, keepdim=True), lambda x, dy: padded(dy))
LOOKS = {
    "a surrogate": (SPIKE, point()),
    "a surrogate gradient": (SPIKE, torch.zeros(3)),
    "a scaled or reversed": (rule("Reversal", torch.clone, lambda x, dy: -0.3 * dy), point()),
    "an approximation": (rule("Rough", torch.sin, lambda x, dy: dy * (x.cos() + 1e-4 * x)), point()),
    "a rule that is right only": (SPHERE, UNIT),
    "a gradient in the chart": (rule("Log", torch.sin, lambda x, dy: padded(dy)), UNIT),
    "a gradient in the chart of": (EXP, point()),
}
FAULTS = {
    "a formula": WRONG,
    "a factor in a formula": rule("Cube", lambda x: x**3, lambda x, dy: 2 * x * x * dy),
    "a factor near one": rule("Biased", torch.sin, lambda x, dy: 1.001 * x.cos() * dy),
    "a missing mask": rule("Relu", torch.relu, lambda x, dy: dy),
    "a missing column": rule("Short", torch.sin, lambda x, dy: padded(dy * x.cos())),
    "one entry": rule("Entry", torch.sin, lambda x, dy: dy * x.cos() * (1 + 1e-3 * (x == x.max()))),
    "NaN where it is flat": rule("Nan", torch.round, lambda x, dy: dy * torch.nan),
}


@pytest.mark.parametrize(("look", "call"), LOOKS.items(), ids=LOOKS)
def test_what_looks_intended_is_called_so_and_still_fails(look, call):
    found = audited(call)
    assert not found
    assert [heading.startswith(INTENDED + look) for heading in headings(found)] == [True, False]
    assert list(tomllib.loads(printed_tables(found))["tool"]["ruletest"]["rules"]) == list(found.reports)


@pytest.mark.parametrize("function", FAULTS.values(), ids=FAULTS)
def test_a_fault_does_not_look_intended(function):
    assert headings(audited([function]))[0] == ALWAYS


@pytest.mark.medium
def test_the_order_is_that_of_urgency_and_the_printed_lines_declare_all_but_the_fault(settings):
    graphless = rule("Graphless", torch.sin, lambda x, dy: (dy * x.cos()).detach())
    clipped = rule("Clipped", torch.clone, lambda x, dy: dy.clamp(-9, 9))
    calls = [LOOKS["an approximation"], LOOKS["a gradient in the chart"], [graphless], [clipped], [WRONG]]
    found = audited(*calls, level="standard")
    kinds = [" ".join(heading.split()[:2]) for heading in headings(found)]
    assert kinds == ["Wrong in", "Wrong only", "Wrong only", "Looks intended:", "Looks intended:", "Declarations"]
    settings.write_text(printed_tables(found))
    assert [name for name, report in audited(*calls, level="standard").reports.items() if not report] == ["mine.Wrong"]


@pytest.mark.medium
def test_an_argument_that_looks_intended_hides_no_fault_in_another(settings):
    mixed = rule("Mixed", lambda x, a: x * a, lambda x, a, dy: (padded(dy), dy * x.flip(-1)))
    found = audited([mixed, UNIT, point()])
    assert headings(found)[0] == ALWAYS
    assert re.search(r"==\n\nFAIL.*\n.* / d args\[1\]", str(found))
    assert 'wrt = ["args[1]"]' in printed_tables(found)
    settings.write_text(printed_tables(found))
    assert headings(audited([mixed, UNIT, point()])) == [ALWAYS]


@pytest.mark.medium
def test_failures_with_one_cause_are_one_entry():
    heirs = [type(f"Heir{i}", (WRONG,), {"__module__": "mine"}) for i in range(3)]
    text = str(audited(*([each] for each in (*heirs, FAULTS["a missing mask"]))))
    assert re.findall(r"^FAIL  (\S+)", text, re.MULTILINE) == ["mine.Heir0", "mine.Relu"]
    assert re.search(r"The same in 2 more:\n    mine.Heir1\n(.*\n)+    mine.Heir2\n", text)


@pytest.mark.medium
def test_a_large_surrogate_is_recognised_where_it_lies():
    assert headings(audited([SPIKE, point(600, 1000)]))[0] == f"{INTENDED}a surrogate gradient"


def test_both_modes_of_a_jax_rule_share_the_look():
    jax = pytest.importorskip("jax")
    step = jax.custom_jvp(lambda x: jax.numpy.round(x))
    step.defjvps(lambda dx, y, x: dx)
    with ruletest.audit(level="quick") as found:
        jax.grad(lambda x: step(x).sum())(point().numpy())
    assert headings(found) == [f"{INTENDED}a surrogate gradient", "Declarations"]


def test_a_file_outside_the_project_is_named_by_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "a user"))
    names = {
        "a user/project/mine/ops.py": str(tmp_path / "a user/project/mine/ops.py"),
        "a user/project/.venv/lib/site-packages/theirs/ops.py": "theirs/ops.py",
        "a user/checkout/src/theirs/__init__.py": "theirs/__init__.py",
        "a user/checkout/src/theirs/deep/ops.py": "theirs/deep/ops.py",
        "a user/loose.py": "loose.py",
    }
    for path, name in names.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
        assert (
            by_package(f"d y / d x at {tmp_path / path}:3.", tmp_path / "a user/project") == f"d y / d x at {name}:3."
        )
