"""The audit of a torch program: what it finds, and that the program cannot tell that it is watched."""

import random
from typing import Sequence  # noqa: UP035  # torch 2.6 knows no other spelling.

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")


def cube(factor):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * factor(ctx.saved_tensors[0]) * ctx.saved_tensors[0] ** 2

    return Cube


def point(*shape):
    return torch.linspace(0.5, 1.5, int(np.prod(shape))).reshape(shape).requires_grad_()


def only(found):
    [report] = found.reports.values()
    return report


def reasons(report):
    return [result.reason for result in report.results if result.reason.startswith("Not checked")]


@pytest.mark.parametrize(("factor", "verdict"), [(3, "pass"), (2, "fail")])
def test_a_function_is_judged_through_a_name_bound_before_the_audit(factor, verdict):
    rule = cube(lambda x: factor)
    bound = rule.apply
    with ruletest.audit() as found:
        bound(point(3)).sum().backward()
    assert list(found.reports) == [f"{__name__}.cube.<locals>.Cube"]
    assert only(found).verdict == verdict
    assert bool(found) == (verdict == "pass")
    assert (f"derivative at {__file__}:{rule.backward.__code__.co_firstlineno}" in str(found)) == (verdict == "fail")


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (1, "fail")])
def test_a_custom_op(factor, verdict):
    @torch.library.custom_op(f"audit_tests::square{factor}", mutates_args=())
    def square(x: torch.Tensor, *, scale: float) -> torch.Tensor:
        return scale * x * x

    def save(ctx, inputs, keyword_only_inputs, output):
        ctx.x, ctx.scale = inputs[0], keyword_only_inputs["scale"]

    square.register_autograd(lambda ctx, grad: factor * ctx.scale * ctx.x * grad, setup_context=save)
    with ruletest.audit(level="quick") as found:
        square(point(3), scale=1.5).sum().backward()
    assert only(found).verdict == verdict
    assert only(found).name.endswith(".square")


@pytest.mark.medium
def test_a_custom_op_on_a_list_of_tensors():
    @torch.library.custom_op("audit_tests::total", mutates_args=())
    def total(xs: Sequence[torch.Tensor]) -> torch.Tensor:
        return xs[0] + xs[1]

    total.register_autograd(lambda ctx, grad: [grad, 2 * grad])
    with ruletest.audit(level="quick") as found:
        total([point(3), point(3)]).sum().backward()
    assert "xs[1]" in only(found).failures[0].reason


def test_a_rule_that_is_right_at_its_first_call_alone_fails():
    rule = cube(lambda x: torch.where(x > 2, 2.0, 3.0))
    with ruletest.audit(level="quick") as found:
        for step in range(8):
            rule.apply(point(3) + step).sum().backward()
    assert only(found).verdict == "fail"


def test_a_rule_that_is_wrong_for_one_shape_fails():
    rule = cube(lambda x: 3 if x.ndim == 1 else 2)
    with ruletest.audit(level="quick") as found:
        for shape in [(3,)] * 20 + [(2, 2)]:
            rule.apply(point(*shape))
    assert [failure.example for failure in only(found).failures] == ["at x=float32[2,2]"]


@pytest.mark.parametrize("way", ["no_grad", "inference_mode", "checkpoint", "func.grad", "vmap"])
def test_a_wrong_rule_is_found_however_it_is_called(way):
    class Square(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x * x)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0])

    from torch.utils.checkpoint import checkpoint

    f, x = Square.apply, point(2, 3)
    ways = {
        "no_grad": torch.no_grad()(f),
        "inference_mode": torch.inference_mode()(f),
        "checkpoint": lambda x: checkpoint(f, x, use_reentrant=False).sum().backward(),
        "func.grad": torch.func.grad(lambda x: f(x).sum()),
        "vmap": lambda x: torch.vmap(f)(x).sum().backward(),
    }
    with ruletest.audit(level="quick") as found:
        ways[way](x)
    assert only(found).verdict == "fail"


def test_the_call_is_checked_at_the_values_that_it_had():
    rule, x = cube(lambda x: torch.where(x > 0, 2.0, 3.0)), point(3)
    with ruletest.audit(level="quick") as found, torch.no_grad():
        rule.apply(x)
        x.neg_()
    assert only(found).verdict == "fail"


def test_results_gradients_and_generators_are_those_of_an_unwatched_run():
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = torch.rand(x.shape) + random.random() + np.random.rand()
            return x * ctx.mask

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.mask

    def train():
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(1)
        layer = torch.nn.Linear(3, 3)
        for _ in range(5):
            Noisy.apply(layer(torch.randn(2, 3))).sum().backward()
        return layer

    def state(layer):
        return layer.weight.grad.tolist(), torch.rand(1).item(), random.random(), np.random.rand()

    plain = state(train())
    with ruletest.audit() as found:
        layer = train()
    assert state(layer) == plain
    assert found


@pytest.mark.parametrize(("wrong", "verdict"), [(3, "pass"), (9, "fail")])
def test_beyond_the_count_of_calls_the_largest_is_checked_and_the_others_are_listed(wrong, verdict):
    rule = cube(lambda x: 2 if len(x) == wrong else 3)
    with ruletest.audit(level="quick", calls=2) as found:
        for length in (1, 2, 3, 9, 4):
            rule.apply(point(length))
    assert only(found).verdict == verdict
    assert reasons(only(found)) == ["Not checked: over the bound of 2 distinct calls."]
    assert "some calls were not checked" in str(found)


def test_a_report_does_not_hold_the_data():
    x = (torch.rand(200, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 1).requires_grad_()
    with ruletest.audit() as found:
        cube(lambda x: 2).apply(x)
    text = str(found) + repr(only(found).results)
    assert only(found).verdict == "fail"
    assert sum(str(value)[:7] in text for value in x.tolist()) <= 5


def test_the_rules_are_checked_when_the_program_raises_and_torch_is_put_back():
    patched = torch.autograd.function.FunctionMeta, torch.autograd.function.BackwardCFunction
    before = [dict(vars(cls)) for cls in patched]
    with pytest.raises(KeyError), ruletest.audit(level="quick") as found:
        cube(lambda x: 2).apply(point(3))
        raise KeyError
    assert only(found).verdict == "fail"
    assert [dict(vars(cls)) for cls in patched] == before


def test_an_audit_that_saw_nothing_is_no_pass():
    with ruletest.audit() as found:
        with pytest.raises(ruletest.UsageError, match="when its `with` block ends"):
            assert found.reports
        point(3).sin().sum().backward()
    assert found.reports == {}
    assert not found


@pytest.mark.parametrize(("accuracy", "verdict"), [(None, "fail"), (1e-2, "pass")])
def test_a_declared_accuracy(accuracy, verdict):
    with ruletest.audit(level="quick", accuracy=accuracy) as found:
        cube(lambda x: 3.003).apply(point(3))
    assert only(found).verdict == verdict


@pytest.mark.parametrize(
    ("packages", "options", "words"),
    [
        ((torch,), {}, "names of packages"),
        (("no_such_package",), {}, "no package 'no_such_package'"),
        (("src/mine",), {}, "not the name of a package"),
        ((), {"calls": 0}, "calls must be"),
        ((), {"mebibytes": -1}, "mebibytes must be"),
        ((), {"level": "quik"}, "no level"),
    ],
)
def test_a_mistake_is_told_before_the_program_runs(packages, options, words):
    with pytest.raises(ruletest.UsageError, match=words), ruletest.audit(*packages, **options):
        pytest.fail("The program ran.")


def test_a_call_whose_function_closes_over_an_argument_is_not_checked():
    class Implicit(torch.autograd.Function):
        @staticmethod
        def forward(ctx, f, weight):
            ctx.f, ctx.weight = f, weight
            return f()

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                return None, *torch.autograd.grad(ctx.f(), ctx.weight, grad)

    weight = point(3)
    with ruletest.audit() as found:
        Implicit.apply(lambda: weight**2, weight).sum().backward()
    [report] = found.reports.values()
    assert [result.status for result in report.results] == ["skipped"]
    assert "closes over another" in report.results[0].reason


def test_a_rule_that_returns_a_tangent_too_many_fails_inside_an_audit_as_outside():
    class TwoTangents(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)
        jvp = staticmethod(lambda ctx, tangent: (2 * tangent, tangent))

    def failures():
        return [(r.check, r.raised) for r in ruletest.examine(TwoTangents.apply, (point(3),), level="quick").failures]

    with ruletest.audit("json"):
        inside = failures()
    assert inside == failures() == [("forward", "RuntimeError")]


@pytest.mark.medium
@pytest.mark.parametrize("fullgraph", [True, False])
def test_compiled_code_is_not_compiled_again_or_otherwise_under_an_audit(fullgraph):
    rule, graphs = cube(lambda x: 2), []

    def f(x):
        return rule.apply(x.sin()).cos()

    def compiled():
        return torch.compile(
            f, fullgraph=fullgraph, backend=lambda graph, _: graphs.append(graph.code) or graph.forward
        )

    before = compiled()
    expected = torch.autograd.grad(before(x := point(3)).sum(), x)[0]
    with ruletest.audit(level="quick"):
        for call in before, before, compiled():
            assert torch.equal(torch.autograd.grad(call(x).sum(), x)[0], expected)
    assert graphs == [graphs[0]] * 2


def test_a_backward_that_declines_a_larger_call_does_not_pass_on_a_smaller_one():
    class OneBlock(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

        @staticmethod
        def backward(ctx, g):
            if len(g) > 64:
                raise NotImplementedError("one block only")
            return 2 * g

    with ruletest.audit(level="quick") as found:
        for length in (4, 100):
            OneBlock.apply(torch.ones(length, requires_grad=True))
    assert not found and "one block only" in str(found)
