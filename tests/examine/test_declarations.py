"""`accuracy=`, `surrogate=` and `outputs=` allow what they declare, and no more."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import ruletest
from ruletest import Level, array, spec
from ruletest._spec.running import run_item

X = np.array([0.3, -1.2, 2.1, 0.7])


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(("error", "verdict"), [(0.0, "pass"), (5e-5, "pass"), (3e-4, "fail"), (-2.0, "fail")])
def test_accuracy_allows_what_it_declares_and_no_more(error, verdict, size, mode):
    x = np.random.default_rng(0).standard_normal(size)
    report = ruletest.examine(np.sin, (x,), accuracy=1e-4, **{mode: lambda x, v: (np.cos(x) + error) * v})
    assert report.verdict == verdict, report
    assert verdict == "fail" or report.resolution == pytest.approx(1e-4, rel=2)


def test_a_small_even_error_names_its_size_and_both_remedies():
    words = str(ruletest.examine(np.sin, (X,), grad=lambda x: np.cos(x) + 2e-5, level="quick"))
    assert "off by 2e-05" in words and "accuracy=" in words and "solver's tolerance" in words
    assert "accuracy=" not in str(ruletest.examine(np.sin, (X,), grad=lambda x: np.cos(x) + 0.5, level="quick"))


@pytest.mark.parametrize(("slope", "verdict"), [(1.0, "pass"), (1.01, "fail"), (0.0, "fail")])
def test_a_surrogate_gives_the_derivative(slope, verdict):
    rule = {"grad": lambda x: slope * np.cosh(x) ** -2, "order": 1}
    assert ruletest.examine(np.sign, (X,), surrogate=np.tanh, **rule).verdict == verdict


@pytest.mark.medium
def test_a_straight_through_estimator_on_torch():
    torch = pytest.importorskip("torch")
    args = (torch.tensor([0.3, 1.2], requires_grad=True),)

    def rounded(x):
        return x + (x.round() - x).detach()

    assert ruletest.examine(rounded, args).verdict == "fail"
    assert ruletest.check(rounded, args, surrogate=lambda x: x, reference=torch.round).differentiated == ("x",)
    assert ruletest.examine(rounded, args, surrogate=lambda x: 2 * x).verdict == "fail"
    assert ruletest.examine(rounded, args, surrogate=lambda x: x, reference=torch.ceil).verdict == "fail"


def failing(made):
    results = run_item(made, "numpy", "rule", level=Level.STANDARD, seed=0, is_known=lambda _: True)
    assert not any(result.unverified for result in results)
    return {result.check for result in results if result.status.failed}


@pytest.mark.medium
@pytest.mark.parametrize(("factor", "fails"), [(1 + 5e-5, False), (1 + 5e-4, True)])
def test_accuracy_in_a_spec(factor, fails):
    @spec(a=array("n"), accuracy=1e-4)
    def cube(xp, a):
        return a * a * a

    cube.derivative(lambda a: factor * 3 * a * a)
    assert bool(failing(cube)) == fails


@pytest.mark.parametrize(("factor", "fails"), [(1.0, False), (1.01, True)])
def test_a_surrogate_in_a_spec(factor, fails):
    @spec(a=array("n"))
    def sign(xp, a):
        return xp.sign(a)

    sign.options(surrogate=lambda xp, a: xp.sin(a))
    sign.derivative(lambda xp, a: factor * xp.cos(a))
    assert bool(failing(sign)) == fails


def test_an_argument_may_be_called_accuracy():
    @spec(accuracy=array("n"))
    def square(xp, accuracy):
        return accuracy * accuracy

    square.derivative(lambda accuracy: 2 * accuracy)
    assert not failing(square)


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.1, "fail")])
def test_outputs_picks_the_solution_out_of_a_solver_s_result(factor, verdict):
    def solve(b):
        return scipy.optimize.root(
            lambda x: x**3 + x - b, np.zeros(b.size), jac=lambda x: np.diag(3 * x * x + 1), tol=1e-14
        )

    report = ruletest.examine(solve, (X,), outputs="x", vjp=lambda b, w: factor * w / (3 * solve(b).x ** 2 + 1))
    assert report.verdict == verdict, report


@pytest.mark.parametrize(("outputs", "verdict"), [(0, "pass"), ("[1]['wrong']", "fail"), ([0, "1.right"], "pass")])
def test_outputs_on_torch(outputs, verdict):
    torch = pytest.importorskip("torch")

    def fn(x):
        return x.sin(), {"wrong": x * x.detach(), "right": x.cos()}

    assert ruletest.examine(fn, (torch.tensor(X, requires_grad=True),), outputs=outputs).verdict == verdict


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": "valeu"}, "Did you mean 'value'"),
        ({"outputs": 1.5}, "positions or paths"),
        ({"accuracy": 2}, "between 0 and 1"),
        ({"budget": 0}, "positive number of seconds"),
        ({"surrogate": 1}, "must be a function"),
    ],
)
def test_a_bad_declaration_is_named(options, words):
    with pytest.raises(ruletest.UsageError, match=words):
        ruletest.examine(lambda x: {"value": x}, (X,), vjp=lambda x, w: w, **options)


def fill(x, out):
    np.multiply(x, x, out=out)


def overwrite(x):
    x *= x
    return x


def entropy(p):
    if abs(p.sum() - 1) > 1e-9:
        raise ValueError("the fractions must add up to 1")
    return -(p * np.log(p)).sum()


P = np.array([0.2, 0.3, 0.5])
SCIENTIFIC = {
    "a filled buffer": lambda k: (fill, (X, np.zeros(4)), {"vjp": lambda x, out, w: k * 2 * x * w}),
    "a declared buffer": lambda k: (fill, (X, X * X), {"jvp": lambda x, out, v: k * 2 * x * v, "mutates": "out"}),
    "an overwritten argument": lambda k: (overwrite, (X,), {"vjp": lambda x, w: k * 2 * x * w, "mutates": "x"}),
    "a sparse Jacobian": lambda k: (np.square, (X,), {"grad": lambda x: scipy.sparse.diags_array(k * 2 * x)}),
    "long double": lambda k: (np.square, (X.astype(np.longdouble) / 3,), {"grad": lambda x: k * 2 * x}),
    "the simplex": lambda k: (entropy, (P,), {"grad": lambda p: -k * (np.log(p) - np.log(p).mean())}),
}


@pytest.mark.parametrize("case", SCIENTIFIC)
@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.1, "fail")])
def test_code_as_scientists_write_it(case, factor, verdict):
    fn, args, options = SCIENTIFIC[case](factor)
    before = [arg.copy() for arg in args]
    report = ruletest.examine(fn, args, **options)
    assert report.verdict == verdict, report
    assert all(map(np.array_equal, args, before))


@pytest.mark.medium
def test_a_function_on_a_curved_surface_is_inconclusive_with_advice():
    def height(p):
        assert abs(p @ p - 1) < 1e-9
        return p[2]

    report = ruletest.examine(height, (np.array([0.6, 0.48, 0.64]),), grad=lambda p: np.eye(3)[2] - p[2] * p)
    assert report.verdict == "inconclusive" and "parametrisation" in str(report)
