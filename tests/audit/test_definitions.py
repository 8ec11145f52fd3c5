"""A rule that nothing calls is found in the source, under the name that it has when it is called."""

import importlib
import sys
import textwrap

import pytest

import ruletest

FILES = {
    "__init__.py": "",
    "base.py": """
        from torch.autograd import Function as Parent

        class Base(Parent):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(lambda ctx, grad: 2 * grad)

        class Function:
            "This is no rule."
    """,
    "deep/__init__.py": """
        import functools
        import jax
        import torch
        from ..base import Base, Function

        class Child(Base): ...
        class Unrelated(Function): ...

        def factory():
            class Local(Base): ...
            return Local

        @torch.library.custom_op("audited_package::twice", mutates_args=())
        def operator(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        operator.register_autograd(lambda ctx, grad: 2 * grad)

        @functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
        def decorated(x, n):
            return n * x

        decorated.defjvp(lambda n, xs, tangents: (n * xs[0], n * tangents[0]))
        assigned = jax.custom_vjp(lambda x: 2 * x)
        assigned.defvjp(lambda x: (2 * x, None), lambda _, grad: (2 * grad,))

        def call_all():
            for rule in (Base.apply, Child.apply, factory().apply, operator):
                rule(torch.ones(2, requires_grad=True))
            decorated(jax.numpy.ones(2), 2)
            assigned(jax.numpy.ones(2))
    """,
    "explosive.py": "raise SystemExit('The audit imports no module.')",
}
RULES = ["base.Base", "deep.Child", "deep.assigned", "deep.decorated", "deep.factory.<locals>.Local", "deep.operator"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name, text in FILES.items():
        file = tmp_path / "audited_package" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    yield "audited_package"
    for name in [name for name in sys.modules if name.startswith("audited_package")]:
        del sys.modules[name]


def test_each_rule_that_is_never_called_has_one_skipped_result(package):
    with ruletest.audit(package) as found:
        pass
    assert list(found.reports) == [f"{package}.{name}" for name in RULES]
    assert {tuple(result.status for result in report.results) for report in found.reports.values()} == {("skipped",)}
    assert "base.py:4" in found.reports[f"{package}.base.Base"].results[0].reason
    assert "6 rules defined, 0 called" in str(found)
    assert not found


@pytest.mark.medium
def test_a_called_rule_takes_the_row_of_its_definition(package):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    with ruletest.audit(package, level="quick") as found:
        importlib.import_module(f"{package}.deep").call_all()
    assert {name: r.verdict for name, r in found.reports.items()} == {f"{package}.{name}": "pass" for name in RULES}


def test_a_subpackage_has_its_own_rules_only_though_their_base_lies_outside(package):
    with ruletest.audit(f"{package}.deep") as found:
        pass
    assert list(found.reports) == [f"{package}.{name}" for name in RULES[1:]]


MADE = """
    import torch

    Made = type("Made", (torch.autograd.Function,), {"backward": staticmethod(abs), "__module__": __name__})

    @torch.library.custom_op("audited_package::forward", mutates_args=())
    def forward(x: torch.Tensor) -> torch.Tensor: ...

    @torch.library.custom_op("audited_package::backward", mutates_args=())
    def backward(x: torch.Tensor) -> torch.Tensor: ...

    torch.library.register_autograd("audited_package::forward", lambda ctx, grad: backward(grad))
"""


@pytest.mark.parametrize(("is_imported", "names"), [(False, ["forward"]), (True, ["Made", "forward"])])
def test_an_operator_is_one_rule_and_a_class_that_was_made_is_found(package, tmp_path, is_imported, names):
    pytest.importorskip("torch")
    (tmp_path / package / "made.py").write_text(textwrap.dedent(MADE))
    with ruletest.audit(f"{package}.made") as found:
        if is_imported:
            importlib.import_module(f"{package}.made")
    assert list(found.reports) == [f"{package}.made.{name}" for name in names]
