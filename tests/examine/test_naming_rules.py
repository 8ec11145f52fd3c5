"""When a model fails, the report names the rule or the built-in inside it that is wrong, and no other."""

import re

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
X = np.linspace(0.5, 0.9, 3)


class Right(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad)


class Wrong(Right):
    backward = staticmethod(lambda ctx, grad: 3 * grad)


class Overwriting(Right):
    backward = staticmethod(lambda ctx, grad: grad.mul_(2))


@jax.custom_vjp
def right(x):
    return 2 * x


@jax.custom_vjp
def wrong(x):
    return 2 * x


right.defvjp(lambda x: (2 * x, None), lambda _, grad: (2 * grad,))
wrong.defvjp(lambda x: (2 * x, None), lambda _, grad: (3 * grad,))


def named(fn, *args):
    report = ruletest.examine(fn, args, level="quick")
    assert report.verdict == "fail"
    return re.findall(r"Blame: the (?:rule|built-in) (\S+) (.*)\.\n", str(report)), str(report)


def tensor(values=X):
    return torch.tensor(values, requires_grad=True)


@pytest.mark.medium
def test_the_wrong_function_in_a_module_is_named_with_its_lines():
    class Model(torch.nn.Linear):
        def forward(self, x):
            return Right.apply(Wrong.apply(super().forward(Right.apply(x))).tanh())

    torch.manual_seed(0)
    [(name, place)], _ = named(Model(3, 2), tensor().float())
    assert name == f"{__name__}.Wrong"
    assert f"derivative at {__file__}:{Wrong.backward.__code__.co_firstlineno})" in place
    assert place.endswith(f"called at {__file__}:{Model.forward.__code__.co_firstlineno + 1}, in self (Model)")


def test_a_rule_that_writes_to_a_shared_cotangent_is_named():
    [(name, _)], text = named(lambda x: (x.sin() + Overwriting.apply(x)).exp(), tensor())
    assert name == f"{__name__}.Overwriting"
    assert "fails `mutation` by itself" in text


def test_a_rule_is_named_under_jit_and_scan():
    model = jax.jit(lambda x: jax.lax.scan(lambda y, _: (right(jax.numpy.sin(wrong(y))), None), x, length=2)[0])
    [(name, place)], _ = named(model, jax.numpy.asarray(X))
    assert name == f"{__name__}.wrong"
    assert place.startswith(f"({__file__}:{wrong.fun.__code__.co_firstlineno}")


def test_a_right_rule_is_not_named_for_a_detached_factor():
    assert named(lambda x: Right.apply(x) * x.detach(), tensor())[0] == []


def test_a_rule_that_is_checked_alone_is_not_explained_twice():
    [(name, _)], text = named(Wrong.apply, tensor())
    assert name == f"{__name__}.Wrong" and "by itself" not in text


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="The fault is known for this release.")
def test_a_built_in_of_torch_with_a_known_fault_is_named_with_the_line_that_called_it():
    def model(x):
        return torch.ldexp(x.sin(), torch.tensor(-1)).exp()

    [(name, place)], text = named(model, tensor())
    assert (name, place) == ("torch.ldexp", f"is wrong, called at {__file__}:{model.__code__.co_firstlineno + 1}")
    assert "Known fault of this built-in" in text


@pytest.mark.medium
@pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="The fault is known for this release.")
def test_a_built_in_of_jax_with_a_known_fault():
    [(name, _)], text = named(lambda x: jax.numpy.ldexp(jax.numpy.sin(x), 3), jax.numpy.asarray([0.0, 1.0]))
    assert name.endswith("ldexp")
    assert "Known fault of this built-in" in text


def test_a_blamed_fault_that_looks_small_from_outside_is_not_called_approximate():
    names, text = named(lambda x: x.sin() + 1e-4 * Wrong.apply(x), torch.tensor(X, requires_grad=True))
    assert names and "accuracy=" not in text


def kernel(slope, narrow_slope=None, dtypes=None):
    """Twice its argument, by a forward that the engine cannot differentiate."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert dtypes is None or x.dtype in dtypes
            return torch.tensor(2 * x.detach().double().numpy()).to(x.dtype)

        @staticmethod
        def backward(ctx, grad):
            return grad * (narrow_slope if narrow_slope and grad.dtype != torch.float64 else slope)

    return Kernel.apply


def test_a_right_kernel_is_not_named_beside_a_cut():
    double = kernel(2)
    rules, text = named(lambda x: double(x * x.detach()).sin(), tensor())
    assert rules == [] and "Blame: `.detach()` cuts the graph" in text


def test_a_wrong_kernel_and_a_cut_are_both_named():
    double = kernel(3)
    [(name, _)], text = named(lambda x: double(x).sin() * x.detach(), tensor())
    assert name.endswith("Kernel") and "Blame: `.detach()` cuts the graph" in text


@pytest.mark.parametrize("dtypes", [None, [torch.bfloat16]])
def test_a_kernel_with_a_reference_is_named(dtypes):
    double, x = kernel(2.5, dtypes=dtypes), torch.linspace(-1, 1, 512).bfloat16().requires_grad_()
    report = ruletest.examine(lambda x: double(x).tanh(), (x,), reference=lambda x: (2 * x).tanh(), level="quick")
    assert re.match(r"Blame: the rule \S+Kernel \(.*test_naming_rules.py:\d+", report.failures[0].reason)


def test_a_cut_beside_a_narrow_kernel_with_a_reference_is_named():
    double, x = kernel(2, dtypes=[torch.bfloat16]), torch.linspace(-1, 1, 512).bfloat16().requires_grad_()
    report = ruletest.examine(lambda x: double(x) * x.detach(), (x,), reference=lambda x: 2 * x * x, level="quick")
    assert report.failures[0].reason.startswith("Blame: `.detach()` cuts the graph")
    assert "Kernel" not in str(report)


def test_a_rule_that_is_wrong_only_when_narrow_is_named_beside_a_cut():
    double, x = kernel(2, narrow_slope=2.2), torch.linspace(-1, 1, 512).requires_grad_()
    [(name, _)], text = named(lambda x: double(x).sin() * x.detach(), x)
    assert name.endswith("Kernel") and "Blame: `.detach()` cuts the graph" in text


def test_of_two_calls_of_a_rule_only_the_wrong_one_is_named():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return factor * x

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    def model(x):
        x = Scale.apply(x, 1).sin()
        x = Scale.apply(x, 2).sin()
        return Scale.apply(x, 1)

    [(_, place)], _ = named(model, tensor())
    assert place.endswith(f"called at {__file__}:{model.__code__.co_firstlineno + 2}")
