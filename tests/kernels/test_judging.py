"""A narrow function against its reference: what passes, what fails, and how the failure is put."""

import re

import pytest
import torch
import torch.nn.functional as F

import ruletest
from ruletest._backend import registry

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def rms_norm(x, w):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w


def failure(report):
    assert report.verdict == "fail", report
    return next(result for result in report.results if result.status == "fail")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_right_kernel_passes_in_its_own_dtype_and_off_the_host(fused, normal, dtype, monkeypatch):
    monkeypatch.setattr(registry.load("torch"), "to_host", lambda array: pytest.fail("An array went to the host."))
    args = normal(200, 96, dtype=dtype), normal(96, dtype=dtype)
    report = ruletest.check(fused(rms_norm, dtype), args, reference=rms_norm)
    assert (len(report.differentiated), report.warnings) == (2, ())
    assert {r.check for r in report.results if r.status == "pass"} >= {"primal", "reverse", "layout", "training"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda dx, dw: dx[192:].mul_(1.1), r"rows 192 to 199 of d/dx are \d+ times further off than plain bfloat16"),
        (lambda dx, dw: dx[:, -1].zero_(), r"column 95 of d/dx is"),
        (lambda dx, dw: dw.mul_(1.02), r"d/dw is 2(\.\d)?% too large throughout"),
        (lambda dx, dw: dx.mul_(0.99), r"d/dx is (1|0\.99)% too small throughout"),
        (lambda dx, dw: dx[7].fill_(torch.nan), r"row 7 of d/dx has NaN"),
        (lambda dx, dw: dw[40].mul_(1.5), r"entry 40 of d/dw"),
    ],
)
def test_a_failure_says_where_and_how_much(fused, normal, fault, words):
    kernel = fused(rms_norm, fault=fault)
    report = ruletest.examine(
        lambda x, w: kernel(x, w), (normal(200, 96), normal(96)), reference=rms_norm, level="quick"
    )
    found = failure(report)
    assert re.search(words, found.reason), found.reason
    assert len(found.evidence.heat) <= 32
    assert len(found.evidence.heat[0]) <= 64


@pytest.mark.medium
def test_every_axis_is_judged_in_an_array_of_several_slabs(fused, normal):
    kernel = fused(torch.tanh, fault=lambda dx: dx[:, 5].mul_(1.05))
    report = ruletest.examine(kernel, (normal(3, 8, 100, 128),), reference=torch.tanh, level="quick")
    assert "slice 5 along axis 1" in failure(report).reason


def test_a_wrong_value_fails_although_its_gradient_is_right(fused, normal):
    report = ruletest.examine(fused(lambda x: x.tanh() + 0.02), (normal(40, 64),), reference=torch.tanh, level="quick")
    assert failure(report).check == "primal"


@pytest.mark.parametrize("dtype", DTYPES)
def test_twice_the_bias_that_a_pass_states_is_caught(fused, normal, dtype):
    def examine(factor):
        kernel = fused(F.silu, dtype, lambda dx: dx.mul_(factor))
        return ruletest.examine(kernel, args, reference=F.silu, level="quick")

    args = (normal(64, 64, dtype=dtype),)
    (stated,) = (result.resolution for result in examine(1.0).results if result.check == "reverse")
    assert stated < 0.01
    assert examine(1 + 2 * stated).verdict == examine(1 - 2 * stated).verdict == "fail"


def test_a_sum_kept_in_sixteen_bits_fails(normal):
    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, b):
            return x + b

        @staticmethod
        def backward(ctx, g):
            return g, sum(g)

    report = ruletest.examine(Shift.apply, (normal(1024, 64), normal(64)), reference=torch.add, level="quick")
    assert "further off than plain bfloat16 code" in failure(report).reason


def test_a_reference_that_shares_the_wrong_rule_is_no_alibi(normal):
    def both(x):
        return x * x.detach()

    assert "both are wrong" in failure(ruletest.examine(both, (normal(8, 8),), reference=both, level="quick")).reason


def test_without_a_reference_the_truth_is_the_function_in_float64(normal):
    def sine(factor):
        class Sine(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.sin()

            @staticmethod
            def backward(ctx, g):
                wide = g.double() * ctx.saved_tensors[0].double().cos()
                return (wide * (factor if g.dtype == torch.bfloat16 else 1)).to(g.dtype)

        return Sine.apply

    ruletest.check(sine(1.0), (normal(32, 64),))
    assert "too large throughout" in failure(ruletest.examine(sine(1.01), (normal(32, 64),))).reason


def tf32(x):
    return x + (((x.detach().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) - x.detach())


def test_float32_gets_the_rounding_of_tf32_only_if_its_value_shows_it(fused, normal):
    def examine(body, factor):
        kernel = fused(body, torch.float32, lambda da, db: da.mul_(factor))
        return ruletest.examine(kernel, args, reference=torch.matmul, level="quick")

    args = normal(48, 64, dtype=torch.float32), normal(64, 32, dtype=torch.float32)
    rough = examine(lambda a, b: tf32(a) @ tf32(b), 1.0)
    assert rough.verdict == "pass"
    assert "TF32" in rough.warnings[0]
    assert examine(lambda a, b: tf32(a) @ tf32(b), 1.01).verdict == "fail"
    assert examine(torch.matmul, 1.0005).verdict == "fail"


def test_a_function_under_autocast(normal):
    def plain(x, w):
        return F.gelu(x @ w)

    args = normal(40, 64, dtype=torch.float32), normal(64, 48, dtype=torch.float32, scale=0.1)
    mixed = torch.autocast("cpu", torch.bfloat16)(plain)
    ruletest.check(mixed, args, reference=plain)
    assert (
        ruletest.examine(lambda x, w: mixed(1.03 * x - 0.03 * x.detach(), w), args, reference=plain).verdict == "fail"
    )


def test_atomics_may_add_in_another_order_at_each_call(normal):
    order = torch.Generator().manual_seed(0)

    class Spread(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.repeat(64, 1)

        @staticmethod
        def backward(ctx, g):
            return sum(g[torch.randperm(64, generator=order)])

    ruletest.check(Spread.apply, (normal(96, dtype=torch.float32),), reference=lambda x: x.repeat(64, 1))


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.02, "fail")])
def test_a_module_is_held_to_a_module_with_its_parameters(fused, normal, factor, verdict):
    class Fused(torch.nn.RMSNorm):
        def forward(self, x):
            return fused(rms_norm, fault=lambda dx, dw: dw.mul_(factor))(x, self.weight)

    ours, plain = (kind(64, eps=1e-6, dtype=torch.bfloat16) for kind in (Fused, torch.nn.RMSNorm))
    report = ruletest.examine(ours, (normal(40, 64),), reference=plain, level="quick")
    assert report.verdict == verdict, report


def test_the_long_tail_of_a_built_in_layer_norm_is_no_failure(normal):
    def plain(x, w, b):
        return rms_norm(x - x.mean(-1, keepdim=True), w) + b

    args = tuple(normal(*shape, dtype=torch.float16) for shape in ((32, 256), (256,), (256,)))
    ruletest.check(lambda x, w, b: F.layer_norm(x, (256,), w, b, 1e-6), args, reference=plain, level="quick")


def layer_norm(x, w, centre=lambda mean: mean):
    return rms_norm(x - centre(x.mean(-1, keepdim=True)), w)


def test_a_term_that_random_cotangents_average_out_is_found(fused, normal):
    kernel = fused(lambda x, w: layer_norm(x, w, torch.detach))
    report = ruletest.examine(kernel, (normal(8, 4096), normal(4096)), reference=layer_norm)
    assert failure(report).check == "precision"


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.02, "fail")])
def test_inputs_of_few_distinct_values_do_not_excuse_a_bias(fused, normal, factor, verdict):
    kernel, far = fused(layer_norm, fault=lambda dx, dw: dx.mul_(factor)), (normal(64, 256) + 30).detach()
    report = ruletest.examine(kernel, (far.requires_grad_(), normal(256)), reference=layer_norm, level="quick")
    assert report.verdict == verdict, report


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.01, "fail")])
def test_a_reference_may_close_over_a_narrow_matrix(fused, normal, factor, verdict):
    w = normal(96, 48).detach()
    kernel = fused(lambda x: x @ w.float(), fault=lambda dx: dx.mul_(factor))
    report = ruletest.examine(kernel, (normal(40, 96),), reference=lambda x: x @ w, level="quick")
    assert report.verdict == verdict, report


@pytest.mark.medium
def test_lanes_may_differ_in_what_rounding_leaves_of_a_zero():
    def plain(x, w, b):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 0.1) * w + b

    def one_feature(x, w, b):
        return F.layer_norm(x.float(), w.shape, w.float(), b.float(), 0.1).to(x.dtype)

    args = [torch.tensor(v, dtype=torch.bfloat16, requires_grad=True) for v in ([[[1.0], [1.0]]], [-0.3117], [1.0])]
    ruletest.check(one_feature, args, reference=plain, require="chunks", skip=["training", "layout"])
