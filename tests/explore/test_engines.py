"""Exploring on torch and JAX: modules, defaults, ignored labels and references."""

import numpy as np
import pytest

import ruletest

pytestmark = pytest.mark.slow


def explore(fn, args, **options):
    return ruletest.examine(fn, args, explore=True, **{"level": "quick", "skip": "forward", **options})


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def scaler(torch, broken):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, g):
            x, weight = ctx.saved_tensors
            return g * weight ** (1 + broken), (g * x).sum(0)

    class Scaler(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return Scale.apply(x, self.weight)

    return Scaler()


@pytest.mark.parametrize("reference", [None, lambda x: 1 * x])
def test_parameters_leave_their_initial_values_and_the_module_is_left_alone(torch, reference):
    module, x = scaler(torch, broken=True), torch.randn(2, 3, requires_grad=True)
    state = torch.get_rng_state()
    [failure] = explore(module, (x,), reference=reference).failures
    assert "other values in self.weight" in failure.reason
    assert (module.weight == 1).all() and module.weight.grad is None and torch.equal(state, torch.get_rng_state())
    assert explore(scaler(torch, broken=False), (x,), reference=reference)


def test_a_limit_is_varied_at_the_scale_where_it_acts(torch):
    def clamped(x, limit):
        return x.clamp(-20, 20) + (x.clamp(-limit, limit) - x.clamp(-20, 20)).detach()

    [failure] = explore(clamped, (torch.randn(6, requires_grad=True), 20.0)).failures
    assert "x 30 times larger, and limit = 50.0" in failure.reason


def test_an_option_that_the_call_leaves_at_its_default_is_varied(torch):
    def scaled(x, scale=1.0):
        return x + (scale * x - x).detach()

    [failure] = explore(scaled, (torch.randn(3, requires_grad=True),)).failures
    assert "scale = 0.7 instead of 1.0" in failure.reason


def test_a_tensor_that_does_not_require_grad_stays_a_constant(torch):
    assert explore(lambda x, c: x * c.detach(), (torch.randn(3, requires_grad=True), torch.randn(3)))


def test_the_conventional_ignored_label_is_tried(torch):
    def loss(z, y):
        mean = torch.nn.functional.cross_entropy(z, y)
        wrong = torch.nn.functional.cross_entropy(z, y, reduction="sum") / len(y)
        return wrong + (mean - wrong).detach()

    [failure] = explore(loss, (torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, 1, 2]))).failures
    assert "some entries of y set to -100" in failure.reason


def test_a_network_with_many_steps_at_their_kinks_passes(torch):
    network = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.ReLU(), torch.nn.Linear(6, 1))
    torch.nn.init.zeros_(network[0].bias)
    assert explore(network, (torch.randn(2, 3, requires_grad=True),), wrt="input")


@pytest.mark.parametrize("broken", [True, False])
def test_jax_in_float32_where_an_index_out_of_range_is_clamped(broken):
    jax = pytest.importorskip("jax")

    @jax.custom_vjp
    def pick(table, index):
        return table[index]

    @jax.jit  # One program for each shape compiles faster than its operations do one by one.
    def pullback(saved, g):
        table, index = saved
        rows = jax.nn.one_hot(index, len(table), dtype=g.dtype)
        return (g[:2] @ rows[:2] if broken else g @ rows), None

    pick.defvjp(lambda table, index: (pick(table, index), (table, index)), pullback)
    args = (jax.numpy.asarray(np.float32([0.3, -1.2, 0.7])), jax.numpy.asarray([2, 0]))
    report = explore(pick, args)
    assert ["index at length 3" in failure.reason for failure in report.failures] == [True] * broken, str(report)
