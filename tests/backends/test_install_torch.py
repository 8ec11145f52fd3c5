"""`install` against torch's own interfaces, and the facts about torch that shaped it."""

import itertools
from dataclasses import replace

import pytest

from ruletest import FlatRule, SpecError, Unsupported

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from ruletest.backends.torch._install import install  # noqa: E402

X = torch.tensor([0.3, -0.7, 1.1], dtype=torch.float64)
V = torch.tensor([1.5, 0.5, -2.0], dtype=torch.float64)


def exp_rule(factor=1.0, calls=None):
    """exp, whose formulas read the output. With a factor, the n-th derivative is factor**n times too large."""

    def formula(name):
        def scale(xs, ys, seeds):
            if calls is not None:
                calls.append((name, tuple(seeds[0].shape)))
            return [factor * ys[0] * seeds[0]]

        return scale

    return FlatRule("exp", lambda xs: [xs[0].exp()], *map(formula, ["jvp", "vjp", "chunked_jvp", "chunked_vjp"]))


def unary(rule):
    installed = install(rule)
    return lambda x: installed([x])[0]


def by_jvp(f):
    return lambda x: func.jvp(f, (x,), (torch.ones_like(x),))[1]


def by_grad(f):
    return func.grad(lambda x: f(x).sum())


def by_jacfwd(f):
    return lambda x: func.jacfwd(f)(x).diagonal()


def by_jacrev(f):
    return lambda x: func.jacrev(f)(x).diagonal()


def by_autograd(f):
    def derivative(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(f(x).sum(), x, create_graph=True)[0]

    return derivative


def by_duals(f):
    def derivative(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent

    return derivative


FUNCTIONAL = [by_jvp, by_grad, by_jacfwd, by_jacrev]
NESTINGS = [
    *(ways for order in (1, 2, 3) for ways in itertools.product(FUNCTIONAL, repeat=order)),
    (by_autograd,),
    (by_duals,),
    (by_autograd, by_autograd),
    (by_autograd, by_duals),
    (by_duals, by_autograd),
    (by_jacrev, by_duals),
    (by_jacfwd, by_autograd),
    (by_autograd, by_autograd, by_autograd),
]


@pytest.mark.parametrize("ways", NESTINGS, ids=lambda ways: "-".join(way.__name__ for way in ways))
def test_every_order_comes_from_the_formulas(ways):
    f = unary(exp_rule(factor=2.0))
    for way in ways:
        f = way(f)
    assert_close(f(X), 2.0 ** len(ways) * X.exp())


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product(FUNCTIONAL, repeat=2)))
def test_second_order_through_inputs_and_seeds(inner, outer):
    def formula(xs, ys, seeds):
        return [xs[0].cos() * seeds[0]]

    sin = unary(FlatRule("sin", lambda xs: [xs[0].sin()], formula, formula))
    assert_close(outer(inner(lambda x: sin(x * x) ** 2))(X), outer(inner(lambda x: (x * x).sin() ** 2))(X))


@pytest.mark.parametrize(("jacobian", "kind"), [(func.jacfwd, "jvp"), (func.jacrev, "vjp")])
def test_lanes_reach_the_chunked_formula_at_once_or_the_plain_one_singly(jacobian, kind):
    calls = []
    rule = exp_rule(calls=calls)
    assert_close(jacobian(unary(rule))(X), X.exp().diag())
    assert calls == [(f"chunked_{kind}", (3, 3))]
    calls.clear()
    assert_close(jacobian(unary(replace(rule, chunked_jvp=None, chunked_vjp=None)))(X), X.exp().diag())
    assert calls == [(kind, (3,))] * 3


def test_vmap_over_autograd_grad_calls_the_chunked_formula():
    calls = []
    x = X.clone().requires_grad_()
    y = unary(exp_rule(calls=calls))(x)
    lanes = torch.stack([V, X])
    assert_close(torch.vmap(lambda w: torch.autograd.grad(y, x, w)[0])(lanes), lanes * X.exp())
    assert calls == [("chunked_vjp", (2, 3))]


def test_nested_lanes_on_any_axis():
    _, pullback = func.vjp(unary(exp_rule()), X)
    lanes = torch.arange(24.0, dtype=X.dtype).reshape(2, 3, 4)
    (got,) = torch.vmap(torch.vmap(pullback, in_dims=1, out_dims=1))(lanes)
    assert_close(got, lanes * X.exp()[:, None])


@pytest.mark.parametrize("way", FUNCTIONAL)
def test_vmap_over_inputs_inside_and_outside(way):
    f = unary(exp_rule(factor=2.0))
    batch = torch.stack([X, V])
    assert_close(torch.vmap(way(f))(batch), 2 * batch.exp())
    assert_close(way(torch.vmap(f))(X), 2 * X.exp())


def test_vmap_over_a_rule_that_branches_on_values():
    def formula(xs, ys, seeds):
        return [seeds[0] if xs[0] > 0 else -seeds[0]]

    f = unary(FlatRule("abs", lambda xs: [xs[0] if xs[0] > 0 else -xs[0]], formula, formula))
    assert_close(torch.vmap(func.grad(f))(X), X.sign())


@pytest.mark.parametrize(("kind", "lost", "kept"), [("jvp", by_jvp, by_grad), ("vjp", by_grad, by_jvp)])
def test_a_missing_formula_costs_only_its_mode(kind, lost, kept):
    f = unary(replace(exp_rule(), **{kind: None, f"chunked_{kind}": None}))
    assert_close(kept(kept(f))(X), X.exp())
    for refused in (lost(f), lost(kept(f))):
        with pytest.raises(Unsupported, match=f"exp has no {kind}"):
            refused(X)


@pytest.mark.parametrize("way", [*FUNCTIONAL, by_autograd, by_duals])
def test_formulas_call_back_into_torch(way):
    rule = FlatRule(
        "map",
        lambda xs: [xs[0].sin()],
        lambda xs, ys, dxs: [func.jvp(torch.sin, (xs[0],), (dxs[0],))[1]],
        lambda xs, ys, dys: list(func.vjp(torch.sin, xs[0])[1](dys[0])),
    )
    assert_close(way(unary(rule))(X), X.cos())
    assert_close(way(by_grad(unary(rule)))(X), -X.sin())
    assert_close(by_jvp(by_jvp(unary(rule)))(X), -X.sin())


@pytest.mark.parametrize("way", [*FUNCTIONAL, by_autograd, by_duals])
def test_outputs_that_are_inputs_or_views(way):
    both = install(
        FlatRule(
            "both",
            lambda xs: [xs[0], xs[0], xs[0][None]],
            lambda xs, ys, dxs: [dxs[0], dxs[0], dxs[0][None] * 1],
            lambda xs, ys, dys: [dys[0] + dys[1] + dys[2][0]],
        )
    )

    def cube(x):
        a, b, c = both([x])
        return a * b * c[0]

    assert both([X])[0] is X
    assert_close(way(cube)(X), 3 * X**2)


def test_writing_to_a_tracked_output_leaves_the_input_alone():
    copy = unary(FlatRule("copy", list, vjp=lambda xs, ys, dys: list(dys)))
    x = X.clone().requires_grad_()
    copy(x).mul_(2)
    assert_close(x.detach(), X)


def test_a_jvp_of_an_ordinary_custom_jvp_is_silently_zero():
    """Why `install` turns forward mode back on."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_forward(*inputs)

        @staticmethod
        def jvp(ctx, tangent):
            return 2 * ctx.saved_tensors[0] * tangent

    assert_close(by_jvp(Square.apply)(X), 2 * X)
    assert not by_jvp(by_jvp(Square.apply))(X).any()


def test_is_grads_batched_bypasses_the_chunked_formula():
    """Why chunks go through `torch.vmap`."""
    calls = []
    x = X.clone().requires_grad_()
    y = unary(exp_rule(calls=calls))(x)
    (jacobian,) = torch.autograd.grad(y, x, torch.eye(3, dtype=X.dtype), is_grads_batched=True)
    assert_close(jacobian, X.exp().diag())
    assert calls == [("vjp", (3,))]


def test_a_cotangent_that_torch_would_sum_is_refused():
    class Spread(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, w: w.expand(2, 3))

    assert_close(by_autograd(Spread.apply)(X), torch.full_like(X, 2.0))
    with pytest.raises(SpecError, match=r"for input 0 has shape \(2, 3\), not \(3,\)"):
        by_autograd(unary(FlatRule("spread", list, vjp=lambda xs, ys, dys: [dys[0].expand(2, 3)])))(X)
