"""The behaviour of PyTorch that the backend relies on. A failure here after an upgrade says what to look at."""

import numpy as np
import pytest

from ruletest import Unsupported
from ruletest._backend.registry import load

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


@pytest.fixture
def x():
    return torch.tensor([0.5, -1.0, 2.0], dtype=torch.float64, requires_grad=True)


def dual_tangent(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


class Backward(torch.autograd.Function):
    """A square in the old style, with no forward rule."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] * g


class Both(Backward):
    @staticmethod
    def jvp(ctx, t):
        return 2 * ctx.saved_tensors[0] * t


class Once(Backward):
    backward = staticmethod(torch.autograd.function.once_differentiable(Backward.backward))


class Modern(torch.autograd.Function):
    """In the new style, with no vmap rule."""

    forward = staticmethod(lambda x: x * x)
    setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_forward(*inputs))
    jvp = staticmethod(Both.jvp)


@torch.library.custom_op("ruletest_facts::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@torch.library.custom_op("ruletest_facts::bare", mutates_args=())
def bare(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


double.register_autograd(lambda ctx, g: double(g))


def test_an_old_style_function_works_with_duals_and_a_mapped_grad_but_not_with_torch_func(x):
    assert torch.equal(dual_tangent(Both.apply, x), 2 * x)
    y = Both.apply(x)
    rows = torch.vmap(lambda g: torch.autograd.grad(y, x, g, retain_graph=True)[0])(torch.eye(3, dtype=x.dtype))
    assert torch.equal(rows, torch.diag(2 * x))
    with pytest.raises(RuntimeError, match="must override the setup_context"):
        torch.func.jvp(Both.apply, (x,), (x,))


def test_is_grads_batched_bypasses_vmap_rules_and_the_backend_does_not(x):
    calls = []

    class Spy(Modern):
        @staticmethod
        def vmap(info, dims, g):
            calls.append(info.batch_size)
            return g * g, dims[0]

    class Outer(Backward):
        backward = staticmethod(lambda ctx, g: Spy.apply(g))

    lanes = torch.eye(3, dtype=x.dtype)
    torch.autograd.grad(Outer.apply(x), x, lanes, is_grads_batched=True)
    assert calls == []
    load("torch").vjp(lambda xs: [Outer.apply(*xs)], [x])[1]([lanes], chunked=True)
    assert calls == [3]


@pytest.mark.parametrize(
    ("fn", "mode"),
    [
        (Backward.apply, "forward"),
        (Both.apply, "chunked forward"),
        (double, "forward"),
        (bare, "reverse"),
        (Modern.apply, "reverse"),
        (lambda x: torch.special.zeta(x + 3, 2.0), "reverse"),
        (lambda x: torch.special.zeta(x + 3, 2.0), "forward"),
        (Modern.apply, "chunked forward"),
    ],
)
def test_each_way_of_saying_not_offered_is_recognised(x, fn, mode):
    backend, ones = load("torch"), torch.ones_like(x)
    with pytest.raises(Unsupported):
        if mode == "reverse":
            backend.vjp(lambda xs: [fn(*xs)], [x])[1]([ones])
        else:
            chunked = mode != "forward"
            backend.jvp(lambda xs: [fn(*xs)], [x], [ones[None] if chunked else ones], chunked=chunked)


def test_an_ordinary_error_is_not_taken_for_a_refusal(x):
    with pytest.raises(RuntimeError, match="must match the size") as raised:
        load("torch").vjp(lambda xs: [xs[0] + xs[0][:2]], [x])
    assert not isinstance(raised.value, Unsupported)


def test_a_custom_op_without_a_forward_rule_gives_silent_zeros_under_func_jvp(x):
    assert not torch.func.jvp(double, (x.detach(),), (torch.ones_like(x),))[1].any()


def test_once_differentiable_is_silent_under_grad_and_the_backend_sees_it(x):
    cotangent = torch.ones_like(x, requires_grad=True)
    (gradient,) = torch.autograd.grad(Once.apply(x), x, cotangent, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), x, allow_unused=True) == (None,)
    assert "once_differentiable" in load("torch").first_order_only([gradient * 2])
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradient.sum().backward()


def test_with_a_constant_cotangent_it_leaves_no_graph_at_all(x):
    marked, plain = (torch.autograd.grad(f.apply(x).sum(), x, create_graph=True) for f in (Once, Backward))
    assert not marked[0].requires_grad
    assert plain[0].requires_grad


def test_a_jvp_of_a_custom_jvp_is_silently_zero(x):
    def slope(x):
        return torch.func.jvp(Modern.apply, (x,), (torch.ones_like(x),))[1]

    value, second = torch.func.jvp(slope, (x.detach(),), (torch.ones_like(x),))
    assert torch.equal(value, 2 * x) and not second.any()


def test_dual_levels_do_not_nest_but_the_backend_s_jvp_does(x):
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="Nested forward mode"), forward_ad.dual_level():
        pass
    backend, ones = load("torch"), [torch.ones_like(x)]
    _, (second,) = backend.jvp(lambda xs: backend.jvp(lambda zs: [zs[0] ** 3], xs, ones)[1], [x], ones)
    assert torch.equal(second, 6 * x)


def test_a_dirty_leaf_raises_only_after_the_write_and_a_lent_copy_records_it(x):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(2))
            return x

    backend = load("torch")
    lent = backend.lend(x)
    history = backend.history(lent)
    assert backend.history(lent) is history
    Doubled.apply(lent)
    assert backend.history(lent) is not history and x[0] == 0.5
    with pytest.raises(RuntimeError, match="leaf"):
        Doubled.apply(x)
    assert x[0] == 1.0


def test_one_seed_gives_other_numbers_for_another_layout_or_dtype():
    def drawn(draw, x):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return draw(x).double()

    ones, dropout = torch.ones(8, 8), torch.nn.functional.dropout
    assert not torch.equal(drawn(dropout, ones), drawn(dropout, ones.T))
    assert not torch.allclose(drawn(torch.rand_like, ones), drawn(torch.rand_like, ones.double()), atol=1e-3)


def test_the_conj_and_neg_bits_are_resolved_on_the_way_to_the_host():
    z = torch.tensor([1 + 2j]).conj()
    assert z.is_conj() and z.imag.is_neg()
    assert load("torch").to_host(z) == 1 - 2j and load("torch").to_host(z.imag) == -2


def test_bfloat16_reaches_the_host_exactly_through_float32():
    backend, narrow = load("torch"), torch.tensor([0.1, 3e38], dtype=torch.bfloat16)
    with pytest.raises(TypeError):
        narrow.numpy()
    assert backend.to_host(narrow).dtype == np.float32
    assert torch.equal(backend.from_host(backend.to_host(narrow), "bfloat16"), narrow)


def test_the_gradient_of_the_squared_modulus_is_2z():
    z = torch.tensor(1 + 1j, requires_grad=True)
    assert torch.autograd.grad((z * z.conj()).real, z)[0] == 2 + 2j


@pytest.mark.parametrize("start", [0, 1])
def test_a_complex_view_of_real_numbers_reaches_torch_wherever_it_starts(start):
    host = np.arange(1.0, 4.0)[start : start + 2].view(complex).reshape(())
    assert load("torch").from_host(host, "complex128").item() == complex(start + 1, start + 2)
