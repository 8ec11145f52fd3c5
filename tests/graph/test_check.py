"""The `graph` check on functions that people already have."""

import threading

import numpy as np
import pytest

import ruletest
from ruletest import tangents

X, Y = np.array([0.7, -1.3, 2.1]), np.array([1.5, 0.4, -0.6])


class Loop:
    def __init__(self, value, next=None):
        self.value, self.next = value, next or self


def graph_results(*args, **options):
    return [result for result in ruletest.examine(*args, **options).results if result.check == "graph"]


def statuses(*args, **options):
    return {str(result.status) for result in graph_results(*args, **options)}


def failure(*args, **options):
    return "\n".join(result.reason for result in graph_results(*args, **options) if result.status == "fail")


def product(a, b):
    return a * b


def torch_product(backward):
    torch = pytest.importorskip("torch")

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            ctx.one, ctx.pointer = a is b, a.data_ptr() == b.data_ptr()
            return a * b

        @staticmethod
        def backward(ctx, w):
            return backward(ctx, *ctx.saved_tensors, w)

    return lambda a, b: Product.apply(a, b), torch.tensor(X, requires_grad=True), torch.tensor(Y, requires_grad=True)


@pytest.mark.parametrize("same", [False, True])
def test_a_shortcut_for_one_array_passed_twice_on_numpy(same):
    def counted_twice(a, b, w):
        return (2 * a * w, 2 * a * w) if a is b else (b * w, a * w)

    def mended(a, b, w):
        return (2 * a * w, None) if a is b else (b * w, a * w)

    args = (X, X if same else Y)
    assert "With a and b as one array" in failure(product, args, vjp=counted_twice, only="graph")
    assert statuses(product, args, vjp=mended) == {"pass"}


def test_a_shortcut_for_one_array_passed_twice_on_torch():
    fn, x, y = torch_product(lambda ctx, a, b, w: (b * w, None if ctx.one else a * w))
    report = ruletest.examine(fn, (x, y))
    assert {result.check for result in report.results if result.status.failed} == {"graph"}
    assert "With a and b as one array" in str(report)
    fn, x, y = torch_product(lambda ctx, a, b, w: (2 * b * w, None) if ctx.one else (b * w, a * w))
    assert statuses(fn, (x, y)) == {"pass"}


@pytest.mark.medium
@pytest.mark.parametrize(("factor", "status"), [(1, "fail"), (2, "pass")])
def test_a_shortcut_for_one_array_passed_twice_on_jax(factor, status):
    jax = pytest.importorskip("jax")
    fn = jax.custom_jvp(product)
    fn.defjvp(lambda x, dx: (x[0] * x[1], factor * x[0] * dx[0] if x[0] is x[1] else dx[0] * x[1] + x[0] * dx[1]))
    assert statuses(fn, (jax.numpy.asarray(X), jax.numpy.asarray(Y)), only="graph") == {status}


def test_views_from_one_address_are_not_one_array():
    fn, x, y = torch_product(lambda ctx, a, b, w: (a * w, a * w) if ctx.pointer else (b * w, a * w))
    assert "With a and b overlapping in memory" in failure(fn, (x, y))


def test_the_callers_own_overlap_is_kept():
    def fooled(p, w):
        return (p[0] * w,) * 2 if np.shares_memory(*p) else (p[1] * w, p[0] * w)

    def mirrored(p, w):
        return tangents.accumulate(tangents.zero(p), (p[1] * w, p[0] * w))

    def separate(p, w):
        return p[1] * w, p[0] * w

    fn, args = lambda p: p[0] * p[1], ((X[:-1], X[1:]),)
    assert "With p[0] and p[1] overlapping" in failure(fn, args, vjp=fooled)
    assert statuses(fn, args, vjp=separate) == statuses(fn, args, vjp=mirrored) == {"pass"}


@pytest.mark.parametrize(
    ("fn", "vjp"),
    [
        (np.add, lambda a, b, w: (w, w)),
        (np.subtract, lambda a, b, w: (w, -w)),
        (np.maximum, lambda a, b, w: (w * (a >= b), w * (b >= a))),
        (np.maximum, lambda a, b, w: (w, None) if a is b else (w * (a > b), w * (b > a))),
        (lambda a, b: 1 / (a - b), lambda a, b, w: (-w / (a - b) ** 2, w / (a - b) ** 2)),
        (lambda a, b: np.linalg.norm(a - b), lambda a, b, w: (g := w * (a - b) / np.linalg.norm(a - b), -g)),
        (lambda a, b: 3 * a if a is b else a * b, lambda a, b, w: (3 * w, None) if a is b else (b * w, a * w)),
        (lambda a, b: (b, a), lambda a, b, w: (w[1], w[0])),
    ],
    ids=["add", "subtract", "kink", "kink and shortcut", "pole", "cone", "identity test", "swap"],
)
def test_no_false_alarm_where_equal_arguments_are_special(fn, vjp):
    assert statuses(fn, (X, Y), vjp=vjp) <= {"pass", "skipped"}


def test_a_rule_for_trees_is_not_given_sharing_within_its_argument():
    [result] = graph_results(lambda p: p[0] + p[1], ([X, Y],), vjp=lambda p, w: [w, w])
    assert (result.status, result.reason[:17]) == ("skipped", "nothing is shared")


def test_overlap_that_is_written_to_is_reported_as_untested():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True) * 1
    for result in graph_results(lambda a, b: a.add_(b), (x[:-1], x[1:]), only="graph"):
        assert (result.status, result.reason[:15]) == ("skipped", "a and b overlap")


def test_a_cyclic_argument_gets_the_right_derivative():
    def fn(node):
        return node.value * node.next.value

    args = (Loop(X),)
    assert statuses(fn, args, vjp=lambda node, w: Loop(2 * node.value * w)) == {"pass"}
    for only in (None, "graph"):
        assert "node.next is node" in failure(fn, args, vjp=lambda node, w: Loop(4 * node.value * w), only=only)


def test_a_result_keeps_the_cycle_of_its_reference(backend, on_engine):
    def reference(x):
        return Loop(2 * x)

    def unrolled(x):
        return Loop(y := 2 * x, Loop(y))

    args, options = (on_engine(X),), {"reference": reference, "wrt": 0, "only": "graph", "backend": backend.name}
    assert "out.next and out are one object" in failure(unrolled, args, **options)
    assert statuses(reference, args, **options) == {"pass"}


def test_tied_weights_and_a_deliberately_wrong_derivative():
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3))
    net[2].weight = net[0].weight
    x = torch.ones(3)
    assert statuses(net, (x,), only=("reverse", "graph")) == {"pass"}

    def straight_through(net, x):
        y = net(x)
        return y + (y.round() - y).detach()

    assert statuses(straight_through, (net, x), only="graph") == {"pass"}


@pytest.mark.parametrize("level", ["quick", "standard"])
def test_an_opaque_object_is_named_in_the_report(level):
    state = {"w": X, "lock": threading.Lock()}
    report = ruletest.check(
        lambda state: state["w"] ** 2, (state,), vjp=lambda s, w: {"w": 2 * s["w"] * w}, level=level
    )
    assert "state['lock']" in str(report)
