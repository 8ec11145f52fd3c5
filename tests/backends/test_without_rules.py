"""With its rules set aside, a function has the derivatives of its forward as plain code. Each rule here is wrong."""

import inspect

import numpy as np
import pytest

import ruletest
from ruletest._backend.registry import load

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")


class Wrong(torch.autograd.Function):
    backward = staticmethod(lambda ctx, *cotangents: (None,) * len(ctx.needs_input_grad))


class Product(Wrong):
    @staticmethod
    def forward(ctx, x, y, power):
        ctx.save_for_backward(x, y)
        ctx.mark_non_differentiable(order := x.argsort())
        return x * y**power, order, x.sin()


class Modern(Wrong):
    generate_vmap_rule = True
    forward = staticmethod(lambda x, scale=2.0: scale * x.exp())
    setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(output))


class InPlace(Wrong):
    forward = staticmethod(lambda x: x.mul_(3))
    setup_context = staticmethod(lambda ctx, inputs, output: ctx.mark_dirty(output))


class Outer(Wrong):
    forward = staticmethod(lambda ctx, x: Modern.apply(x).sin())


class Identity(Wrong):
    forward = staticmethod(lambda ctx, x: x)


def written_and_read(write):
    def f(x):
        write(y := x.sin())
        return y * y

    return f


product = Product.apply  # From torch 2.14 no patch of `apply` reaches this.
PAIRS = {
    "one argument computed from another": (lambda x: product(x, x.cos(), 2)[0], lambda x: x * x.cos() ** 2),
    "one argument twice": (lambda x: product(x, x, 2)[0], lambda x: x**3),
    "a later result": (lambda x: product(x, x.detach(), 1)[2], torch.sin),
    "setup_context": (lambda x: Modern.apply(x, 3.0), lambda x: 3 * x.exp()),
    "mapped": (torch.vmap(Modern.apply), lambda x: 2 * x.exp()),
    "in place": (written_and_read(InPlace.apply), written_and_read(lambda y: y.mul_(3))),
    "nested": (Outer.apply, lambda x: (2 * x.exp()).sin()),
    "identity": (lambda x: Identity.apply(x) ** 2, lambda x: x**2),
    "under no_grad": (
        lambda x: x * x * torch.no_grad()(Modern.apply)(x),
        lambda x: x * x * torch.no_grad()(torch.exp)(x) * 2,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_torch(name):
    backend, (ruled, plain) = load("torch"), PAIRS[name]
    x, w = torch.tensor([[0.5, -1.0, 2.0], [1.0, 0.3, -0.7]], dtype=torch.float64)

    def derivatives(f):
        def gradient(xs):
            return backend.vjp(f, xs, nested=True)[1]([w])

        return *backend.jvp(f, [x], [w])[1], *gradient([x]), *backend.vjp(gradient, [x])[1]([w])

    found = derivatives(backend.without_rules(lambda xs: [ruled(*xs)]))
    torch.testing.assert_close(found, derivatives(lambda xs: [plain(*xs)]))


def test_torch_has_its_rules_back_afterwards():
    backend, x = load("torch"), torch.ones(1)
    assert backend.vjp(backend.without_rules(lambda xs: [Modern.apply(*xs)]), [x])[1]([x])[0] is not None
    assert backend.vjp(lambda xs: [Modern.apply(*xs)], [x])[1]([x]) == [None]


def test_a_rule_that_torch_func_calls_is_refused_and_not_left_in_place():
    with pytest.raises(ruletest.Unsupported, match="cannot be set aside"):
        load("torch").without_rules(lambda xs: [torch.func.grad(Modern.apply)(*xs)])([torch.ones(())])


def scanned(f):
    return lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=1)[0]


def branched(f):
    return lambda x: jax.lax.cond(x > 0, f, lambda y: y, x)


@pytest.mark.parametrize("around", [lambda f: f, jax.jit, jax.checkpoint, scanned, branched])
@pytest.mark.parametrize("options", [{}, {"generic_batching": True}], ids=["plain", "generic batching"])
def test_jax(around, options):
    weights = np.array([1, 2], np.float32)
    rule = jax.custom_vjp(lambda x: (weights * x).sum())
    if not options.keys() <= inspect.signature(rule.defvjp).parameters.keys():
        pytest.skip("This release has no such option.")
    rule.defvjp(lambda x: (3 * x, None), lambda _, cotangent: (0 * cotangent,), **options)
    backend, one = load("jax"), jax.numpy.float32(1)
    plain = backend.without_rules(lambda xs: [around(rule)(*xs)])
    assert backend.vjp(plain, [one])[1]([one]) == backend.jvp(plain, [one], [one])[1] == [3]
