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


def blamed(fn, *args):
    report = ruletest.examine(fn, args, level="quick")
    assert report.verdict == "fail"
    return re.findall(r"Blame: the (?:rule|built-in) (\S+) \((.*?)\)", str(report)), str(report)


def tensor(values=X):
    return torch.tensor(values, requires_grad=True)


def test_the_wrong_function_in_a_module_is_named_with_its_lines():
    class Model(torch.nn.Linear):
        def forward(self, x):
            return Right.apply(Wrong.apply(super().forward(Right.apply(x))).tanh())

    torch.manual_seed(0)
    [(name, place)], _ = blamed(Model(3, 2), tensor().float())
    assert name == f"{__name__}.Wrong"
    assert place.endswith(f"derivative at {__file__}:{Wrong.backward.__code__.co_firstlineno}")


def test_a_rule_that_writes_to_a_shared_cotangent_is_named():
    [(name, _)], text = blamed(lambda x: (x.sin() + Overwriting.apply(x)).exp(), tensor())
    assert name == f"{__name__}.Overwriting"
    assert "fails `mutation` by itself" in text


def test_a_rule_is_named_under_jit_and_scan():
    model = jax.jit(lambda x: jax.lax.scan(lambda y, _: (right(jax.numpy.sin(wrong(y))), None), x, length=2)[0])
    [(name, place)], _ = blamed(model, jax.numpy.asarray(X))
    assert name == f"{__name__}.wrong"
    assert place.startswith(f"{__file__}:{wrong.fun.__code__.co_firstlineno}")


def test_a_right_rule_is_not_blamed_for_a_detached_factor():
    assert blamed(lambda x: Right.apply(x) * x.detach(), tensor())[0] == []


def test_a_rule_that_is_checked_alone_does_not_blame_itself():
    assert blamed(Wrong.apply, tensor())[0] == []


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="The fault is known for this release.")
def test_a_built_in_of_torch_with_a_known_fault_is_named_with_the_line_that_called_it():
    def model(x):
        return torch.ldexp(x.sin(), torch.tensor(-1)).exp()

    [(name, place)], text = blamed(model, tensor())
    assert (name, place) == ("torch.ldexp", f"called at {__file__}:{model.__code__.co_firstlineno + 1}")
    assert "Known fault of this built-in" in text


@pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="The fault is known for this release.")
def test_a_built_in_of_jax_with_a_known_fault():
    [(name, _)], text = blamed(lambda x: jax.numpy.ldexp(jax.numpy.sin(x), 3), jax.numpy.asarray([0.0, 1.0]))
    assert name.endswith("ldexp")
    assert "Known fault of this built-in" in text


def test_a_blamed_fault_that_looks_small_from_outside_is_not_called_approximate():
    names, text = blamed(lambda x: x.sin() + 1e-4 * Wrong.apply(x), torch.tensor(X, requires_grad=True))
    assert names and "accuracy=" not in text
