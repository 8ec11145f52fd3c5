"""Someone's own function, held to a spec that exists already."""

import re

import numpy as np
import pytest

from ruletest import Level, SpecError, array, spec
from ruletest._spec.loading import load
from ruletest._spec.running import Item, subjects
from ruletest.domains import choice
from ruletest.specs.gated_units import swiglu
from ruletest.specs.inplace_arrays import scale_in_place
from ruletest.specs.normalisations import rms_norm
from ruletest.specs.products import matmul
from ruletest.specs.token_losses import token_cross_entropy
from ruletest.specs.transformers import grouped_query_attention

torch = pytest.importorskip("torch")
FIRST_ORDER = ("primal", "reverse")


def failures(results):
    return [result for result in results if result.status.failed]


def kernel(dtype=None, rows=None, factor=1.0):
    """SwiGLU, computed in float32 at least. Its backward covers so many rows, and is off by that factor."""

    class SwiGLU(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            if dtype and a.dtype != dtype:
                raise TypeError(f"expected {dtype}")
            context.save_for_backward(a, b)
            wide = torch.promote_types(a.dtype, torch.float32)
            return (torch.nn.functional.silu(a.to(wide)) * b.to(wide)).to(a.dtype)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, g):
            a, b, dy = (t.to(torch.promote_types(g.dtype, torch.float32)) for t in (*context.saved_tensors, g))
            da = factor * dy * b * a.sigmoid() * (1 + a * (-a).sigmoid())
            da[rows or len(a) :] = 0
            return da.to(g.dtype), (dy * a * a.sigmoid()).to(g.dtype)

    return SwiGLU.apply


def scaled():
    @spec(x=array("n"), scale=choice(2.0, 3.0), shift=choice(0.0, 1.0))
    def affine(xp, x, scale, *, shift):
        return scale * x + shift

    affine.derivative(lambda scale: scale)
    return affine


def test_a_binding_is_the_only_subject_and_the_original_is_left_alone(run):
    before = len(swiglu._definition.points)
    fused = swiglu.bind("fused swiglu", torch=kernel()).options(order=1, sizes="d % 16 == 0")
    fused.point("huge", gate=30.0)
    assert fused.name == "fused swiglu" and fused.file == __file__
    assert [subjects(fused, name) for name in ("numpy", "jax", "torch")] == [(), (), ("native",)]
    assert swiglu.name == "swiglu" and len(swiglu._definition.points) == before and swiglu._definition.order is None
    results = run(fused, "torch", "native")
    assert not failures(results) and {result.spec for result in results} == {"fused swiglu"}


def test_a_file_collects_its_bindings_and_not_the_specs_that_it_imports(write):
    text = 'from ruletest.specs.scans import gated_linear_scan\ngated_linear_scan.bind("mine", torch="lib:scan")\n'
    [found] = load(write(text))
    assert (found.name, found.line) == ("mine", 3)


@pytest.mark.medium
def test_a_fault_past_a_block_is_found(run):
    fused = swiglu.bind("fused", torch=kernel(rows=128))
    [failure] = failures(run(fused, "torch", "native", level="standard", checks=["reverse"]))
    assert "gate" in failure.reason


@pytest.mark.parametrize(("factor", "count"), [(1.0, 0), (1.05, 1)])
def test_a_kernel_in_16_bits_is_held_to_the_primal_in_float64(run, factor, count):
    fused = swiglu.bind("fused", torch=kernel(torch.bfloat16, factor=factor)).options(dtypes="bfloat16")
    results = run(fused, "torch", "native", checks=FIRST_ORDER)
    assert len(failures(results)) == count
    assert {result.dtype for result in results if result.status != "skipped"} == {"bfloat16"}
    assert count or any(result.differentiated == ("gate", "up") for result in results)


@pytest.mark.parametrize("error", [TypeError, NotImplementedError])
def test_a_kernel_that_refuses_float64_does_not_pass_and_is_told_what_to_do(run, error):
    def refusing(gate, up):
        raise error("16 bits only")

    first = run(swiglu.bind("fused", torch=refusing), "torch", "native")[0]
    assert (first.status.failed or first.unverified) and ".options(dtypes=" in first.notes[-1]


@pytest.mark.medium
def test_a_gradient_that_cancels_below_the_rounding_of_its_terms_is_no_fault(run):
    def plain(x, weight, eps):
        """With one feature, the gradients of the two casts cancel to zero in 16 bits."""
        return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight

    bound = rms_norm.bind("one feature", torch=plain).options(dtypes="bfloat16", sizes={"d": 1})
    assert not failures(run(bound, "torch", "native", checks=["forward", "reverse"]))


def test_complex_examples_are_for_those_who_ask(run):
    def real_only(a, b):
        return a.conj() @ b

    assert not failures(run(matmul.bind("mine", torch=real_only), "torch", "native", checks=["primal"]))
    both = matmul.bind("mine", torch=real_only).options(dtypes=("float64", "complex128"))
    assert {r.dtype for r in failures(run(both, "torch", "native", checks=["primal"]))} == {"complex128"}


@pytest.mark.parametrize("factor", [1.0, 2.0])
def test_an_in_place_spec_is_bound_in_the_same_way(run, factor):
    [x, alpha] = scale_in_place._definition.parameters
    fused = scale_in_place.bind("mine", torch=lambda a, b: a.mul_(b + (factor - 1) * (b - b.detach())))
    results = run(fused.options(skip="forward"), "torch", "native")
    assert bool(failures(results)) == (factor != 1) and "forward" not in {result.check for result in results}
    assert factor != 1 or any(result.differentiated == (x, alpha) for result in results)


def test_options_limit_the_checks_the_order_and_the_sizes():
    mine = scaled().options(order=1, skip=("layout", "graph"), sizes="n % 8 == 0")
    trials = list(Item(mine, "numpy", "rule", "standard", 0).trials())
    assert not {"layout", "graph", "higher-order"} & {name for trial in trials for name in trial.checks}
    assert {len(trial.example.values["x"]) % 8 for trial in trials} == {0}


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda a, b, c: b * a + c, {}),
        (lambda shift, x, scale, block=64: scale * x + shift, {}),
        (lambda input, *, scale, shift: scale * input + shift, {}),
        (lambda *args, **kwargs: args[1] * args[0] + kwargs["shift"], {}),
        (lambda x, shift, block=64: 5 * x + shift, {"scale": 5.0}),
        (lambda x, factor: factor * x, {"scale": 5.0, "shift": 0.0}),
        (lambda torch, x, scale: torch.mul(x, scale), {"shift": 0.0, "x": array("n 2")}),
    ],
)
def test_arguments_go_by_name_or_else_by_position_and_those_with_one_value_may_be_left_out(run, function, given):
    results = run(scaled().bind("mine", torch=function, **given), "torch", "native", checks=["primal"])
    assert {result.status for result in results} == {"pass"}


def test_a_function_gets_keyword_only_arguments_by_position(run):
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(z, y, ignore_index=-100, smoothing=0.0, reduction="mean", inplace=False):
            return torch.nn.functional.cross_entropy(z, y, None, None, ignore_index, None, reduction, smoothing)

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    results = run(token_cross_entropy.bind("mine", torch=Loss.apply), "torch", "native", checks=["primal"])
    assert not failures(results) and results[0].status != "skipped"


@pytest.mark.parametrize(
    ("function", "shown", "why"),
    [
        (lambda x: x, "<lambda>(x)", "it has no parameter for scale"),
        (lambda x, scale, shift, out: x, "<lambda>(x, scale, shift, out)", "the spec has no argument for its out"),
        (lambda scale, y, z: y, "<lambda>(scale, y, z)", "it has no parameter for x"),
        (lambda torch, x, scael: x, "<lambda>(torch, x, scael)", "the spec has no argument scael"),
        (kernel(), "SwiGLU.apply(a, b)", "it has no parameter for shift"),
    ],
)
def test_a_signature_that_does_not_fit_is_shown_beside_the_specs(function, shown, why):
    with pytest.raises(SpecError, match=re.escape(f"{shown} does not fit affine(x, scale, *, shift): {why}")) as raised:
        scaled().bind("mine", torch=function)
    assert raised.value.file == __file__


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (lambda f: f.bind("mine"), "bound to no function"),
        (lambda f: f.bind(abs, torch=abs), "name first"),
        (lambda f: f.bind("mine", trch=abs), "Did you mean 'torch'"),
        (lambda f: f.bind("mine", torch=kernel().__self__), "pass SwiGLU.apply"),
        (lambda f: f.bind("mine", torch="lib:f").options(dtypes=torch.bfloat16), "Did you mean 'bfloat16'"),
        (lambda f: f.bind("mine", torch="lib:f").options(dtypes=()), "no real dtype"),
        (lambda f: f.bind("mine", numpy="lib:f").options(dtypes="bfloat16"), "NumPy has no bfloat16"),
        (lambda f: f.options(order=0), "order= cannot be 0"),
        (lambda f: f.options(skip="layuot"), "Did you mean 'layout'"),
        (lambda f: f.options(skip=("forward", "reverse")), "no first derivative"),
        (lambda f: f.options(sizes="m > 2"), "no shape has"),
    ],
)
def test_mistakes(statement, words):
    with pytest.raises(SpecError, match=words):
        statement(scaled())


def test_the_shipped_losses_do_ignore_labels():
    examples = [trial.example.values for trial in Item(token_cross_entropy, "numpy", "rule", "quick", 0).trials()]
    assert all(np.any(values["label"] == values["ignore_index"]) for values in examples if len(values["label"]) > 2)


@pytest.mark.medium
def test_a_fused_attention_may_use_its_rounded_result_in_the_backward(run):
    def fused(query, key, value, causal):
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=causal, enable_gqa=True)

    sizes = {"b": 1, "h": 1, "r": 1, "n": 2, "d": 4}
    bound = grouped_query_attention.bind("fused", torch=fused).options(dtypes="bfloat16", sizes=sizes)
    assert not failures(run(bound, "torch", "native", checks=["reverse"]))


def test_a_formula_that_raises_for_a_real_and_a_complex_argument_fails(run):
    @spec(a=array("n", complex=True), b=array("n", complex=True), native=False)
    def outer(xp, a, b):
        return a[:, None] * b

    outer.vjp(lambda xp, x, dy: {"a": dy @ xp.conj(x.b), "b": xp.conj(x.a) @ dy})
    (failure,) = failures(run(outer, "torch", level=Level.STANDARD, checks=["reverse"]))
    assert (failure.example, failure.raised) == ("grown real a", "RuntimeError")


@pytest.mark.parametrize(("way", "fails"), [("crashes", True), ("declines", True), ("refuses", False)])
def test_a_kernel_that_gives_up_past_one_block_must_say_so(way, fails):
    def give_up(gradient):
        raise NotImplementedError("one block only")

    def one_block(gate, up):
        result = torch.nn.functional.silu(gate) * up
        if gate.shape[-1] <= 64:
            return result
        assert way != "refuses"
        if way == "declines" and result.requires_grad:
            result.register_hook(give_up)
        return result[..., gate.shape[-1]] if way == "crashes" else result

    item = Item(swiglu.bind("one_block", torch=one_block), "torch", "native", Level.STANDARD, seed=0)
    with item.backend.session(wide=True):
        assert bool(failures(item.run(lambda result: False, FIRST_ORDER))) == fails
