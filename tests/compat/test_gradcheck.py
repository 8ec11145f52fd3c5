"""`gradcheck` and `gradgradcheck`, each case held beside the original."""

import inspect

import pytest

from ruletest import compat

torch = pytest.importorskip("torch")
GradcheckError = pytest.importorskip("torch.autograd.gradcheck").GradcheckError


def point(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return (0.5 + torch.rand(shape, dtype=dtype, generator=generator)).requires_grad_()


def square(backward=lambda x, dy: 2 * x * dy, jvp=None, scale=1.0, materialize=True):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            ctx.set_materialize_grads(materialize)
            return scale * x * x

        @staticmethod
        def backward(ctx, dy):
            return scale * backward(*ctx.saved_tensors, dy)

    if jvp:
        Square.jvp = staticmethod(lambda ctx, dx: scale * jvp(*ctx.saved_tensors, dx))
    return Square.apply


def off_by(share):
    return lambda x, dy: 2 * (1 + share) * x * dy


def outcome(checker, *args, **options):
    try:
        return checker(*args, **options)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("name", ["gradcheck", "gradgradcheck"])
def test_the_signature_is_the_originals(name):
    def parameters(module):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]

    assert parameters(compat) == parameters(torch.autograd)


def drifting():
    passes = iter(range(10**6))
    return square(lambda x, dy: (2 * x + 1e-12 * next(passes)) * dy)


def refusing(*_):
    raise KeyError("mine")


def looping(x, dy):
    return 2 * x * dy * (1 if dy.sum() > -1e300 else 0)  # A batch has no one truth value.


FORWARD = {"check_forward_ad": True}
ALIKE = {
    "right": (square(), {}, True),
    "wrong": (square(off_by(0.5)), {}, GradcheckError),
    "wrong, without raising": (square(off_by(0.5)), {"raise_exception": False}, False),
    "a wrong jvp that is not asked for": (square(jvp=off_by(1)), {}, True),
    "a wrong jvp": (square(jvp=off_by(1)), FORWARD, GradcheckError),
    "a right jvp": (square(jvp=off_by(0)), FORWARD, True),
    "no jvp": (square(), FORWARD, NotImplementedError),
    "a wrong backward that is not asked for": (
        square(off_by(1), off_by(0)),
        FORWARD | {"check_backward_ad": False},
        True,
    ),
    "a wrong second derivative": (square(lambda x, dy: 2 * x.detach() * dy), {}, True),
    "a function that raises": (refusing, {"raise_exception": False}, KeyError),
    "a backward that raises": (square(refusing), {}, KeyError),
    "a cut graph": (lambda x: x.detach().sin(), {}, GradcheckError),
    "NaN": (lambda x: (-x).sqrt() * x, {}, GradcheckError),
    "within a stated rtol": (square(off_by(0.01)), {"rtol": 0.02}, True),
    "beyond a stated rtol": (square(off_by(0.05)), {"rtol": 0.02}, GradcheckError),
    "within a stated atol": (square(lambda x, dy: (2 * x + 0.02) * dy), {"atol": 0.03}, True),
    "beyond a stated atol": (square(lambda x, dy: (2 * x + 0.2) * dy), {"atol": 0.01}, GradcheckError),
    "an undefined cotangent": (square(materialize=False), {}, TypeError),
    "an undefined cotangent that is not asked for": (square(materialize=False), {"check_undefined_grad": False}, True),
    "a backward that drifts": (drifting(), {}, GradcheckError),
    "a drift that is allowed": (drifting(), {"nondet_tol": 1e-9}, True),
    "no batches": (square(looping), {"check_batched_grad": True}, GradcheckError),
    "no batches, which are not asked for": (square(looping), {}, True),
    "batches": (torch.sin, FORWARD | {"check_batched_grad": True, "check_batched_forward_grad": True}, True),
    "no mode": (torch.sin, {"check_backward_ad": False}, AssertionError),
    "a batch in a mode that is off": (torch.sin, {"check_batched_forward_grad": True}, AssertionError),
    "results that are not differentiated": (lambda x: (x.argmax(), x.sin(), x.detach().cos()), {}, True),
    "a sparse result": (lambda x: x.to_sparse(), {}, ValueError),
}


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize(("fn", "options", "expected"), ALIKE.values(), ids=ALIKE)
def test_returns_and_raises_what_the_original_does(fn, options, expected, fast_mode):
    for checker in (torch.autograd.gradcheck, compat.gradcheck):
        assert outcome(checker, fn, (point(3),), fast_mode=fast_mode, **options) is expected


def test_the_inputs_are_taken_as_the_original_takes_them():
    x, z = point(3), point(2, dtype=torch.complex128)
    assert compat.gradcheck(torch.sin, x)
    assert compat.gradcheck(lambda x, p, w, _: (x**p) * w, [x, 3.0, torch.ones(3), None])
    assert compat.gradcheck(torch.mul, (x, x))
    assert compat.gradcheck(lambda z: z * z.conj().sin(), (z,), **FORWARD)
    assert outcome(compat.gradcheck, torch.sin, (x.detach(),)) is ValueError
    assert x.grad is None


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("rule", [square(off_by(1e-4)), square(off_by(-2), scale=1e-8)], ids=["rtol", "atol"])
def test_what_a_default_tolerance_hides_fails(rule, fast_mode):
    assert torch.autograd.gradcheck(rule, (point(3),), fast_mode=fast_mode)
    with pytest.raises(GradcheckError, match=r"d out\[\d\] / d x\[\d\]") as failure:
        compat.gradcheck(rule, (point(3),), fast_mode=fast_mode)
    assert failure.value.report.verdict == "fail"


def test_the_fast_mode_sees_an_entry_that_others_would_drown():
    def f(x):
        return torch.stack([(x[2] + x[3] - 2 * x[3].detach()) / x[1], x[0] - x[1] / x[3]])

    x = torch.tensor([8e-4, 3e-5, 4e4, -1e-3], dtype=torch.float64, requires_grad=True)
    assert not compat.gradcheck(f, (x,), fast_mode=True, raise_exception=False)


def test_the_default_tolerance_holds_once_it_is_stated():
    with pytest.raises(GradcheckError, match="state rtol="):
        compat.gradcheck(square(off_by(1e-4)), (point(3),))
    assert compat.gradcheck(square(off_by(1e-4)), (point(3),), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"atol": 1e-8}])
def test_float32_and_kinks_need_no_special_tolerance(options):
    assert compat.gradcheck(torch.exp, (point(3, dtype=torch.float32),), **options)
    assert compat.gradcheck(torch.relu, (at(0, 0, 0),), **options)


def at(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def of_one_triangle(a):
    """The gradient is symmetric, and so right along symmetric directions only."""
    symmetric = ((a + a.mT) / 2).exp().sum()
    return symmetric + ((a.tril() + a.tril(-1).mT).exp().sum() - symmetric).detach()


REJECTED = {
    "a small entry beside a large one": (square(lambda x, dy: 2 * x.abs() * dy), at(-0.1, 3000), {"atol": 1e-8}),
    "a tolerance finer than ruletest's": (square(off_by(3e-8)), point(3), {"atol": 1e-9, "rtol": 1e-9}),
    "NaN at a kink": (lambda x: x.square().sum().sqrt(), at(0, 0), {}),
    "infinity at an edge": (torch.sqrt, at(0, 1), {}),
    "a symmetric input": (of_one_triangle, at([2, 1], [1, 3]), {}),
    "a backward that needs dense cotangents": (square(lambda x, dy: 2 * x * dy * dy.all()), point(70), {}),
}


@pytest.mark.parametrize(("fn", "x", "options"), REJECTED.values(), ids=REJECTED)
def test_a_wrong_gradient_that_the_original_rejects_never_passes(fn, x, options):
    for checker in (torch.autograd.gradcheck, compat.gradcheck):
        assert outcome(checker, fn, (x,), **options) is GradcheckError


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("masked_gradient", [False, True])
def test_the_entries_that_a_sparse_input_does_not_store_count_unless_it_is_masked(masked, masked_gradient):
    x = torch.eye(2, dtype=torch.float64).to_sparse().requires_grad_()
    passes = compat.gradcheck(
        lambda x: x.to_dense(masked_grad=masked_gradient), (x,), masked=masked, raise_exception=False
    )
    assert passes is (masked or not masked_gradient)


@pytest.mark.parametrize("share", [0, 1])
def test_a_skip_in_a_dtype_that_only_ruletest_tries_ends_no_test(share):
    def kernel(x):
        if x.dtype != torch.float32:
            pytest.skip("The kernel is for float32.")
        return square(off_by(share))(x)

    try:
        assert compat.gradcheck(kernel, (point(3, dtype=torch.float32),), raise_exception=False) is (share == 0)
    except pytest.skip.Exception:
        pytest.fail("The skip came through.")


def test_a_derivative_that_cannot_be_verified_does_not_pass():
    with pytest.raises(GradcheckError, match="could not be verified"):
        compat.gradcheck(lambda x: 1e20 + x, (point(3),))


@pytest.mark.parametrize(
    ("fn", "x", "options", "why"),
    [
        (torch.argmax, point(3), {}, "no result requires grad"),
        (torch.sin, point(0), {}, "empty"),
        (square(off_by(-2), scale=1e-8), point(3), {"atol": 1e-4}, "off by 200%"),
    ],
)
def test_a_pass_that_means_nothing_warns(fn, x, options, why):
    with pytest.warns(UserWarning, match=why) as caught:
        assert compat.gradcheck(fn, (x,), **options) is True
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["gradcheck", "gradgradcheck"])
@pytest.mark.parametrize("right", [True, False])
def test_a_function_may_read_the_callers_own_tensors(name, right):
    model, rule = torch.nn.Linear(2, 2, dtype=torch.float64), square(off_by(0 if right else 1))
    x, before = point(3, 2).detach(), model.weight.detach().clone()

    def loss(*_):
        return rule(model(x)).sin()

    assert getattr(compat, name)(loss, tuple(model.parameters()), raise_exception=False) is right
    assert torch.equal(model.weight, before)
    assert model.weight.grad is None


def test_the_gaps_between_an_inputs_entries_are_kept():
    rule = square(lambda x, dy: 2 * x * dy * (1 if x.is_contiguous() else 2))
    assert compat.gradcheck(rule, (point(3),))
    assert not compat.gradcheck(rule, (point(6).detach()[::2].requires_grad_(),), raise_exception=False)


SECOND = {
    "right": (square(), {}, True),
    "a backward without a graph": (square(lambda x, dy: 2 * x.detach() * dy), {}, GradcheckError),
    "a gradient that is only rounding": (lambda x: x.softmax(0).sum(), {}, True),
    "a linear function": (lambda x: 2 * x, {}, True),
    "given cotangents": (torch.sin, {"grad_outputs": (point(3).detach(),)}, True),
    "strided cotangents": (torch.sin, {"gen_non_contig_grad_outputs": True}, True),
    "forward over reverse": (torch.sin, {"check_fwd_over_rev": True}, True),
    "forward over reverse without a jvp": (square(), {"check_fwd_over_rev": True}, NotImplementedError),
    "no mode": (torch.sin, {"check_rev_over_rev": False}, AssertionError),
}


@pytest.mark.parametrize(("fn", "options", "expected"), SECOND.values(), ids=SECOND)
def test_second_derivatives(fn, options, expected):
    for checker in (torch.autograd.gradgradcheck, compat.gradgradcheck):
        assert outcome(checker, fn, (point(3),), **options) is expected


@pytest.mark.parametrize("missed", [0.0, 0.01])
def test_a_complex_tensor_after_an_odd_count_of_reals(missed):
    """In the flat vector its numbers lie off the 16-byte boundary, and copying them from there crashes torch."""
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    z = torch.full((17,), 1 + 2j, dtype=torch.complex128, requires_grad=True)

    def f(x, z):
        return x.sin(), z * z + missed * z.detach()

    assert compat.gradcheck(f, (x, z), fast_mode=True, raise_exception=False) == (not missed)


@pytest.mark.parametrize("factor", [2, 3])
def test_a_parameter_stays_one_for_a_module_that_is_made_of_it(factor):
    rule = square(lambda x, dy: factor * x * dy)

    def loss(weight):
        module = torch.nn.Module()
        module.weight = weight
        return rule(*module.parameters())

    assert compat.gradcheck(loss, (torch.nn.Parameter(point(3)),), raise_exception=False) == (factor == 2)
