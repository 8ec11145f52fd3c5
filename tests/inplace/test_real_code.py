"""In-place code without handles, bound to an in-place spec: each fault fails, and its mended twin passes."""

import numpy as np
import pytest

from ruletest import SpecError, Status, array, inplace
from ruletest._backend.registry import load
from ruletest._function.effort import STANDARD
from ruletest.inplace import output, routine, updated

MEMORY_CHECKS = ("mutation", "restore", "accumulate")


def exp_scale(**native):
    @inplace.spec(
        y=updated(array("m n")), x=array("m n"), returns="y", pure=lambda xp, y, x: xp.exp(y) * x, native=native
    )
    def exp_scale(xp, y, x):
        y[...] = xp.exp(y[...]) * x[...]
        return y

    return exp_scale


def failures(results):
    assert {result.status for result in results} <= {Status.PASS, Status.FAIL, Status.SKIPPED}, results
    return {result.check: result.reason for result in results if result.status is Status.FAIL}


def function(fault=None):
    import torch

    @torch.library.custom_op(f"ruletest_tests::exp_scale_{abs(hash(fault))}", mutates_args=("y",))
    def kernel(y: torch.Tensor, x: torch.Tensor) -> None:
        y.exp_().mul_(x)

    class ExpScale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y, x):
            ctx.old, ctx.buffer = y.clone(), y.detach()
            if fault == "takes it to be dense" and not (y.is_contiguous() or y.mT.is_contiguous()):
                y.as_strided(y.shape, (y.shape[1], 1)).exp_().mul_(x)
            elif fault == "rebinds":
                y.data = y.exp() * x
            else:
                kernel(y, x)
            ctx.mark_dirty(y)
            ctx.save_for_backward(*[x][: fault != "keeps x"], *[y][: fault != "keeps y"])
            ctx.x, ctx.y = x.detach(), y.detach()
            return y

        @staticmethod
        def backward(ctx, g):
            assert ctx.saved_tensors  # Reading them is what compares their versions.
            gradients = g * ctx.y, g * ctx.old.exp()
            if fault == "restores a row":
                ctx.buffer.data[0] = ctx.old[0]
            if fault == "restores" or (fault == "restores in float64" and g.dtype == torch.float64):
                ctx.buffer.data.copy_(ctx.old)
            if fault == "doubles x":
                ctx.x.data.mul_(2)
            if fault == "clears the cotangent":
                g.zero_()
            return gradients

    return kernel if fault == "no Function" else ExpScale.apply


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("keeps y", "restore", "In a program that calls it twice on the same buffers, the gradient is wrong"),
        ("restores a row", "restore", "y holds neither the call's result nor its old contents"),
        ("takes it to be dense", "restore", "passes strided buffers, the values are not those of the pure function"),
        ("rebinds", "restore", "passes views of larger buffers"),
        ("doubles x", "mutation", "The pullback writes to memory that other operations may still read: x["),
        ("clears the cotangent", "mutation", "cotangents[0]"),
        ("no Function", "mutation", "The tangent is not that of the pure function|The gradient is not that of"),
    ],
)
def test_a_broken_function_fails(backend, examine, fault, check, words):
    found = failures(examine(exp_scale(torch=function(fault)), backend, check, subject="native"))
    assert any(phrase in found[check] for phrase in words.split("|")), found


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_a_function_around_a_custom_op_passes_and_torch_may_refuse_a_program(backend, examine):
    results = examine(exp_scale(torch=function()), backend, *MEMORY_CHECKS, subject="native")
    assert {result.check for result in results if result.status is Status.PASS} == set(MEMORY_CHECKS)
    assert not failures(results) and not any(result.warnings for result in results)
    assert any("modified by an inplace operation" in note for result in results for note in result.notes)


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
@pytest.mark.parametrize(
    ("fault", "words"), [("restores", None), (None, "does not restore y"), ("restores in float64", "in float32")]
)
def test_a_function_that_promises_to_restore_must(backend, examine, fault, words):
    made = exp_scale(torch=routine(function(fault), restores=True))
    found = failures(examine(made, backend, "restore", subject="native"))
    assert words in found["restore"] if words else not found


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_a_dirty_view_that_is_not_the_first_argument_gets_a_warning(backend, examine):
    import torch

    class Add(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.mark_dirty(y)
            return y.add_(x, alpha=2)

        backward = staticmethod(lambda ctx, g: (2 * g, g))

    @inplace.spec(x=array("n"), y=updated(array("n")), returns="y", native={"torch": Add.apply})
    def add(x, y):
        y[...] += 2 * x[...]
        return y

    (result,) = examine(add, backend, "restore", subject="native")
    assert result.status is Status.PASS and "must be its first argument" in result.warnings[0]


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
@pytest.mark.parametrize("keeps_state", [False, True])
@pytest.mark.slow
def test_a_function_on_refs(backend, examine, keeps_state):
    import jax

    last = {}

    @jax.custom_vjp
    def scaled(y, x):
        return jax.numpy.exp(y) * x

    def forward(y, x):
        last["x"] = x
        return scaled(y, x), (y, x)

    def backward(saved, g):
        slope = g * jax.numpy.exp(saved[0])
        return slope * (last["x"] if keeps_state else saved[1]), slope

    scaled.defvjp(forward, backward)

    def on_refs(y, x):
        y[...] = scaled(y[...], x[...])

    (result,) = examine(exp_scale(jax=on_refs), backend, "restore", subject="native", effort=STANDARD)
    assert "fills the buffers with other data" in result.reason if keeps_state else result.status is Status.PASS
    assert keeps_state or not result.notes  # No program was refused, not even the one with views.


def adjoint(fault=None, **options):
    last = {}

    def forward(y, x):
        last["old"] = old = y.copy()
        np.multiply(np.exp(y), x, out=y)
        return old

    def pullback(y, dx, dy, saved):
        old = last["old"] if fault == "keeps state" else saved
        if fault == "assigns":
            dx[...] = 0
        dx += dy * np.exp(old)
        dy *= y + (fault == "does not consume")
        if fault == "restores through a copy":
            y.reshape(-1)[:] = old.reshape(-1)
        elif fault != "does not restore":
            y[...] = saved

    return exp_scale(numpy=routine(forward, pullback, **options))


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("does not restore", "restore", "by writing the old contents back, or pass restores=False"),
        ("restores through a copy", "restore", "column-major"),
        ("keeps state", "restore", "One call has the right gradient, but two on the same y do not"),
        ("assigns", "accumulate", "is assigned, not added to"),
        ("does not consume", "accumulate", "Set dy[...] = 0 once it is read"),
    ],
)
def test_a_broken_numpy_pullback_fails(examine, fault, check, words):
    assert words in failures(examine(adjoint(fault), load("numpy"), check, subject="native"))[check]


@pytest.mark.parametrize("made", [adjoint(), adjoint("does not restore", restores=False)], ids=["restores", "does not"])
def test_a_numpy_function_and_pullback_pass(examine, made):
    results = examine(made, load("numpy"), "reverse", *MEMORY_CHECKS, subject="native")
    assert not failures(results)
    assert {result.check for result in results if result.status is Status.PASS} == {"reverse", *MEMORY_CHECKS}


def sum_and_sine(forward, pullback):
    @inplace.spec(x=array("n"), out=output(array("n")), native={"numpy": routine(forward, pullback)})
    def sum_and_sine(xp, x, out):
        out[...] = xp.sin(x[...])
        return xp.sum(x[...])

    return sum_and_sine


def fresh_and_saved(x, out):
    old = out.copy()
    np.sin(x, out=out)
    return x.sum(), old


def test_a_routine_may_have_fresh_results(examine):
    def pullback(x, out, dx, dout, dresult, saved):
        dx += dresult + dout * np.cos(x)
        dout[...], out[...] = 0, saved

    results = examine(
        sum_and_sine(fresh_and_saved, pullback), load("numpy"), "reverse", *MEMORY_CHECKS, subject="native"
    )
    assert not failures(results) and sum(result.status is Status.PASS for result in results) >= 4


@pytest.mark.parametrize(
    ("forward", "pullback", "words"),
    [
        (fresh_and_saved, lambda gradient: None, "asks for 'gradient', which is not on offer"),
        (fresh_and_saved, lambda dresult: dresult, "Update the cotangents in place"),
        (lambda x, out: x.sum(), lambda dx: None, r"returns \(results, saved\)"),
    ],
)
def test_a_mistake_in_a_routine_is_named(examine, forward, pullback, words):
    with pytest.raises(SpecError, match=words):
        examine(sum_and_sine(forward, pullback), load("numpy"), "reverse", subject="native")
