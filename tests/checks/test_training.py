"""Each experiment of `training`, with a rule that it must catch. `layout` of constants is here too."""

import jax
import jax.numpy as jnp
import pytest
import torch
from jax.custom_derivatives import SymbolicZero

import ruletest


def arguments(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(4, 4, generator=generator, dtype=dtype, requires_grad=True) for _ in "ab")


def saving(ctx, a, b):
    ctx.save_for_backward(a, b)
    return a * b


def product_rule(ctx, g):
    a, b = ctx.saved_tensors
    return g * b, g * a


def function(forward=saving, backward=product_rule):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    apply = type("Product", (torch.autograd.Function,), members).apply
    return lambda a, b: apply(a, b)


def training(fn, args=None, check="training"):
    """The check's status and words, for a rule whose plain first derivative is right."""
    report = ruletest.examine(fn, args or arguments(), only=["reverse", check])
    assert {r.status for r in report.results if r.check == "reverse"} == {"pass"}, report
    result = [r for r in report.results if r.check == check][-1]
    return ("warning", result.warnings[0]) if result.warnings else (str(result.status), result.reason)


def test_a_right_rule_passes():
    assert training(function()) == training(function(), arguments(torch.float32)) == ("pass", "")


def wrong_index(ctx, g):
    return product_rule(ctx, g) if ctx.needs_input_grad[0] else (None, None)


def lazy_forward(ctx, a, b):
    return saving(ctx, a, b) if any(ctx.needs_input_grad) else a + b


def uncleared(ctx, g):
    scratch = torch.empty_like(g)
    return tuple(each + scratch.isnan().all() for each in product_rule(ctx, g))


def clipped(ctx, g):
    return product_rule(ctx, g.clamp(-100, 100))


def stale(ctx, a, b):
    if not hasattr(b, "cached"):
        b.cached = b.clone()
    return saving(ctx, a, b.cached)


def two_results(ctx, a, b):
    ctx.set_materialize_grads(False)
    return saving(ctx, a, b), a + b


def both_needed(ctx, g, h):
    return tuple(each + h for each in product_rule(ctx, g))


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (function(backward=wrong_index), "with a frozen"),
        (function(lazy_forward), "under no_grad"),
        (function(backward=uncleared), "with NaN in new memory"),
        (function(backward=clipped), "with the loss scaled"),
        (function(stale), "after a step of the optimiser"),
    ],
)
def test_a_wrong_number_or_an_exception_fails(fn, words):
    status, reason = training(fn)
    assert status == "fail"
    assert words in reason


def test_the_cotangent_of_an_unused_result_may_be_none():
    report = ruletest.examine(function(two_results, both_needed), arguments(), only=["training"])
    assert report.verdict == "fail"
    assert "unused the pullback raises TypeError" in str(report)


def on_ctx(ctx, a, b):
    ctx.pair = a, b
    return a * b


def unpacks_twice(ctx, g):
    return g * ctx.saved_tensors[1], g * ctx.saved_tensors[0]


def matmul_forward(ctx, a, b):
    ctx.save_for_backward(a, b)
    return a @ b


def matmul_backward(ctx, g):
    a, b = ctx.saved_tensors
    return g @ b.T, a.T @ g


def in_checkpoint(a, b):
    return torch.utils.checkpoint.checkpoint(lambda a: a * b, a, use_reentrant=True)


@pytest.mark.parametrize(
    ("fn", "dtype", "words"),
    [
        (function(on_ctx, lambda ctx, g: (g * ctx.pair[1], g * ctx.pair[0])), torch.float64, "save_for_backward"),
        (function(backward=unpacks_twice), torch.float64, "checkpoint(use_reentrant=False)"),
        (function(matmul_forward, matmul_backward), torch.float32, "Under autocast"),
        (function(lambda ctx, a, b: a.detach(), lambda ctx, g: (g, None)), torch.float64, "shares the memory of a"),
        (in_checkpoint, torch.float64, "adds to .grad itself"),
    ],
)
def test_a_fragile_rule_gets_a_warning(fn, dtype, words):
    status, warning = training(fn, arguments(dtype))
    assert status == "warning"
    assert words in warning


@pytest.mark.parametrize(("handles_zeros", "status"), [(True, "pass"), (False, "fail")])
def test_a_frozen_argument_reaches_a_jax_rule_as_a_symbolic_zero(handles_zeros, status):
    def rule(primals, tangents):
        (a, b), (da, db) = primals, tangents
        if not handles_zeros and isinstance(da, SymbolicZero):
            return a * b, jnp.zeros_like(db) * db
        terms = [x * t for x, t in ((b, da), (a, db)) if not isinstance(t, SymbolicZero)]
        return a * b, sum(terms[1:], terms[0])

    product = jax.custom_jvp(lambda a, b: a * b)
    product.defjvp(rule, symbolic_zeros=True)
    assert training(product, (jnp.array([0.5, 2.0]), jnp.array([1.5, -1.0])))[0] == status


def test_an_array_in_nondiff_argnums_gets_a_warning():
    masked = jax.custom_vjp(lambda mask, x: mask * x, nondiff_argnums=(0,))
    masked.defvjp(lambda mask, x: (mask * x, None), lambda mask, _, g: (mask * g,))
    status, warning = training(masked, (jnp.array([1, 0]), jnp.array([1.5, -1.0])))
    assert status == "warning"
    assert "nondiff_argnums" in warning


def test_layout_varies_a_mask_that_is_not_differentiated():
    def by_pointer(x, mask):
        return x * mask.as_strided(mask.shape, (4, 1))

    status, reason = training(by_pointer, (arguments()[0], torch.ones(4, 4).tril() > 0), "layout")
    assert status == "fail"
    assert "only mask transposed" in reason


def test_layout_varies_a_modules_parameters():
    class ByPointer(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.as_strided((4, 4), (4, 1))

    assert training(ByPointer(4, 4, bias=False, dtype=torch.float64), arguments()[:1], "layout")[0] == "fail"
