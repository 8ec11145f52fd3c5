"""`compiled`: a fault of a rule, an operator or a compiler fails it, and the failure says whose it is."""

import os
import subprocess
import sys

import pytest

import ruletest

pytestmark = pytest.mark.usefixtures("quick_compiler")


def only(*engines):
    return pytest.mark.parametrize("on", engines, indirect=True)


def compiled_result(report):
    [result] = [result for result in report.results if result.check == "compiled"]
    return result


def sine_as_tanh(graph, inputs):
    """A compiler with a fault."""
    for node in graph.graph.find_nodes(op="call_method", target="sin"):
        node.target = "tanh"
    graph.recompile()
    return graph.forward


@only("jax")
def test_compiled_with_a_branch_that_only_tracing_takes(on):
    import jax

    def rule(traced):
        f = jax.custom_vjp(lambda x: on.xp.sin(x))

        def backward(x, g):
            return ((traced if isinstance(x, jax.core.Tracer) else on.xp.cos)(x) * g,)

        f.defvjp(lambda x: (on.xp.sin(x), x), backward)
        return f

    on.passes(rule(on.xp.cos), "compiled")
    reason = on.fails(rule(on.xp.sin), "compiled")
    assert "gradient of x[" in reason and "compiled" in reason and "eager" in reason


@only("torch")
def test_compiled_with_a_write_that_is_not_declared(on):
    import torch

    def rule(name, declared):
        @torch.library.custom_op(f"ruletest_checks::{name}", mutates_args=declared)
        def double(scale: torch.Tensor) -> None:
            scale.mul_(2)

        double.register_fake(lambda scale: None)

        def scaled(x):
            scale = torch.ones_like(x)
            double(scale)
            return scale * x

        return scaled

    on.passes(rule("declared", ("scale",)), "compiled", level="deep")
    reason = on.fails(rule("undeclared", ()), "compiled", level="deep")
    assert "The schema of ruletest_checks::undeclared fails `torch.library.opcheck`" in reason


@pytest.mark.medium
@only("torch")
def test_compiled_runs_however_many_functions_came_before(on):
    import torch

    def broken_in_two(x):
        torch._dynamo.graph_break()
        return torch.sin(x)

    with torch._dynamo.config.patch(cache_size_limit=1, accumulated_cache_size_limit=1):
        for _ in range(3):
            on.passes(broken_in_two, "compiled", level="deep")


@only("numpy", "torch")
def test_compiled_is_skipped_where_there_is_no_quick_compiler(on):
    expected = {"numpy": "no compiler", "torch": "only at the deep level"}[on.name]
    report = ruletest.examine(on.xp.sin, (on.array(),), wrt=0, backend=on.name)
    [result] = [result for result in report.results if result.check == "compiled"]
    assert result.status == "skipped" and expected in result.reason


@only("torch")
@pytest.mark.parametrize("where", ["forward", "backward", "nowhere"])
def test_a_fake_kernel_with_another_dtype_fails_in_either_pass(on, where):
    import torch

    def product(name):
        @torch.library.custom_op(f"ruletest_checks::{name}_wrong_in_{where}", mutates_args=())
        def times(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return x * y

        times.register_fake(lambda x, y: torch.empty_like(x, dtype=torch.float32 if name == where else x.dtype))
        return times

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    forward, backward = product("forward"), product("backward")
    forward.register_autograd(lambda ctx, g: tuple(backward(g, x) for x in ctx.saved_tensors[::-1]), setup_context=save)
    if where == "nowhere":
        on.passes(lambda x: forward(x, x), "compiled")
    else:
        assert f"The fake kernel of ruletest_checks::{where}" in on.fails(lambda x: forward(x, x), "compiled")


@only("torch")
def test_an_operator_without_a_fake_kernel_declines_to_be_compiled(on):
    import torch

    @torch.library.custom_op("ruletest_checks::no_fake", mutates_args=())
    def one(x: torch.Tensor) -> torch.Tensor:
        return torch.ones_like(x)

    results = on.examine(lambda x: x * one(x.detach()), "compiled")
    assert not any(result.status.failed for result in results), results


@only("torch")
def test_a_failure_says_whether_the_eager_rule_is_right(on, monkeypatch):
    monkeypatch.setattr("ruletest.backends.torch._compile.COMPILER", sine_as_tanh)
    assert "The eager rule is right" in on.fails(lambda x: x.sin() * x, "compiled")
    assert "The eager rule is wrong" in on.fails(lambda x: x.sin() * x.detach(), "compiled")


@pytest.mark.slow
@only("torch")
@pytest.mark.parametrize("form", ["function", "closure", "argument"])
def test_what_the_caller_has_compiled_is_checked_at_every_level_with_the_callers_compiler(on, form):
    import torch

    class Sine(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    def examined(compiler, **options):
        module, x = torch.compile(Sine(), backend=compiler), on.array(dtype="float32").requires_grad_()
        calls = {"function": (module, (x,)), "closure": (lambda x: module(x), (x,))}
        return ruletest.examine(*calls.get(form, (lambda f, x: f(x), (module, x))), level="quick", **options)

    assert compiled_result(examined("eager")).status == "pass"
    assert "The eager rule is right" in compiled_result(examined(sine_as_tanh)).reason
    assert "compiled" not in {result.check for result in examined("eager", skip="compiled").results}


@only("torch")
def test_a_module_that_was_compiled_in_place_is_checked_at_every_level(on):
    import torch

    model = torch.nn.Sequential(torch.nn.Tanh())
    x = on.array().requires_grad_()
    assert "compiled" not in {result.check for result in ruletest.check(model, (x,), level="quick").results}
    model[0].compile(backend="eager")
    assert compiled_result(ruletest.check(model, (x,), level="quick")).status == "pass"


@only("torch")
@pytest.mark.slow
def test_inductor_passes_in_bfloat16_and_fails_with_a_fault_in_its_generated_code(on, monkeypatch):
    from torch._inductor import config
    from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides

    monkeypatch.setattr("ruletest.backends.torch._compile.COMPILER", "inductor")
    x = on.array(dtype="bfloat16")
    on.passes(lambda x: x.sin().softmax(-1) * x, "compiled", x)
    for generator in (CppOverrides, CppVecOverrides):
        monkeypatch.setattr(generator, "cos", staticmethod(generator.sin))
    with config.patch(fx_graph_cache=False):  # The faulty code must not be kept.
        assert "The eager rule is right" in on.fails(lambda x: x.sin() * x, "compiled", x)


@pytest.mark.slow
def test_without_a_cpp_compiler_it_is_skipped_with_that_reason(tmp_path):
    pytest.importorskip("torch")
    script = """
import ruletest, torch
report = ruletest.check(lambda x: x.sin() * x, (torch.ones(2, requires_grad=True),), only=["reverse", "compiled"])
print(report.results[-1].status, report.results[-1].reason)
"""
    environment = {**os.environ, "CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert run.stdout.startswith("skipped") and "C++ compiler" in run.stdout
