"""Bad input gets a message that names the cause, and never a pass."""

import numpy as np
import pytest

import ruletest

torch = pytest.importorskip("torch")
X = np.array([0.3, -1.2, 0.7, 2.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "standrad"}, "Did you mean 'standard'"),
        ({"level": 2}, "There is no level 2"),
        ({"seed": "7"}, "seed must be an integer"),
        ({"order": 0}, "order must be an integer from 1"),
        ({"order": 1.5}, "order must be an integer from 1"),
        ({"only": "revers"}, "Did you mean 'reverse'"),
        ({"skip": ["layuot"]}, "Did you mean 'layout'"),
        ({"require": "jit"}, "require= names the check 'jit'"),
        ({"only": []}, "no check to run"),
        ({"only": "reverse", "skip": "reverse"}, "no check to run"),
        ({"require": "layout", "skip": "layout"}, "both required and skipped"),
        ({"require": "higher-order", "order": 1}, "order=1 rules it out"),
        ({"wrt": 1}, "among the 1 arguments"),
        ({"wrt": "angel"}, "Did you mean 'angle'"),
        ({"mutates": "angel"}, "mutates= names 'angel'"),
        ({"mutates": "angel", "level": "quick"}, "mutates= names 'angel'"),
        ({"reference": X}, "reference= must be a function"),
        ({"grad": X}, "grad= must be a function"),
        ({"vjp": np.cos}, "Pass one of them"),
        ({"backend": "pytorch"}, "Did you mean 'torch'"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
    ],
    ids=str,
)
@pytest.mark.parametrize("call", [ruletest.examine, ruletest.check])
def test_a_mistaken_option(call, options, message):
    with pytest.raises(ruletest.UsageError, match=message):
        call(lambda angle: np.sin(angle), (X,), **{"grad": np.cos, **options})


@pytest.mark.parametrize("option", ["atol", "eps", "fast_mode"])
def test_there_is_nothing_to_tune(option):
    with pytest.raises((TypeError, ruletest.UsageError), match=option):
        ruletest.check(np.sin, (X,), grad=np.cos, **{option: 1e-3})


def test_the_first_two_arguments():
    class Double(torch.autograd.Function):
        pass

    with pytest.raises(ruletest.UsageError, match="must be the function"):
        ruletest.examine(X, (X,))
    with pytest.raises(ruletest.UsageError, match=r"Pass Double\.apply"):
        ruletest.examine(Double, (X,))
    with pytest.raises(ruletest.UsageError, match=r"write \(x,\)"):
        ruletest.examine(np.sin, {"x": X})


@pytest.mark.parametrize("args", [X, [X]], ids=["a bare array", "a list"])
def test_arguments_as_gradcheck_takes_them(args):
    assert ruletest.check(np.sin, args, grad=np.cos).verdict == "pass"


def live(values=X):
    return torch.tensor(values, requires_grad=True)


UNTESTABLE = {
    "no requires_grad": (torch.sin, lambda: (torch.tensor(X),), "set requires_grad"),
    "integers": (torch.neg, lambda: (torch.arange(3),), "none is floating"),
    "no arguments": (lambda: torch.ones(3), tuple, "nothing to differentiate"),
    "empty": (torch.sin, lambda: (live([]),), "is empty"),
    "an integer result": (torch.argmax, lambda: (live(),), "returns no floating"),
    "no result": (lambda x: None, lambda: (live(),), "returns no floating"),
    "a Python float as result": (lambda x: x.sum().item(), lambda: (live(),), "returns no floating"),
    "a constant result": (lambda x: torch.ones(3), lambda: (live(),), "nothing to differentiate"),
    "a NaN primal": (torch.log, lambda: (live(-np.abs(X)),), "NaN"),
    "a NaN argument": (torch.sin, lambda: (live([np.nan, np.nan]),), "NaN"),
    "an infinite primal": (torch.exp, lambda: (live([1e3, 2e3]),), "finite"),
    "meta": (torch.sin, lambda: (torch.ones(3, device="meta", requires_grad=True),), "no values"),
    "torch and NumPy": (lambda a, b: a * torch.as_tensor(b), lambda: (live(), X), "b is a numpy array"),
}


@pytest.mark.parametrize("kind", UNTESTABLE)
def test_what_cannot_be_tested_is_inconclusive(kind):
    fn, args, cause = UNTESTABLE[kind]
    with pytest.raises(ruletest.CheckFailed) as raised:
        ruletest.check(fn, args())
    assert raised.value.report.verdict == "inconclusive", raised.value
    assert cause in str(raised.value)


def test_two_engines_at_once():
    jnp = pytest.importorskip("jax.numpy")
    report = ruletest.examine(lambda a, b: a, (live(), jnp.asarray(X)))
    assert report.verdict == "inconclusive"
    assert "a is a torch array" in str(report) and "b is a jax array" in str(report)


def test_nan_in_part_of_the_result_hides_no_error_in_the_rest():
    assert ruletest.examine(np.log, (X,), grad=lambda x: 2 / x).verdict == "fail"


@pytest.mark.parametrize("error", [ValueError, RecursionError, SystemExit])
def test_a_function_or_rule_that_raises_fails_with_its_line(error):
    def broken(x):
        raise error("no good")

    for fn, grad in ((broken, np.cos), (np.sin, broken)):
        report = ruletest.examine(fn, (X,), grad=grad)
        assert report.verdict == "fail"
        assert all(words in str(report) for words in (error.__name__, "no good", "in broken"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"vjp": lambda x, g: g[:2]}, "shape (2,)"),
        ({"vjp": lambda x, g: (g, g)}, "a gradient for each of x"),
        ({"vjp": lambda x, g: None}, "gives zero for x"),
        ({"vjp": lambda x, g: 1j * g}, "is complex"),
        ({"vjp": lambda x, g: "gradient"}, "str"),
        ({"grad": lambda x: np.ones((2, 2))}, "neither an elementwise derivative nor a Jacobian"),
        ({"jvp": lambda x: x}, "TypeError"),
    ],
)
def test_a_rule_whose_result_does_not_fit(rule, message):
    report = ruletest.examine(lambda x: np.sin(x), (X,), **rule)
    assert report.verdict == "fail"
    assert message in str(report)


def test_ctrl_c_is_not_taken_for_a_bad_rule():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ruletest.examine(np.sin, (X,), grad=interrupted)
