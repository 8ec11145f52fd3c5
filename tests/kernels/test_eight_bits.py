"""Arguments of 8 bits, and rules that round to them: rounding passes, and a wrong scale does not."""

import pytest
import torch
import torch.nn.functional as F

import ruletest

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
SCALES = pytest.mark.parametrize(("scale", "verdict"), [(1.0, "pass"), (0.93, "fail")])


def quantised(x, dtype):
    """The entries in that dtype, and their common scale."""
    if dtype is torch.int8:
        scale = x.abs().amax().float().clamp(min=1e-30) / 127
        return (x / scale).round().to(dtype), scale
    scale = x.abs().amax().float().clamp(min=1e-30) / torch.finfo(dtype).max
    return (x.float() / scale).to(dtype), scale


def product(a, b, dtype=E4M3):
    (left, of_left), (right, of_right) = quantised(a, dtype), quantised(b, dtype)
    return (left.float() @ right.float() * (of_left * of_right)).to(a.dtype)


def linear(scale, forward=product, backward=product):
    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return forward(x, w.T)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return scale * backward(g, w), backward(g.T, x)

    return Linear.apply


@pytest.mark.slow
@SCALES
@pytest.mark.parametrize("forward", [product, torch.matmul], ids=["in both passes", "in the backward"])
@pytest.mark.parametrize("accuracy", [None, 0.1])
@pytest.mark.parametrize("reference", [F.linear, None])
def test_a_rule_that_rounds_to_float8(normal, scale, verdict, forward, accuracy, reference):
    args = normal(24, 32), normal(16, 32)
    report = ruletest.examine(linear(scale, forward), args, reference=reference, accuracy=accuracy, level="quick")
    assert (report.verdict, report.warnings) == (verdict, ()), report


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_every_check_allows_for_the_rounding(normal, dtype):
    rule = linear(1.0, backward=lambda a, b: product(a, b, E5M2))
    report = ruletest.check(rule, (normal(24, 32, dtype=dtype), normal(16, 32, dtype=dtype)), reference=F.linear)
    assert not report.warnings and "float8_e5m2" in str(report.results)


def test_a_cast_with_no_scale_is_fragile(normal):
    report = ruletest.check(lambda x: x.to(E4M3).float().sin(), (normal(30, 20, dtype=torch.float32),), order=1)
    assert report.warnings and all("rounds to 8 bits" in warning for warning in report.warnings)


def test_a_weight_that_is_rounded_straight_through_passes_against_its_reference(normal):
    def layer(x, w):
        return F.linear(x, w + (w.to(E4M3).to(w.dtype) - w).detach())

    ruletest.check(layer, (normal(30, 20), normal(10, 20)), reference=F.linear, level="quick")


@SCALES
def test_torchs_own_product_in_8_bits_is_widened(normal, scale, verdict):
    def scaled(a, b):
        (left, of_left), (right, of_right) = quantised(a, E4M3), quantised(b, E4M3)
        return torch._scaled_mm(left.contiguous(), right.T.contiguous().T, of_left, of_right, out_dtype=a.dtype)

    args = normal(16, 32), normal(16, 32)
    try:
        scaled(args[0].detach(), args[1].detach().T)
    except RuntimeError:
        pytest.skip("This release has no such kernel for a CPU.")
    assert ruletest.examine(linear(scale, scaled, scaled), args, level="quick").verdict == verdict


@SCALES
def test_a_declared_accuracy_excuses_no_bias_beside_rounding_that_cannot_be_seen(normal, scale, verdict):
    def in_integers(a, b):
        return product(a, b, torch.int8)

    rule, args = linear(scale, in_integers, in_integers), (normal(48, 64), normal(32, 64))
    report = ruletest.examine(rule, args, reference=F.linear, accuracy=0.1, level="quick")
    assert report.verdict == verdict, report
    assert verdict == "pass" or "too small throughout" in report.failures[0].reason


def test_a_declared_accuracy_still_excuses_a_smooth_approximation(normal):
    rule = linear(0.95, torch.matmul, lambda a, b: (a @ b) * (1 + 0.02 * (a @ b).tanh()))
    args = normal(48, 64, dtype=torch.float32), normal(32, 64, dtype=torch.float32)
    assert ruletest.examine(rule, args, reference=F.linear, accuracy=0.1, level="quick").verdict == "pass"


@SCALES
@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("length", [5, 20_000])
def test_an_argument_of_8_bits_is_differentiated(normal, scale, verdict, dtype, length):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight.to(x.dtype)

        @staticmethod
        def backward(ctx, g):
            x, weight = ctx.saved_tensors
            return g * weight.to(x.dtype), (scale * g * x).to(weight.dtype)

    args = normal(length, dtype=torch.float32), normal(length, dtype=dtype)
    report = ruletest.examine(Product.apply, args, level="standard" if length == 5 else "quick")
    assert report.verdict == verdict, report
    assert "weight" in (report.differentiated if verdict == "pass" else report.failures[0].reason)


def test_a_constant_of_8_bits_keeps_its_dtype(normal):
    def dequantised(x, weight):
        assert weight.dtype is E4M3
        return x * weight.to(x.dtype)

    report = ruletest.check(dequantised, (normal(5), normal(5, dtype=E4M3).detach()), level="quick")
    assert report.resolution < 1e-6


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="This release has no float4.")
@pytest.mark.parametrize("length", [4, 20_000])
def test_a_float4_buffer_is_left_as_it_is(normal, length):
    class Packed(torch.nn.Module):
        def forward(self, x):
            return x * self.weight.view(torch.uint8).to(x.dtype)

    module = Packed()
    module.register_buffer("weight", torch.full((length,), 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
    ruletest.check(module, (normal(length),), level="standard" if length == 4 else "quick")
    ruletest.check(lambda x: module(x), (normal(length),), level="quick")
    module.weight.requires_grad_()
    assert "weight was left out" in str(ruletest.check(module, (normal(length),), level="quick"))


@SCALES
def test_a_rule_on_jax_that_rounds_its_residual_to_float8(scale, verdict):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(
        lambda x: (jnp.sin(x), jnp.cos(x).astype(jnp.float8_e4m3fn)),
        lambda slope, g: (scale * slope.astype(g.dtype) * g,),
    )
    report = ruletest.examine(sine, (jnp.linspace(-1, 2, 40, dtype=jnp.float32),), reference=jnp.sin, level="quick")
    assert report.verdict == verdict, report
